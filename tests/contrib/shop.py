"""An app's database with an outbox, on SQLite unless a test names others."""

from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from jobqueue.contrib.sqlalchemy import after_commit, use_outbox
from jobqueue.dispatch import producer
from jobqueue.outbox import access, commit, relay


def on(*databases):
    return pytest.mark.parametrize("database", databases, indirect=True)


on_every_database = on("sqlite", "postgresql", "mariadb")


class Shop:
    def __init__(self, url):
        self.engine, self.metadata = sa.create_engine(url), sa.MetaData()
        self.table = use_outbox(self.engine, self.metadata)
        self.metadata.create_all(self.engine)
        self.statements = []
        sa.event.listen(self.engine, "before_cursor_execute", self._note)

    def _note(self, connection, cursor, statement, *_):
        self.statements.append(statement.split()[0])

    def execute(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                result = connection.execute(sa.text(statement))
            return result.scalars().all() if result.returns_rows else None

    @contextmanager
    def transaction(self):
        with Session(self.engine) as session, after_commit(session), session.begin():
            yield session

    @contextmanager
    def dying_after_the_commit(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(commit.Commit, "finish", lambda *_: None)
            with self.transaction():
                yield

    def rows(self):
        """Those that hold dispatches."""
        return len(self.execute("SELECT id FROM jobqueue_outbox WHERE LENGTH(envelopes) > 0"))

    def relay(self):
        """A new relay's first step."""
        with closing(access.tables()[0]) as table:
            relay.Relay(table, producer.default().store).step()

"""Kills producers all through their transactions, and exits 1 if a job is lost or doubled."""

import argparse
import sys
import tempfile
from contextlib import ExitStack

from tests.support.databases import SERVERS
from tests.support.project import Project
from tests.support.servers import RedisServer
from trials.outbox.run import STACKS, run


def main():
    parser = argparse.ArgumentParser(prog="python -m trials.outbox", description=__doc__)
    parser.add_argument("--transactions", type=int, default=10_000)
    parser.add_argument("--stack", choices=STACKS, default="django", help="or SQLAlchemy's")
    parser.add_argument("--database", choices=(*SERVERS, "sqlite"), default="postgresql")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="jobqueue-outbox-"))
        database = f"sqlite:///{folder}/shop.db"
        if options.database in SERVERS:
            database = stack.enter_context(SERVERS[options.database]()).new_database()
        redis = stack.enter_context(RedisServer(folder))
        project = stack.enter_context(Project(folder, redis.url))
        outcome = run(project, options.stack, database, options.transactions)
        project.workers.clear()  # Or its log would be printed.
    for name, figure in outcome._asdict().items():
        print(f"{name.replace('_', ' '):<18}{figure:>8,}")
    if outcome.lost or outcome.doubled or outcome.from_a_rollback:
        sys.exit("The jobs do not match the committed orders.")


main()

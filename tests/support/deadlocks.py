"""Makes a transaction on MariaDB the victim of a real deadlock."""

from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa

DEADLOCK_TABLE = (
    "CREATE TABLE stock (id int PRIMARY KEY, count int)",
    "INSERT INTO stock SELECT seq, 0 FROM seq_1_to_100",
)
_TAKE = "UPDATE stock SET count = count + 1 WHERE id = {}"


def lose_a_deadlock(url, execute):
    """Raises what `execute` does. InnoDB undoes the transaction that has changed fewer rows."""
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.connect() as rival, ThreadPoolExecutor(1) as pool:
        for id in range(2, 30):
            rival.exec_driver_sql(_TAKE.format(id))
        execute(_TAKE.format(1))
        pool.submit(rival.exec_driver_sql, _TAKE.format(1))
        execute(_TAKE.format(2))
    raise AssertionError("There was no deadlock.")

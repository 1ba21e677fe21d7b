"""An order that is charged, waits for a shipping webhook, and is refunded if that never comes.

    jobqueue work examples.order_shipping                   # in one terminal
    python -m examples.order_shipping place 1               # in another
    python -m examples.order_shipping shipped 1 TRACK123    # the carrier's webhook, within a minute

The provider and the shop are fakes that keep their books in orders.sqlite3, so that they outlive a
worker as the real ones would. docs/waiting.md explains the pattern.
"""

import sqlite3
import sys
from contextlib import closing

from pydantic import BaseModel

from jobqueue import Client, Job, JobRef, WaitTimeout

SCHEMA = "CREATE TABLE IF NOT EXISTS books (idempotency_key TEXT UNIQUE, what TEXT, detail)"


def book(what: str, detail: object, idempotency_key: str) -> None:
    """Given a key that it has seen, it does nothing, as a payment provider would."""
    with closing(sqlite3.connect("orders.sqlite3", isolation_level=None)) as books:
        books.execute(SCHEMA)
        books.execute(
            "INSERT OR IGNORE INTO books VALUES (?, ?, ?)", (idempotency_key, what, detail)
        )


class Shipment(BaseModel):
    tracking: str


class FulfilOrder(Job):
    order_id: int
    cents: int
    ships_within: str

    job_name = "orders.FulfilOrder"
    keep_result = "1d"

    def handle(self) -> str:
        # A step keeps later runs from repeating its work. The key covers a kill inside the step.
        key = self.attempt.job_id
        self.step("charge", lambda: book("charge", self.cents, f"{key}:charge"))
        try:
            shipment = self.attempt.wait_for("shipped", self.ships_within, returns=Shipment)
        except WaitTimeout:
            self.step("refund", lambda: book("refund", self.cents, f"{key}:refund"))
            return "refunded"
        self.step("notify", lambda: book("mail", shipment.tracking, f"{key}:mail"))
        return "shipped"


def place(order_id: int, ships_within: str = "1m") -> JobRef[str]:
    order = FulfilOrder(order_id=order_id, cents=1999, ships_within=ships_within)
    return order.dispatch(idempotency_key=f"order:{order_id}")


def on_shipped(order_id: int, tracking: str) -> None:
    """The webhook knows only the order. It may come before the job has begun to wait."""
    order = Client().job(idempotency_key=f"order:{order_id}")
    order.signal("shipped", Shipment(tracking=tracking))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["place", order]:
            print(f"Queued {place(int(order)).id}")
        case ["shipped", order, tracking]:
            on_shipped(int(order), tracking)
        case _:
            sys.exit(__doc__)

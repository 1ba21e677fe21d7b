"""The shop's steady business, and the buttons with which a visitor takes part."""

import itertools
import random
from collections.abc import Iterator

from pydantic import SecretStr

import jobqueue
from jobqueue.client import Client
from jobqueue.dashboard.visit import Button
from jobqueue.demo import jobs

FOR_GOOD = 3
"""As many failures as a job has tries, so it fails for good and succeeds when it is retried."""

_JOBS_PER_SECOND = 6
_JOBS_PER_ORDER = 40
_JOBS_PER_PRODUCT = 5
_JOBS_PER_REFUND = 300
_CUSTOMERS = ("amara", "bjorn", "chen", "dara", "elif", "farid", "grace", "hana", "ivo", "jun")
_PRODUCTS = ("KETTLE-12", "MUG-07", "TEAPOT-31", "SENCHA-250", "WHISK-02", "TRAY-44")
_EVENTS = ("order.paid", "order.shipped", "refund.created")

_order_ids = itertools.count(4711)


def sample(failures: int = 0) -> jobqueue.Job:
    order_id = next(_order_ids)
    choices: list[jobs.ShopJob] = [
        jobs.SendReceipt(order_id=order_id, email=_email()),
        jobs.DeliverWebhook(
            url=f"https://example.com/hooks/{order_id}", event=random.choice(_EVENTS)
        ),
        jobs.ResizeImage(path=f"uploads/{order_id}.jpg", width=random.choice([320, 1280])),
    ]
    # Payments fail only with their gateway, so that its breaker tells one clear story.
    if not failures and random.random() < 0.4:
        return _payment(order_id)
    return random.choice(choices).failing(failures)


def order(lacks_stock: bool = False) -> jobqueue.Workflow:
    """An order's way from its payment to its receipt."""
    order_id = next(_order_ids)
    reservations = [
        jobs.ReserveStock(order_id=order_id, sku=sku, quantity=random.randint(1, 3))
        for sku in random.sample(_PRODUCTS, random.randint(3, 5))
    ]
    reservations[1].failing(FOR_GOOD if lacks_stock else 0)
    return jobqueue.chain(
        _payment(order_id),
        jobqueue.batch(reservations),
        jobs.PrintLabel(order_id=order_id, carrier=random.choice(["post", "courier"])),
        jobs.SendReceipt(order_id=order_id, email=_email()),
    )


def refund() -> jobs.RefundOrder:
    return jobs.RefundOrder(order_id=next(_order_ids), email=_email())


def product_changes() -> list[jobqueue.Job]:
    sku = random.choice(_PRODUCTS)
    return [
        jobs.IndexProduct(sku=sku),
        jobs.DescribeProduct(sku=sku, tokens=random.randint(100, 700)),
    ]


def open_shop(client: Client) -> None:
    """Gives every page something to show from the start."""
    client.dispatch_many([sample(FOR_GOOD) for _ in range(4)])
    client.dispatch(jobs.SendReceipt(order_id=next(_order_ids), email="grace@example,com"))
    order(lacks_stock=True).dispatch(client=client)
    photos = [jobs.ResizeImage(path=f"catalogue/{n}.jpg", width=640) for n in range(60)]
    jobqueue.batch(photos, then=jobs.BuildReport(pages=20)).dispatch(client=client)


def business(client: Client) -> Iterator[float]:
    """Dispatches for ever, and yields how long to pause after each job."""
    for count in itertools.count():
        if count % _JOBS_PER_ORDER == 0:
            order(lacks_stock=random.random() < 0.05).dispatch(client=client)
            review = jobs.AskForReview(order_id=next(_order_ids), email=_email())
            client.dispatch(review, delay="3d")
            jobs.subscribe.delay(_email())
        if count % _JOBS_PER_PRODUCT == 0:
            client.dispatch_many(product_changes())
        if count % _JOBS_PER_REFUND == 0:
            client.dispatch(refund())
        client.dispatch(sample(*random.choices([0, 1, 2, FOR_GOOD], [186, 10, 3, 1])))
        yield random.expovariate(_JOBS_PER_SECOND)


def _payment(order_id: int) -> jobs.ChargeCard:
    return jobs.ChargeCard(order_id=order_id, card_token=SecretStr("tok_demo"))


def _email() -> str:
    return f"{random.choice(_CUSTOMERS)}{random.randrange(100)}@example.com"


def buttons(client: Client) -> dict[str, Button]:
    switch = jobs.gateway_switch()

    def cause_failure() -> str:
        client.dispatch(job := sample(FOR_GOOD))
        return f"A {type(job).__name__} will now fail three times. Watch the log, then retry it."

    def flip_gateway() -> str:
        if switch.exists():
            switch.unlink(missing_ok=True)
            return "The gateway is back. A probe will find it, and waiting payments will follow."
        switch.touch()
        return "The gateway is down. Its breaker will soon open, and payments will wait."

    def approve_refund() -> str:
        for job in client.jobs(waiting_for="signal:approval", limit=1):
            client.job(job.id).signal("approval", True)
            return f"The refund {job.id} is approved. Its page shows how it goes on."
        client.dispatch(refund())
        return "No refund was waiting, so a customer has asked for one. Press again to approve it."

    return {
        "refund": Button(lambda: "Approve a refund", approve_refund),
        "failure": Button(lambda: "Cause a random failure", cause_failure),
        "gateway": Button(
            lambda: "Bring the gateway back" if switch.exists() else "Take the gateway down",
            flip_gateway,
        ),
    }

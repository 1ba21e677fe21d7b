"""The shop's steady business, and the two ways to upset it."""

import itertools
import random
from collections.abc import Iterator

from pydantic import SecretStr

import jobqueue
from jobqueue.client import Client
from jobqueue.dashboard.visit import Button
from jobqueue.demo import jobs

FOR_GOOD = 3
"""As many failures as a job has tries, so it fails for good and succeeds when it is revived."""

_JOBS_PER_SECOND = 6
_JOBS_PER_BATCH = 200


def sample(failures: int = 0) -> jobqueue.Job:
    number = random.randrange(10_000, 99_999)
    choices: list[jobqueue.Job] = [
        jobs.SendWelcomeEmail(email=f"user{number}@example.com", failures=failures),
        jobs.DeliverWebhook(url=f"https://example.com/hooks/{number}", failures=failures),
        jobs.ResizeImage(path=f"uploads/{number}.jpg", failures=failures),
    ]
    # Payments fail only with their gateway, so that its breaker tells one clear story.
    payment = jobs.ChargeCard(order_id=number, card_token=SecretStr("tok_demo"))
    return random.choice(choices if failures else [*choices, payment, payment])


def business(client: Client) -> Iterator[float]:
    """Dispatches for ever, and yields how long to pause after each job."""
    for count in itertools.count():
        if count % _JOBS_PER_BATCH == 0:
            members: list[jobqueue.Job | jobqueue.Workflow] = [sample() for _ in range(20)]
            members.append(jobqueue.chain(sample(), sample()))
            jobqueue.batch(members, then=jobs.BuildReport(pages=20)).dispatch(client=client)
        client.dispatch(sample(*random.choices([0, 1, 2, FOR_GOOD], [186, 10, 3, 1])))
        yield random.expovariate(_JOBS_PER_SECOND)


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

    return {
        "failure": Button(lambda: "Cause a random failure", cause_failure),
        "gateway": Button(
            lambda: "Bring the gateway back" if switch.exists() else "Take the gateway down",
            flip_gateway,
        ),
    }

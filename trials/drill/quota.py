"""A provider that meters each tenant's tokens, and halves its quotas midway without notice."""

import math
import random
import time
from dataclasses import dataclass
from typing import NamedTuple

from trials.drill import app, runs
from trials.drill.gateway import Server

QUOTAS = {"small": 10_000, "usual": 20_000, "large": 30_000}
"""Tokens a second. A tenant can save up one second's worth."""
HALVED_AT, WATCHED_FOR = 20, 40
SPARE_WORK = 1.15
"""The jobs need this many times the tokens that are on offer while the drill is watched."""
GIVE_UP_AFTER = 70


class Call(NamedTuple):
    at: float
    tokens: int
    is_accepted: bool


def share_at(now: float) -> float:
    return 1 if now < HALVED_AT else 0.5


SECONDS_OF_QUOTA = 1 + sum(map(share_at, range(WATCHED_FOR)))
"""What is on offer while the drill is watched, with the second that is saved up at the start."""


class Provider(Server):
    """Answers `POST /TENANT/TOKENS` with 200, or with 429 and a Retry-After in whole seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._buckets = {tenant: (float(quota), 0.0) for tenant, quota in QUOTAS.items()}

    def reply(self, path: bytes) -> bytes:
        _, tenant, text = path.decode().split("/")
        now, tokens = self.now(), int(text)
        quota, (left, since) = QUOTAS[tenant] * share_at(now), self._buckets[tenant]
        left = min(quota, left + (now - since) * quota)
        self.calls.append(Call(now, tokens, is_accepted := tokens <= left))
        self._buckets[tenant] = left - tokens * is_accepted, now
        if is_accepted:
            return b"200 OK"
        return b"429 Too Many Requests\r\nRetry-After: %d" % math.ceil((tokens - left) / quota)


@dataclass(frozen=True)
class Outcome:
    calls: list[Call]
    jobs: int
    failed: int
    unfinished: int

    @property
    def used(self) -> float:
        """The share of the quota."""
        tokens = sum(c.tokens for c in self.calls if c.is_accepted and c.at < WATCHED_FOR)
        return tokens / (SECONDS_OF_QUOTA * sum(QUOTAS.values()))

    @property
    def refused(self) -> float:
        """The share of the calls."""
        return sum(not call.is_accepted for call in self.calls) / len(self.calls)


def through_halving(policy: str) -> Outcome:
    with Provider() as provider, runs.fleet() as (_, project):
        client, jobs = project.client, _jobs(app.QUOTA_POLICIES[policy], provider.port)
        for tenant, quota in QUOTAS.items():
            client.set_limit(f"llm:{tenant}", f"{quota}/s")
        client.pause("default", create=True)
        client.dispatch_many(jobs)
        provider.restart_clock()
        client.resume("default")
        while project.unfinished() and provider.now() < GIVE_UP_AFTER:
            time.sleep(runs.TICK)
        return Outcome([*provider.calls], len(jobs), client.status().failed, project.unfinished())


def _jobs(kind: type[app.Complete], port: int) -> list[app.Complete]:
    """Each needs 10 to 1,000 tokens, and its estimate is up to half as much again."""
    chance, jobs = random.Random(1), []
    for tenant, quota in QUOTAS.items():
        wanted = quota * SECONDS_OF_QUOTA * SPARE_WORK
        while wanted > 0:
            wanted -= (tokens := round(10 ** chance.uniform(1, 3)))
            estimate = round(tokens * chance.uniform(1, 1.5))
            jobs.append(kind(tenant=tenant, estimate=estimate, tokens=tokens, port=port))
    chance.shuffle(jobs)
    return jobs

import random

import pytest

import jobqueue
from jobqueue.jobs.definition import registry
from jobqueue.model import clock
from tests.guards.fleet import EPOCH, Fleet


@pytest.fixture
def fleet(server, monkeypatch):
    """Stops the scripts' clock at EPOCH, so that `Store.skew` is all the time there is."""
    known = dict(registry)
    monkeypatch.setattr(clock, "random", random.Random(1))
    jobqueue.configure(server.url)
    with jobqueue.Client() as client:
        client.store.overrides["clock"] = (EPOCH, 0)
        yield Fleet(client)
    registry.clear()
    registry.update(known)

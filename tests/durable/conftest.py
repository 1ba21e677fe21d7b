import pytest

from jobqueue.dispatch import producer
from jobqueue.testing import Drainer


@pytest.fixture
def client(project):
    """Also the default connection, so that all go by the clock that `drain` moves."""
    with producer.replaced_by(project.client):
        yield project.client


@pytest.fixture
def drain(client):
    return Drainer(client.store).drain

import pytest

from tests.faults.common import JOBS
from tests.support.proxy import Proxy


@pytest.fixture
def app(project):
    return project.app(JOBS)


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as opened:
        yield opened

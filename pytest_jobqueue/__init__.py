"""The `jobs` fixture. It lives outside the package so that starting pytest imports none of it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from jobqueue.testing import FakeQueue


@pytest.fixture
def jobs() -> Iterator["FakeQueue"]:
    """A job queue in memory that takes the test's dispatches. See `jobqueue.testing`."""
    from jobqueue.testing import FakeQueue

    with FakeQueue() as queue:
        yield queue

"""Testing an app's jobs without a server. Under pytest, the fixture `jobs` is a `FakeQueue`."""

from jobqueue.testing.drainer import Drained, Drainer, Try
from jobqueue.testing.fake import FakeQueue
from jobqueue.testing.recording import Dispatch

__all__ = ["Dispatch", "Drained", "Drainer", "FakeQueue", "Try"]

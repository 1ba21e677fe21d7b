"""The one source of time and chance, so that a simulation can put its own in their place.

Call these through the module, as in `clock.monotonic()`. The clocks are the standard library's own
functions, so a real process pays nothing for the indirection.
"""

import os
import random as _random
import time as _time

monotonic = _time.monotonic
time = _time.time

random_bytes = os.urandom
random: _random.Random = _random.SystemRandom()
"""Neither a fork nor a job that calls `random.seed` can make two workers draw the same numbers."""


def sleep(seconds: float) -> None:
    """Looks `time.sleep` up at each call, since gevent may replace it after our import."""
    _time.sleep(seconds)

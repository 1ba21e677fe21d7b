"""Waiting for a condition instead of sleeping."""

import time


def wait_until(condition, timeout=20, what=""):
    """Poll `condition` until it gives a truthy value, and return that value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s in vain for {what or condition}.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value

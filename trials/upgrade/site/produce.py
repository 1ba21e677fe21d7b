"""Places orders until SIGTERM: each in a transaction as `web`, and with none as `script`."""

import fcntl
import itertools
import os
import signal
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import django
from django.db import transaction

os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
django.setup()

from shop.jobs import KINDS, record  # noqa: E402

role, stopping = sys.argv[1], threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
with Path(f"{role}.lock").open("w") as lock:
    record("producing")
    # A new producer takes over as the old one ends, so it is known which order came first.
    fcntl.flock(lock, fcntl.LOCK_EX)
    for account, kind in itertools.cycle(itertools.product(range(3), KINDS)):
        if stopping.wait(0.03):
            break
        # An order's number is its time in microseconds: odd for one role, and even for the other.
        order = time.time_ns() // 2000 * 2 + (role == "web")
        details = {"order": order, "kind": kind, "account": f"{role} {account}"}
        try:
            with transaction.atomic() if role == "web" else nullcontext():
                KINDS[kind](order, details["account"])
        except Exception as error:
            record("raised", error=type(error).__name__, message=str(error), **details)
        else:
            record("accepted", **details)

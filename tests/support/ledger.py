"""A record, outside Redis, of what jobs did. Each entry is one append, so a kill cannot tear it."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace


def record(event, **details):
    """For jobs to call. The ledger is in the worker's folder."""
    line = json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **details})
    with Path("ledger.jsonl").open("ab", buffering=0) as ledger:
        ledger.write(line.encode() + b"\n")


def read(folder, event=None, **details):
    path = Path(folder) / "ledger.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    wanted = details if event is None else {"event": event, **details}
    entries = map(json.loads, lines)
    return [SimpleNamespace(**entry) for entry in entries if wanted.items() <= entry.items()]

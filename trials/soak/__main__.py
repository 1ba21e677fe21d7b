"""Runs mixed jobs under random faults, with the default lease, and exits 1 on a missed target."""

import argparse
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.support.project import Project
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster
from trials.soak.app import BREAK_RECOVERY
from trials.soak.audit import CANCELS_WITHIN, RESUMES_WITHIN, audit
from trials.soak.chaos import Chaos, ClusterChaos
from trials.soak.workload import Workload

RECOVERY_TARGET = 20
PARTITIONS = 12
CLUSTER_CONFIG = ("--cluster-node-timeout", 3000, "--cluster-require-full-coverage", "no")
GIVE_UP_AFTER = 60
"""Seconds without progress after which what is left counts as lost."""

# What a namespace keeps when it holds no job. The summary of a workflow stays for an hour, and a
# pointer to another partition for a day; the simulation checks that those go in the end.
LASTING = {"meta", "queue_names", "counts", "log", "wake", "flows", "timers"}
LASTING |= {"guards", "fixed_guards", "guard_settings", "classes", "class_marks", "stats:total"}
LASTING_PREFIXES = ("wake:", "members:", "workflows:", "pointers:", "reviews:")


def main():
    parser = argparse.ArgumentParser(prog="python -m trials.soak", description=__doc__)
    parser.add_argument("--jobs", type=_positive, default=100_000)
    parser.add_argument("--seconds", type=_positive, default=170, help="how long to dispatch for")
    parser.add_argument("--seed", type=int, default=1, help="for the jobs and the faults")
    parser.add_argument(
        "--break-recovery", action="store_true", help="to see that the soak can fail"
    )
    parser.add_argument(
        "--cluster", action="store_true", help="12 partitions on three primaries with replicas"
    )
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="jobqueue-soak-"))
    print(f"{options.jobs:,} jobs over {options.seconds} s, seed {options.seed} ...", flush=True)
    rows = soak(folder, options)
    for name, figure, target, met in rows:
        print(f"{name:<44}{figure:>10}  {target:<8}{'' if met else 'MISSED'}".rstrip())
    if not all(met for *_, met in rows):
        sys.exit(f"A target was missed. The ledger, the faults and the logs are in {folder}")
    shutil.rmtree(folder)


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is too small. Use 1 or more.")
    return int(text)


def soak(folder, options):
    """Returns the table's rows: name, figure, target, and whether it was met."""
    began, workload = time.monotonic(), Workload(random.Random(options.seed))
    with ExitStack() as stack:
        server = stack.enter_context(
            Cluster(folder, replicas=1, config=CLUSTER_CONFIG)
            if options.cluster
            else RedisServer(folder, aof=True)
        )
        project = Project(folder, server.url)
        project.client.set_partitions(PARTITIONS if options.cluster else 1)
        stack.callback(lambda: [worker.kill() for worker in project.workers])
        environment = {BREAK_RECOVERY: "1"} if options.break_recovery else {}
        kind = ClusterChaos if options.cluster else Chaos
        chaos = kind(project, server, random.Random(options.seed), environment)
        with ThreadPoolExecutor() as pool:
            dispatched = threading.Event()
            harming = pool.submit(chaos.run, dispatched)
            try:
                workload.run(options.jobs, options.seconds)
            finally:
                dispatched.set()
            harming.result()
        _await_the_end(project)
        unwell = [m.worker.log_path.name for m in chaos.machines if not _stops_cleanly(m.worker)]
        failed = {job.payload["n"]: job for job in project.client.failed()}
        project.client.flush()
        leftovers = [
            key for each in project.client.store.routes() for key in _leftovers(server, each)
        ]

    found = audit(project.records(), workload.promises, chaos.faults, failed)
    (folder / "faults.txt").write_text("\n".join(map(repr, [*chaos.faults, found, leftovers])))
    dealt = Counter(fault.what for fault in chaos.faults)
    return [
        _figure("Seconds", round(time.monotonic() - began)),
        _figure("Jobs accepted", len(workload.promises)),
        _figure("Runs", found.runs),
        *(_figure(f"Faults: {what}", count) for what, count in sorted(dealt.items())),
        _none("Jobs lost", found.lost),
        _none("Jobs wrongly failed", found.wrongly_failed),
        _none("Failures not announced", found.unannounced),
        _none("Jobs run early or out of order", found.out_of_turn),
        _figure("Runs repeated", found.repeats),
        _none("Repeats that no fault explains", found.unexplained),
        _none("Retries that overlapped their run", found.overlapping),
        _figure("Runs resumed from a checkpoint", found.resumed),
        _none("Imports that skipped a row", found.skipped_rows),
        _slowest("Slowest cancellation", found.cancellations, CANCELS_WITHIN),
        _slowest("Slowest recovery, child", found.child_recoveries, RECOVERY_TARGET),
        _slowest("Slowest recovery, whole worker", found.worker_recoveries, RECOVERY_TARGET),
        _slowest("Slowest resumption after Redis", found.resumptions, RESUMES_WITHIN),
        _none("Workers that did not last and exit 0", unwell),
        _none("Leftovers in Redis", leftovers),
    ]


def _await_the_end(project):
    """Until no job is left and the dead workers' leases are gone, or nothing moves any more."""
    store, least, moved_at = project.client.store, None, time.monotonic()
    while time.monotonic() - moved_at < GIVE_UP_AFTER:
        left = project.unfinished()
        listed = store.call("HLEN", store.keys["workers"])
        if not left and listed == sum(w.process.poll() is None for w in project.workers):
            return
        if least is None or left < least:
            least, moved_at = left, time.monotonic()
        time.sleep(0.2)


def _stops_cleanly(worker):
    has_lasted = worker.process.poll() is None and "an error of its own" not in worker.output
    return has_lasted and worker.stop() == 0


def _leftovers(server, partition):
    """Keys that would stay for ever and should not, and guard slots that are still taken."""
    prefix = partition.keys.prefix.decode()
    node = server.node_for(prefix) if isinstance(server, Cluster) else server
    with node.client(decode_responses=True) as redis:
        lasting = [key for key in redis.scan_iter(f"{prefix}*") if redis.ttl(key) == -1]
        keys = [key.removeprefix(prefix) for key in lasting]
        slots = [name for name in redis.hkeys(f"{prefix}guards") if "account:" in name]
    return [
        key for key in keys if key not in LASTING and not key.startswith(LASTING_PREFIXES)
    ] + slots


def _figure(name, number):
    return name, f"{number:,}", "", True


def _none(name, found):
    return name, f"{len(found):,}", "0", not found


def _slowest(name, seconds, target):
    figure = f"{max(seconds):.1f} s" if seconds else "none"
    return f"{name} (of {len(seconds)})", figure, f"{target:g} s", max(seconds, default=0) <= target


if __name__ == "__main__":
    main()

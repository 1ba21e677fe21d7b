"""All of a namespace at one instant, and what must be true of it between any two scripts."""

import json
from collections import Counter

from jobqueue.model.names import ID_LENGTH

HASHES = ("jobs", "records", "large", "running", "unique", "failed", "flows", "guards", "counts")
HASHES += ("lines", "locks", "overruns")
SORTED_SETS = ("waiting", "timers", "active", "failed_index", "causes", "leases")
SORTED_SETS += ("offering", "offering_alone", "troubled_guards")
# Sorted sets with a key for each queue or guard. The snapshot merges those of each kind.
FAMILIES = ("delayed", "offers", "oldest", "waiting_at", "last_tries_at", "probes")


def _blocks_its_key(failed):
    return failed["lock"].startswith("order:") and "skip_failed" not in failed


class Snapshot:
    """`client` is a redis-py client that decodes responses."""

    def __init__(self, client, keys):
        stored = [key.partition("}:")[2] for key in client.keys(keys.prefix + b"*")]
        lists = [name for name in stored if name.startswith("ready:")]
        members = [name for name in stored if ":" in name and name.split(":")[0] in FAMILIES]
        reads = client.pipeline()
        for name in HASHES:
            reads.hgetall(keys[name])
        for name in (*SORTED_SETS, *members):
            reads.zrange(keys[name], 0, -1, withscores=True)
        for name in lists:
            reads.zrange(keys[name], 0, -1)
        *results, self.cancelling = reads.smembers(keys["cancelling"]).execute()
        replies = iter(results)
        for name in HASHES + SORTED_SETS:
            setattr(self, name, dict(next(replies)))
        for family in FAMILIES:
            setattr(self, family, {})
        for name in members:
            getattr(self, name.split(":")[0]).update(next(replies))
        for name in ("records", "failed", "flows", "guards", "lines", "overruns"):
            setattr(self, name, {id: json.loads(text) for id, text in getattr(self, name).items()})
        self.noted = {name.removeprefix("notes:") for name in stored if name.startswith("notes:")}
        self.bodies = {name.removeprefix("body:") for name in stored if name.startswith("body:")}
        self.lists = {name.removeprefix("ready:"): next(replies) for name in lists}
        self.ready = sorted(
            (id, name.removeprefix("line:").split("\t")[0])
            for name, ids in self.lists.items()
            for id in ids
        )
        self.parked = [(m[-ID_LENGTH:], m.partition("\n")[0], m) for m in self.waiting]

    def state(self, id):
        return self.records.get(id, {})

    def queue_of(self, id):
        return json.loads(self.jobs[id].partition("\n")[0])[2]

    def check(self, limits_may_fall=False):
        """A limit that falls stops none of the jobs that are running."""
        places = self._places()
        self._check_places(places)
        self._check_counters(places)
        self._check_gates()
        self._check_lines()
        self._check_keys()
        self._check_guards(limits_may_fall)
        self._check_workflows()

    def _places(self):
        """(id, where), for every place in which a job is found."""
        assert self.delayed == {id: s["timer"] for id, s in self.records.items() if "timer" in s}
        for id, due in self.delayed.items():
            assert f"delayed:{self.state(id)['queue']}" in self.timers, f"no timer for {due}"
        return [
            *((id, "ready") for id, _ in self.ready),
            *((id, "delayed") for id in self.delayed if self.state(id)["state"] == "delayed"),
            *((id, "waiting") for id, _, _ in self.parked if id not in self.flows),
            *((id, "running") for id in self.running),
            *((id, "failed") for id in self.failed),
        ]

    def _check_places(self, places):
        assert sorted(id for id, _ in places) == sorted(self.jobs), "each job is in one state"
        assert self.records.keys() <= self.jobs.keys(), "a record leaked"
        assert self.large.keys() <= self.jobs.keys() & self.bodies, "a large body is missing"
        announced = {state["notice"]["id"] for state in self.records.values() if "notice" in state}
        assert self.noted <= self.jobs.keys() | announced, "a note leaked"
        for id, where in places:
            assert self.state(id).get("state", where) == where, id
            assert ("gate" in self.state(id)) == (where == "waiting"), id
        assert all(self.queue_of(id) == queue for id, queue in self.ready)
        assert self.active.keys() == {name for name in self.lists if not name.startswith("line:")}
        assert {entry.split()[0] for entry in self.running.values()} <= self.leases.keys()

    def _check_counters(self, places):
        truth = Counter(
            f"{self.state(id).get('queue') or self.queue_of(id)} {where}"
            for id, where in places
            if where != "ready"
        )
        for line in self.lines.values():
            if "guards" not in line and line["size"]:
                truth[f"{line['queue']} lined"] += line["size"]
        failed = [self.state(id) for id in self.locks.values() if id in self.failed]
        truth.update(f"{job['queue']} blocked" for job in failed if _blocks_its_key(job))
        waiting = [job for job in map(self.state, self.records) if job["state"] == "waiting"]
        truth.update(f"{job['queue']} blocked" for job in waiting if "is_blocking" in job)
        kept = {name: int(n) for name, n in self.counts.items() if ":" not in name and int(n)}
        assert kept == dict(truth), "the counters equal the truth"
        assert sorted(m[-ID_LENGTH:] for m in self.failed_index) == sorted([*self.failed] * 2)
        assert self.causes == Counter(record["cause"] for record in self.failed.values())

    def _check_gates(self):
        for id, gate, _ in self.parked:
            kind, _, owner = gate.partition(":")
            if id not in self.flows:
                assert self.state(id).get("gate") == gate, "a place at a gate leaked"
            if kind == "flow":
                assert owner in self.flows
            elif kind == "callback":
                assert id in self.flows[owner]["callbacks"].values()
            elif kind in ("unique", "order"):
                assert gate in self.locks, "jobs wait for a lock that is free"
            elif kind in ("sleep", "signal", "job", "workflow"):
                assert id in self.noted, "a job has lost its waits"
            elif kind == "overrun":
                assert id in self.overruns
            else:
                assert gate in self.lines
        for name in self.timers:
            kind, _, owner = name.partition(":")
            is_known = name in self.guards or name in self.lines or owner in self.flows
            assert kind in ("delayed", "review") or is_known

    def _check_lines(self):
        sizes = Counter(gate for _, gate, _ in self.parked if gate.startswith("parked:"))
        sizes.update({name: len(e) for name, e in self.lists.items() if name.startswith("line:")})
        running = Counter(self.state(id)["line"] for id in self.running if "line" in self.state(id))
        assert self.lines.keys() == {*sizes, *running}, "a line is missing, or has leaked"
        released = {id for id in self.records if "released_at" in self.state(id)}
        assert self.oldest.keys() - released == sizes.keys()
        offered = [member[ID_LENGTH:] for member in self.offers]
        held_up = [member.rpartition("\n")[2] for member in (*self.waiting_at, *self.last_tries_at)]
        gathering = [name for name in self.timers if name in self.lines]
        assert sorted(offered + held_up + gathering) == sorted(sizes), (
            "each line is in exactly one place"
        )
        for name, line in self.lines.items():
            assert (line["size"], line["running"]) == (sizes[name], running[name]), name
        for index, alone in ((self.offering, None), (self.offering_alone, True)):
            lines = [self.lines[name] for name in offered]
            assert index.keys() == {line["queue"] for line in lines if line.get("alone") == alone}
        for name, guard in self.guards.items():
            waiting = sum(line["size"] for line in self.lines.values() if line.get("guard") == name)
            assert guard["parked"] == waiting == self.troubled_guards.get(name, 0) % 1e12, name

    def _check_keys(self):
        assert all(key in self.state(id).get("unique", ()) for key, id in self.unique.items())
        holders = {(run["lock"], id) for id, run in self.overruns.items() if "lock" in run}
        for id, job in self.records.items():
            is_without = job.get("gate") == job.get("lock") or "lock" not in job
            if not is_without and (job["state"] != "failed" or _blocks_its_key(job)):
                holders.add((job["lock"], id))
        assert sorted(holders) == sorted(self.locks.items()), "two jobs with one key may overlap"

    def _check_guards(self, limits_may_fall):
        admitted = {id: state["guards"] for id, state in self.records.items() if "guards" in state}
        assert admitted.keys() <= self.running.keys(), "a slot outlived its run"
        slots = Counter(name for guards in admitted.values() for name in guards)
        slots.update(name for run in self.overruns.values() for name in run["guards"])
        for name in {*slots, *self.guards}:
            guard = self.guards.get(name, {})
            if name.startswith("concurrency:"):
                assert slots[name] == guard.get("running", 0), name
                assert slots[name] <= guard["spec"]["limit"] or limits_may_fall, name
            if name.startswith("breaker:"):
                assert slots[name] == guard.get("running", 0), name
            if "probing" in guard:
                assert name in admitted.get(guard["probing"], ()), "the probe is not running"

    def _check_workflows(self):
        # A nested workflow that has ended stays for as long as a callback may read its results.
        nested = [flow for flow in self.flows.values() if "forget_at" not in flow]
        members = [m for m in (*self.records.values(), *nested) if "flow" in m]
        assert {member["flow"] for member in members} <= self.flows.keys()
        for id, flow in self.flows.items():
            reports = Counter(member.get("reported") for member in members if member["flow"] == id)
            ended = flow["succeeded"] + flow["cancelled"]
            assert reports.keys() <= {None, "failed"}
            assert (reports["failed"], reports.total()) == (flow["failed"], flow["total"] - ended)
            assert not ("forget_at" in flow and reports), "a workflow ended before its members"

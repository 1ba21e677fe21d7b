"""Whether Redis is set up to keep jobs. `doctor` asks, and so does a worker as it starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["ok", "warning", "problem", "unchecked"]

_OLDEST_VERSION = (6, 2)
_NEARLY_FULL = 0.9


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    text: str


def check_server(info: dict[str, str] | None) -> Iterator[Finding]:
    for name, check, needed in (
        ("version", _version, "Redis 6.2 or later, or Valkey"),
        ("eviction", _eviction, "maxmemory-policy noeviction"),
        ("memory", _memory, "room below maxmemory"),
        ("persistence", _persistence, "appendonly yes"),
    ):
        try:
            yield Finding(name, *check(info or {}))
        except KeyError:
            why = "INFO is denied" if info is None else "INFO does not say"
            yield Finding(name, "unchecked", f"{why}. Make sure of {needed}.")


def _version(info: dict[str, str]) -> tuple[Verdict, str]:
    if "valkey_version" in info:
        return "ok", f"Valkey {info['valkey_version']}."
    version = info["redis_version"]
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        return "problem", f"Redis {version} is too old. Upgrade to 6.2 or later."
    return "ok", f"Redis {version}."


def _eviction(info: dict[str, str]) -> tuple[Verdict, str]:
    policy, remedy = info["maxmemory_policy"], "Set maxmemory-policy to noeviction."
    if policy == "noeviction":
        return "ok", "The policy is noeviction."
    if policy.startswith("volatile"):
        # Jobs have no TTL, but results and the receipts that make resending safe do.
        return "warning", f"When memory is full, {policy} drops results and receipts. {remedy}"
    return "problem", f"When memory is full, {policy} deletes jobs. {remedy}"


def _memory(info: dict[str, str]) -> tuple[Verdict, str]:
    used, limit = int(info["used_memory"]), int(info["maxmemory"])
    if not limit:
        return "ok", f"{used / 2**20:,.1f} MiB in use, with no limit."
    usage = f"{used / 2**20:,.1f} of {limit / 2**20:,.1f} MiB in use."
    if used < limit * _NEARLY_FULL:
        return "ok", usage
    verdict: Verdict = "warning" if used < limit else "problem"
    return verdict, f"{usage} At the limit nothing can be dispatched. Raise maxmemory."


def _persistence(info: dict[str, str]) -> tuple[Verdict, str]:
    if any(info.get(name) == "err" for name in ("aof_last_write_status", "rdb_last_bgsave_status")):
        return "problem", "Redis's last write to disk failed. Check the disk and its log."
    if info["aof_enabled"] == "1":
        return "ok", "The append-only file (AOF) is on."
    return "warning", (
        "The append-only file (AOF) is off, so a crash of Redis loses the jobs since its last "
        "snapshot, if it takes any. Set appendonly yes."
    )

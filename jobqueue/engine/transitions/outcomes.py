"""Between model/outcomes.py and the scripts: a decision goes to them, and a job's past returns."""

from typing import Any

from jobqueue.engine.cipher import Cipher
from jobqueue.engine.store import Request, milliseconds
from jobqueue.model.envelope import PLACE
from jobqueue.model.outcomes import (
    Cancelled,
    Decision,
    Errored,
    Expired,
    Parked,
    Record,
    Released,
    Separated,
)


def outcome_of(id: bytes, decision: Decision, cipher: Cipher) -> Request:
    """The action is a function of lua/holders/settle.lua."""
    if isinstance(decision, Released):
        return {
            "id": id,
            "action": "release",
            "wait": milliseconds(decision.wait),
            "unreadable": cipher.seal_text(decision.unreadable) or False,
            "keeps_place": decision.keeps_place,
        }
    if isinstance(decision, Parked):
        wait = {"number": decision.number, "key": decision.key, "seen": decision.seen}
        return {"id": id, "action": "park", **wait}
    if isinstance(decision, Cancelled):
        return {"id": id, "action": "cancel", "still_running": decision.still_running}
    if isinstance(decision, Separated):
        return {"id": id, "action": "hand_back", "alone": True}
    if isinstance(decision, Expired):
        return {"id": id, "action": "expire"}
    if not isinstance(decision, Errored):
        return {"id": id, "action": "skip", "why": cipher.seal_text(decision.why)}
    outcome = {
        "id": id,
        "action": "error",
        "error": _error(decision, cipher),
        "wait": milliseconds(decision.wait),
        "tries": decision.tries,
        "reason": decision.reason,
        "redrive": None if decision.redrive is None else milliseconds(decision.redrive),
        "verdict": decision.verdict,
        "spends_try": decision.spends_try,
        "still_running": decision.still_running,
        "alone": decision.alone or None,
    }
    # Lua would take a JSON null for true.
    return {name: value for name, value in outcome.items() if value is not None}


def _error(decision: Errored, cipher: Cipher) -> Request:
    info = decision.error
    error: Request = {
        "type": info.type,
        "message": cipher.seal_text(info.message),
        "traceback": cipher.seal_text(info.traceback),
    }
    if decision.reason:
        error["pattern"], *error["other_patterns"] = cipher.labels(info.pattern)
    return error


def read_record(state: dict[str, Any], cipher: Cipher) -> Record:
    if error := state.get("notice", {}).get("error"):
        error["message"] = cipher.show(error["message"])
    retries = [event["at"] for event in state.get("events", ()) if event["kind"] == "retried"]
    return Record(
        tries=state.get("tries", 0),
        max_tries=state.get("max_tries"),
        timeout=state.get("timeout", 0) / 1000 or None,
        last_wait=state.get("backoff", 0) / 1000,
        retry_until=state.get("retry_until", 0) / 1000 or None,
        start_by=state.get("start_by", 0) / 1000 or None,
        redrives=state.get("redrives", 0),
        crashes=state.get("crashes", 0),
        timed_out=state.get("timed_out", False),
        has_run=state.get("has_run", False),
        has_journal=state.get("has_journal", False),
        cancelling="cancelling" in state,
        unreadable_since=state.get("unreadable", {}).get("since", 0) / 1000 or None,
        notice=state.get("notice"),
        admitted_by=state.get("guards"),
        costs=state.get("costs"),
        lead=state["gather"].get("lead") if "gather" in state else None,
        priority=state.get("priority", 0),
        workflow=state.get("flow") or state.get("callback_of"),
        position=state.get("position"),
        passes_result="waiters" in state or ("results" in state and "flow" in state),
        claimed_at=state.get("since", 0),
        retried_at=retries[-1] if retries else 0,
        place=state["moving"]["to"] if "moving" in state else state.get(PLACE),
    )

"""What a caller can observe of shop.py. As a script, it prints each behaviour's outcome."""

import json
import sys
import time
import traceback
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from uuid import UUID, uuid4

import shop
from celery import chain, chord, group, signals, signature
from celery.result import AsyncResult, GroupResult
from celery.schedules import crontab
from django.utils.functional import lazystr
from django.utils.safestring import SafeString
from shop import add, app, echo, errback, fail, note, read, retry, show, total

from tests.support import ledger
from tests.support.waiting import wait_until

PATIENCE = 40
Point = namedtuple("Point", "x y")
Size = StrEnum("Size", "small")


def got(result):
    return result.get(timeout=PATIENCE)


def ended(result):
    """Its state, and its value or exception."""
    wait_until(result.ready, PATIENCE)
    return result.state, result.result


def kind(result):
    state, value = ended(result)
    return state, type(value).__name__


def raised(call):
    try:
        call()
    except Exception as error:
        return type(error).__name__
    raise AssertionError("It raised nothing.")


def notes(key, count=1):
    wait_until(lambda: len(ledger.read(".", key)) >= count, PATIENCE, f"{count} of {key}")
    return [each.what for each in ledger.read(".", key)]


def noted(signature, key, count=1):
    signature.delay()
    return notes(key, count)


def by_name(name, **options):
    return got(app.tasks[f"shop.{name}"].apply_async(**options))


def tries_of(name):
    return kind(app.tasks[f"shop.{name}"].delay(name)), notes(name)


def hooks(how):
    key = f"hooks {how}"
    shop.hooked.delay(key, how)
    last = ["postrun", {"fail": "FAILURE", "ignore": "IGNORED"}.get(how, "SUCCESS")]
    wait_until(lambda: last in notes(key), PATIENCE)
    return notes(key)


def is_late_by_a_second(**options):
    return time.time() + 0.9 < got(shop.now.apply_async(**options))


def soon(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def same_id_inside(result):
    return str(UUID(result.id)) == result.id and result.id in got(result)


def lineage():
    parent = shop.spawn.delay()
    return got(AsyncResult(got(parent))) == [parent.id, parent.id]


def backoff():
    tries_of("backoff")
    first, second, third = (each.time for each in ledger.read(".", "backoff"))
    return second - first >= 1, third - second >= 2


def state_while_retrying():
    result = retry.delay(1, countdown=600, with_error=True)
    wait_until(lambda: result.state == "RETRY", PATIENCE)
    return result.result, result.ready()


def custom_state():
    result = shop.report_progress.delay()
    wait_until(lambda: result.state == "PROGRESS", PATIENCE)
    return result.info


def ignored_result():
    result = shop.ignored.delay("ignored")
    return notes("ignored"), got(result), result.state


def forget():
    result = add.delay(1, 1)
    wait_until(lambda: AsyncResult(result.id).ready(), PATIENCE)
    result.forget()
    return AsyncResult(result.id).state


def reused_id():
    for _ in range(2):
        note.apply_async(["reused"], task_id="the-same")
    return notes("reused", 2)


def revoke_delayed():
    result = note.apply_async(["never"], countdown=3)
    result.revoke()
    return kind(result), notes(f"revoked {result.id}"), ledger.read(".", "never")


def terminate():
    result = shop.spin.delay("terminate")
    notes("terminate")
    app.control.revoke(result.id, terminate=True)
    return kind(result)


def expire(expires):
    result = add.apply_async((1, 1), countdown=2, expires=expires)
    return kind(result), notes(f"revoked {result.id}")


def parents():
    result = (add.s(1, 1) | add.s(2) | add.s(3)).delay()
    return got(result), got(result.parent), got(result.parent.parent), result.parent.parent.parent


def frozen():
    call = add.s(1, 2)
    result = call.freeze()
    return call.delay().id == result.id, got(result)


def failed_group():
    result = group(add.s(1, 1), fail.s()).delay()
    wait_until(result.ready, PATIENCE)
    values = result.get(timeout=PATIENCE, propagate=False)
    return values, result.successful(), result.failed(), result.completed_count()


def restored_group():
    result = group(add.s(1, 1), add.s(2, 2)).delay()
    result.save()
    return got(GroupResult.restore(result.id))


def old_errback():
    result = fail.apply_async(link_error=shop.note.si("by id"))
    return kind(result), notes("by id")


def failed_chord(header, body, key):
    return kind(chord(header, body).on_error(errback.s(key)).delay()), notes(key)


def published():
    seen = []

    def before(sender, headers, body, routing_key, **_):
        headers["added"] = "on the way"
        seen.append((sender, headers["id"], list(body[0]), routing_key))

    def after(headers, **_):
        seen.append(headers["task"])

    signals.before_task_publish.connect(before, sender="shop.read")
    signals.after_task_publish.connect(after, sender="shop.read")
    result = read.delay("added")
    return got(result), seen == [("shop.read", result.id, ["added"], "celery"), "shop.read"]


def eagerly(call, **settings):
    app.conf.update(task_always_eager=True, **settings)
    return call()


def fields(*given, **named):
    tab = crontab(*given, **named)
    parts = tab.minute, tab.hour, tab.day_of_week, tab.day_of_month, tab.month_of_year
    return [sorted(part) for part in parts]


TYPED = [datetime(2030, 1, 2, tzinfo=UTC), date(2030, 1, 2), Decimal("1.50"), UUID(int=7), b"\xff"]

TOGETHER = {
    "delay": lambda: ended(add.delay(1, 2)),
    "keywords": lambda: got(echo.apply_async([1], {"args": 2, "queue": 3})),
    "names": lambda: (add.name, shop.shared.name, shop.shared.colour, got(shop.shared.delay())),
    "direct call": lambda: (add(1, 2), add.run(1, 2), read("called_directly", "id", "retries")),
    "wrong arguments": lambda: raised(lambda: add.delay(1)),
    "send_task": lambda: got(app.send_task("shop.add", args=[2], kwargs={"y": 3})),
    "send_task with wrong arguments": lambda: kind(app.send_task("shop.add", args=[2])),
    "class as a task": lambda: got(shop.greeter.delay("you")),
    "annotations setting": lambda: app.tasks["shop.annotated"].max_retries,
    "untrue annotation": lambda: got(shop.untrue.delay("seven")),
    "wrapper that builds the annotated class": lambda: got(shop.wrapped.delay({"id": 7})),
    "tuples and keys": lambda: got(show.delay({1: (2, 3), None: Point(1, 2)})),
    "kinds of text": lambda: got(show.delay({"a": [Size.small, SafeString("b"), lazystr("c")]})),
    "typed arguments": lambda: got(show.delay(TYPED)),
    "typed results": lambda: got(echo.delay(*TYPED)),
    "an argument that is no JSON": lambda: bool(raised(lambda: show.delay({1}))),
    "a result that is no JSON": lambda: ended(shop.unserializable.delay())[0],
    "failure": lambda: ended(fail.delay()),
    "get raises": lambda: raised(lambda: got(fail.delay())),
    "get without propagate": lambda: fail.delay().get(timeout=PATIENCE, propagate=False),
    "traceback": lambda: ended(result := fail.delay()) and "no stock" in result.traceback,
    "get times out": lambda: raised(
        lambda: add.apply_async((1, 1), countdown=600).get(timeout=0.1)
    ),
    "get inside a task": lambda: kind(shop.wait_inside.delay()),
    "unknown id": lambda: (AsyncResult(str(uuid4())).state, AsyncResult("other").ready()),
    "ignore_result": ignored_result,
    "forget": forget,
    "update_state": custom_state,
    "track_started": lambda: got(shop.own_state.delay()),
    "request id": lambda: same_id_inside(read.delay("id")),
    "task_id": lambda: got(read.apply_async(["id"], task_id="mine")),
    "task_id twice": reused_id,
    "request": lambda: got(read.delay("args", "kwargs", "retries", "task", "is_eager", "eta")),
    "headers": lambda: got(read.apply_async(["tenant"], headers={"tenant": "acme"})),
    "a call inside a task": lambda: got(shop.call_inside.delay()),
    "parent and root": lineage,
    "logger": lambda: got(shop.logger_parent.delay()),
    "countdown": lambda: is_late_by_a_second(countdown=1),
    "eta": lambda: is_late_by_a_second(eta=soon(1)),
    "expires in seconds": lambda: expire(1),
    "expires as a date": lambda: expire(soon(1)),
    "expires later": lambda: got(add.apply_async((1, 1), expires=soon(600))),
    "default queue": lambda: by_name("unrouted"),
    "queue of a call": lambda: by_name("unrouted", queue="other"),
    "queue of a task": lambda: by_name("own_queue"),
    "route by glob": lambda: by_name("globbed_one"),
    "route by pattern": lambda: by_name("by_pattern"),
    "route by function": lambda: by_name("routed_by_function"),
    "a task's queue against a route": lambda: by_name("globbed_with_own_queue"),
    "retry": lambda: got(retry.apply_async([2], headers={"tenant": "acme"}))[::2],
    "retry keeps the id": lambda: same_id_inside(retry.delay(1)),
    "retries run out": lambda: kind(retry.delay(9)),
    "retries run out with exc": lambda: ended(retry.delay(9, with_error=True)),
    "max_retries of a retry": lambda: got(retry.delay(5, max_retries=5))[0],
    "catching MaxRetriesExceededError": lambda: got(shop.catch_exhaustion.delay()),
    "retry with other arguments": lambda: got(shop.count_down.delay(2)),
    "state while retrying": state_while_retrying,
    "retry in a direct call": lambda: (
        raised(lambda: retry(1)),
        raised(lambda: retry(1, with_error=True)),
    ),
    "autoretry_for": lambda: tries_of("autoretry"),
    "retry_kwargs": lambda: tries_of("autoretry_once"),
    "autoretry_for another error": lambda: tries_of("autoretry_other"),
    "dont_autoretry_for": lambda: tries_of("autoretry_not"),
    "retry_backoff": backoff,
    "hooks and signals of a success": lambda: hooks("fine"),
    "hooks and signals of a failure": lambda: hooks("fail"),
    "hooks and signals of a retry": lambda: hooks("retry"),
    "hooks and signals of Ignore": lambda: hooks("ignore"),
    "worker_process_init": lambda: notes("process_init")[0],
    "soft time limit, caught": lambda: got(shop.overrun.delay(True)),
    "soft time limit": lambda: kind(shop.overrun.delay(False)),
    "soft time limit of a call": lambda: kind(shop.spin.apply_async(["a"], soft_time_limit=0.3)),
    "revoke": revoke_delayed,
    "signature": lambda: dict(add.s(1, y=2).set(countdown=3)),
    "partial signature": lambda: got(echo.s(1, a=1).delay(2, b=2)),
    "immutable signature": lambda: got(echo.si(1).delay(2)),
    "signature by name": lambda: got(signature("shop.add", args=(1, 2)).delay()),
    "signature as data": lambda: got(signature(json.loads(json.dumps(add.s(1, 2)))).delay()),
    "calling a signature": lambda: add.s(1)(2),
    "freeze": frozen,
    "link": lambda: noted(add.s(1, 2).set(link=note.s("link")), "link"),
    "link_error": lambda: noted(fail.s().on_error(errback.s("link_error")), "link_error"),
    "immutable link_error": old_errback,
    "chain": parents,
    "chain with arguments": lambda: got(chain(add.s(1), add.s(2)).delay(10)),
    "chain with an immutable link": lambda: got(chain(add.s(1, 1), add.si(5, 5))()),
    "chain in a chain": lambda: got(chain(add.s(1, 1), chain(add.s(1), add.s(1))).delay()),
    "chain that fails": lambda: ended(chain(add.s(1, 1), fail.s(), add.s(1)).delay()),
    "chain's errback": lambda: noted((fail.s() | add.s(1)).on_error(errback.s("chain")), "chain"),
    "chain with a retry": lambda: got((shop.count_down.s(2) | add.s(1)).delay()),
    "chain that is stopped": lambda: got((shop.stop_chain.s() | fail.s()).delay().parent),
    "chain into a group": lambda: got((add.s(1, 1) | group(add.s(1), add.s(2))).delay()),
    "group": lambda: got(group(add.s(n, n) for n in range(4)).delay()),
    "group with arguments": lambda: got(group(add.s(1), add.s(2)).delay(10)),
    "group in a group": lambda: got(group(add.s(1, 1), group(add.s(2, 2), add.s(3, 3)))()),
    "group of chains": lambda: got(group(add.s(n, 1) | add.s(10) for n in range(2)).delay()),
    "empty group": lambda: got(group([]).delay()),
    "group that fails": failed_group,
    "saved group": restored_group,
    "chord": lambda: got(chord(add.s(n, n) for n in range(5))(total.s())),
    "chord keeps the order": lambda: got(
        chord([add.s(1, 1).set(countdown=1), add.s(2, 2)], show.s()).delay()
    ),
    "chord by a pipe": lambda: got((group(add.s(1, 1), add.s(2, 2)) | total.s() | add.s(1))()),
    "chord in a chain": lambda: got((add.s(1, 1) | group(add.s(1), add.s(2)) | total.s())()),
    "chord of chains": lambda: got(chord([add.s(1, 1) | add.s(1), add.s(2, 2)], show.s())()),
    "chord in a chord": lambda: got(
        chord([chord([add.s(1, 1), add.s(2, 2)], total.s()), add.s(3, 3)], show.s())()
    ),
    "empty chord": lambda: got(chord([], show.s()).delay()),
    "chord whose member fails": lambda: failed_chord([add.s(1, 1), fail.s()], total.s(), "member"),
    "chord whose body fails": lambda: failed_chord([add.s(1, 1), add.s(1, 1)], fail.s(), "body"),
    "replace": lambda: got((shop.replace.s(1) | add.s(100)).delay()),
    "replace with a group": lambda: got(shop.replace.delay(1, True)),
    "apply": lambda: (ended(add.apply((1, 2))), ended(fail.apply())),
    "apply with retries": lambda: got(shop.count_down.apply([2])),
    "apply's request": lambda: got(read.apply(["is_eager", "called_directly", "id"], task_id="x")),
    "beat": lambda: notes("beat", 2)[:2],
    "add_periodic_task": lambda: notes("added")[0],
    "crontab steps": lambda: fields("*/20", "1-10/3,23", "*/2", "*/10", "*/5"),
    "crontab names": lambda: fields(0, [1, 2], "Fri-mon", 1, "nov-feb"),
    "crontab out of range": lambda: bool(raised(lambda: crontab(minute=60))),
}

# These end a worker's process or change this one, so they wait for the others.
AFTERWARDS = {
    "time limit": lambda: kind(shop.spin.apply_async(["b"], time_limit=0.5)),
    "lost worker": lambda: kind(shop.crash.delay()),
    "terminate": terminate,
    "publish signals": published,
    "eager delay": lambda: eagerly(lambda: (got(show.delay((1, 2))), ended(fail.delay()))),
    "eager chain": lambda: eagerly(lambda: got((add.s(1, 1) | add.s(2)).delay())),
    "eager group": lambda: eagerly(lambda: got(group(add.s(1, 1), add.s(2, 2)).delay())),
    "eager chord": lambda: eagerly(lambda: got(chord([add.s(1, 1), add.s(2, 2)])(total.s()))),
    "eager link": lambda: eagerly(lambda: noted(add.s(1, 2).set(link=note.s("el")), "el")),
    "eager hooks": lambda: eagerly(lambda: hooks("eager")),
    "eager retries": lambda: eagerly(lambda: kind(retry.delay(9))),
    "eager propagates": lambda: eagerly(lambda: raised(fail.delay), task_eager_propagates=True),
}


def outcome(behaviour):
    try:
        return repr(behaviour())
    except Exception:
        return f"BROKEN {traceback.format_exc()[-600:]}"


if __name__ == "__main__":
    app.set_default()  # For the threads.
    got(add.delay(0, 0))
    with ThreadPoolExecutor(len(TOGETHER)) as pool:
        outcomes = dict(zip(TOGETHER, pool.map(outcome, TOGETHER.values()), strict=True))
    outcomes |= {name: outcome(behaviour) for name, behaviour in AFTERWARDS.items()}
    json.dump(outcomes, sys.stdout, indent=1)

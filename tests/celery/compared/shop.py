"""An app as it is written for Celery. test_comparison.py runs it there, and on jobqueue."""

import os
import re
import time
from dataclasses import dataclass
from functools import wraps

from celery import Celery, Task, current_task, group, shared_task, signals
from celery.exceptions import Ignore, MaxRetriesExceededError, SoftTimeLimitExceeded
from celery.utils.log import get_task_logger

from tests.support.ledger import record


def by_function(name, args, kwargs, options, task=None, **_):
    return {"queue": "other"} if name == "shop.routed_by_function" else None


class Settings:
    SHOP_BROKER_URL = SHOP_RESULT_BACKEND = os.environ["BROKER"]
    SHOP_TASK_ROUTES = (
        by_function,
        {"shop.globbed_*": {"queue": "other"}, re.compile(r"shop\.by_pat+ern"): "other"},
    )
    SHOP_TASK_ANNOTATIONS = {"shop.annotated": {"max_retries": 7}}
    SHOP_BEAT_SCHEDULE = {"often": {"task": "shop.note", "schedule": 2.0, "args": ["beat"]}}


app = Celery("shop")
app.config_from_object(Settings, namespace="SHOP")


@app.on_after_finalize.connect
def add_periodic_tasks(sender, **_):
    sender.add_periodic_task(2.0, note.s("added"), name="added")


@app.task
def add(x, y):
    return x + y


@shared_task(name="shop.renamed", compression="zlib", colour="red")
def shared():
    return "shared"


@app.task
def echo(*args, **kwargs):
    return [args, kwargs]


@app.task
def show(value):
    return repr(value)


@app.task
def total(numbers):
    return sum(numbers)


@app.task
def note(*args):
    record(args[-1], what=args[:-1])


class ShopError(Exception): ...


@app.task
def fail(*_):
    raise ShopError("no stock", 7)


@app.task
def errback(request, error, traceback, key):
    record(key, what=[type(error).__name__, bool(request.id)])


@app.task
def untrue(order: int) -> int:
    return order


@dataclass
class Order:
    id: int


def builds_the_order(function):
    @wraps(function)
    def wrapper(fields):
        return function(Order(**fields))

    return wrapper


@app.task
@builds_the_order
def wrapped(order: Order):
    return order.id


@app.task
def unserializable():
    return object()


@app.task(ignore_result=True)
def ignored(key):
    record(key, what="ran")
    return 1


@app.task(bind=True)
def read(self, *names):
    return [getattr(self.request, name) for name in names if isinstance(name, str)]


@app.task(bind=True)
def call_inside(self):
    return [read("called_directly", "id"), self.request.called_directly, current_task.name]


@app.task
def spawn():
    return read.delay("parent_id", "root_id").id


@app.task
def wait_inside():
    return add.delay(1, 1).get()


@app.task
def now():
    return time.time()


def _tell_queue(name, **options):
    @app.task(bind=True, name=f"shop.{name}", **options)
    def tell(self):
        return self.request.delivery_info["routing_key"]


for _name in ("unrouted", "globbed_one", "by_pattern", "routed_by_function", "annotated"):
    _tell_queue(_name)
_tell_queue("own_queue", queue="other")
_tell_queue("globbed_with_own_queue", queue="celery")


@app.task(bind=True, default_retry_delay=0.05)
def retry(self, until, **options):
    if self.request.retries < until:
        if options.pop("with_error", False):
            options["exc"] = ShopError("still down")
        raise self.retry(**options)
    return [self.request.retries, self.request.id, self.request.get("tenant")]


@app.task(bind=True, max_retries=1)
def catch_exhaustion(self):
    try:
        raise self.retry(countdown=0)
    except MaxRetriesExceededError:
        return self.request.retries


@app.task(bind=True)
def count_down(self, n):
    return self.retry(args=[n - 1], countdown=0) if n else self.request.retries


def _autoretry(name, **options):
    @app.task(bind=True, name=f"shop.{name}", default_retry_delay=0.05, **options)
    def flaky(self, key):
        record(key, what=self.request.retries)
        raise KeyError(key)


_autoretry("autoretry", autoretry_for=(LookupError,))
_autoretry("autoretry_once", autoretry_for=(KeyError,), retry_kwargs={"max_retries": 1})
_autoretry("autoretry_other", autoretry_for=(OSError,))
_autoretry("autoretry_not", autoretry_for=(Exception,), dont_autoretry_for=(KeyError,))
_autoretry("backoff", autoretry_for=(KeyError,), retry_backoff=1, retry_jitter=False, max_retries=2)


class Hooked(Task):
    def before_start(self, task_id, args, kwargs):
        record(args[0], what="before_start")

    def __call__(self, *args, **kwargs):
        record(args[0], what=["call", self.request.called_directly])
        return super().__call__(*args, **kwargs)

    def on_success(self, retval, task_id, args, kwargs):
        record(args[0], what=["success", retval])

    def on_retry(self, exc, task_id, args, kwargs, einfo):
        record(args[0], what=["retry", repr(exc)])

    def on_failure(self, exc, task_id, args, kwargs, einfo):
        record(args[0], what=["failure", repr(exc), "ShopError" in einfo.traceback])

    def after_return(self, status, retval, task_id, args, kwargs, einfo):
        record(args[0], what=["after_return", status])


@app.task(bind=True, base=Hooked)
def hooked(self, key, how):
    if how == "retry" and not self.request.retries:
        raise self.retry(exc=ShopError("once"), countdown=1)
    if how == "fail":
        raise ShopError("bad")
    if how == "ignore":
        raise Ignore
    return how


@signals.task_prerun.connect
def on_prerun(task, args, **_):
    if task.name == "shop.hooked":
        record(args[0], what="prerun")


@signals.task_postrun.connect(sender=hooked)
def on_postrun(args, state, **_):
    record(args[0], what=["postrun", state])


@signals.task_success.connect(sender=hooked)
def on_success(sender, result, **_):
    record(sender.request.args[0], what=["task_success", result])


@signals.task_failure.connect(sender=hooked)
def on_failure(args, exception, **_):
    record(args[0], what=["task_failure", repr(exception)])


@signals.task_retry.connect(sender=hooked)
def on_retry(request, reason, **_):
    record(request.args[0], what=["task_retry", str(reason)])


@signals.task_revoked.connect
def on_revoked(request, expired, **_):
    record(f"revoked {request.id}", what=expired)


@signals.worker_process_init.connect
def on_process_init(**_):
    record("process_init", what=True)


class Greeter(Task):
    name = "shop.greeter"

    def run(self, who):
        return f"hello {who}"


greeter = app.register_task(Greeter())


@app.task(bind=True)
def report_progress(self):
    self.update_state(state="PROGRESS", meta={"done": 3})
    raise Ignore


@app.task(bind=True, track_started=True)
def own_state(self):
    return app.AsyncResult(self.request.id).state


@app.task(soft_time_limit=0.5)
def overrun(catches):
    try:
        time.sleep(20)
    except SoftTimeLimitExceeded:
        if catches:
            return "caught"
        raise


@app.task
def spin(key):
    record(key, what="started")
    for _ in range(2000):
        time.sleep(0.01)


@app.task
def crash():
    os._exit(1)


@app.task(bind=True)
def replace(self, n, with_group=False):
    raise self.replace(group(add.s(n, 1), add.s(n, 2)) if with_group else add.s(n, 10))


@app.task(bind=True)
def stop_chain(self):
    self.request.chain = None
    return "stopped"


@app.task
def logger_parent():
    return get_task_logger("shop.mail").parent.name

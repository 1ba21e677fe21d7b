"""Names that people bring from other queues, and what to write here instead."""

_TRIES = "Set `tries`, which counts the first run too."
_TIMEOUT = "Set `timeout`."
_DISPATCH = "Build the job and dispatch it: {job}(field=value).dispatch(delay=..., queue=...)."

OPTIONS = {
    **dict.fromkeys(("retries", "max_retries", "max_tries", "max_attempts"), _TRIES),
    **dict.fromkeys(("time_limit", "soft_time_limit"), _TIMEOUT),
    **dict.fromkeys(("retry_backoff", "default_retry_delay"), "Set `backoff`."),
    "autoretry_for": "Set `retry_on`; by default every error is retried.",
    "rate_limit": 'Set guards = [RateLimit("name", "10/s")].',
}

METHODS = {
    **dict.fromkeys(("delay", "apply_async", "enqueue", "send", "s", "si"), _DISPATCH),
    "retry": "To try again later, raise Retry(after=...).",
    "release": "To try again later without spending a try, raise Release(after=...).",
    "fail": 'To give up, raise Fail("why").',
    "attempts": "The try's number is self.attempt.number.",
    "request": "The job's id and try are in self.attempt.",
}

TASK_OPTIONS = {
    "gather": "A function takes one job's arguments. Write a Job class with handle_many.",
    "name": "Set `job_name`.",
    "bind": "Drop it and `self`, and call jobqueue.current() for the job's id and try.",
    "acks_late": "Drop it: a job is always acknowledged when it has ended.",
    "ignore_result": "Drop it: a result is kept only with `keep_result`.",
}

_TASK_METHODS = {
    **METHODS,
    **dict.fromkeys(("delay", "delay_on_commit", "enqueue", "send"), "Use {task}.dispatch(...)."),
    **dict.fromkeys(("s", "si", "signature"), "Use {task}.job(...)."),
    **dict.fromkeys(("request", "attempts"), "The job's id and try are in jobqueue.current()."),
    "apply_async": "Use {task}.job(...).dispatch(delay=..., queue=...).",
}


def no_such_method(job: type, name: str) -> AttributeError:
    remedy = METHODS[name].format(job=job.__name__)
    return AttributeError(f"{job.__name__} has no attribute {name!r}. {remedy}")


def no_such_task_method(task: str, name: str) -> AttributeError:
    remedy = _TASK_METHODS.get(name, "").format(task=task)
    return AttributeError(f"The task {task} has no attribute {name!r}. {remedy}".rstrip())

"""A job object that a running job uses by plain calls: another class's, or a copy of its own."""

from collections.abc import Callable
from typing import Any

from jobqueue.jobs.attempt import Attempt
from jobqueue.model.masking import Secrets
from jobqueue.payload.secrets import secrets_of
from jobqueue.payload.templates import digest


class Guest(Attempt):
    """Its steps and lines are stored with the running job, its `host`.

    Its id follows from its payload, and is in its steps' names. So of `Pay(who=a)` and `Pay(who=b)`
    neither gets the other's steps, nor its idempotency key at a provider.
    """

    __slots__ = ("_job", "host")

    def __init__(self, host: Attempt, job: object, job_name: str) -> None:
        id = digest([host.job_id, job_name, job])[:16].encode()
        super().__init__(id, job_name, host.queue, host.number, host.is_last, host.carried)
        self.host, self._job = host, job

    def step(self, name: str, function: Callable[[], Any], *, returns: Any = None) -> Any:
        return self.host.step(f"{name} of {self.job_id}", function, returns=returns)

    async def astep(self, name: str, function: Callable[[], Any], *, returns: Any = None) -> Any:
        return await self.host.astep(f"{name} of {self.job_id}", function, returns=returns)

    def log(self, text: object) -> None:
        self.host.log(Secrets(secrets_of(self._job)).mask(str(text)))

"""An explicit connection."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

from jobqueue import settings
from jobqueue.admin.doctor import DoctorActions
from jobqueue.admin.insight import InsightActions
from jobqueue.admin.jobs import JobActions, SelectionActions
from jobqueue.admin.limits import LimitActions
from jobqueue.admin.reloading import ReloadActions
from jobqueue.dispatch import idempotency, producer
from jobqueue.dispatch.by_name import job_named
from jobqueue.dispatch.envelopes import DispatchOptions
from jobqueue.dispatch.producer import Producer
from jobqueue.dispatch.refs import JobRef, WorkflowRef
from jobqueue.engine.connection.credentials import Credentials
from jobqueue.engine.store import Store
from jobqueue.jobs import events
from jobqueue.jobs.job import Job
from jobqueue.model.encryption import check_keys
from jobqueue.model.errors import ConfigError, NotFound
from jobqueue.model.names import to_id
from jobqueue.model.on_demand import asyncio
from jobqueue.partitions.actions import PartitionActions
from jobqueue.partitions.namespace import Namespace
from jobqueue.schedules.actions import ScheduleActions


class Client(
    Producer,
    SelectionActions,
    JobActions,
    DoctorActions,
    PartitionActions,
    InsightActions,
    LimitActions,
    ReloadActions,
    ScheduleActions,
):
    """Dispatches to one namespace and offers every operator action. Safe to share and to fork.

    With no arguments it uses the default connection. The configured `credentials` go only to the
    configured URL. The configured `encryption_keys` apply to any URL, unless others are given.
    """

    def __init__(
        self,
        url: str | None = None,
        namespace: str | None = None,
        *,
        credentials: Credentials | settings.CredentialProvider | None = None,
        encryption_keys: str | Sequence[str] | None = None,
    ) -> None:
        current = settings.current()
        self._yields_to_fakes = False
        if url is None and namespace is None and credentials is None and encryption_keys is None:
            self._yields_to_fakes = not producer.is_replaced()
            store = producer.default().store
        else:
            if url is None:
                url, credentials = current.url, credentials or settings.credentials()
            namespace = current.namespace if namespace is None else namespace
            if encryption_keys is None:
                encryption_keys = current.encryption_keys
            store = Namespace(
                url,
                settings.check_namespace(namespace),
                settings.check_credentials(credentials),
                check_keys(encryption_keys, "encryption_keys"),
            )
        super().__init__(store, current.max_payload)

    @property
    def store(self) -> Store:
        """A module's own `Client()` must not reach the real Redis from a test with a fake queue."""
        is_faked = self._yields_to_fakes and producer.is_replaced()
        return producer.default().store if is_faked else self._store

    @store.setter
    def store(self, store: Store) -> None:
        self._store = store

    def build(self, name: str, payload: Mapping[str, Any] | None = None) -> Job:
        """The job that `send` would dispatch: to check a payload, or to put in a workflow."""
        return job_named(self.store, name, {} if payload is None else payload)

    def send(
        self,
        name: str,
        payload: Mapping[str, Any] | None = None,
        **options: Unpack[DispatchOptions],
    ) -> JobRef:
        """Dispatch a job by its stored name. A worker with its class must have started once."""
        return self.dispatch(self.build(name, payload), **options)

    async def asend(
        self,
        name: str,
        payload: Mapping[str, Any] | None = None,
        **options: Unpack[DispatchOptions],
    ) -> JobRef:
        job = await asyncio.to_thread(self.build, name, payload)
        return await self.adispatch(job, **options)

    def job(self, id: str | None = None, *, idempotency_key: str | None = None) -> JobRef:
        """The ref of a job that was dispatched elsewhere, by its id or by its key."""
        if id is not None and idempotency_key is None:
            return JobRef(to_id(id), self.store)
        if id is not None or idempotency_key is None:
            raise ConfigError("job() takes either an id or an idempotency_key. Give one of them.")
        try:
            id, is_workflow = idempotency.id_under(self.store, idempotency_key)
        except NotFound:
            events.send_awaited(self.store, idempotency.name_of(idempotency_key))
            id, is_workflow = idempotency.id_under(self.store, idempotency_key)
        return WorkflowRef(id, self.store) if is_workflow else JobRef(id, self.store)

    def workflow(self, id: str) -> WorkflowRef:
        return WorkflowRef(to_id(id), self.store)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

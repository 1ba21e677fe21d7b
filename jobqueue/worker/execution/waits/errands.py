"""Hook jobs that do for a job that waits what no script can: reach another store, or many jobs."""

from typing import Any

from jobqueue.dispatch import cancelling
from jobqueue.durable import mailbox
from jobqueue.engine.transitions.holder import Holder
from jobqueue.model.log import log
from jobqueue.model.outcomes import Released
from jobqueue.worker.execution.run import Run, Runner

_TRY_AGAIN_AFTER = 1.0


async def perform(holder: Holder, run: Run, _runner: Runner) -> None:
    """An errand's whole pipeline. See `send_errand` in durable/lua/mailbox.lua."""
    notice: Any = run.record.notice
    id, errand = notice["id"], notice["errand"]
    try:
        if "parent" in errand:
            cancelling.let_children_go(holder.store, id, cancel=errand["parent"] == "cancelled")
        elif "waiters" in errand:
            for waiter in errand["waiters"]:
                own = {"key": waiter["key"], "once": run.job_id + waiter["key"]}
                mailbox.deliver(holder.store, waiter["id"], errand["signal"] | own)
        else:
            is_there = mailbox.deliver(holder.store, id, errand["signal"] | {"once": run.job_id})
            if not is_there and "outcome" not in errand["signal"]:
                log.warning("a signal came after its job had ended", signalled=id)
    except Exception as error:
        log.warning("an errand has to wait", error=str(error))
        run.decision = Released(_TRY_AGAIN_AFTER)

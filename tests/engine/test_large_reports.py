"""A report of any size reaches Redis."""

from jobqueue import Job
from jobqueue.engine.transitions.holder import Holder
from jobqueue.engine.transitions.messages import Report
from jobqueue.worker.loop.exchange import ExchangeLoop


class Plain(Job):
    def handle(self): ...


def test_a_process_with_the_most_slots_can_hand_back_all_its_jobs_in_order(project):
    ids = [ref.id.encode() for ref in project.client.dispatch_many([Plain()] * 10_000)]
    holder, loop = Holder(project.client.store, "h", 60), ExchangeLoop()
    for _ in range(10):
        loop.receive(holder.exchange(loop.report(), 1000))
    loop.hand_back()
    while loop.has_news:
        loop.receive(holder.exchange(loop.report(), 0))
    assert [id for _ in range(10) for id in holder.exchange(Report(), 1000).ids] == ids

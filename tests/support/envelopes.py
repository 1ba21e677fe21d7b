"""For tests that hand envelopes to the store themselves."""

from jobqueue.dispatch.envelopes import make_envelope, placement_of


def envelope_of(producer, job):
    return make_envelope(
        job,
        placement_of({}),
        producer.max_payload,
        producer.store,
        new_id=producer.store.new_id,
    )

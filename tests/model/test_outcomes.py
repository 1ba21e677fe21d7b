from dataclasses import replace

import pytest

from jobqueue import Fail, JobTimeout, Release, Retry
from jobqueue.model.backoff import to_backoff
from jobqueue.model.error_rules import ErrorRules
from jobqueue.model.failure import MAX_TRACEBACK, ErrorInfo
from jobqueue.model.outcomes import Policy, Record, Released, decide

POLICY = Policy(3, to_backoff("1s 2s"), 60, ErrorRules(OSError, FileNotFoundError), True, ())


def decision(error, policy=POLICY, **record):
    return decide(error, ErrorInfo.capture(error), policy, Record(**record), now=100)


@pytest.mark.parametrize(
    ("error", "record", "wait", "reason"),
    [
        (OSError(), {}, 1, None),
        (OSError(), {"tries": 1}, 2, None),
        (OSError(), {"tries": 2}, 0, "error"),
        (ValueError(), {}, 0, "error"),
        (FileNotFoundError(), {}, 0, "error"),
        (Fail("no"), {}, 0, "error"),
        (Retry(after=30), {}, 30, None),
        (Retry(), {}, 1, None),
        (Retry(), {"tries": 2}, 0, "error"),
        (JobTimeout(), {}, 1, None),
        (JobTimeout(), {"tries": 2}, 0, "timeout"),
        (OSError(), {"retry_until": 101}, 1, None),
        (OSError(), {"retry_until": 100.5}, 0, "expired"),
        (Release(5), {"retry_until": 101}, 0, "expired"),
    ],
)
def test_an_error_leads_to_a_wait_or_a_failure(error, record, wait, reason):
    decided = decision(error, **record)
    assert (decided.wait, decided.reason) == (wait, reason)


def test_a_release_waits_even_on_the_last_try():
    assert decision(Release(5), tries=2) == Released(5)


def test_a_timeout_is_not_repeated_if_the_job_is_not_idempotent():
    decided = decision(JobTimeout(), replace(POLICY, idempotent=False, redrive=(60,)))
    assert (decided.reason, decided.redrive) == ("outcome_unknown", None)


def test_redrive_climbs_its_ladder_and_skips_permanent_errors():
    policy = replace(POLICY, tries=1, redrive=(60, 600))
    assert [decision(OSError(), policy, redrives=n).redrive for n in range(3)] == [60, 600, None]
    assert decision(Fail(), policy).redrive is None


def test_a_huge_error_keeps_its_head_and_tail():
    info = ErrorInfo.capture(ValueError("head" + "é" * 5_000_000 + "tail"))
    assert len(info.traceback.encode()) <= MAX_TRACEBACK
    assert info.message.startswith("head")
    assert info.message.endswith("tail")


def test_errors_that_differ_in_particulars_have_one_pattern():
    def pattern(message):
        return ErrorInfo("Error", message).pattern

    assert pattern("order 7 for a@b.c: HTTP 503") == pattern("order 91234 for d@e.f: HTTP 503")
    assert pattern("order 7 for a@b.c: HTTP 503") == pattern("order 123 for d@e.f: HTTP 503")
    assert pattern("HTTP 503") != pattern("HTTP 404")

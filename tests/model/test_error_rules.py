import asyncio

import pytest

from jobqueue.model.error_rules import ErrorRules
from jobqueue.model.errors import ConfigError, JobTimeout


@pytest.mark.parametrize(
    ("rules", "error", "retried"),
    [
        ({}, SystemExit(), True),
        ({"retry_on": OSError}, ConnectionError(), True),
        ({"retry_on": [OSError, KeyError]}, ValueError(), False),
        ({"retry_on": ()}, ValueError(), False),
        ({"retry_on": OSError, "fail_on": (PermissionError,)}, PermissionError(), False),
        ({"retry_on": lambda error: error.args[0] >= 500}, ValueError(503), True),
        ({"retry_on": lambda error: error.args[0] >= 500}, ValueError(404), False),
        ({"retry_on": OSError}, JobTimeout(), True),
        ({"fail_on": JobTimeout}, JobTimeout(), False),
    ],
)
def test_the_rules_decide_which_errors_are_retried(rules, error, retried):
    assert ErrorRules(**rules).retries(error) is retried


@pytest.mark.parametrize("spec", ["OSError", OSError(), int, [OSError, 5], True, asyncio.sleep])
def test_a_rule_must_be_classes_or_a_plain_predicate(spec):
    with pytest.raises(ConfigError, match=r"^fail_on "):
        ErrorRules(fail_on=spec)


def test_an_error_in_a_predicate_reaches_the_caller():
    with pytest.raises(AttributeError):
        ErrorRules(lambda error: error.status).retries(ValueError())

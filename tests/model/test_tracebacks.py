import json
import traceback

import pytest

from jobqueue.model.tracebacks import format_error


def plain(n):
    raise ValueError(f"order {n}")


def empty(n):
    raise KeyError


def from_a_library(n):
    json.loads("{" * n)


def chained(how):
    def run(n):
        try:
            plain(n)
        except ValueError as error:
            if how == "cause":
                raise OSError(n) from error
            if how == "hidden":
                raise OSError(n) from None
            if how == "group":
                raise ExceptionGroup("both", [error, KeyError(n)]) from None
            if how == "noted":
                error.add_note("a note")
            empty(n)

    return run


def circular(n):
    first, second = ValueError(n), KeyError(n)
    first.__cause__, second.__cause__ = second, first
    raise first


CHAINS = [chained(how) for how in ("cause", "hidden", "group", "noted", "context")]


@pytest.mark.parametrize("fail", [plain, empty, from_a_library, circular, *CHAINS])
def test_a_traceback_reads_as_pythons_own_the_first_time_and_again(fail):
    for n in (1, 2):
        try:
            fail(n)
        except Exception as error:
            assert format_error(error) == "".join(traceback.format_exception(error))
        else:
            pytest.fail("nothing was raised")

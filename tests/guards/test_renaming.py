"""A class's keys hold through a change of its name."""

import pytest

from jobqueue import Client, Job
from jobqueue.jobs.classes.descriptions import describe, proxy_class_for
from jobqueue.model.encryption import new_key

KEY = new_key()


def named(name, *aliases, **options):
    class Report(Job):
        account: int
        job_name, job_aliases = name, aliases
        unique = options.get("unique", False)
        ordered_by = options.get("ordered_by")

        def handle(self): ...

    return Report


@pytest.mark.parametrize("unique", [True, "{account}"])
@pytest.mark.parametrize(("before", "after"), [([], []), ([], [KEY]), ([KEY], [KEY])])
def test_a_dispatch_finds_the_unique_job_of_a_former_name(server, unique, before, after):
    with Client(server.url, encryption_keys=before) as client:
        first = client.dispatch(named("Old", unique=unique)(account=1))
    renamed = named("New", "Oldest", "Old", unique=unique)
    with Client(server.url, encryption_keys=after) as client:
        for job_class in (renamed, proxy_class_for(describe(renamed.__definition__))):
            assert (
                client.dispatch(job_class.__definition__.codec.build({"account": 1})).id == first.id
            )
        assert not client.dispatch(renamed(account=2)).duplicate
        client.cancel(first.id)
        assert [client.dispatch(renamed(account=1)).duplicate for _ in "12"] == [False, True]


@pytest.mark.parametrize("keys", [[], [KEY]])
def test_old_code_finds_the_unique_job_of_the_new_name(server, keys):
    with Client(server.url, encryption_keys=keys) as client:
        first = client.dispatch(named("New", "Old", unique=True)(account=1))
        old = named("Old", unique=True)
        assert client.dispatch(old(account=1)).id == first.id
        client.cancel(first.id)
        assert client.store.call("EXISTS", client.store.keys["unique"]) == 0
        assert not client.dispatch(old(account=1)).duplicate


def test_an_ordering_key_does_not_depend_on_the_name(project):
    client = project.client
    first = client.dispatch(named("Old", ordered_by="{account}")(account=1))
    second = client.dispatch(named("New", "Old", ordered_by="{account}")(account=1))
    assert client.show(second.id).held_up_by == first.id

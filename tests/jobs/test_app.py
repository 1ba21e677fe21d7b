import sys

import pytest

from jobqueue.jobs.app import load_app
from jobqueue.model.errors import ConfigError


def loaded():
    return {name for name in sys.modules if name.split(".")[0] == "bakery"}


@pytest.fixture(autouse=True)
def bakery(tmp_path, monkeypatch):
    modules = "__init__ jobs mail/__init__ mail/welcome"
    skipped = "__main__ conftest test_jobs tests/__init__ mail/migrations/__init__"
    for name in f"{modules} {skipped}".split():
        path = tmp_path / "bakery" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "bakery"
    for name in loaded():
        del sys.modules[name]


@pytest.mark.parametrize("written", ["bakery", "bakery/", "bakery/__init__.py"])
def test_a_package_loads_without_its_programs_tests_and_migrations(written):
    load_app([written])
    assert loaded() == {"bakery", "bakery.jobs", "bakery.mail", "bakery.mail.welcome"}


@pytest.mark.parametrize("written", ["bakery.jobs", "./bakery/jobs.py", "{}/jobs.py"])
def test_a_module_loads_by_name_or_by_path(bakery, written):
    load_app([written.format(bakery)])
    assert loaded() == {"bakery", "bakery.jobs"}


@pytest.mark.parametrize("written", ["bakry.jobs", "bakery.job", "bakery:app", "../x.py", ".", ""])
def test_a_wrong_name_is_a_short_error(written):
    with pytest.raises(ConfigError, match=repr(written)):
        load_app([written])


@pytest.mark.parametrize("written", ["bakery", "bakery.jobs"])
def test_a_missing_dependency_of_the_app_keeps_its_traceback(bakery, written):
    (bakery / "jobs.py").write_text("import bake")
    with pytest.raises(ModuleNotFoundError, match="'bake'"):
        load_app([written])

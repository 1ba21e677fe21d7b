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


def test_folders_without_an_init_file_give_their_jobs_and_keep_their_scripts(bakery):
    (bakery / "night" / "late").mkdir(parents=True)
    (bakery / "night" / "late" / "bread.py").write_text("class B:\n    def handle(self): ...")
    (bakery / "night" / "drop_tables.py").write_text("raise SystemExit('it ran')")
    load_app(["bakery"])
    assert "bakery.night.late.bread" in loaded()


@pytest.mark.parametrize("written", ["./src/bakery/jobs.py", "src/bakery", "src", "src/"])
def test_a_src_folder_is_no_part_of_a_name(bakery, written):
    (bakery.parent / "src").mkdir()
    bakery.rename(bakery.parent / "src" / "bakery")
    load_app([written])
    assert "bakery.jobs" in loaded()
    assert "src" not in sys.modules


def test_a_path_takes_the_name_under_which_python_finds_it(bakery):
    (backend := bakery.parent / "backend").mkdir()
    bakery.rename(backend / "bakery")
    sys.path.append(str(backend))
    load_app(["backend/bakery/mail/welcome.py"])
    assert "bakery.mail.welcome" in loaded()


def test_a_path_through_folders_without_init_files_keeps_them_in_its_name(bakery):
    (bakery / "__init__.py").unlink()
    load_app(["bakery/mail/welcome.py"])
    assert "bakery.mail.welcome" in loaded()


@pytest.mark.parametrize(
    "line",
    ["@jobqueue.use", "use(timed)", 'jobqueue.on("failed", f)', "@shared_task", "def handle_many("],
)
def test_a_folder_without_an_init_file_gives_every_kind_of_declaration(bakery, line):
    (bakery / "night").mkdir()
    (bakery / "night" / "bread.py").write_text(f"'''\n{line}\n'''")
    load_app(["bakery"])
    assert "bakery.night.bread" in loaded()

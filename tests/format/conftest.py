import io
import subprocess
import tarfile
from functools import cache

import pytest

from tests.format.release import COMMITS, Release
from tests.support.project import ROOT


@cache
def archive(version):
    """The repository as it was at that release."""
    commit = COMMITS[version]
    made = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if made.returncode:
        pytest.skip(f"needs commit {commit}; run `git fetch --unshallow`: {made.stderr.decode()}")
    return made.stdout


def unpack(version, folder, leave_out=()):
    with tarfile.open(fileobj=io.BytesIO(archive(version))) as files:
        wanted = [file for file in files if file.name.partition("/")[0] not in leave_out]
        files.extractall(folder, wanted)
    return folder


@pytest.fixture(scope="session")
def old_trees(tmp_path_factory):
    return cache(lambda version: unpack(version, tmp_path_factory.mktemp("release")))


@pytest.fixture(scope="session")
def old_programs(tmp_path_factory):
    """By version, a release without its packages, so that its samples import today's."""
    packages = ("jobqueue", "pytest_jobqueue")
    return {each: unpack(each, tmp_path_factory.mktemp("programs"), packages) for each in COMMITS}


@pytest.fixture(params=COMMITS)
def old(request, project, old_trees):
    with Release(project, old_trees(request.param)) as release:
        yield release

"""These tests build and install the project as its users do. `make test-install` runs them."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """A folder outside the checkout."""
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="session")
def run(scratch):
    """Runs a command that must succeed, with no sight of the checkout, and gives its output."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # Each build lies two folders below its sources, so with ccache all share their objects.
    environment |= {"TMPDIR": str(scratch), "CCACHE_BASEDIR": str(scratch)}
    environment.setdefault("CC", sysconfig.get_config_var("CC"))  # the one that pip would take
    environment |= {"SKBUILD_BUILD_DIR": "build/wheel", "NOVATORCH_RUNS_DIR": str(scratch / "logs")}

    def run(*command, cwd=scratch, **settings):
        result = subprocess.run(
            command, cwd=cwd, env=environment | settings, capture_output=True, errors="replace"
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def repository(scratch, run):
    """The working tree as a commit, with nothing that git ignores."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = scratch / "repository"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", *author, "commit", "-qm", "Test", "--no-gpg-sign", cwd=folder)
    return folder

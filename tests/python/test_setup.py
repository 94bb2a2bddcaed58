"""The set-up behind the make targets. Nothing here leaves this machine."""

import functools
import http.server
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import venv
import zipfile
from pathlib import Path

import pytest

from standin import ROOT

fcntl = pytest.importorskip("fcntl", reason="Windows lacks the make targets")


@pytest.fixture
def setup(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    spec = importlib.util.spec_from_file_location("environment", ROOT / "tools/environment.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.chdir(tmp_path)
    return module


@pytest.fixture
def installs(setup, monkeypatch):
    """What pip was asked for. The environment itself is real, but has no pip."""
    calls, really_succeeds = [], setup.succeeds
    monkeypatch.setattr(setup.Environment, "pip", lambda self, _, *names: calls.append(list(names)))
    monkeypatch.setattr(
        setup, "succeeds", lambda *words: "ensurepip" in words or really_succeeds(*words)
    )
    return calls


def test_only_what_is_missing_is_installed_and_it_is_announced(setup, installs, capsys):
    environment = setup.Environment(Path(".venv"))
    for wanted in ["numpy"], ["numpy"], ["numpy", "torch"]:
        environment.install(wanted)
    assert installs == [["numpy"], ["torch"]]
    assert "To download into .venv: torch; torch is about 3 GB" in capsys.readouterr().out


def test_a_set_up_holds_its_own_folder_alone(setup, installs):
    first, second = (setup.Environment(Path(name)) for name in (".venv", ".venv-other"))
    with first.held(), second.held():
        first.install(["numpy"])
        rival = os.open(first.folder, os.O_RDONLY)
        with pytest.raises(BlockingIOError):
            fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
    fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(rival)


def test_an_interrupted_installation_starts_again(setup, installs, monkeypatch):
    environment = setup.Environment(Path(".venv"))
    environment.install(["numpy"])
    half_written = Path(".venv/lib/half_written.py")

    def interrupted(*_):
        half_written.touch()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(setup.Environment, "pip", interrupted)
        environment.install(["numpy", "tqdm"])
    environment.install(["numpy", "tqdm"])
    assert installs[-1] == ["numpy", "tqdm"]
    assert not half_written.exists()


def test_a_folder_of_the_users_is_left_alone(setup):
    Path(".venv/mine").mkdir(parents=True)
    with pytest.raises(setup.SetupError, match="move it away"):
        setup.Environment(Path(".venv")).install(["numpy"])
    assert Path(".venv/mine").exists()


def test_without_ensurepip_another_pip_installs_one(setup, monkeypatch):
    tried = []
    monkeypatch.setattr(setup, "succeeds", lambda *words: tried.append(words) or words[0] == "pip3")
    environment = setup.Environment(Path(".venv"))
    environment.create()
    assert tried[-1][:4] == ("pip3", "--python", environment.python, "install")


@pytest.fixture
def served_without_pip(setup, monkeypatch, tmp_path):
    """A Python with no pip within reach. The folder stands for both pip's site and the index."""
    bare, served = tmp_path / "bare", tmp_path / "served"
    served.mkdir()
    venv.create(bare, symlinks=True)
    (bare / "ensurepip.py").write_text("raise SystemExit(1)")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        settings = {"PATH": bare / "bin", "PYTHONPATH": bare, "no_proxy": "127.0.0.1"}
        for name, value in (settings | {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": address}).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(sys, "executable", str(bare / "bin/python"))
        monkeypatch.setattr(setup, "SYSTEM_WHEELS", bare)
        monkeypatch.setattr(setup, "PIP_ZIPAPP", address + "pip.pyz")
        yield served
        server.shutdown()


def test_with_no_pip_at_all_one_is_fetched(setup, served_without_pip):
    wheels = list(Path(sysconfig.get_path("stdlib"), "ensurepip").rglob("pip-*.whl"))
    if not wheels:
        pytest.skip("needs the wheel of pip that comes with Python")
    shutil.copy(wheels[0], served_without_pip)
    with zipfile.ZipFile(shutil.copy(wheels[0], served_without_pip / "pip.pyz"), "a") as zipapp:
        zipapp.writestr("__main__.py", "import runpy; runpy.run_module('pip', run_name='__main__')")
    environment = setup.Environment(Path(".venv"))
    environment.create()
    assert Path(".venv/pip.pyz").exists()
    assert b".venv" in subprocess.check_output([environment.python, "-m", "pip", "--version"])


@pytest.mark.parametrize("answer", [None, "<html>Please sign in</html>"])
def test_a_pip_that_cannot_be_fetched_is_named(setup, served_without_pip, answer):
    if answer:
        (served_without_pip / "pip.pyz").write_text(answer)
    with pytest.raises(setup.SetupError, match="install python3-venv"):
        setup.Environment(Path(".venv")).create()


def test_a_missing_compiler_is_named_in_one_line(tmp_path):
    result = subprocess.run(
        [ROOT / "tools/setup", tmp_path / "env"],
        env=os.environ | {"CC": "no-such-compiler", "PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr == "novatorch needs a C compiler: install gcc (Debian: build-essential)\n"


@pytest.mark.standin
@pytest.mark.parametrize(
    ("driver", "capability", "extra"),
    [(13000, 90, "cuda13"), (12040, 86, "cuda12"), (11080, 80, "None"), (13000, 61, "None")],
)
def test_the_extra_suits_driver_and_card(driver, capability, extra):
    code = "import sys; sys.path[:0] = ['tools']; import environment as e; print(e.cuda_extra())"
    result = subprocess.run(
        [ROOT / "tests/standin/run", "--arch", str(capability), sys.executable, "-c", code],
        env=os.environ | {"STANDIN_DRIVER_VERSION": str(driver)},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.stdout.strip() == extra, result.stderr


def test_pip_is_the_environments_own_once_it_is_activated(setup):
    pytest.importorskip("ensurepip")
    setup.Environment(Path(".venv")).create()
    assert Path(".venv/bin/pip").exists()

"""`make gpu-remote`, against an sshd on loopback and a local stand-in for Modal's service."""

import contextlib
import getpass
import importlib.util
import inspect
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def project(tmp_path):
    """A tree with the real tool and Makefile, whose set-up and GPU check only leave marks."""
    tree = tmp_path / "project"
    (tree / "tools").mkdir(parents=True)
    for name in ("Makefile", "pyproject.toml", ".gitignore", "tools/gpu_remote.py"):
        shutil.copy(ROOT / name, tree / name)
    scripts = {
        "setup": "mkdir -p $1/bin && ln -sf /bin/echo $1/bin/installed",
        "gpu-check": "echo checked in $PWD",
    }
    for name, script in scripts.items():
        (tree / "tools" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tree / "tools" / name).chmod(0o755)
    subprocess.run(["git", "init", "-q", tree], check=True)
    return tree


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    """The command that reaches a server of our own."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not sshd:
        pytest.skip("needs sshd")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # sshd asks root for it
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\n"
        f"SetEnv HOME={folder}\n"
    )
    with subprocess.Popen([sshd, "-D", "-f", folder / "config"]) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield (
                f"ssh -F none -p {port} -l {getpass.getuser()} -i {folder}/user -oBatchMode=yes "
                f"-oIdentitiesOnly=yes -oIdentityAgent=none -oUserKnownHostsFile={folder}/known"
            )
        finally:
            server.terminate()


@pytest.fixture
def make(project, ssh, tmp_path):
    def make(*settings):
        usual = ["HOST=127.0.0.1", f"SSH={ssh}", f"FOLDER={tmp_path}/it's there"]
        command = ["make", "-s", "gpu-remote", f"PYTHON={sys.executable}", *usual, *settings]
        return subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=120)

    return make


def test_the_gpu_check_runs_by_default(make, tmp_path):
    result = make()
    assert result.returncode == 0, result.stderr
    assert f"checked in {tmp_path}/it's there" in result.stdout


def test_a_command_arrives_as_typed_and_its_results_come_back(make, project):
    (project / "né w.txt").write_text("text")
    result = make("""RUN=mkdir -p runs/a; installed "it's" $(cat n*w.txt) > runs/a/b; exit 3""")
    assert "Error 3" in result.stderr
    assert [path.read_text() for path in project.glob("runs/remote-*/a/b")] == ["it's text\n"]
    assert make("RUN=true").returncode == 0
    assert len(list(project.glob("runs/*"))) == 1


def test_removed_and_ignored_files_are_not_there_but_builds_stay(make, project):
    (project / "old.c").touch()
    (project / "ignored.so").touch()
    assert make("RUN=test -f old.c && test ! -f ignored.so && touch built").returncode == 0
    (project / "old.c").unlink()
    assert make("RUN=test ! -f old.c && test -f built").returncode == 0


def test_a_tree_without_git_is_sent_too(make, project):
    shutil.rmtree(project / ".git")
    (project / ".venv").mkdir()
    (project / ".venv/large").touch()
    assert make("RUN=test -f Makefile && test ! -f .venv/large").returncode == 0


def test_a_folder_of_the_users_is_left_alone(make, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/Makefile").write_text("mine")
    assert "name another folder" in make(f"FOLDER={tmp_path}/mine").stderr
    assert (tmp_path / "mine/Makefile").read_text() == "mine"


def test_a_refused_login_and_a_missing_route_are_named(make, ssh):
    assert "could not reach 127.0.0.1" in make(f"SSH={ssh} -oPubkeyAuthentication=no").stderr
    assert "HOST=" in make("HOST=").stderr


@pytest.fixture
def service(monkeypatch):
    """Modal's real client makes the image, and each call must fit its real signature."""
    modal = pytest.importorskip("modal")
    seen = SimpleNamespace(terminated=False)

    def checked(real, stand_in, *self):
        def call(*arguments, **options):
            inspect.signature(real).bind(*self, *arguments, **options)
            return stand_in(*arguments, **options)

        return call

    def execute(*command, text):
        pipe = subprocess.PIPE
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=text)

        def write(data):
            assert len(data) <= modal.io_streams.MAX_BUFFER_SIZE
            child.stdin.write(data)

        def drain():
            return child.stdin.closed or child.stdin.flush()

        writer = modal.io_streams.StreamWriter
        stdin = SimpleNamespace(
            write=checked(writer.write, write, None),
            write_eof=checked(writer.write_eof, child.stdin.close, None),
            drain=checked(writer.drain, drain, None),
        )
        assert hasattr(modal.io_streams.StreamReader, "__iter__")
        wait = checked(modal.container_process.ContainerProcess.wait, child.wait, None)
        return SimpleNamespace(stdin=stdin, stdout=child.stdout, wait=wait)

    def create(**options):
        vars(seen).update(options)
        return SimpleNamespace(
            exec=checked(modal.Sandbox.exec, execute, None),
            terminate=checked(
                modal.Sandbox.terminate, lambda: setattr(seen, "terminated", True), None
            ),
        )

    monkeypatch.setattr(modal.App, "lookup", checked(modal.App.lookup, lambda name, **_: name))
    monkeypatch.setattr(modal.Sandbox, "create", checked(modal.Sandbox.create, create))
    return modal, seen


@pytest.fixture
def tool(project):
    spec = importlib.util.spec_from_file_location("gpu_remote", project / "tools/gpu_remote.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_modal_route_fits_its_client(service, tool, project, tmp_path, capfd):
    modal, seen = service
    data = os.urandom(3_000_000)
    (project / "data").write_bytes(data)
    route = ["--modal", "H100", "--minutes", "5", "--folder", str(tmp_path / "there")]
    assert tool.main(route) == 0
    assert "checked in" in capfd.readouterr().out
    assert tool.main([*route, "--run", "sleep 0.1; mkdir runs; cp data runs; exit 3"]) == 3
    assert [path.read_bytes() for path in project.glob("runs/remote-*/data")] == [data]
    assert isinstance(seen.image, modal.Image)
    assert (seen.gpu, seen.timeout, seen.terminated) == ("H100", 300, True)


def test_the_rented_machine_is_stopped_after_ctrl_c(service, tool, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tool, "send_tree", interrupted)
    assert tool.main(["--modal", "T4"]) == 130
    assert service[1].terminated


def test_a_missing_token_is_named(service, tool, monkeypatch, capfd):
    modal, _ = service

    def refuse(*_, **__):
        raise modal.exception.AuthError("Token missing")

    monkeypatch.setattr(modal.App, "lookup", refuse)
    assert tool.main(["--modal", "T4"]) == 1
    assert "modal setup" in capfd.readouterr().err

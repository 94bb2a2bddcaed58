"""Run tools/gpu-check, or a command of your own, on another machine's GPU.

The working tree is copied there, less what git ignores, and novatorch is built. What the command
adds to runs/ comes back, into a new folder under runs/. It needs only the standard library, and
Modal's client for --modal.
"""

import argparse
import contextlib
import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

ROOT = Path(__file__).resolve().parents[1]
MANIFEST = ".sent-files"
NOT_SENT = ("build", "dist", "runs", "__pycache__")
SSH_FAILED = 255
MODAL_IMAGE = "nvidia/cuda:12.8.1-devel-ubuntu24.04"  # it has compute-sanitizer
MODAL_CHUNK_BYTES = 1 << 20  # within what its client buffers between two drains

# Runs a script there with this input, and gives its status. Without a file, its output is shown.
Shell = Callable[[str, IO[bytes] | None, IO[bytes] | None], int]


class RemoteError(Exception):
    """Something that the user must mend. The message is one line."""


@contextlib.contextmanager
def over_ssh(host: str) -> Iterator[Shell]:
    ssh = shlex.split(os.environ.get("SSH") or "ssh")
    if not shutil.which(ssh[0]):
        raise RemoteError(f"{ssh[0]} was not found: install it (Debian: openssh-client)")

    def shell(script: str, source: IO[bytes] | None, sink: IO[bytes] | None) -> int:
        # With a terminal there, Ctrl-C reaches the program and progress bars are drawn.
        interactive = not source and not sink and sys.stdin.isatty()
        command = [*ssh, "-t" if interactive else "-T", "--", host, f"sh -c {shlex.quote(script)}"]
        stdin = None if interactive else source or subprocess.DEVNULL
        status = subprocess.run(command, stdin=stdin, stdout=sink, check=False).returncode
        if status == SSH_FAILED and (source or sink):
            raise RemoteError(f"ssh could not reach {host}, as shown above")
        return status

    yield shell


def check_requirements() -> list[str]:
    """What tools/gpu-check would otherwise download while the GPU is being paid for."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = (project["dependency-groups"][name] for name in ("build", "quick", "reference"))
    return [*project["project"]["dependencies"], *(item for group in groups for item in group)]


@contextlib.contextmanager
def on_modal(gpu: str, minutes: int, requirements: list[str]) -> Iterator[Shell]:
    try:
        import modal
    except ImportError:
        raise RemoteError("Modal's client is missing: run `pip install modal`") from None

    def shell(script: str, source: IO[bytes] | None, sink: IO[bytes] | None) -> int:
        errors_too = "" if sink else "exec 2>&1\n"
        process = sandbox.exec("sh", "-c", errors_too + script, text=False)
        while source and (chunk := source.read(MODAL_CHUNK_BYTES)):
            process.stdin.write(chunk)
            process.stdin.drain()
        process.stdin.write_eof()
        process.stdin.drain()
        output = sink or sys.stdout.buffer
        for chunk in process.stdout:
            output.write(chunk)
            output.flush()
        return int(process.wait())

    image = modal.Image.from_registry(MODAL_IMAGE, add_python="3.12").entrypoint([])
    image = image.apt_install("build-essential").pip_install(requirements)
    try:
        with modal.enable_output():
            app = modal.App.lookup("novatorch", create_if_missing=True)
            sandbox = modal.Sandbox.create(
                app=app, image=image, gpu=gpu, cpu=8, memory=16384, timeout=60 * minutes
            )
        try:
            yield shell
        finally:
            sandbox.terminate()
    except modal.exception.AuthError:
        raise RemoteError("Modal has no valid token: run `modal setup`") from None
    except modal.exception.Error as error:
        raise RemoteError(f"Modal: {error}") from None


def files_to_send() -> list[str]:
    if (ROOT / ".git").exists():
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = os.fsdecode(subprocess.check_output(listing, cwd=ROOT)).split("\0")
    else:  # an unpacked archive
        names = []
        for folder, below, files in os.walk(ROOT):
            below[:] = [name for name in below if name not in NOT_SENT and name[0] != "."]
            names += [os.path.relpath(os.path.join(folder, name), ROOT) for name in files]
    return sorted(name for name in names if (ROOT / name).is_file())


def send_tree(shell: Shell, folder: str) -> None:
    """Files sent earlier are removed first, since the build takes every source that it finds."""
    names = files_to_send()
    manifest = os.fsencode("\0".join(names))
    script = f"""mkdir -p {folder} && cd {folder} || exit
        if [ -f {MANIFEST} ]; then
            xargs -0 rm -f -- <{MANIFEST}
        elif [ -n "$(ls -A)" ]; then
            echo "$PWD holds files that were not sent from here; name another folder" >&2
            cat >/dev/null; exit 1
        fi
        tar -xzf - --no-same-owner && touch {MANIFEST}"""
    with tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3, dereference=True) as tar:
            entry = tarfile.TarInfo(MANIFEST)
            entry.size = len(manifest)
            tar.addfile(entry, io.BytesIO(manifest))
            for name in names:
                tar.add(ROOT / name, name)
        print(f"Sending {len(names)} files, {packed.tell() / 1e6:.1f} MB", flush=True)
        packed.seek(0)
        if shell(script, packed, None):
            raise RemoteError("the files could not be unpacked there, as shown above")


def fetch_results(shell: Shell, folder: str) -> None:
    script = f"""cd {folder} && [ -d runs ] || exit 0
        cd runs && find . -type f -newer ../{MANIFEST} -print0 | tar -czf - --null -T -"""
    with tempfile.TemporaryFile() as packed:
        if shell(script, None, packed):
            raise RemoteError(f"the results could not be fetched from {folder}/runs")
        if not packed.seek(0, os.SEEK_END):
            return
        packed.seek(0)
        with tarfile.open(fileobj=packed) as tar:
            files = [entry for entry in tar if entry.isfile()]
            if not files:
                return
            (ROOT / "runs").mkdir(exist_ok=True)
            prefix = time.strftime("remote-%Y%m%d-%H%M%S-")
            results = Path(tempfile.mkdtemp(prefix=prefix, dir=ROOT / "runs"))
            for entry in files:
                name, content = PurePosixPath(entry.name), tar.extractfile(entry)
                if name.is_absolute() or ".." in name.parts or not content:
                    raise RemoteError(f"a result has the name {entry.name!r}, outside runs/")
                (results / name).parent.mkdir(parents=True, exist_ok=True)
                with (results / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
    print(f"The results are in {results.relative_to(ROOT)}", flush=True)


def run(shell: Shell, folder: str, command: str | None) -> int:
    folder = shlex.quote("./" + folder.removeprefix("~/") if folder[0] != "/" else folder)
    send_tree(shell, folder)
    script = f'cd {folder} || exit\nPATH="$PATH:/usr/local/cuda/bin"\n'
    if command:
        script += f'tools/setup .venv || exit\nPATH="$PWD/.venv/bin:$PATH"\n{command}'
    else:
        script += "tools/gpu-check"
    status = shell(script, None, None)
    fetch_results(shell, folder)
    return status


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    route = parser.add_mutually_exclusive_group(required=True)
    route.add_argument("--host", help="as ssh takes it; $SSH may give ssh's options")
    route.add_argument("--modal", metavar="GPU", help="one of Modal's kinds, such as H100")
    parser.add_argument("--run", metavar="COMMAND", help="a shell command, run in the tree's root")
    parser.add_argument("--folder", help="where the tree goes; by default, novatorch-remote")
    parser.add_argument("--minutes", type=int, default=60, help="when Modal stops the machine")
    options = parser.parse_args(words)
    if options.modal:
        requirements = [] if options.run else check_requirements()
        machine = on_modal(options.modal, options.minutes, requirements)
    else:
        machine = over_ssh(options.host)
    try:
        with machine as shell:
            return run(shell, options.folder or "novatorch-remote", options.run)
    except RemoteError as error:
        print(f"gpu-remote: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())

"""Make or update a local Python environment, and build novatorch into it.

It needs only the standard library. A repeated call does just what is missing, and an environment
whose installation was interrupted is made again.
"""

import argparse
import ctypes
import fcntl
import hashlib
import http.client
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import urllib.request
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PROJECT = tomllib.loads(Path("pyproject.toml").read_text())
PIP_ZIPAPP = "https://bootstrap.pypa.io/pip/pip.pyz"
SYSTEM_WHEELS = Path("/usr/share/python-wheels")
BUILD_INPUTS = ("CMakeLists.txt", "cmake", "pyproject.toml", "include", "src", "python")
TEST_INPUTS = ("tests/CMakeLists.txt", "tests/c", "examples/c", "bench")
LARGE = {"torch": "about 3 GB with its CUDA libraries", "nvidia-cublas": "about 500 MB"}


class SetupError(Exception):
    """Something that the user must mend. The message is one line."""


def check_compiler() -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or [
        next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    ]
    if not shutil.which(compiler[0]):
        raise SetupError("novatorch needs a C compiler: install gcc (Debian: build-essential)")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <stdio.h>\nint main(void) { return 0; }\n")
        if not succeeds(*compiler, source, "-o", Path(folder, "probe")):
            raise SetupError("novatorch needs the C library's headers: install libc6-dev")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        version = sysconfig.get_python_version()
        raise SetupError(f"novatorch needs Python's headers: install python{version}-dev")


def cuda_extra() -> str | None:
    """The extra that suits this machine's driver and its oldest card, or None with no GPU."""
    try:
        driver = ctypes.CDLL(os.environ.get("NOVATORCH_DRIVER") or "libcuda.so.1")
    except OSError:
        return None
    version, count, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    capabilities = []
    for index in range(count.value):
        driver.cuDeviceGetAttribute(ctypes.byref(major), 75, index)  # the compute capability
        driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, index)
        capabilities.append((major.value, minor.value))
    if version.value < 12000 or max(capabilities) < (7, 5):
        return None  # No wheel would help. `novatorch train` says why the card is unusable.
    return "cuda13" if version.value >= 13000 and min(capabilities) >= (7, 5) else "cuda12"


def succeeds(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def other_pips(folder: Path) -> Iterator[list[str]]:
    """Commands that may run a pip from outside the environment, the nearest first."""
    yield [sys.executable, "-m", "pip"]
    for wheel in sorted(SYSTEM_WHEELS.glob("pip-*.whl")):
        yield [sys.executable, str(wheel / "pip")]
    yield from (["pip3"], ["pip"])
    print(f"This Python has no pip, so it is fetched from {PIP_ZIPAPP}", flush=True)
    try:
        with urllib.request.urlopen(PIP_ZIPAPP, timeout=30) as response:
            (folder / "pip.pyz").write_bytes(response.read())
    except (OSError, http.client.HTTPException):
        return
    yield [sys.executable, str(folder / "pip.pyz")]


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder.absolute() / "bin/python"
        self.record = folder / "novatorch-setup.json"
        self.build = Path("build") / folder.name.lstrip(".")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Waits for other set-ups of this folder: `make -j` may ask for one environment twice."""
        try:
            self.folder.mkdir(exist_ok=True)
            descriptor = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise SetupError(f"cannot make the folder {self.folder}: {error.strerror}") from error
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def installed(self) -> list[str] | None:
        """The requirements that are in place, or None if the environment cannot be trusted."""
        try:
            record = json.loads(self.record.read_text())
        except (OSError, ValueError):
            return None
        sound = record.get("python") == str(self.python) and succeeds(self.python, "-c", "")
        return list(record["requirements"]) if sound else None

    def create(self) -> None:
        strange = self.folder.exists() and any(self.folder.iterdir())
        if strange and not (self.folder / "made-by-novatorch").exists():
            raise SetupError(f"{self.folder} was not made by this set-up: move it away")
        print(f"Making the environment {self.folder}", flush=True)
        self.folder.mkdir(exist_ok=True)
        (self.folder / "made-by-novatorch").touch()
        for path in self.folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
        shutil.rmtree(self.build, ignore_errors=True)
        venv.create(self.folder, symlinks=True)
        if succeeds(self.python, "-m", "ensurepip", "--default-pip"):
            return
        for pip in other_pips(self.folder):
            # A pip that runs from an archive would count itself as installed.
            if succeeds(*pip, "--python", self.python, "install", "--ignore-installed", "pip"):
                return
        raise SetupError("novatorch needs pip, and could not fetch it: install python3-venv")

    def pip(self, *arguments: str) -> None:
        command = [str(self.python), "-m", "pip", "install", "--disable-pip-version-check"]
        path = f"{self.python.parent}{os.pathsep}{os.environ.get('PATH', '')}"
        if subprocess.run([*command, *arguments], env=os.environ | {"PATH": path}).returncode:
            raise SetupError("the installation failed, as shown above; run it again to go on")

    def install(self, requirements: list[str]) -> None:
        present = self.installed()
        missing = [item for item in requirements if item not in (present or [])]
        if not missing:
            return
        sizes = [f"{name} is {size}" for name, size in LARGE.items() if name in " ".join(missing)]
        print(f"To download into {self.folder}: {', '.join(missing)}", *sizes, sep="; ", flush=True)
        self.record.unlink(missing_ok=True)  # until pip has finished, nothing here is trusted
        if present is None:
            self.create()
        self.pip("--quiet", *missing)
        record = {"python": str(self.python), "requirements": (present or []) + missing}
        self.record.write_text(json.dumps(record))

    def build_project(self, with_tests: bool) -> None:
        stamp = self.build / "sources.sha256"
        sources = fingerprint(BUILD_INPUTS + (TEST_INPUTS if with_tests else ()))
        if stamp.exists() and stamp.read_text() == sources:
            return
        print("Building novatorch, which takes a minute or two the first time", flush=True)
        stamp.unlink(missing_ok=True)
        settings = [f"build-dir={self.build}", f"cmake.define.NOVATORCH_TESTS={with_tests}"]
        flags = [f"--config-settings={setting}" for setting in settings]
        self.pip("--quiet", "--no-build-isolation", "--no-deps", *flags, "--editable", ".")
        stamp.write_text(sources)


def fingerprint(roots: tuple[str, ...]) -> str:
    """Changes when something must be compiled again. Python files are used where they lie."""
    digest = hashlib.sha256()
    for root in map(Path, roots):
        for path in sorted([root, *root.rglob("*")]):
            if path.is_file() and path.suffix not in (".pyc", ".so"):
                digest.update(bytes(path) + (b"" if path.suffix == ".py" else path.read_bytes()))
    return digest.hexdigest()


def requirements_for(groups: list[str]) -> list[str]:
    requirements = list(PROJECT["project"]["dependencies"])
    for group in ("build", *groups):
        requirements += PROJECT["dependency-groups"][group]
    if extra := cuda_extra():
        requirements += PROJECT["project"]["optional-dependencies"][extra]
    return list(dict.fromkeys(requirements))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="*", help="dependency groups of pyproject.toml")
    parser.add_argument("--build", choices=("library", "tests", "nothing"), default="library")
    arguments = parser.parse_args()
    environment = Environment(arguments.folder)
    try:
        check_compiler()
        with environment.held():
            environment.install(requirements_for(arguments.groups))
            if arguments.build != "nothing":
                environment.build_project(with_tests=arguments.build == "tests")
    except SetupError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nThe set-up was interrupted; run it again to go on", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())

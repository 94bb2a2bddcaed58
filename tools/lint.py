"""Run clang-format, clang-tidy, ruff, mypy and the check of the order of layers."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path("build/lint")
FOLDERS = ("bench", "examples", "include", "plugins", "python", "src", "tests", "tools")

# A layer includes and calls only itself and those on earlier lines.
LAYERS = (
    ("base",),
    ("tensor",),
    ("expr",),
    ("dispatch",),
    ("profile",),
    ("cpu", "cuda"),
    ("ops",),
    ("autograd",),
    ("graph",),
    ("nn", "optim", "io"),
    ("llm", "dist", "onnx"),
)
LEVELS = {layer: level for level, layers in enumerate(LAYERS) for layer in layers}
SYSTEM_HEADER = re.compile(r"<(sys/.*|(dirent|dlfcn|fcntl|pthread|sched|unistd|windows)\.h)>")
DEFINITION = re.compile(r"^(?!static|typedef)\w[\w *]*?\b(nt_\w+)\([^;{]*\{", re.MULTILINE)


def misplaced_includes(path: Path) -> Iterator[str]:
    """Yield a complaint for each include that the file's place in the tree forbids."""
    parts = path.parts
    layer = parts[1] if parts[0] == "src" and len(parts) > 2 else None
    public_only = parts[0] in ("include", "examples", "python")
    for name in re.findall(r'^\s*#\s*include\s+(["<][^">]+[">])', path.read_text(), re.MULTILINE):
        other = name[1:].partition("/")[0]
        if other in LEVELS and public_only:
            yield f"{path}: {name} is private; use the public API"
        elif layer and other in LEVELS and other != layer and LEVELS[other] >= LEVELS[layer]:
            yield f"{path}: {layer}/ may not include {name}"
        elif layer and layer != "base" and SYSTEM_HEADER.fullmatch(name):
            yield f"{path}: only base/ knows the operating system, so {name} belongs there"


def upward_calls() -> Iterator[str]:
    """Yield a complaint for each call into a later layer, which public headers let through."""
    texts = {path: path.read_text() for name in LEVELS for path in Path("src", name).rglob("*.c")}
    homes = {name: path.parts[1] for path in texts for name in DEFINITION.findall(texts[path])}
    for path, text in texts.items():
        layer = path.parts[1]
        for name in sorted(set(re.findall(r"\b(nt_\w+)\(", text))):
            if (home := homes.get(name, layer)) != layer and LEVELS[home] >= LEVELS[layer]:
                yield f"{path}: {layer}/ may not call {name}, which is in {home}/"


def run(*command: str | Path) -> bool:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def is_python(path: Path) -> bool:
    if path.suffix or not path.is_file():
        return path.suffix in (".py", ".pyi")
    return b"python" in path.read_bytes().partition(b"\n")[0] and os.access(path, os.X_OK)


def is_built_here(path: Path) -> bool:
    return path.suffix == ".c" and not path.stem.endswith("_windows")


def tidy(sources: list[Path]) -> bool:
    no_openmp = "-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON"  # clang-tidy has no omp.h of its own
    options = ("-DCMAKE_BUILD_TYPE=Debug", "-DNOVATORCH_PYTHON=ON", no_openmp)
    if not run("cmake", "-S", ".", "-B", BUILD, f"-DPython_EXECUTABLE={sys.executable}", *options):
        return False
    # A file that is built for several instruction sets is checked once, without GCC's own flags.
    database = BUILD / "compile_commands.json"
    entries = {entry["file"]: entry for entry in reversed(json.loads(database.read_text()))}
    for entry in entries.values():
        entry["command"] = re.sub(
            r" (--param\S*|-fno-semantic-interposition)", "", entry["command"]
        )
    database.write_text(json.dumps(list(entries.values())))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda path: run("clang-tidy", "--quiet", "-p", BUILD, path), sources)
        return all(list(results))


def main() -> int:
    named = [Path(name) for name in sys.argv[1:]]
    paths = named or sorted(path for folder in FOLDERS for path in Path(folder).rglob("*"))
    native = [path for path in paths if path.suffix in (".c", ".h", ".cu", ".cuh", ".cpp")]
    python = [path for path in paths if is_python(path)]
    complaints = [complaint for path in native for complaint in misplaced_includes(path)]
    complaints += upward_calls()
    sys.stdout.writelines(f"{complaint}\n" for complaint in complaints)
    verdicts = {"layers": not complaints}
    if native:
        verdicts["clang-format"] = run("clang-format", "--dry-run", "-Werror", *native)
        verdicts["clang-tidy"] = tidy([path for path in native if is_built_here(path)])
    if python:
        verdicts["ruff format"] = run("ruff", "format", "--check", *python)
        verdicts["ruff check"] = run("ruff", "check", "--output-format=concise", *python)
        verdicts["mypy"] = run("mypy")
    for name, passed in verdicts.items():
        print(f"{name}: {'clean' if passed else 'FAILED'}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Under `novatorch run`, packages that are compiled against PyTorch count as not installed.

Libraries look for such a package with `importlib.util.find_spec`, and import it if it is there.
That would fail, where without it they work. They may look before they import `torch`, so this runs
when Python starts. It must not import novatorch, since every child process runs it.
"""

import functools
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_HEAD_BYTES = 16 << 20  # a shared library names those that it needs near its start
_PYTORCH_BY_SUFFIX = {
    ".so": b"\0libtorch_cpu.so\0",
    ".pyd": b"torch_cpu.dll\0",
    ".dll": b"torch_cpu.dll\0",
}
_find_spec = importlib.util.find_spec


@functools.cache
def _links_pytorch(name: str) -> bool:
    import importlib.metadata

    found = next(iter(importlib.metadata.distributions(name=name)), None)
    if found is None or "torch" not in (found.read_text("METADATA") or "").lower():
        return False
    for file in found.files or ():
        if file.suffix in _PYTORCH_BY_SUFFIX and os.path.exists(path := str(file.locate())):
            with open(path, "rb") as library:
                if _PYTORCH_BY_SUFFIX[file.suffix] in library.read(_HEAD_BYTES):
                    return True
    return False


@functools.wraps(_find_spec)
def _find_usable_spec(name: str, package: str | None = None) -> ModuleSpec | None:
    spec = _find_spec(name, package)
    return None if spec and name not in sys.modules and _links_pytorch(name) else spec


def _run_the_hidden_sitecustomize() -> None:
    folders = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", folders)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    importlib.util.find_spec = _find_usable_spec
    _run_the_hidden_sitecustomize()

"""Makes `torch` stand for novatorch and `torchvision` for novatorch.vision.

The two modules in path/ call `install` when a program first imports one of them. `novatorch run`
puts that folder on PYTHONPATH, and `novatorch replace-torch` copies it into the environment.
"""

from __future__ import annotations

import importlib
import importlib.util
import operator
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, ModuleType, TracebackType
from typing import Any

from novatorch._compat import missing

# The name, what it stands for, and the release whose behaviour we follow.
PACKAGES = {"torch": ("novatorch", "2.13.0"), "torchvision": ("novatorch.vision", "0.28.0")}


def _numbers(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    numbers = [int(part) for part in re.findall(r"\d+", text.partition("+")[0])]
    return (*numbers, 0, 0, 0)[:3]


def _by_number(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda self, other: compare(_numbers(self), _numbers(other))


class Version(str):
    """A string that is ordered as a version, as PyTorch's is: "2.13" comes after "2.9"."""

    __lt__, __le__ = _by_number(operator.lt), _by_number(operator.le)
    __gt__, __ge__ = _by_number(operator.gt), _by_number(operator.ge)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # checkpoints that note the version must load anywhere


def _our_name(name: str) -> str | None:
    package, dot, rest = name.partition(".")
    return PACKAGES[package][0] + dot + rest if package in PACKAGES else None


class _Finder:
    """Answers an import of torch.x.y with the very module novatorch.x.y."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # `from torch import x` asks for novatorch.x, since that is what the module calls itself.
        ours = name if name.startswith("novatorch.") else _our_name(name)
        if ours is None or path is None:
            return None
        parent, _, last = ours.rpartition(".")
        is_real = ours in sys.modules or PathFinder.find_spec(ours, path)
        if is_real or last in missing.submodules(parent):
            return None if ours == name else ModuleSpec(name, _Finder)  # type: ignore[arg-type]
        # An import gets the explanation, but importlib.util.find_spec must get its None.
        if sys._getframe(2).f_code.co_name != "_find_and_load_unlocked":
            return None
        # Python drops the message of an error that bears the very name it asked for.
        raise ModuleNotFoundError(missing.describe(parent, last), name=ours.removeprefix("nova"))

    @staticmethod
    def get_code(name: str) -> CodeType:
        """For `python -m torch.x.y`."""
        spec: Any = importlib.util.find_spec(str(_our_name(name)))
        return spec.loader.get_code(spec.name)

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        _stand_in(module.__name__)


def _stand_in(name: str) -> ModuleType:
    """An import returns whatever is in sys.modules once the module has run."""
    module = sys.modules[name] = importlib.import_module(str(_our_name(name)))
    missing.answer_for_missing_names()
    # A fresh import would also set the module on its parent, over a function of the same name.
    for loaded, other in list(sys.modules.items()):
        for package, (ours, _) in PACKAGES.items():
            if loaded.startswith(f"{ours}.") and package in sys.modules:
                sys.modules.setdefault(package + loaded.removeprefix(ours), other)
    return module


def _twin_of(ours: ModuleType, package: str) -> ModuleType:
    """A second module with the same contents, so that each can have a `__version__` of its own."""
    twin = ModuleType(ours.__name__)
    vars(twin).update(vars(ours))

    class Twinned(ModuleType):
        """Programs patch `torch.load` and the like, and imports add submodules."""

        def __setattr__(self, name: str, value: Any) -> None:
            for module in [self] if name in ("__version__", "__name__") else [ours, twin]:
                vars(module)[name] = value

        def __delattr__(self, name: str) -> None:
            super().__delattr__(name)
            vars(twin if self is ours else ours).pop(name, None)

        def __reduce__(self) -> tuple[Any, ...]:
            """dill and cloudpickle save a function's modules by name, but only plain ones."""
            return importlib.import_module, (ours.__name__ if self is ours else package,)

    ours.__class__ = twin.__class__ = Twinned
    return twin


def _what_we_lack(error: BaseException) -> str | None:
    """The message of an error that is about a name of ours."""
    if isinstance(error, AttributeError) and not isinstance(error.obj, ModuleType):
        is_ours = type(error.obj).__module__.startswith(("novatorch", "torch"))
    else:
        is_ours = isinstance(error, ImportError) and str(error.name).startswith("novatorch")
    return str(error) if is_ours or "novatorch does not have" in str(error) else None


def _name_the_cause_last() -> None:
    """Libraries that import lazily replace our error with one that blames a missing package."""
    report = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        chain = [error]
        while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
            chain.append(cause)
        reason = next(filter(None, map(_what_we_lack, chain)), None)
        if reason and reason not in str(error):
            error.add_note(f"`torch` is novatorch here, and this error followed from: {reason}")
        report(kind, error, traceback)

    sys.excepthook = excepthook


def install(package: str) -> None:
    """Replace the module `package`, which is being imported, with ours."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
        _name_the_cause_last()
        # Hugging Face's hub picks prebuilt kernels by `torch.__version__`, and they link PyTorch.
        os.environ.setdefault("USE_HUB_KERNELS", "NO")
    module = _stand_in(package)
    if "__version__" in vars(module):
        module = sys.modules[package] = _twin_of(module, package)
    if package == "torch":  # opt_einsum and its kind find an array's library by its class's module
        module.Tensor.__module__, module.nn.Parameter.__module__ = "torch", "torch.nn.parameter"
    vars(module)["__version__"] = Version(f"{PACKAGES[package][1]}+novatorch")

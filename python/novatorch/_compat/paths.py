"""Module paths that PyTorch's programs import, for names that novatorch keeps in other files."""

import sys
from types import ModuleType


def also_import_as(module: ModuleType, package: str, *names: str) -> None:
    """Let `import package.name` give the module. A function of that name stays the attribute."""
    for name in names:
        sys.modules[f"{package}.{name}"] = module
        vars(sys.modules[package]).setdefault(name, module)

"""No public name may vanish. A new one needs no change here."""

import importlib.util
import pkgutil
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = runpy.run_path(Path(__file__).resolve().parents[2] / "tools/public_names.py")
LISTED = TOOL["read_list"]()


@pytest.mark.posix("`cc`, which reads the headers")
def test_every_c_name_is_still_declared():
    assert "nt_backward" in LISTED["C"]
    assert LISTED["C"] - TOOL["c_names"]() == set()


@pytest.mark.parametrize("owner", [owner for owner in LISTED if owner != "C"])
def test_every_python_name_is_still_there(owner):
    for word, package in ("tensorboard", "tensorboardX"), (".transformers", "transformers"):
        if word in owner and not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")
    found = pkgutil.resolve_name(owner)
    # A property may raise when it is read from its class.
    assert [name for name in LISTED[owner] - set(dir(found)) if not hasattr(found, name)] == []


def test_a_module_is_imported_on_first_use():
    source = (
        "import novatorch, sys; assert 'novatorch.distributions' not in sys.modules; "
        "assert 'novatorch._compat.table' not in sys.modules; novatorch.distributions.Normal"
    )
    subprocess.run([sys.executable, "-c", source], check=True)


def test_the_import_leaves_out_slow_modules_and_a_star_still_gives_every_name():
    source = (
        "import sys; slow = {'inspect', 'pickle', 'numpy', 'novatorch._core.rare'}; "
        "slow -= set(sys.modules); "  # another package's .pth file may have imported them
        "import novatorch; assert not slow & set(sys.modules), slow & set(sys.modules); "
        "from novatorch import *; load, linalg.eig, histogram"
    )
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

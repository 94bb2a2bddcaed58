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


def test_every_c_name_is_still_declared():
    assert "nt_matmul" in LISTED["C"]
    assert LISTED["C"] - TOOL["c_names"]() == set()


@pytest.mark.parametrize("owner", [owner for owner in LISTED if owner != "C"])
def test_every_python_name_is_still_there(owner):
    if "tensorboard" in owner and not importlib.util.find_spec("tensorboardX"):
        pytest.skip("needs tensorboardX")
    found = pkgutil.resolve_name(owner)
    # A property may raise when it is read from its class.
    assert [name for name in LISTED[owner] - set(dir(found)) if not hasattr(found, name)] == []


def test_a_module_that_is_not_yet_imported_is_not_called_missing():
    command = [sys.executable, "-c", "import novatorch; novatorch.utils.tensorboard"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "write `import novatorch.utils.tensorboard` first" in result.stderr

"""No public name may vanish. A new one needs no change here."""

import pkgutil
import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(Path(__file__).resolve().parents[2] / "tools/public_names.py")
LISTED = TOOL["read_list"]()


def test_every_c_name_is_still_declared():
    assert "nt_matmul" in LISTED["C"]
    assert LISTED["C"] - TOOL["c_names"]() == set()


@pytest.mark.parametrize("owner", [owner for owner in LISTED if owner != "C"])
def test_every_python_name_is_still_there(owner):
    try:
        found = pkgutil.resolve_name(owner)
    except ImportError as error:
        if str(error.name).startswith("novatorch"):
            raise
        pytest.skip(f"needs {error.name}")
    # A property may raise when it is read from its class.
    assert [name for name in LISTED[owner] - set(dir(found)) if not hasattr(found, name)] == []

import re
import runpy
import subprocess
import sys
from pathlib import Path

import novatorch


def test_the_stub_matches_the_bindings():
    tool = Path(__file__).parents[2] / "tools" / "make-stubs"
    result = subprocess.run([sys.executable, tool, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_reference_matches_the_headers_and_has_every_c_function():
    root = Path(__file__).parents[2]
    page = (root / "docs/c-reference.md").read_text(encoding="utf-8")
    is_current = page == runpy.run_path(root / "tools/make-c-reference")["page"]()
    assert is_current, "run tools/make-c-reference"
    headers = "".join(path.read_text("utf-8") for path in root.glob("include/novatorch/*.h"))
    names = ["nt_relu", "nt_add_", *re.findall(r"NT_API [^(#]*?\b(nt_\w+)\(", headers)]
    assert [name for name in names if f"{name}(" not in page] == []


def test_every_function_explains_itself():
    documents = {name: getattr(novatorch, name).__doc__ for name in novatorch._C.__all__}
    assert [name for name, text in documents.items() if not text or text.endswith("\n")] == []

import subprocess
import sys
from pathlib import Path

import novatorch


def test_the_stub_matches_the_bindings():
    tool = Path(__file__).parents[2] / "tools" / "make-stubs"
    result = subprocess.run([sys.executable, tool, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_function_explains_itself():
    documents = {name: getattr(novatorch, name).__doc__ for name in novatorch._C.__all__}
    assert [name for name, text in documents.items() if not text or text.endswith("\n")] == []

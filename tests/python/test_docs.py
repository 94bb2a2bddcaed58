"""Keeps the examples and links of the manual true.

A page's `python` blocks run in order, as one program, on the CPU and in an empty folder. Those
marked `python gpu` run likewise on the stand-in driver. A `py` block needs a download, several
ranks or a certain card, so only its syntax and names are checked. tests/install runs the C program.
"""

import ast
import importlib.util
import os
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from novatorch import cli

ROOT = Path(__file__).resolve().parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, *kinds):
    return [code for kind, code in FENCE.findall(PAGES[page]) if kind in kinds]


def pages_with(*kinds):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, *kinds)])


def run(command, folder, **settings):
    result = subprocess.run(
        command, cwd=folder, env=os.environ | settings, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pages_with("python")
def test_the_examples_run(page, tmp_path):
    program = "\n".join(blocks(page, "python"))
    if "onnx.export" in program:
        pytest.importorskip("onnx")
    if 'Path("book")' in program:  # it reads what the page's command line made
        run([sys.executable, "-m", "novatorch", "train", "--steps=1", "--out=book"], tmp_path)
    (tmp_path / "example.py").write_text(program, encoding="utf-8")
    run([sys.executable, "example.py"], tmp_path, CUDA_VISIBLE_DEVICES="")


@pytest.mark.standin
@pages_with("python gpu")
def test_the_gpu_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python gpu")), encoding="utf-8")
    run([ROOT / "tests/standin/run", sys.executable, "example.py"], tmp_path)


@pages_with("py")
def test_the_other_examples_use_names_that_exist(page):
    for code in blocks(page, "py"):
        names = re.findall(r"\bnovatorch(?:\.\w+)+", code)
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("novatorch"):
                names += [f"{node.module}.{name.name}" for name in node.names]
        for name in names:
            if ".transformers" in name and not importlib.util.find_spec("transformers"):
                continue
            pkgutil.resolve_name(name)


@pages_with("sh")
def test_the_commands_exist_and_take_their_options(page):
    makefile = (ROOT / "Makefile").read_text()
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["novatorch"]:
            cli._parse(words[1:])
        elif words[:1] == ["make"] and words[1] != "-C":
            assert re.search(rf"^([\w-]+ )*{words[1]}( [\w-]+)*:", makefile, re.MULTILINE), line
        for word in words:
            if re.match(r"(bench|examples|tools|tests)/", word):
                assert (ROOT / word).exists(), line


def anchors(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", PAGES[page]))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"({page}" not in PAGES["README.md"]] == ["README.md"]

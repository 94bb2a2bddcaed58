"""What `cmake --install` gives, used as a C programmer would."""

import os
import re
import shutil

import pytest


@pytest.fixture(scope="module")
def prefix(repository, scratch, run):
    """The installation. It has been moved and its build is gone, so it can lean on neither."""
    build = repository / "build/c"
    run("cmake", "-S", repository, "-B", build, "-G", "Ninja", "-DNOVATORCH_TESTS=OFF")
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", scratch / "first")
    shutil.rmtree(build)
    return (scratch / "first").rename(scratch / "prefix")


@pytest.fixture(scope="module")
def libraries(prefix):
    (shared,) = prefix.rglob("libnovatorch.so")
    return shared.parent


@pytest.fixture(scope="module")
def flags(libraries, run):
    folder = str(libraries / "pkgconfig")
    return lambda *asked: run("pkg-config", *asked, "novatorch", PKG_CONFIG_PATH=folder).split()


@pytest.fixture(params=["gcc", "clang"])
def compiler(request):
    return shutil.which(request.param) or pytest.skip(f"needs {request.param}")


def symbols(listing):
    return {line.split()[-1] for line in listing.splitlines() if len(line.split()) == 3}


def test_the_shared_library_exports_the_public_api_and_no_more(prefix, libraries, flags, run):
    text = run("cc", "-E", "-P", *flags("--cflags"), prefix / "include/novatorch/novatorch.h")
    declared = set(re.findall(r'visibility\("default"\)\)\)[^(;]*?(\w+)\s*\(', text))
    assert "nt_matmul" in declared
    assert symbols(run("nm", "-D", "--defined-only", libraries / "libnovatorch.so")) == declared


def test_the_static_library_takes_no_name_outside_its_prefix(libraries, run):
    names = symbols(run("nm", "-g", "--defined-only", libraries / "libnovatorch.a"))
    assert "nt_matmul" in names
    assert [name for name in names if not name.startswith("nt_")] == []


def test_each_header_stands_alone_and_the_main_one_has_them_all(prefix, flags, compiler, run):
    headers = sorted((prefix / "include/novatorch").iterdir())
    strict = ("-std=c11", "-Wall", "-Wextra", "-Werror", "-Wno-unused-function", "-fsyntax-only")
    run(compiler, *strict, *flags("--cflags"), "-x", "c", *headers)
    included = run(compiler, "-M", *flags("--cflags"), prefix / "include/novatorch/novatorch.h")
    assert [path.name for path in headers if f"novatorch/{path.name}" not in included] == []


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_the_manuals_program_builds_by_pkg_config(
    linking, compiler, repository, libraries, flags, run, tmp_path
):
    page = (repository / "docs/c.md").read_text(encoding="utf-8")
    (program,) = (code for code in re.findall(r"```c\n(.*?)```", page, re.S) if "main(" in code)
    (tmp_path / "sum.c").write_text(program)
    if linking == "shared":
        linked = [*flags("--libs"), f"-Wl,-rpath,{libraries}"]
    else:
        linked = flags("--libs", "--static")
        linked[linked.index("-lnovatorch")] = "-l:libnovatorch.a"
    run(compiler, "-Wall", "-Werror", "sum.c", *flags("--cflags"), *linked, cwd=tmp_path)
    assert float(run("./a.out", cwd=tmp_path).split()[-1]) < 1e-3
    assert (tmp_path / "sum.safetensors").exists()
    assert ("libnovatorch" in run("ldd", tmp_path / "a.out")) == (linking == "shared")


@pytest.mark.parametrize("name", ["g++", "clang++"])
def test_a_cpp_program_links_and_runs(name, repository, libraries, flags, run, tmp_path):
    compiler = shutil.which(name) or pytest.skip(f"needs {name}")
    source = repository / "tests/install/program.cpp"
    linked = [*flags("--cflags", "--libs"), f"-Wl,-rpath,{libraries}"]
    run(compiler, "-std=c++11", "-Wall", "-Wextra", "-Werror", source, *linked, cwd=tmp_path)
    assert run("./a.out", cwd=tmp_path).split() == ["[4,", "3]", "12"]


@pytest.mark.parametrize("target", ["novatorch::novatorch", "novatorch::static"])
def test_the_examples_build_by_the_cmake_package(
    target, compiler, repository, prefix, run, tmp_path
):
    examples = shutil.copytree(repository / "examples/c", tmp_path / "examples")
    settings = (f"-DCMAKE_PREFIX_PATH={prefix}", f"-DNOVATORCH_TARGET={target}")
    run("cmake", "-S", examples, "-B", tmp_path, "-G", "Ninja", *settings, CC=compiler)
    run("cmake", "--build", tmp_path)
    assert all(os.access(tmp_path / path.stem, os.X_OK) for path in examples.glob("*.c"))
    report = run("./gpt_lm", repository / "docs/c.md", "3", cwd=tmp_path)
    assert "validation loss" in report

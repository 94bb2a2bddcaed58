"""The wheel, the source archive and a git URL, each installed in a new environment."""

import email
import fnmatch
import sys
import tarfile
import zipfile

import pytest


@pytest.fixture(scope="module")
def dist(repository, run):
    run("tools/make-dist", cwd=repository, PYTHON=sys.executable)
    return repository / "dist"


@pytest.fixture(scope="module")
def wheel(dist):
    (only,) = dist.glob("*.whl")
    return only


def test_one_small_wheel_serves_every_python(wheel):
    assert "-cp311-abi3-manylinux" in wheel.name
    assert wheel.stat().st_size < 5_000_000


def test_the_wheel_keeps_to_the_stable_abi(wheel, run):
    run(sys.executable, "-m", "abi3audit", "--strict", wheel)


def test_the_wheel_has_the_whole_package_and_its_extras(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        (metadata,) = (name for name in names if name.endswith("/METADATA"))
        extras = email.message_from_bytes(archive.read(metadata)).get_all("Provides-Extra")
    package = repository / "python"
    files = [path for path in (package / "novatorch").rglob("*") if path.is_file()]
    assert {str(path.relative_to(package)) for path in files} <= names
    assert all(name.startswith("novatorch") for name in names)
    assert set(extras) >= {"cuda12", "cuda13", "llm", "dashboard", "distributed"}


def test_the_source_archive_has_the_whole_repository(dist, repository, run):
    (only,) = dist.glob("*.tar.gz")
    with tarfile.open(only) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == {*run("git", "ls-files", "-z", cwd=repository).split("\0")[:-1], "PKG-INFO"}


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains(route, request, repository, run, tmp_path):
    source = request.getfixturevalue(route) if route == "wheel" else f"git+{repository.as_uri()}"
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/novatorch"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", source)

    assert str(tmp_path) in run(python, "-c", "import novatorch; print(novatorch.__file__)")
    report = run(command, "train", "--steps", "10", "--device", "cpu", "--out", "run", cwd=tmp_path)
    assert "validation loss" in report
    assert (tmp_path / "run/model.safetensors").exists()
    script = "import torch; print(torch.ones(2).sum())"
    assert run(command, "run", "-c", script) == "tensor(2.)\n"


def test_libraries_install_and_run_without_pytorch(wheel, repository, run, tmp_path):
    python, jobs = tmp_path / "env/bin/python", repository / "tests/libraries"
    pip = sys.executable, "-m", "pip", "--python", python
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(*pip, "install", "--no-compile", wheel)
    for _ in range(2):  # a second time does no harm
        run(python, "-m", "novatorch", "replace-torch")
    run(*pip, "install", "--no-compile", "--requirement", jobs / "requirements.txt")
    installed = run(*pip, "list", "--format=freeze").split()
    assert "torch==2.13.0+novatorch" in installed and not fnmatch.filter(installed, "nvidia*")

    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", jobs, HF_HUB_OFFLINE="1")
    (tmp_path / "ranks.py").write_text("import os; print(os.environ['WORLD_SIZE'])")
    ranks = run(tmp_path / "env/bin/torchrun", "--nproc-per-node=2", tmp_path / "ranks.py")
    assert "".join(ranks.split()) == "22"

    run(*pip, "uninstall", "--yes", "torch", "torchvision")
    folders = "env/bin", "env/lib/*/site-packages"
    left = [path.name for folder in folders for path in tmp_path.glob(f"{folder}/torch*")]
    assert [name for name in left if not name.startswith("torchmetrics")] == []

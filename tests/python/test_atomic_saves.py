"""Whatever ends a save, the earlier file stays whole."""

import os
import signal
import stat
import subprocess
import sys

import pytest

import novatorch
from novatorch import safetensors

FORMATS = {
    "novatorch.save": (novatorch.save, novatorch.load),
    "novatorch.safetensors.save_file": (safetensors.save_file, safetensors.load_file),
}
# Past this size the system either kills the process or fails the write, as a full disk does.
SAVE_WITH_LITTLE_ROOM = """
import resource, signal, sys, novatorch, novatorch.safetensors
save, tensors = {save}, {{"x": novatorch.ones(1 << 18)}}
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))
save(tensors, sys.argv[1])
"""


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"], ids=["killed", "full"])
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.posix("a limit on the size of files")
def test_a_kill_or_a_full_disk_leaves_the_old_file(name, handler, tmp_path):
    (save, load), path = FORMATS[name], tmp_path / "вес 模型.bin"
    save({"x": novatorch.arange(3)}, path)
    program = SAVE_WITH_LITTLE_ROOM.format(save=name, handler=handler)
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert load(path)["x"].tolist() == [0, 1, 2]
    if handler == "SIG_DFL":
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert result.stderr.splitlines()[-1].startswith("OSError")
        assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.posix("permission bits")
def test_a_save_keeps_links_and_permissions(name, tmp_path):
    (save, load), path, link = FORMATS[name], tmp_path / "private", tmp_path / "latest"
    path.touch(0o600)
    link.symlink_to(path)
    save({"x": novatorch.arange(3)}, link)
    assert link.is_symlink() and load(path)["x"].tolist() == [0, 1, 2]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_is_replaced_while_its_tensors_are_mapped(name, tmp_path):
    (save, load), path = FORMATS[name], tmp_path / "вес 模型.bin"
    save({"x": novatorch.arange(3)}, path)
    old = novatorch.load(path, mmap=True) if load is novatorch.load else safetensors.safe_open(path)
    save({"x": novatorch.arange(2)}, path)
    assert load(path)["x"].tolist() == [0, 1]
    assert (old["x"] if load is novatorch.load else old.get_tensor("x")).tolist() == [0, 1, 2]
    del old
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.posix("pipes in folders")
def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="cannot write"):
        safetensors.save_file({"x": novatorch.arange(3)}, pipe)
    assert pipe.is_fifo() and list(tmp_path.iterdir()) == [pipe]

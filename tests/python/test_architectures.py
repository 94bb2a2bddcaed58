"""Every kernel compiles for every architecture, with the real NVRTC and no GPU.

`make test` fetches the oldest versions that we support. NOVATORCH_TEST_NVRTC names a library to
compile with in place of the installed one, such as a new release.
"""

import os
import re

import pytest

from standin import ROOT, needs_nvrtc, run_python

# The name is the last word before a parameter list that the body follows.
KERNEL = re.compile(r'extern "C" __global__ void[^{;]*?(\w+)\([^()]*\)\s*\{')
ENTRIES = {
    (path.name, entry)
    for path in (ROOT / "src").rglob("*.cu*")
    for entry in KERNEL.findall(path.read_text())
}


def nvrtc_library(oldest):
    if not oldest:
        return os.environ.get("NOVATORCH_TEST_NVRTC", "")
    found = sorted(ROOT.glob(f"build/oldest-nvrtc/nvidia/*/lib/libnvrtc.so.{oldest}*"))
    return str(found[0]) if found else pytest.skip("run `make build/oldest-nvrtc` first")


# These take every branch of the kernels' source. Each costs a minute, so the rest are on request.
TARGETS = [(75, None), (86, 11), (90, None), (90, 12), (120, None)]
if os.environ.get("NOVATORCH_TEST_ARCHITECTURES") == "all":
    TARGETS += [(80, None), (89, None), (100, None)]


@needs_nvrtc
@pytest.mark.parametrize(("capability", "oldest"), TARGETS)
def test_every_kernel_compiles(capability, oldest, tmp_path):
    library = nvrtc_library(oldest)
    result = run_python(
        ROOT / "tests/python/kernel_tour.py",
        options=["--arch", str(capability), "--compile-only"],
        NOVATORCH_NVRTC=library,
        NOVATORCH_CACHE_DIR=tmp_path,
        NOVATORCH_LOG_COMPILES=1,
        NOVATORCH_COMPILE_THREADS=2,
        STANDIN_PROCESSORS=64,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert "serialized" not in result.stderr, "ptxas serialised a kernel's wgmma instructions"
    assert not re.findall(r".*warning.*", result.stderr)

    architecture = result.stdout.strip()
    images = b"".join(path.read_bytes() for path in tmp_path.glob("kernels/*.kernel"))
    compiled = {name.decode() for name in re.findall(rb"\.(?:text\.|entry )(\w+)", images)}
    wanted = {entry for file, entry in ENTRIES if architecture == "sm_90a" or "hopper" not in file}
    if "libnvrtc.so.12" in library:  # see docs/attention.md
        wanted -= {"attention_prepare_sums", "attention_finish_sums"}
    if capability < 89:  # no float8 tensor cores
        wanted -= {"round_rows"}
    assert len(wanted) > 20
    assert architecture == f"sm_{capability}{'a' * (capability == 90)}" or not oldest
    assert not wanted - compiled, f"kernel_tour.py must reach {sorted(wanted - compiled)} too"

"""Every kernel compiles for every architecture, with the real NVRTC and no GPU.

NOVATORCH_TEST_NVRTC names another NVRTC library to compile with, such as that of CUDA 11.8.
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


@needs_nvrtc
@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 100, 120])
def test_every_kernel_compiles(capability, tmp_path):
    result = run_python(
        ROOT / "tests/python/kernel_tour.py",
        options=["--arch", str(capability), "--compile-only"],
        NOVATORCH_NVRTC=os.environ.get("NOVATORCH_TEST_NVRTC", ""),
        NOVATORCH_CACHE_DIR=tmp_path,
        NOVATORCH_LOG_COMPILES=1,
        NOVATORCH_COMPILE_THREADS=2,
        STANDIN_PROCESSORS=64,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert "serialized" not in result.stderr, "ptxas serialised a kernel's wgmma instructions"

    architecture = result.stdout.strip()
    images = b"".join(path.read_bytes() for path in tmp_path.glob("kernels/*.kernel"))
    compiled = {name.decode() for name in re.findall(rb"\.(?:text\.|entry )(\w+)", images)}
    wanted = {entry for file, entry in ENTRIES if architecture == "sm_90a" or "hopper" not in file}
    if "libnvrtc.so.12" in os.environ.get("NOVATORCH_TEST_NVRTC", ""):  # see docs/attention.md
        wanted -= {"attention_prepare_sums", "attention_finish_sums"}
    assert len(wanted) > 20
    assert not wanted - compiled, f"kernel_tour.py must reach {sorted(wanted - compiled)} too"

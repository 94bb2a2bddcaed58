"""novatorch.cuda.Kernel, and the functions that tell how kernels are compiled. They need a GPU."""

import copy
import pickle
import threading

import pytest

import novatorch
from novatorch.cuda import Kernel

pytestmark = pytest.mark.usefixtures("gpu")

SOURCE = r"""
extern "C" __global__ void scale(float *y, const float *x, float a, int columns) {
    const int i = (blockIdx.y * blockDim.y + threadIdx.y) * columns + threadIdx.x;
    y[i] = a * (x ? x[i] : 1.0f);
}"""


@pytest.fixture
def scale():
    return Kernel(SOURCE, "scale")


def test_a_kernel_runs_on_tensors(scale):
    x = novatorch.arange(12.0, device="cuda").view(4, 3)
    y = novatorch.empty_like(x)
    scale(y, x + 1, 2, 3, grid=(1, 2), block=(3, 2))
    assert y.tolist() == ((x + 1) * 2).tolist()
    copy.deepcopy(scale)(y[1], None, 0.5, 3, grid=1, block=3)
    scale(y, None, 9, 3, grid=0, block=3)
    assert y[:2].tolist() == [[2, 4, 6], [0.5, 0.5, 0.5]]


def test_arguments_are_checked(scale):
    y = novatorch.zeros(4, device="cuda")
    for error, part, arguments, launch in [
        (TypeError, "takes 4 arguments", (y,), {}),
        (TypeError, "dtype float64", (y, y.double(), 1, 4), {}),
        (TypeError, "argument 3 is not a tensor, a number or None", (y, y, "1", 4), {}),
        (ValueError, "argument 4 is 4294967296", (y, y, 1, 2**32), {}),
        (ValueError, "one to three sizes", (y, y, 1, 4), {"grid": (1, 1, 1, 1)}),
        (ValueError, "one to three sizes", (y, y, 1, 4), {"block": -4}),
        (RuntimeError, "threads", (y, y, 1, 4), {"block": 2048}),
        (RuntimeError, "shared memory", (y, y, 1, 4), {"shared_bytes": 2**32}),
    ]:
        with pytest.raises(error, match=part):
            scale(*arguments, **{"grid": 1, "block": 4} | launch)
    assert y.tolist() == [0, 0, 0, 0]


def test_autograd_sees_what_a_kernel_writes(scale):
    weight = novatorch.ones(4, device="cuda", requires_grad=True)
    saved = novatorch.ones(4, device="cuda")
    product = (weight * saved).sum()
    scale(saved, None, 2, 4, grid=1, block=4)
    with pytest.raises(RuntimeError, match=r"in-?place"):
        product.backward()
    with pytest.raises(RuntimeError, match="leaf"):
        scale(weight, None, 2, 4, grid=1, block=4)
    scale(saved, weight, 2, 4, grid=1, block=4)
    with pytest.raises(RuntimeError, match="scale"):
        saved.sum().backward()


def test_a_bad_source_raises_with_code_and_log():
    with pytest.raises(novatorch.NvrtcError, match="undeclared_name") as raised:
        Kernel('extern "C" __global__ void bad(int *y) { *y = undeclared_name; }', "bad")
    for error in raised.value, pickle.loads(pickle.dumps(raised.value)):
        assert error.error_code is novatorch.NvrtcErrorCode.COMPILATION
        assert "undeclared_name" in error.compilation_log


def test_threads_compile_and_launch_at_once():
    outputs = [novatorch.zeros(1, device="cuda") for _ in range(4)]

    def work(i):
        source = f'extern "C" __global__ void put(float *y) {{ *y = {i % 2 + 1}; }}'
        Kernel(source, "put")(outputs[i], grid=1, block=1)

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [y.item() for y in outputs] == [1, 2, 1, 2]


def test_the_architecture_suits_the_card():
    major, minor = novatorch.cuda.get_device_capability()
    names = [novatorch.get_recommended_arch(), *novatorch.get_fallback_archs()]
    capabilities = [int(name.partition("_")[2].rstrip("a")) for name in names]
    assert capabilities == sorted(capabilities, reverse=True)
    assert capabilities[0] <= 10 * major + minor
    assert names[-1] == "compute_75"
    assert novatorch.check_driver_compatibility()
    needs = novatorch.get_driver_requirements()
    assert needs.min_cuda_version <= needs.driver_cuda_version

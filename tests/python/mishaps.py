"""Programs that each need a process of their own: python mishaps.py NAME.

Those for a GPU run on a real one and on the stand-in driver. test_mishaps.py starts them.
"""

import contextlib
import os
import signal
import sys
import tempfile
import threading
import time

import pytest

import novatorch
from novatorch import cuda, nn
from novatorch.utils.data import DataLoader

ON_STANDIN = "STANDIN_HEADERS" in os.environ
# Enough to keep the real NVRTC busy for a second or so.
STEPS, TERMS = 50, 15
# It spins until the host's Ctrl-C has been seen, or for about 20 s.
SPIN = """extern "C" __global__ void spin(const volatile int *done) {
    for (long long start = clock64(); !*done && clock64() - start < 30000000000;) {}
}"""


def ctrl_c_during(wait):
    """Asserts that Ctrl-C ends the wait, and prints how long that took."""
    sent = []

    def press():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.22, press).start()
    with pytest.raises(KeyboardInterrupt):
        wait()
    print(f"{time.monotonic() - sent[0]:.3f} s")


class BusyGpu:
    """Work on a stream that does not end until this is left."""

    def __init__(self):
        self.stream, self.done = cuda.Stream(), novatorch.zeros(1, dtype=novatorch.int32).cuda()
        self.spin = None if ON_STANDIN else cuda.Kernel(SPIN, "spin")
        self.one = novatorch.ones(1, dtype=novatorch.int32).pin_memory()

    def __enter__(self):
        self.done.zero_()
        cuda.synchronize()
        if self.spin:
            self.spin(self.done, grid=1, block=1)

    def pretend(self, call):
        if ON_STANDIN:
            os.environ["STANDIN_FAIL"] = f"{call}=600"  # not ready

    def __exit__(self, *exception):
        assert ON_STANDIN or not cuda.current_stream().query()
        os.environ["STANDIN_FAIL"] = ""
        with cuda.stream(self.stream):
            self.done.copy_(self.one, non_blocking=True)
        cuda.synchronize()


def ctrl_c_in_a_wait():
    x, busy, event = novatorch.ones(4, device="cuda"), BusyGpu(), cuda.Event()
    first = x[0]
    waits = cuda.synchronize, cuda.current_stream().synchronize, first.item, x.cpu, cuda.empty_cache
    for wait in (*waits, lambda: (event.record(), event.synchronize())):
        with busy:
            busy.pretend("cuStreamQuery" if wait in waits else "cuEventQuery")
            ctrl_c_during(wait)
        assert x.tolist() == [1, 1, 1, 1]


def slow_source(salt):
    steps = "".join(f"v = v > {i} ? sinf(v) : v + {salt}u % 2;" for i in range(1, STEPS))
    return f'extern "C" __global__ void slow(float *x) {{ float v = *x; {steps} *x = v; }}'


@contextlib.contextmanager
def compiles_held():
    """On the stand-in no compile ends within this, however fast the machine is."""
    with tempfile.NamedTemporaryFile() as file:
        os.environ["STANDIN_HOLD_COMPILES"] = file.name
        yield


def ctrl_c_in_a_compile():
    def compiled():
        return cuda.kernel_cache.stats().misses

    x, salt = novatorch.zeros(1, device="cuda"), 2 * int.from_bytes(os.urandom(3))
    assert x.item() == 0
    # NVRTC's first run is on an empty kernel, in this thread. That one must not be held.
    cuda.Kernel(f'extern "C" __global__ void first(int *x) {{ *x = {salt}; }}', "first")
    before, source = compiled(), slow_source(salt)
    with compiles_held():
        ctrl_c_during(lambda: cuda.Kernel(source, "slow"))
        assert compiled() == before
    cuda.Kernel(source, "slow")(x, grid=1, block=1)
    assert x.item() == 0

    # An op's launch waits for its kernel in the background, and so survives.
    before = compiled()
    formula = "".join(f"tan(x * {salt + i}) + " for i in range(TERMS)) + "7"
    with compiles_held():
        y = novatorch.JITCompiler().execute(formula, {"x": x})
        ctrl_c_during(y.item)
        assert compiled() == before
    assert y.item() == 7


def own_handler_runs_after_the_wait():
    x, busy, seen = novatorch.ones(4, device="cuda"), BusyGpu(), []
    signal.signal(signal.SIGINT, lambda number, frame: seen.append(x.sum().item()))
    busy.__enter__()
    busy.pretend("cuStreamQuery")
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    threading.Timer(0.4, busy.__exit__).start()
    assert x.tolist() == [1, 1, 1, 1]
    while not seen:
        time.sleep(0.01)
    assert seen == [4]


def fatal_error():
    x, stream, event = novatorch.ones(8, 8, device="cuda"), cuda.Stream(), cuda.Event()
    layer, pinned = nn.Linear(8, 8).cuda(), novatorch.ones(8, 8).pin_memory()
    compiled = novatorch.compile(lambda x: layer(x).sum())
    compiled(x).backward()
    event.record()
    cuda.Kernel('extern "C" __global__ void bad(int *p) { *p = 1; }', "bad")(None, grid=1, block=1)
    calls = [
        cuda.synchronize,
        lambda: novatorch.empty(1, device="cuda"),
        lambda: x + x,
        lambda: x.erfinv(),
        lambda: x @ x,
        x.tolist,
        lambda: x.copy_(pinned, non_blocking=True),
        lambda: compiled(x).backward(),
        lambda: next(iter(DataLoader(range(4), pin_memory=True))).cuda(),
        *(stream.synchronize, stream.query, event.record, event.query, event.synchronize),
        *(cuda.Stream, cuda.empty_cache, cuda.mem_get_info),
    ]
    for call in calls:
        with pytest.raises(RuntimeError, match=r"CUDA error 700: .*illegal memory access"):
            call()
    assert (pinned + 1).sum().item() == 128  # what is on the host can still be saved


def out_of_memory():
    layer = nn.Linear(1, 1 << 16, bias=False).cuda()

    def step(batch):
        layer.zero_grad()
        layer(novatorch.ones(batch, 1, device="cuda")).sum().backward()
        return layer.weight.grad[0].item()

    assert step(64) == 64
    cuda.empty_cache()
    for share in 0.51, 0.55:  # the second fits only once the first has left the cache
        novatorch.empty(int(share * cuda.mem_get_info()[1]), dtype=novatorch.uint8, device="cuda")
    assert cuda.memory_stats()["num_alloc_retries"] == 1
    held = cuda.memory_allocated()
    sizes = r"allocate 1024.00 GiB on cuda:0, where [\d.]+ .iB of [\d.]+ .iB is free; tensors hold"
    for attempt in step, novatorch.compile(step):
        with pytest.raises(cuda.OutOfMemoryError, match=sizes):
            novatorch.empty(1 << 38, device="cuda")
        with pytest.raises(cuda.OutOfMemoryError, match="tried to allocate"):
            attempt(1 << 22)
        assert attempt(64) == 64 and cuda.memory_allocated() == held


def python_runs_out_of_memory():
    """test_allocation_failures.c does the same to the C library's allocations.

    The job makes no lambda or generator: Python 3.12.3 itself crashes if that fails.
    """
    import _testcapi

    def doubled(gradient):
        return gradient * 2

    def job():
        x = novatorch.tensor([[1.0, 2], [3, 4]], requires_grad=True)
        x.register_hook(doubled)
        y = x[[0, 1], None, ...].max(dim=-1).values
        sum(novatorch.cat([y, y]).split(x.shape[0])).sum().backward()
        return novatorch.from_dlpack(x.grad).tolist()

    want, failures = job(), 0
    for place in range(500):
        _testcapi.set_nomemory(place, place + 1)
        try:
            got = job()
        except (MemoryError, SystemError):  # the interpreter itself sometimes loses the first
            got, failures = want, failures + 1
        finally:
            _testcapi.remove_mem_hooks()
        assert got == want
    assert 0 < failures < 250 and novatorch._C._memory_stats("cpu")[0] == 0


def exit_with_everything_alive():
    global kept
    device = "cuda" if cuda.is_available() else "cpu"
    loaders = [
        iter(DataLoader(range(999), num_workers=2, persistent_workers=True)),
        iter(DataLoader(range(999), num_prefetch=2, pin_memory=device == "cuda")),
    ]
    x = novatorch.ones(128, 128, device=device, requires_grad=True)
    x.register_hook(lambda gradient: x)  # a cycle
    novatorch.log(loss=x[0, 0])
    busy = threading.Event()

    def work():
        while True:
            (x @ x).sum().backward()
            x.grad[0, 0].item()
            busy.set()

    threading.Thread(target=work, daemon=True).start()
    busy.wait()
    pending = novatorch.compile(lambda: x.cos() * 3)()
    kept = [loaders, [next(loader) for loader in loaders], pending, x.detach().lgamma()]


def beside_pytorch():
    """PyTorch is imported before novatorch (`python -c`) or here."""
    import torch

    for _ in range(2):
        for device in "cpu", *(["cuda"] if torch.cuda.is_available() else []):
            results = []
            for framework in novatorch, torch:
                x = framework.ones(1, 8, 256, 256, device=device, requires_grad=True)
                weight = framework.ones(8, 8, 3, 3, device=device)
                (framework.nn.functional.conv2d(x, weight).sum() + (x @ x).sum()).backward()
                results.append(x.grad)
            assert torch.equal(torch.from_dlpack(results[0]), results[1])
    assert torch.Tensor is not novatorch.Tensor and sys.modules["torch"] is torch


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    globals()[sys.argv[1]]()

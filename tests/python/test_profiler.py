"""The profiler: its counts, rates, ranges, schedule and trace."""

import gzip
import io
import itertools
import json
import sys
from decimal import Decimal

import pytest

import novatorch
from novatorch import Profiler
from novatorch.profiler import profile, record_function, schedule, tensorboard_trace_handler


@pytest.fixture
def profiler():
    instance = Profiler.instance()
    instance.reset()
    yield instance
    instance.disable()


def rows_of(profiler, work, **options):
    """The rows by name, of a second run of `work`. The first may compile."""
    work()
    profiler.enable(**options)
    work()
    profiler.disable()
    work()
    return {row.name: row for row in profiler.kernels()}


def test_calls_bytes_and_flops_are_counted(profiler, device):
    a, b = novatorch.ones(32, 64, device=device), novatorch.ones(64, 16, device=device)
    rows = rows_of(profiler, lambda: [a @ b, a @ b, a + a[0]])
    product, add = rows["matmul"], rows["add"]
    assert (product.calls, add.calls, len(rows)) == (2, 1, 2)
    assert product.flops == product.timed_calls * 2 * 32 * 64 * 16
    assert add.bytes == add.timed_calls * 4 * (2 * 32 * 64 + 64)
    assert product.on_gpu == (device == "cuda")
    assert product.timed_calls > 0
    assert product.seconds > 0
    assert (product.limit_seconds > 0) == product.on_gpu

    report = io.StringIO()
    profiler.print_report(report)
    assert "TFLOP/s" in report.getvalue()
    assert "matmul" in report.getvalue()
    profiler.reset()
    assert profiler.kernels() == []


def test_flops_of_attention_and_convolution(profiler):
    functional = novatorch.nn.functional
    q, x, w = novatorch.ones(2, 3, 16, 8), novatorch.ones(2, 4, 6, 6), novatorch.ones(10, 2, 3, 3)

    def work():
        functional.scaled_dot_product_attention(q, q, q, is_causal=True)
        functional.conv2d(x, w, groups=2)

    flops = sorted(row.flops for row in rows_of(profiler, work).values() if row.flops)
    assert flops == [2 * 2 * 10 * 4 * 4 * 2 * 9, 4 * 2 * 3 * 16 * 16 * 8 / 2]


def test_compiled_plans_are_covered(profiler, device):
    x = novatorch.ones(64, device=device)
    fused = novatorch.compile(lambda x: (x * 2 + 1).tanh())
    (row,) = rows_of(profiler, lambda: fused(x)).values()
    assert row.calls == 1


def test_a_kernel_is_not_charged_for_a_wait(gpu, tmp_path):
    x, side = novatorch.ones(64, 64, device=gpu), novatorch.cuda.Stream()
    (x @ x).neg().abs().tolist()
    with profile() as session:
        x.neg()
        with novatorch.cuda.stream(side):
            x @ x
        x.neg()
        novatorch.cuda.current_stream().wait_stream(side)
        x.abs()
    session.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    kernels = {event["name"]: event for event in events if event.get("cat") == "kernel"}
    assert kernels["abs"]["ts"] > kernels["matmul"]["ts"] + kernels["matmul"]["dur"] - 1
    assert kernels["abs"]["ts"] > kernels["neg"]["ts"] + kernels["neg"]["dur"] + 0.01


def test_kernels_on_one_stream_do_not_overlap_in_the_trace(gpu, tmp_path):
    x = novatorch.ones(256, 256, device=gpu)
    x.neg().tolist()
    with profile() as session:
        for _ in range(100):
            x.neg()
    session.export_chrome_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_bytes(), parse_float=Decimal)
    kernels = [event for event in trace["traceEvents"] if event.get("cat") == "kernel"]
    assert len(kernels) > 1
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(kernels))


def test_an_error_leaves_it_working(profiler, device):
    x = novatorch.ones(4, device=device)
    profiler.enable()
    with pytest.raises(IndexError), record_function("doomed"):
        x[novatorch.tensor([9], device=device)].tolist()
    (x + x).tolist()
    assert "add" in [row.name for row in profiler.kernels()]


def test_profile_follows_pytorch(device, tmp_path):
    x = novatorch.ones(8, 8, device=device)
    (x @ x).relu()[:4].relu()
    name = 'a "name"\n<b>é'
    with profile(record_shapes=True) as session, record_function(name):
        with record_function("inner"):
            (x @ x).relu()
        x[:4].relu()
    events = {event.key: event for event in session.key_averages()}
    assert {key: event.count for key, event in events.items()} == {
        name: 1,
        "inner": 1,
        "matmul": 1,
        "relu": 2,
    }
    assert events[name].cpu_time_total >= events["inner"].cpu_time_total > 0
    assert events[name].device_time_total == pytest.approx(
        events["matmul"].device_time_total + events["relu"].device_time_total
    )
    by_shape = session.key_averages(group_by_input_shape=True)
    assert {e.input_shapes for e in by_shape if e.key == "relu"} == {"[8, 8]", "[4, 8]"}
    table = by_shape.table(sort_by="self_cuda_time_total", row_limit=2)
    assert ("Self CUDA" in table) == (device == "cuda")
    with pytest.raises(ValueError, match="sort_by"):
        by_shape.table(sort_by="colour")

    session.export_chrome_trace(tmp_path / "trace.json")
    spans = [
        e
        for e in json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
        if e["ph"] == "X"
    ]
    outer = next(span for span in spans if span["name"] == name)
    on_host = [span for span in spans if span["cat"] == "cpu_op"]
    assert len(on_host) == 3
    assert all(outer["ts"] <= span["ts"] <= outer["ts"] + outer["dur"] for span in on_host)
    assert any(span["cat"] == "kernel" for span in spans) == (device == "cuda")


def test_a_schedule_picks_pytorchs_steps(torch):
    options = {"wait": 1, "warmup": 2, "active": 3, "repeat": 2, "skip_first": 4}
    ours, theirs = schedule(**options), torch.profiler.schedule(**options)
    assert [ours(step).name for step in range(20)] == [theirs(step).name for step in range(20)]


def test_each_cycle_gives_a_trace(tmp_path):
    x, handler = novatorch.ones(4), tensorboard_trace_handler(tmp_path, use_gzip=True)
    with profile(schedule=schedule(wait=1, warmup=1, active=2), on_trace_ready=handler) as session:
        for _ in range(9):
            x.neg()
            session.step()
    traces = [gzip.decompress(path.read_bytes()) for path in tmp_path.iterdir()]
    assert [trace.count(b'"neg"') for trace in traces] == [2, 2]


def test_memory_is_charged_to_the_kernel_that_allocated_it(device):
    x = novatorch.ones(1024, device=device)
    with profile(profile_memory=True) as session, record_function("all"):
        x.sin().sin().cos_()
        x.double()
    name = "device_memory_usage" if device == "cuda" else "cpu_memory_usage"
    events = session.key_averages()
    sizes = {event.key: getattr(event, name) for event in events}
    assert (sizes["sin"], sizes["all"]) == (2 * 4096, 2 * 4096 + 8192)
    assert sum(getattr(event, f"self_{name}") for event in events) == sizes["all"]
    assert "16.00 KB" in events.table(sort_by=name, row_limit=1)


def test_kernels_are_grouped_by_their_python_stack(device, tmp_path):
    x, hook = novatorch.ones(4, device=device), sys.getprofile()

    def inner():
        x.sin()

    def outer():
        inner()
        inner()
        x.sin()

    with profile(with_stack=True) as session:
        outer()
        inner()
    assert sys.getprofile() is hook

    def counts(depth):
        events = session.key_averages(group_by_stack_n=depth)
        return {tuple(frame.split(": ")[-1] for frame in e.stack): e.count for e in events}

    assert counts(0) == {(): 4}
    assert counts(1) == {("inner",): 3, ("outer",): 1}
    assert counts(2)["inner", "outer"] == 2
    assert "): inner" in session.key_averages(group_by_stack_n=1).table()
    assert session.events()[0].stack[1].endswith("outer")
    session.export_chrome_trace(tmp_path / "trace")
    assert "): inner;" in (tmp_path / "trace").read_text()
    session.export_stacks(tmp_path / "stacks")
    assert "_inner;sin " in (tmp_path / "stacks").read_text()


def test_misuse(profiler):
    with pytest.raises(ValueError, match="with_stack"):
        profile().export_stacks("unused")
    profiler.enable()
    with pytest.raises(RuntimeError, match="already on"):
        profile().start()


def test_the_older_profiler_lists_each_call():
    with (
        novatorch.autograd.profiler.profile() as session,
        novatorch.autograd.profiler.record_function("part"),
    ):
        novatorch.ones(2).sin().sin()
    events = session.function_events
    assert [event.name for event in events if event.name != "copy"] == ["sin", "sin", "part"]
    assert {event.key: event.count for event in events.key_averages()}["sin"] == 2
    assert "part" in session.table(sort_by="cpu_time_total")

"""`onnx.export`, with ONNX Runtime as the judge, and the names of TorchScript that lead to it."""

import io
import math
import os
import subprocess
import sys

import numpy as np
import pytest

import novatorch as nt
import novatorch.nn.functional as F
from novatorch import nn
from novatorch.export import Dim
from novatorch.onnx import OnnxExporterError
from test_parity import CASES, flatten, make_inputs


@pytest.fixture(scope="module")
def runtime():
    pytest.importorskip("onnx")
    return pytest.importorskip("onnxruntime")


def session_of(runtime, source):
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(source, options)


def assert_agrees(session, model, *inputs, name=""):
    feeds = {
        port.name: x.numpy().copy() for port, x in zip(session.get_inputs(), inputs, strict=True)
    }
    with nt.no_grad():
        wanted = [
            y for y in flatten(model(*(x.clone() for x in inputs))) if isinstance(y, nt.Tensor)
        ]
    for got, want in zip(session.run(None, feeds), wanted, strict=True):
        np.testing.assert_allclose(
            got, want.detach().numpy(), 2e-4, 2e-5, err_msg=name, strict=True
        )


def exported(runtime, model, *inputs, **options):
    file = io.BytesIO()
    nt.onnx.export(model, inputs, file, **options)
    return session_of(runtime, file.getvalue())


@pytest.mark.parametrize(
    "family", ["conv", "indexing", "losses", "pointwise", "products", "reduce", "shape", "spatial"]
)
def test_an_op_is_refused_or_gives_our_result(family, runtime):
    cases = {
        name: case
        for name, case in CASES.items()
        if name.startswith(family) and case.inputs and "float32" in case.variants
    }
    cases.pop("shape-narrow-casts", None)  # NumPy has no bfloat16
    agreed = 0
    for name, case in cases.items():
        inputs = [x.detach() for x in make_inputs(nt, case, "float32", "cpu")]

        def model(*tensors, case=case):
            return [y for y in flatten(case.call(nt, *tensors)) if isinstance(y, nt.Tensor)]

        try:
            model(*(x.clone() for x in inputs))
        except (RuntimeError, TypeError, ValueError, IndexError):
            continue  # it tests an error
        try:
            session = exported(runtime, model, *inputs)
        except OnnxExporterError as error:
            assert "is not the model's" not in str(error), name
            continue
        assert_agrees(session, model, *inputs, name=name)
        agreed += 1
    assert agreed > len(cases) / 2


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.token = nn.Embedding(20, 16)
        self.lstm, self.gru = (
            nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True),
            nn.GRU(16, 16),
        )
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, activation="gelu")

    def forward(self, ids):
        x, (_, memory) = self.lstm(self.token(ids))
        x = self.layer(self.gru(x)[0], src_key_padding_mask=ids == 0)
        return x, memory


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3, 2, 1),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.GroupNorm(2, 4),
        )

    def forward(self, images):
        x = self.body(images)
        pooled = F.adaptive_avg_pool2d(x, (3, 2)).view(len(x), -1)
        return (
            F.interpolate(x, images.shape[2:], mode="bilinear"),
            pooled,
            F.max_pool2d(x, x.shape[2:]),
        )


def gpt(**options):
    sizes = {"vocab_size": 20, "max_seq_len": 8, "d_model": 16, "num_heads": 2, "num_layers": 1}
    return nt.GPT(nt.GPTConfig(**sizes, **options)).cpu()


@pytest.mark.parametrize("opset", [11, 14, 17, None, 23])
def test_models_run_at_other_sizes_in_every_opset(opset, runtime):
    for model, make, shapes in (
        (Text(), lambda *sizes: nt.randint(20, sizes), [(2, 7), (3, 4)]),
        (gpt(), lambda *sizes: nt.randint(20, sizes), [(1, 8), (3, 5)]),
        (Images(), lambda batch, height: nt.rand(batch, 3, height, 12), [(1, 16), (3, 21)]),
    ):
        axes = {0: Dim("batch"), make(1, 1).ndim // 2: Dim.DYNAMIC}
        session = exported(
            runtime, model, make(*shapes[0]), dynamic_shapes=[axes], opset_version=opset
        )
        assert model.training
        assert_agrees(session, model.eval(), make(*shapes[1]))


def test_sizes_that_cannot_vary_stay_plain_numbers(runtime):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(36, 2)
    )
    program = nt.onnx.export(model, nt.rand(1, 3, 8, 8), dynamic_axes={"input": [0]})
    kinds = [node.op_type for node in program.model_proto.graph.node]
    assert "AveragePool" in kinds and kinds.count("Gather") == 1

    def checks_its_width(x):
        rows = x[x[:, 0] > 0].sin()
        assert rows.shape[1] == 3
        return rows

    session = exported(runtime, checks_its_width, nt.randn(4, 3), dynamic_axes={"x": [0]})
    assert_agrees(session, checks_its_width, nt.randn(9, 3))


def test_a_cache_may_be_empty_in_the_example(runtime):
    def step(x, past, mask):
        keys = nt.cat([past, x], 1)
        return F.scaled_dot_product_attention(x, keys, keys, mask[:, None]), keys

    example = nt.rand(1, 1, 8), nt.rand(1, 0, 8), nt.rand(1, 1)
    session = exported(runtime, step, *example, dynamic_axes={"x": [1], "past": [1], "mask": [1]})
    assert_agrees(session, step, nt.rand(1, 2, 8), nt.rand(1, 3, 8), nt.rand(1, 5))


def test_lazy_layers_and_custom_ops_are_exported(runtime):
    @nt.library.custom_op("test_onnx::tripled", mutates_args=())
    def tripled(x: nt.Tensor) -> nt.Tensor:
        return nt.ops.aten.mul(x, 3)

    model = nn.LazyLinear(2)
    model.register_forward_hook(lambda module, inputs, y: tripled(y))
    assert_agrees(exported(runtime, model, nt.rand(2, 3)), model, nt.rand(2, 3))


def test_the_options_of_our_decoder_are_exported(runtime):
    model = gpt(
        positions="rotary",
        num_kv_heads=1,
        sliding_window=3,
        sliding_layers=(0,),
        attention_softcap=0.5,
        num_experts=3,
        experts_per_token=2,
        feed_forward="swiglu",
        norm="rms",
    ).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    session = exported(runtime, model, nt.randint(20, (1, 4)), dynamic_axes={"tokens": [0, 1]})
    assert_agrees(session, model, nt.randint(20, (2, 7)))


def writes_through_views(x):
    y = x * 2
    column, rows = y[:, 1], y.t()[1:].unsqueeze_(0)
    y[1::2, :2] = x[0, 1:]
    column.add_(1).relu_()
    y[y > 3] = 0
    rows *= 3
    x[-1] += 1
    return y, column, rows + 0, x


def computes_with_sizes(x):
    rows, columns = x.shape
    half = x.new_zeros(-(-rows // 2), max(columns, rows)) + rows**-0.5
    return (
        half,
        x[: min(rows - 1, 4)],
        nt.tensor([len(x), math.ceil(rows * 0.3)]),
        x.view(x.shape[::-1]) / x.numel(),
    )


def routes_rows(x):
    out = nt.zeros_like(x)
    for expert in range(3):
        (rows,) = nt.where(x.argmax(1) == expert)
        out.index_add_(0, rows, x[rows].view(len(rows), 3) * expert)
    return out, x[x > 0.5]


class Doubled(nt.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)


def bags_and_windows(x):
    ids, table = x.argsort(1), nt.arange(6.0).view(3, 2)
    columns = F.unfold(x[None, None], (2, 1), dilation=(1, 2), padding=1)
    return (
        F.embedding_bag(ids, table),
        F.embedding_bag(ids, table, mode="max", padding_idx=2),
        F.embedding_bag(ids.flatten(), table, nt.tensor([0, 2, 2]), mode="sum"),
        F.fold(columns, x.shape, (2, 1), dilation=(1, 2), padding=1),
    )


def calls_wrappers(x):
    return Doubled.apply(x) + nt.compile(nt.sin)(x) + nn.Parameter(x + 1) + nt.Tensor(3).fill_(2)


@pytest.mark.parametrize(
    "model",
    [writes_through_views, computes_with_sizes, routes_rows, bags_and_windows, calls_wrappers],
)
def test_python_around_the_ops_is_followed(model, runtime):
    session = exported(runtime, model, nt.randn(4, 3), dynamic_axes={"x": [0]})
    for rows in 2, 11:
        assert_agrees(session, model, nt.randn(rows, 3))
    assert len.__module__ == max.__module__ == "builtins"


MISTAKES = [
    ("reads a tensor's values", lambda x: x if x.sum() > 0 else -x),
    ("reads a tensor's values", lambda x: x * x.max().item()),
    ("reads a tensor's values", lambda x: nt.from_numpy(x.numpy() * 2)),
    ("depends on the inputs' values", lambda x: x if len(x[x > 9]) else -x),
    ("something else", lambda x: x / math.sqrt(len(x))),
    ("something else", lambda x: sum(x[row] for row in range(len(x)))),
    ("something else", lambda x: x + 1 if len(x) < 5 else x * 2),
    ("erfinv has no counterpart", lambda x: x.erfinv()),
    ("has no counterpart", lambda x: nt.linalg.solve(x.T @ x, x[0])),
]


@pytest.mark.parametrize(("message", "model"), MISTAKES)
def test_what_a_graph_cannot_hold_is_an_error_that_names_the_line(
    message, model, runtime, tmp_path
):
    with pytest.raises(OnnxExporterError, match=message) as error:
        nt.onnx.export(model, nt.rand(4, 3), tmp_path / "model.onnx", dynamic_axes={"x": [0]})
    assert f'"{__file__}", line {model.__code__.co_firstlineno},' in str(error.value)
    assert not os.listdir(tmp_path)


def test_state_is_not_written_and_a_caught_error_still_counts(runtime):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", nt.zeros(1))

        def forward(self, x):
            try:
                self.calls[0] += 1
            except RuntimeError:
                return x
            return x + self.calls

    model = Counting()
    with pytest.raises(OnnxExporterError, match="writes to its 'calls'"):
        nt.onnx.export(model, nt.ones(1))
    assert model.calls.item() == 0
    with pytest.raises(OnnxExporterError, match="fails on a second example"):
        nt.onnx.export(nn.Linear(3, 2), nt.ones(1, 3), dynamic_axes={"input": [1]})
    with pytest.raises(ValueError, match="dynamic_axes names"):
        nt.onnx.export(nn.Linear(3, 2), nt.ones(1, 3), dynamic_axes={"inptu": [0]})


def test_inputs_and_outputs_are_named_and_sized(runtime):
    def model(pair, scale, *, extra):
        assert nt.onnx.is_in_onnx_export() and nt.jit.is_tracing()
        return {"sum": pair[0] * scale + pair[1], "nothing": None, "same": extra}

    x, batch = nt.ones(2, 3), Dim("batch", max=3)
    program = nt.onnx.export(
        model,
        ((x, x), 2),
        kwargs={"extra": x[0]},
        input_names=["left"],
        dynamic_shapes={"pair": ({0: batch}, [batch, None])},
    )
    session = session_of(runtime, program.model_proto.SerializeToString())
    assert [(port.name, port.shape) for port in session.get_inputs() + session.get_outputs()] == [
        ("left", ["batch", 3]),
        ("pair_1", ["batch", 3]),
        ("extra", [3]),
        ("sum", ["batch", 3]),
        ("same", [3]),
    ]
    assert program(x, x * 5, x[0])[0].tolist() == [[7] * 3] * 2
    assert not nt.onnx.is_in_onnx_export() and not nt.jit.is_tracing()


def test_a_model_comes_back_with_the_names_of_its_weights(runtime, device, tmp_path):
    model, x = Images().to(device).eval(), nt.rand(2, 3, 8, 8, device=device)
    nt.onnx.export(model, x, tmp_path / "model.onnx")
    loaded = nt.onnx.load(tmp_path / "model.onnx", device)
    assert dict(loaded.named_parameters()).keys() == dict(model.named_parameters()).keys()
    for module in model, loaded:
        module(x)[0].square().sum().backward()
    for name, parameter in model.named_parameters():
        nt.testing.assert_close(
            loaded.get_parameter(name).grad, parameter.grad, rtol=2e-2, atol=1e-3
        )


def test_a_write_that_fails_at_any_point_leaves_a_whole_model(runtime, tmp_path, monkeypatch):
    path, x, replace = tmp_path / "model.onnx", nt.rand(1, 32), os.replace
    old, new = nn.Linear(32, 32), nn.Sequential(nn.Linear(32, 64), nn.Linear(64, 32))
    program = nt.onnx.export(new, x)
    for allowed in range(5):
        nt.onnx.export(old, x, path, external_data=True)
        turns = iter(range(allowed))
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", lambda *paths, turns=turns: (next(turns), replace(*paths)))
            before = set(os.listdir(tmp_path))
            try:
                program.save(path, external_data=True)
            except (StopIteration, RuntimeError):
                assert allowed < 4
        assert_agrees(session_of(runtime, path), old if allowed < 2 else new, x)
    assert set(os.listdir(tmp_path)) == before and "model.onnx.data" in before
    assert path.stat().st_size < 2000


def test_trace_gives_a_callable_and_files_of_torchscript_point_to_onnx(tmp_path):
    model, x = nn.Linear(3, 2), nt.ones(1, 3)
    traced, function = nt.jit.trace(model, x), nt.jit.trace(lambda a, b: a + b, (x, x))
    assert traced(nt.ones(5, 3)).equal(model(nt.ones(5, 3))) and function(x, 1).tolist() == [
        [2] * 3
    ]
    assert list(traced.state_dict()) == ["weight", "bias"]
    with pytest.raises(RuntimeError, match="linear"):
        nt.jit.trace(model, nt.ones(4))
    for save in (
        traced.save,
        function.save,
        nt.jit.script(nn.ReLU()).save,
        nt.jit.load,
        lambda path: nt.jit.save(traced, path),
        lambda path: nt.export.save(model, path),
        lambda path: nt.export.export(model, (x,)),
    ):
        with pytest.raises(NotImplementedError, match=r"onnx\.export"):
            save(tmp_path / "model.pt")


def test_isinstance_of_torchscript_looks_inside():
    x = nt.ones(1)
    assert nt.jit.isinstance({"a": [x, None]}, dict[str, list[nt.Tensor | None]])
    assert not nt.jit.isinstance({"a": 1}, dict[str, nt.Tensor])
    assert nt.jit.isinstance((x, 1), (int, tuple[nt.Tensor, int])) and not nt.jit.isinstance(
        x, list
    )


def test_only_export_needs_the_onnx_package():
    source = (
        "import sys, novatorch as nt; sys.modules['onnx'] = None; nt.onnx.load; nt.onnx.export(abs)"
    )
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert 'pip install "novatorch[onnx]"' in result.stderr

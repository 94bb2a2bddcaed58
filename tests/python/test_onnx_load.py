"""`onnx.load`: the module, every operator against ONNX's own cases, and other exporters' files."""

import copy
import io
import pickle
import re
import struct
import warnings

import numpy as np
import pytest

import novatorch as nt


@pytest.fixture(scope="module")
def onnx():
    return pytest.importorskip("onnx")


def field(number, *parts):
    """Protobuf by hand, for machines without the onnx package. Numbers are below 128."""
    if isinstance(parts[0], int):
        return bytes([number << 3, parts[0]])
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return bytes([number << 3 | 2, len(body) & 127 | 128, len(body) >> 7]) + body


def node(kind, inputs, output):
    return field(1, field(4, kind), *(field(1, name) for name in inputs.split()), field(2, output))


def weight(name, shape, *values):
    sizes = (field(1, size) for size in shape)
    return field(
        5, field(8, name), field(2, 1), *sizes, field(9, struct.pack(f"<{len(values)}f", *values))
    )


ROWS = field(2, field(1, field(1, 1), field(2, field(1, field(2, "batch")), field(1, field(1, 2)))))
LINEAR = field(8, field(2, 17)) + field(
    7,
    *(field(11, field(1, name), ROWS) for name in ("x", "skip")),
    weight("fc.weight", [2, 2], 1, -1, 2, 0.5),
    weight("fc.bias", [2], 0, 1),
    weight("half", [], 0.5),
    node("MatMul", "x fc.weight", "product"),
    node("Add", "product fc.bias", "sum"),
    node("Mul", "skip half", "scaled"),
    node("Add", "sum scaled", "y"),
    node("Shape", "y", "shape"),
    *(field(12, field(1, name)) for name in ("y", "shape", "fc.bias")),
)


def test_a_module_takes_its_inputs_by_position_or_name(device, tmp_path):
    (tmp_path / "é 字.onnx").write_bytes(LINEAR)
    model = nt.onnx.load(tmp_path / "é 字.onnx", device)
    assert model.inputs[1] == ("skip", nt.float32, ("batch", 2))
    y, shape, bias = model(nt.ones(3, 2), skip=np.full((3, 2), 2, np.float32))
    assert (y.tolist(), shape.tolist()) == ([[4, 1.5]] * 3, [3, 2])
    assert y.device.type == shape.device.type == device
    bias.detach().zero_()
    assert model.fc.bias.tolist() == [0, 1]
    with pytest.raises(TypeError, match=r"takes each of \['x', 'skip'\] once"):
        model(nt.ones(3, 2), x=nt.ones(3, 2))
    with pytest.raises(RuntimeError, match=r"got \[3\] for the input 'x'; pass \[batch, 2\]"):
        model(nt.ones(3), nt.ones(3, 2))


def test_its_weights_are_parameters_that_train_move_and_copy(device):
    model = nt.onnx.load(io.BytesIO(LINEAR)).to(device)
    untrained, x = copy.deepcopy(model), nt.eye(2, device=device)
    assert list(model.state_dict()) == ["fc.weight", "fc.bias"]
    optimizer = nt.optim.SGD(model.parameters(), 0.5)
    for _ in range(40):
        optimizer.zero_grad()
        model(x, x)[0].square().mean().backward()
        optimizer.step()
    assert model(x, x)[0].abs().max() < 1e-3 < untrained(x, x)[0].abs().mean()
    untrained.load_state_dict(model.state_dict())
    assert untrained.double()(x.double(), x.double())[0].abs().max() < 1e-3
    with pytest.raises(TypeError, match="save its state_dict"):
        pickle.dumps(model)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    for length in range(len(LINEAR)):
        with pytest.raises(ValueError, match="cannot load"):
            nt.onnx.load(io.BytesIO(LINEAR[:length]))
    with pytest.raises(OSError, match="absent"):
        nt.onnx.load(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="git lfs pull"):
        nt.onnx.load(io.BytesIO(b"version https://git-lfs.github.com/spec/v1\noid sha256:0"))


@pytest.mark.posix("symbolic links without a privilege")
def test_external_data_may_be_linked_only_within_the_models_folders(onnx, tmp_path):
    """A model hub's cache has links to both files."""
    for name in "blobs", "snapshot", "elsewhere":
        (tmp_path / name).mkdir()
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(onnx.load_from_string(LINEAR), tmp_path / "blobs/model", **options)
    for name in "model", "data":
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert nt.onnx.load(tmp_path / "snapshot/model").fc.bias.tolist() == [0, 1]
    (tmp_path / "blobs/data").rename(tmp_path / "elsewhere/data")
    (tmp_path / "blobs/data").symlink_to(tmp_path / "elsewhere/data")
    with pytest.raises(ValueError, match="outside the model's folder"):
        nt.onnx.load(tmp_path / "snapshot/model")


NOT_COMPARED = re.compile(
    "bernoulli|training_dropout(?!_zero)"  # random
    "|logsoftmax_small.*expanded(_ver18)?$"  # ONNX's own evaluator misses these too
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"  # ONNX Runtime too
    "|attention_4d_causal_fp16_expanded"  # two values are one float16 step off
    "|dft_inverse"  # it expects float32's rounding errors where the result is 0
)
REFUSED_LATE = re.compile("uint64|maxunpool_export_4d|scan_sum")


def as_array(onnx, value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def as_tensor(array):
    if array.dtype.name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        return nt.tensor(array.astype(np.float32)).to(getattr(nt, array.dtype.name))
    return nt.tensor(array)


def outputs_of(model, *inputs):
    outputs = model(*inputs)
    return [y.detach().cpu() for y in (outputs if isinstance(outputs, tuple) else [outputs])]


def test_no_case_of_the_standard_gives_a_wrong_value(onnx):
    pytest.importorskip("onnx", "1.24", "ONNX has corrected some cases of earlier releases")
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    passed = 0
    for case in (case for case in cases if not NOT_COMPARED.search(case.name)):
        inputs, wanted = case.data_sets[0]
        try:
            model = nt.onnx.load(io.BytesIO(case.model.SerializeToString()))
            outputs = outputs_of(model, *(as_tensor(as_array(onnx, x)) for x in inputs))
        except (RuntimeError, ValueError) as error:
            assert isinstance(error, NotImplementedError) or REFUSED_LATE.search(case.name), (
                case.name
            )
            continue
        for got, want in zip(outputs, (as_array(onnx, y) for y in wanted), strict=True):
            assert (str(got.dtype), got.shape) == (f"torch.{want.dtype.name}", want.shape), (
                case.name
            )
            if not got.is_floating_point():
                np.testing.assert_array_equal(got.numpy(), want, case.name)
                continue
            rtol = 2**-6 if got.dtype == nt.bfloat16 else case.rtol  # as ONNX's own runner has it
            np.testing.assert_allclose(
                got.double().numpy(), want.astype(float), rtol, case.atol, err_msg=case.name
            )
        passed += 1
    assert passed > 0.8 * len(cases)


def compare_with_runtime(contents, *inputs):
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(contents)
    wanted = session.run(
        None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    )
    for got, want in zip(
        outputs_of(nt.onnx.load(io.BytesIO(contents)), *inputs), wanted, strict=True
    ):
        np.testing.assert_allclose(got.numpy(), want, 1e-4, 1e-5, strict=True)


GRAPHS = {
    "pool-overhang": """(float[1,2,8,7] x) => (float y) {
        y = AveragePool<kernel_shape=[3,2], strides=[3,2], dilations=[2,2], pads=[1,0,0,1],
                        ceil_mode=1, count_include_pad=1>(x) }""",
    "uneven-convolution": """(float[1,2,8,7] x, float[2,1,4,3] w) => (float y, float z) {
        y = Conv<auto_pad="SAME_LOWER", strides=[2,3], group=2>(x, w)
        z = ConvTranspose<pads=[2,0,1,1], strides=[2,3], output_padding=[1,2]>(x, w) }""",
    "resize": """(float[1,2,5,7] x) => (float y, float z) <float[4] s = {1,1,0.7,2.3}> {
        y = Resize<mode="linear">(x, , s)
        z = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s) }""",
    "lengths": """(float[4,3,2] x, float[2,12,2] w, float[2,12,3] r) => (float y, float h, float c)
        <int32[3] n = {4,1,2}> {
        y, h, c = LSTM<direction="bidirectional", hidden_size=3, clip=0.9>(x, w, r, , n) }""",
    "attention-with-a-wider-mask": """(float[1,4,2] q, float[1,2,4] k, float[3,4,4] m) => (float y)
        <float d = {3}> { p = MatMul(q, k)  s = Div(p, d)  t = Add(m, s)  w = Softmax(t)
                          y = MatMul(w, q) }""",
    "loop": """(float[3] x) => (float last, float all)
        <int64 n = {9}, bool yes = {1}, float top = {9}> {
        size = Abs(x)
        last, all = Loop(n, yes, x) <body = step
            (int64 i, bool c, float[3] a) => (bool d, float[3] b, float[3] e) {
            b = Add(a, size)  m = ReduceMax<keepdims=0>(b)  d = Less(m, top)  e = Neg(a) }> }""",
    "functions": """(float[5] x) => (float y, float z) {
        y = own.Twice<leak=0.3>(x)  z = own.Leak(x) }
        <domain: "own", opset_import: ["": 19]>
        Leak<slope: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "own", opset_import: ["own": 1]>
        Twice<leak>(a) => (c) { b = own.Leak<slope: float = @leak>(a)  c = own.Leak(b) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_what_those_cases_leave_out_gives_onnx_runtimes_results(name, onnx):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 19, "own": 1]> g {GRAPHS[name]}'
    )
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    rng = np.random.default_rng(0)
    shapes = (
        [size.dim_value for size in port.type.tensor_type.shape.dim] for port in model.graph.input
    )
    compare_with_runtime(
        model.SerializeToString(), *(rng.standard_normal(shape, np.float32) for shape in shapes)
    )


@pytest.mark.filterwarnings("ignore")
def test_a_file_from_pytorch_runs_as_one_graph_with_its_ops_joined_again(onnx, torch):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.qkv = torch.nn.Conv2d(3, 16, 3, 2), torch.nn.Linear(16, 48)

        def forward(self, images):
            x = torch.nn.functional.gelu(self.stem(images)).flatten(2).transpose(1, 2)
            q, k, v = self.qkv(x).view(*x.shape[:2], 3, 2, 8).permute(2, 0, 3, 1, 4)
            return torch.nn.functional.scaled_dot_product_attention(q, k, v).mean(2)

    file, axes = io.BytesIO(), {"images": {0: "batch", 2: "height"}}
    torch.onnx.export(
        Net(),
        torch.rand(1, 3, 9, 9),
        file,
        input_names=["images"],
        dynamic_axes=axes,
        dynamo=False,
        opset_version=17,
    )
    compare_with_runtime(file.getvalue(), nt.rand(3, 3, 13, 9).numpy())
    report = nt.compiler.explain()
    assert "attention" in report and "gelu" in report and "plan 2" not in report

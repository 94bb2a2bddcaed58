"""Converting models to packed weights, and saving and loading them."""

import copy
import io

import pytest

import novatorch
from novatorch import GPT, GPTConfig, nn, quant, safetensors

TOKENS = [[3, 1, 4, 1, 5, 9, 2, 6]]


def small_gpt(device="cpu"):
    return GPT(GPTConfig(50, 16, 64, 2, 2, d_ff=200)).to(device).eval()


def quantized_names(model):
    return [name for name, m in model.named_modules() if isinstance(m, quant.QuantizedLinear)]


@pytest.mark.parametrize(("format", "error"), [("int8", 0.01), ("fp6", 0.04), ("int4", 0.12)])
def test_a_model_stays_close_and_shrinks(format, error, device):
    novatorch.manual_seed(0)
    model, tokens = small_gpt(device), novatorch.tensor(TOKENS, device=device)
    want, size = model(tokens), sum(x.nbytes for x in model.state_dict().values())
    assert quant.quantize(model, format) is model
    assert len(quantized_names(model)) == 8
    assert model.head.weight is model.token_embedding.weight
    assert 0 < (model(tokens) - want).norm() / want.norm() < error
    assert sum(x.nbytes for x in model.state_dict().values()) < 0.4 * size
    novatorch.testing.assert_close(novatorch.compile(model)(tokens), model(tokens))


@pytest.mark.parametrize(("format", "group_size"), [("int8", None), ("int4", 64), ("fp6_e3m2", 32)])
def test_saving_and_loading(format, group_size, tmp_path):
    model = quant.quantize(small_gpt(), format, group_size, skip="*.out")
    tokens = novatorch.tensor(TOKENS)
    state = {key: x.clone() for key, x in model.state_dict().items()}
    safetensors.save_file(state, tmp_path / "state.safetensors")
    novatorch.save(model.state_dict(), tmp_path / "state.pt")

    by_hand = quant.quantize(small_gpt(), format, group_size, skip="*.out")
    by_hand.load_state_dict(novatorch.load(tmp_path / "state.pt"))
    from_file = small_gpt()
    quant.load_state_dict(from_file, safetensors.load_file(tmp_path / "state.safetensors"))
    with novatorch.device("meta"):
        from_outline = GPT(model.config).eval()
    quant.load_state_dict(from_outline, state, assign=True)
    for other in by_hand, from_file, from_outline, copy.deepcopy(model):
        assert novatorch.equal(other(tokens), model(tokens))


def test_the_stored_layout_is_kept():
    """Files of every release must load, so these names and bytes never change."""
    layer = nn.Linear(3, 1)
    layer.weight.data = novatorch.tensor([[-4.0, 1.0, 3.5]])
    for format, start, size, scale in [
        ("int8", [0x81, 0x20, 0x6F], 32, 4 / 127),
        ("int4", [0x28, 0x07], 16, 0.5),
        ("fp6_e2m3", [0xFF, 0xD3, 0x01], 24, 4 / 7.5),
        ("fp6_e3m2", [0xFF, 0xE5, 0x01], 24, 4 / 28),
    ]:
        state = quant.quantize(copy.deepcopy(layer), format).state_dict()
        assert list(state) == ["bias", f"weight_{format}", "weight_scales"]
        assert state[f"weight_{format}"].tolist() == [start + [0] * (size - len(start))]
        assert state["weight_scales"].tolist() == [[pytest.approx(scale)]]


def test_a_state_of_another_format_is_refused():
    state = quant.quantize(nn.Linear(64, 8), "fp6_e3m2").state_dict()
    for layer in nn.Linear(64, 8), quant.QuantizedLinear(64, 8, format="fp6_e2m3"):
        with pytest.raises(RuntimeError, match=r"Unexpected key.*weight_fp6_e3m2"):
            layer.load_state_dict(state)
    quant.QuantizedLinear(64, 8, format="fp6_e3m2").load_state_dict(state)


def test_a_bad_state_leaves_the_weights():
    state, layer = quant.quantize(nn.Linear(64, 8), "int4").state_dict(), nn.Linear(96, 8)
    with pytest.raises(RuntimeError, match="not rows of 96 values"):
        quant.load_state_dict(layer, state)
    assert type(layer) is nn.Linear


def test_hooks_shared_layers_and_readers_of_the_weight():
    shared, seen = nn.Linear(32, 32), []
    shared.register_forward_hook(lambda *_: seen.append(1))
    model = nn.Sequential(shared, nn.TransformerEncoderLayer(32, 2, 64, dropout=0), shared)
    x = novatorch.randn(3, 2, 32)
    want = model(x)
    quant.quantize(model, "int8")
    assert quantized_names(model) == ["0", "1.self_attn.out_proj", "1.linear1", "1.linear2"]
    novatorch.testing.assert_close(model(x), want, atol=0.05, rtol=0)
    assert len(seen) == 4
    assert model.bfloat16()(x.bfloat16()).dtype is novatorch.bfloat16


def test_layers_that_do_more_than_a_product_are_left():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    patched, normed = nn.Linear(4, 4), nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    patched.forward = lambda x: x @ patched.weight
    model = nn.Sequential(Doubled(4, 4), patched, normed, nn.Linear(4, 4))
    assert quantized_names(quant.quantize(model, "int8")) == ["3"]


def test_an_adapter_trains_through_frozen_weights(device):
    novatorch.manual_seed(0)
    frozen = quant.quantize(nn.Linear(32, 4, device=device), "int4")
    model = nn.Sequential(nn.Linear(8, 32, device=device), frozen)
    x = novatorch.randn(40, 8, device=device)
    optimizer = novatorch.optim.Adam(model.parameters(), 0.05)
    for _ in range(100):
        loss = (model(x) - x[:, :4]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss.item() < 0.01


def test_a_refusal_changes_nothing():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    with pytest.raises(ValueError, match="names no module"):
        quant.quantize(model, "int8", skip=["head"])
    with pytest.raises(ValueError, match="no Linear layer"):
        quant.quantize(model, "int8", skip="*")
    with pytest.raises(ValueError, match="pass int8"):
        quant.quantize(model, "nf4")
    model[1].weight.data[0, 0] = float("inf")
    with pytest.raises(ValueError, match="weight of 1 is not finite"):
        quant.quantize(model, "int8")
    assert quantized_names(model) == []


@pytest.mark.parametrize(
    "write",
    [
        lambda layer: layer.weight.data.add_(1),
        lambda layer: layer.weight[0].zero_(),
        lambda layer: novatorch._foreach_mul_([layer.weight], 3),
        lambda layer: nn.init.normal_(layer.weight),
        lambda layer: novatorch.mul(layer.weight, 2, out=layer.weight),
        lambda layer: setattr(layer.weight, "data", layer.weight * 2),
        lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight * 2)),
    ],
)
def test_a_write_to_a_quantized_weight_makes_a_plain_layer(write, device):
    layer = quant.quantize(nn.Linear(32, 2, device=device), "int8")
    plain, outdated = quant.dequantize(copy.deepcopy(layer)).requires_grad_(False), layer.weight
    assert layer.weight.clone().zero_().sum() == 0 and type(layer) is quant.QuantizedLinear
    for each in layer, plain:
        novatorch.manual_seed(0)
        write(each)
    assert type(layer) is nn.Linear
    novatorch.testing.assert_close(layer.state_dict(), plain.state_dict())
    with pytest.raises(RuntimeError, match="would not reach the layer"):
        outdated.zero_()


def test_an_unpacked_weight_can_become_that_of_another_layer():
    layer, first, second = (
        quant.quantize(nn.Linear(32, 2), "int8"),
        *map(nn.Linear, [32] * 2, [2] * 2),
    )
    first.weight.data, second.weight = layer.weight, nn.Parameter(layer.weight)
    for plain in first, second:
        assert plain.weight.data.mul_(2).equal(layer.weight * 2)
    novatorch.save(layer.weight, file := io.BytesIO())
    for twin in novatorch.load(io.BytesIO(file.getvalue())), copy.deepcopy(layer.weight):
        assert twin.mul_(2).equal(layer.weight * 2)

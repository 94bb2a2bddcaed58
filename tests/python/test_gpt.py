from dataclasses import replace

import numpy as np
import pytest

import novatorch
from novatorch import GPT, GPTConfig
from twins import array, assert_same, normal

SMALL = GPTConfig(vocab_size=11, max_seq_len=8, d_model=32, num_heads=4, num_layers=2, d_ff=24)
LLAMA = replace(
    SMALL,
    num_kv_heads=2,
    norm="rms",
    positions="rotary",
    feed_forward="swiglu",
    bias=False,
    tie_embeddings=False,
)
TOKENS = np.random.default_rng(0).integers(0, 11, (3, 8))


def rotate(torch, x, offset=0):
    """Rotary positions, as a product of complex numbers."""
    length, depth = x.shape[-2:]
    angles = torch.outer(
        torch.arange(length) + offset, 10000 ** (-torch.arange(0, depth, 2) / depth)
    )
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


def reference_logits(torch, config, weights, tokens):
    F, depth = torch.nn.functional, config.d_model // config.num_heads

    def linear(x, name):
        return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def norm(x, name):
        if config.norm == "rms":
            return F.rms_norm(x, x.shape[-1:], weights[f"{name}.weight"], 1e-5)
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = weights["token_embedding.weight"][tokens] + weights.get("position_embedding.weight", 0)
    for block in (f"blocks.{number}" for number in range(config.num_layers)):
        heads = (
            linear(norm(x, f"{block}.attention_norm"), f"{block}.attention.qkv")
            .unflatten(2, (-1, depth))
            .transpose(1, 2)
        )
        q, (k, v) = heads[:, : config.num_heads], heads[:, config.num_heads :].chunk(2, 1)
        if config.positions == "rotary":
            q, k = rotate(torch, q), rotate(torch, k)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + linear(mixed.transpose(1, 2).flatten(2), f"{block}.attention.out")
        up = linear(norm(x, f"{block}.feed_forward_norm"), f"{block}.feed_forward.up")
        hidden = (
            F.gelu(up, approximate="tanh")
            if config.feed_forward == "gelu"
            else F.silu(up[..., : config.d_ff]) * up[..., config.d_ff :]
        )
        x = x + linear(hidden, f"{block}.feed_forward.down")
    return linear(norm(x, "final_norm"), "token_embedding" if config.tie_embeddings else "head")


@pytest.mark.parametrize("config", [SMALL, LLAMA, replace(LLAMA, use_flash_attn=False)])
def test_logits_loss_and_gradients_match_a_pytorch_decoder(config, device, torch):
    model = GPT(config).to(device)
    for seed, parameter in enumerate(model.parameters()):
        parameter.data += 0.2 * normal(novatorch, *parameter.shape, seed=seed, device=device)
    weights = {
        name: torch.tensor(array(p), requires_grad=True) for name, p in model.named_parameters()
    }
    want = reference_logits(torch, config, weights, torch.tensor(TOKENS))
    want_loss = torch.nn.functional.cross_entropy(
        want.flatten(0, 1), torch.tensor(TOKENS).flip(1).flatten()
    )
    tokens = novatorch.tensor(TOKENS, device=device).float()
    logits = model(tokens)
    loss = model.compute_loss(logits, tokens.flip([1]))
    loss.backward()
    want_loss.backward()
    assert_same([logits, loss], [want, want_loss])
    assert_same([p.grad for p in model.parameters()], [w.grad for w in weights.values()])


def test_the_default_is_gpt2_small():
    with novatorch.device("meta"):
        assert GPT(GPTConfig()).num_params() == 124_439_808


def test_generation_is_greedy_at_temperature_0_and_outruns_the_context(device):
    model = GPT(replace(SMALL, dropout=0.5, tie_embeddings=False)).to(device)
    text = model.generate([1, 2], max_new_tokens=10, temperature=0)
    assert model.training and model.blocks[0].dropout.training
    assert text.shape == (12,) and text[:2].tolist() == [1, 2]
    assert text[-1] == model.eval()(text[None, -9:-1])[0, -1].argmax()
    assert model.generate(text[None, :2], 10, top_k=1).tolist() == [text.tolist()]


def test_a_seed_repeats_a_sample(device):
    model = GPT(SMALL).to(device)

    def sample(seed):
        novatorch.manual_seed(seed)
        return model.generate([[1], [2]], 6, top_p=0.9).tolist()

    assert sample(1) == sample(1) != sample(2)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="max_seq_len"):
        GPT(SMALL)(novatorch.zeros(1, 9))
    with pytest.raises(ValueError, match="num_heads 5"):
        GPT(replace(SMALL, num_heads=5))
    with pytest.raises(ValueError, match="norm is 'batch'"):
        GPT(replace(SMALL, norm="batch"))


def test_attention_to_other_sequences_matches_pytorch(device, torch):
    ours, theirs = (
        novatorch.MultiHeadAttention(8, 2),
        torch.nn.MultiheadAttention(8, 2, batch_first=True),
    )
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        other.data = torch.tensor(array(mine))
    x, memory = normal(torch, 2, 3, 8), normal(torch, 2, 5, 8)
    got = ours.to(device)(*(novatorch.tensor(array(y), device=device) for y in (x, memory)))
    assert_same(got, theirs(x, memory, memory)[0])


def test_rope_keeps_its_angles_in_float32(device, torch):
    x, order = normal(novatorch, 2, 3, 8, device=device), [0, 4, 1, 5, 2, 6, 3, 7]
    want = rotate(torch, normal(torch, 2, 3, 8), offset=3001)
    got = novatorch.RoPE(8).bfloat16()(x.bfloat16(), offset=3001)
    assert got.dtype == novatorch.bfloat16
    assert_same(got.float(), want, 2e-2)
    assert_same(novatorch.RoPE(8, interleaved=True)(x[..., order], 3001), want[..., order], 1e-3)


def test_sinusoidal_positions():
    angles = np.arange(4)[:, None] / 10000 ** (np.arange(5) // 2 * 2 / 5)
    want = np.where(np.arange(5) % 2, np.cos(angles), np.sin(angles))
    np.testing.assert_allclose(
        array(novatorch.SinusoidalPE(5)(novatorch.ones(1, 4, 5))[0]), want + 1, atol=1e-6
    )

"""flex_attention against PyTorch's masks, and against its functions applied to each position."""

import importlib
import math

import pytest

import novatorch
from novatorch.nn.attention import flex_attention as flex
from twins import assert_same, normal

SIZES = BATCH, HEADS, QUERIES, KEYS = 2, 4, 9, 11


def flex_of(fw):
    return importlib.import_module(f"{fw.__name__}.nn.attention.flex_attention")


def causal(b, h, q, k):
    return q >= k


def mask_mods(fw, device):
    documents = fw.tensor([[0] * 3 + [1] * 8, [0] * 7 + [1] * 4], device=device)
    places = fw.tensor([[i // 4, i % 4] for i in range(KEYS)], device=device)
    module = flex_of(fw)
    return {
        "causal": causal,
        "documents": module.and_masks(
            causal, lambda b, h, q, k: documents[b, q] == documents[b, k]
        ),
        "prefix": module.or_masks(causal, lambda b, h, q, k: k <= h),
        "neighbours": lambda b, h, q, k: ((places[q] - places[k]).abs() <= 1).all(-1),
        "empty rows": lambda b, h, q, k: q > k + 2,
        "keys alone": lambda b, h, q, k: k < 5,
        "all": module.noop_mask,
    }


MASKS = list(mask_mods(novatorch, "cpu"))


@pytest.mark.parametrize("name", MASKS)
def test_masks_and_their_blocks(name, device, torch):
    def observe(fw, device):
        module, mod = flex_of(fw), mask_mods(fw, device)[name]
        blocks = module.create_block_mask(mod, *SIZES, device=device, BLOCK_SIZE=(4, 2))
        facts = blocks.shape, blocks.seq_lengths, blocks.numel(), round(blocks.sparsity(), 3)
        return module.create_mask(mod, *SIZES, device=device), blocks.to("cpu").to_dense(), facts

    assert_same(observe(novatorch, device), observe(torch, "cpu"))


def attend_by_position(torch, query, key, value, score_mod, mask_mod):
    key, value = (x.repeat_interleave(2, 1) for x in (key, value))
    indices = torch.meshgrid(*map(torch.arange, SIZES), indexing="ij")
    indices = [index.flatten() for index in indices]
    scores = 0.3 * query @ key.mT
    if score_mod:
        scores = torch.vmap(score_mod)(scores.flatten(), *indices).view(SIZES)
    allowed = torch.vmap(mask_mod)(*indices).view(SIZES)
    has_keys = allowed.any(-1, keepdim=True)
    scores = scores.masked_fill(~allowed & has_keys, -math.inf)
    lse = scores.logsumexp(-1).masked_fill(~has_keys[..., 0], -math.inf)
    return scores.softmax(-1) * has_keys @ value, lse


@pytest.mark.parametrize("with_scores", [False, True])
@pytest.mark.parametrize("name", MASKS)
def test_outputs_and_gradients(name, with_scores, device, torch):
    def observe(fw, device):
        shapes = (BATCH, HEADS, QUERIES, 8), (BATCH, 2, KEYS, 8), (BATCH, 2, KEYS, 8), (HEADS, 20)
        *operands, bias = leaves = [
            normal(fw, *shape, seed=seed, device=device).requires_grad_()
            for seed, shape in enumerate(shapes)
        ]
        mask_mod = mask_mods(fw, device)[name]

        def capped(score, b, h, q, k):
            return 2 * fw.tanh(score / 2) + bias[h, q - k + KEYS - 1]

        score_mod = capped if with_scores else None
        if fw is torch:
            output, lse = attend_by_position(torch, *operands, score_mod, mask_mod)
        else:
            mask = flex.create_block_mask(mask_mod, *SIZES, device=device)
            result = flex.flex_attention(*operands, score_mod, mask, 0.3, True, with_scores)
            output, lse = result if with_scores else (result, None)
        loss = (output * normal(fw, *output.shape, seed=9, device=device)).sum()
        (loss + lse.exp().sum() if with_scores else loss).backward()
        return output, lse if with_scores else None, [leaf.grad for leaf in leaves]

    assert_same(observe(novatorch, device), observe(torch, "cpu"))


def test_further_results(device):
    x = normal(novatorch, 1, 2, 5, 4, device=device)
    output, aux = flex.flex_attention(x, x, x, return_aux=flex.AuxRequest(max_scores=True))
    assert aux.lse is None
    assert_same(aux.max_scores, (x @ x.mT / 2).amax(-1))
    assert_same(output, flex.flex_attention(x, x, x))
    with novatorch.autocast(device, dtype=novatorch.bfloat16):
        output, lse = flex.flex_attention(x, x, x, return_lse=True)
    assert (output.dtype, lse.dtype) == (novatorch.bfloat16, novatorch.float32)


def test_a_score_mod_forbids_with_minus_infinity(device):
    def window(score, b, h, q, k):
        return novatorch.where((q - k).abs() <= 1, score, -math.inf)

    mask = flex.create_mask(window, None, None, 2, 3, device)
    assert mask.tolist() == [[[[True, True, False], [True, True, True]]]]


@pytest.mark.parametrize("wrap", [lambda function: function, novatorch.compile])
def test_a_mask_follows_the_tensors_that_it_reads(wrap, device):
    last = novatorch.tensor(0, device=device)
    mask = flex.create_block_mask(lambda b, h, q, k: k == last, None, None, 1, 3, device)
    x = normal(novatorch, 1, 1, 3, 4, device=device)
    attend = wrap(flex.flex_attention)
    for position in range(3):
        last.fill_(position)
        assert_same(attend(x[:, :, :1], x, x, block_mask=mask)[0, 0, 0], x[0, 0, position])


def test_a_function_is_written_for_one_position(device):
    table = novatorch.arange(16, device=device).view(4, 4) % 5
    mask = flex.create_mask(
        lambda b, h, q, k: table[b][q] + table[k].max() > 5, 4, None, 4, 4, device
    )
    assert mask.equal(table[:, None, :, None] + table.amax(1) > 5)


def test_bad_arguments():
    x = novatorch.ones(1, 4, 3, 2)
    with pytest.raises(ValueError, match=r"for lengths \(2, 2\)"):
        flex.flex_attention(x, x, x, block_mask=flex.create_block_mask(causal, 1, 1, 2, 2, "cpu"))
    with pytest.raises(ValueError, match="enable_gqa=True"):
        flex.flex_attention(x, x[:, :2], x[:, :2])
    with pytest.raises(ValueError, match="batch, heads, length, depth"):
        flex.flex_attention(x[0], x[0], x[0])
    with pytest.raises(ValueError, match="only return_aux"):
        flex.flex_attention(x, x, x, return_lse=True, return_aux=flex.AuxRequest())
    with pytest.raises(ValueError, match="pass a mask_mod"):
        flex.create_block_mask(lambda score, b, h, q, k: score, 1, 1, 2, 2, "cpu")

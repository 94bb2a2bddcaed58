"""The decode loop's fused step and its sampler, against the modules in float64."""

import copy

import numpy as np
import pytest

import novatorch
from decoders import EXPERTS, GEMMA, LLAMA, random_model, random_prompts
from novatorch import _C, quant

CASES = {  # (vocabulary, context, width, heads, layers, d_ff), settings, dtype, prompt lengths
    "gpt2": ((101, 40, 48, 2, 2, 72), {}, "float32", [3]),
    "gpt2-rows": ((101, 40, 48, 3, 1, 72), {}, "float16", [3, 9, 1, 30, 4]),
    "llama": ((1031, 40, 128, 2, 2, 136), {**LLAMA, "num_kv_heads": 1}, "bfloat16", [5]),
    "biased": ((50, 40, 32, 4, 2, 40), {**LLAMA, "bias": True}, "float32", [5, 2]),
    "wide": ((50, 40, 16, 1, 1, 4360), LLAMA, "float32", [2]),
    "split": ((50, 300, 128, 1, 1, 8), LLAMA, "float32", [185]),
    "split-groups": (
        (50, 800, 120, 3, 1, 8),
        {**LLAMA, "num_kv_heads": 1},
        "float32",
        [690, 124, 2],
    ),
    "tiles": ((301, 40, 32, 2, 1, 2312), {**LLAMA, "bias": True}, "float16", [2, 3, 1] * 12),
    "tiles-bfloat16": ((50, 40, 128, 2, 1, 256), LLAMA, "bfloat16", [2, 3, 1] * 3),
    "float-rows": ((50, 40, 16, 2, 1, 64), {}, "float32", [2, 3, 1, 4, 5]),
    "odd-depth": ((50, 40, 24, 2, 1, 20), LLAMA, "float32", [5, 2]),
    "many-rows": ((50, 40, 16, 2, 1, 16), LLAMA, "float32", [2, 3] * 9),
    "many-tiles": (
        (50, 140, 64, 4, 1, 16),
        {**LLAMA, "num_kv_heads": 2},
        "float16",
        [2, 3] * 65 + [99],
    ),
    "gemma": ((50, 90, 32, 4, 2, 40), GEMMA, "float32", [70, 3]),
    "gemma-tiles": ((50, 90, 32, 4, 2, 40), GEMMA, "float16", [70, 3, 1, 2]),
    "experts": ((50, 40, 32, 2, 2, 24), EXPERTS, "float32", [20, 2]),
    "no-pairs": ((50, 40, 21, 3, 1, 20), {}, "float32", [5, 2]),
    "no-cache": ((50, 40, 16, 2, 1, 16), LLAMA, "float64", [5, 2]),
}
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 0.02, "bfloat16": 0.1}


def assert_greedy(reference, prompts, results, tolerance):
    for prompt, new in zip(prompts, results, strict=True):
        with novatorch.no_grad():
            logits = reference(novatorch.tensor([prompt + new[:-1]])).numpy()[0, len(prompt) - 1 :]
        assert (logits.max(1) - logits[range(len(new)), new]).max() <= tolerance


@pytest.mark.parametrize("name", CASES)
def test_each_greedy_token_is_the_likeliest(name, device):
    sizes, settings, dtype, lengths = CASES[name]
    model = random_model(sizes, settings).to(getattr(novatorch, dtype))
    reference, prompts = copy.deepcopy(model).double(), random_prompts(sizes[0], lengths)
    results = model.to(device).generate_ids(prompts, 14, temperature=0)
    assert [len(new) for new in results] == [min(14, sizes[1] + 1 - n) for n in lengths]
    assert_greedy(reference, prompts, results, TOLERANCES[dtype])


@pytest.mark.parametrize(
    "format,group,width",
    [
        ("int8", None, 64),
        ("int8", 64, 96),
        ("int4", None, 64),
        ("fp8", None, 64),
        ("fp6", None, 96),
        ("fp6_e3m2", 32, 64),
        ("int8", None, 48),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_quantised_layers_stay_in_the_c_loop(format, group, width, dtype, device, monkeypatch):
    model = random_model((50, 40, width, 2, 1, 160), {**LLAMA, "bias": True}).to(
        getattr(novatorch, dtype)
    )
    reference, prompts = copy.deepcopy(model), random_prompts(50, [4, 1])
    for name, layer in quant.quantize(model, format, group).named_modules():
        if isinstance(layer, quant.QuantizedLinear):
            reference.get_submodule(name).weight.data = layer.weight
    monkeypatch.delattr(quant.QuantizedLinear, "forward")
    results = model.to(device).generate_ids(prompts, 14, temperature=0)
    assert_greedy(reference.double(), prompts, results, TOLERANCES[dtype])


def test_large_steps_of_float8_weights_stay_near_the_exact_scores(gpu):
    model = random_model((50, 90, 64, 2, 1, 2080), {**LLAMA, "bias": True}).half()
    reference, prompts = quant.quantize(model, "fp8"), random_prompts(50, [80])
    with novatorch.no_grad():
        table = reference(novatorch.tensor(prompts))[0].float().log_softmax(1)
    (request,) = model.to(gpu).complete(prompts, max_new_tokens=0, prompt_logprobs=True)
    errors = [s.logprob - float(table[i, s.token]) for i, s in enumerate(request.prompt_scores)]
    # Each of five matmuls may round its input by 2.6% on average, and the logits spread by 1.5.
    assert len(errors) == 79 and np.sqrt(np.mean(np.square(errors))) < 0.15


def test_a_narrow_copy_changes_nothing_and_follows_its_weight(monkeypatch):
    model = random_model(*CASES["llama"][:2]).bfloat16().float()

    def tokens_and_new_bytes():
        before = _C._memory_stats(novatorch.device("cpu"))[0]
        tokens = model.generate_ids([[1, 2]], 30, seed=0)
        return tokens, _C._memory_stats(novatorch.device("cpu"))[0] - before

    monkeypatch.setenv("NOVATORCH_NARROW_WEIGHTS", "0")
    tokens, new_bytes = tokens_and_new_bytes()
    monkeypatch.delenv("NOVATORCH_NARROW_WEIGHTS")
    again, copied_bytes = tokens_and_new_bytes()
    assert again == tokens and new_bytes == 0 and copied_bytes > model.head.weight.nbytes / 2
    assert tokens_and_new_bytes() == (tokens, 0)
    for factor in (-1, -1.001):  # the second product is no bfloat16
        model.head.weight.data.mul_(factor)
        results = model.generate_ids([[1, 2]], 9, temperature=0)
        assert_greedy(model, [[1, 2]], results, TOLERANCES["float32"])


@pytest.mark.parametrize("settings", [{}, {"top_k": 5}, {"top_k": 40, "top_p": 0.8}])
def test_a_seed_gives_the_same_tokens_with_a_cache_and_without(settings, device):
    model = random_model(*CASES["gpt2"][:2])
    ids = (
        copy.deepcopy(model)
        .double()
        .generate(novatorch.tensor([[1, 2]]), 12, 0.8, seed=5, **settings)
    )
    assert model.to(device).generate_ids([[1, 2]], 12, 0.8, seed=5, **settings) == [
        ids[0, 2:].tolist()
    ]


def chances(logits, temperature, top_k, top_p):
    order = np.argsort(-logits)[: top_k or None]
    kept = np.exp((logits[order] - logits.max()) / temperature)
    kept /= kept.sum()
    if top_p:
        kept *= kept.cumsum() - kept < top_p
    result = np.zeros(len(logits))
    result[order] = kept / kept.sum()
    return result


@pytest.mark.parametrize(
    "rule", [(1.0, 0, 0), (0.5, 4, 0), (2.0, 0, 0.6), (1.0, 6, 0.7), (1e9, 3, 0), (1e-9, 0, 0.9)]
)
def test_tokens_are_drawn_with_their_chances(rule):
    logits, draws = np.random.default_rng(0).normal(size=13), 4000
    logits[2] = -np.inf
    rows = novatorch.tensor(logits).expand(draws, -1)
    drawn = _C.sample(rows, *rule, novatorch.Generator().manual_seed(0)).numpy()
    seen, want = np.bincount(drawn[:, 0], minlength=13) / draws, chances(logits, *rule)
    assert (abs(seen - want) <= 4 * np.sqrt(want * (1 - want) / draws)).all()


@pytest.mark.parametrize("rule", [(1.0, 0, 0), (9.0, 50, 0), (0.7, 0, 0.9), (3.0, 900, 0.5)])
def test_every_device_draws_alike_from_a_large_vocabulary(rule, device):
    logits = novatorch.tensor(np.random.default_rng(1).normal(size=(3, 70001))).float()
    here, there = (
        _C.sample(logits.to(place), *rule, novatorch.Generator().manual_seed(1))[:, 0].tolist()
        for place in ("cpu", device)
    )
    assert here == there
    assert all(chances(row, *rule)[i] > 0 for row, i in zip(logits.numpy(), here, strict=True))


@pytest.mark.parametrize("settings", [{"temperature": 0}, {}, {"top_k": 3, "top_p": 0.5}])
def test_logits_that_are_not_numbers_are_an_error(settings, device):
    model = random_model(*CASES["gpt2"][:2]).to(device)
    model.head.weight.data[7] = float("nan")
    with pytest.raises(RuntimeError, match="NaN"):
        model.generate_ids([[1]], 3, **settings)

"""The engine: batching, the paged cache, and each request's own settings."""

import copy
import random

import numpy as np
import pytest

import novatorch
from decoders import EXPERTS, GEMMA, LLAMA, random_model, random_prompts
from novatorch import GPT, llm, nn
from novatorch.llm import Sampling
from novatorch.llm.tokenizer import CharacterTokenizer

VOCABULARY = 50
SIZES = VOCABULARY, 96, 32, 4, 2, 40
GREEDY = Sampling(10, temperature=0)


@pytest.fixture
def model(device):
    return random_model(SIZES, LLAMA | {"num_kv_heads": 2}).to(device)


@pytest.fixture
def deterministic():
    novatorch.use_deterministic_algorithms(True)
    yield
    novatorch.use_deterministic_algorithms(False)


def finished(engine, prompts, sampling=GREEDY, **options):
    requests = engine.submit(prompts, sampling, **options)
    list(engine.run())
    return requests


def logits_of(model, request):
    """In float64, for each token after the first, from the modules with no cache."""
    ids = novatorch.tensor([(request.prompt + request.tokens)[:-1]])
    with novatorch.no_grad():
        return copy.deepcopy(model).cpu().double()(ids)[0]


def assert_scored_rightly(model, request):
    want = logits_of(model, request).log_softmax(1)[len(request.prompt) - 1 :]
    assert [score.token for score in request.scores] == request.tokens
    got = [score.logprob for score in request.scores]
    assert got == pytest.approx([float(want[i, t]) for i, t in enumerate(request.tokens)], abs=2e-4)


def test_requests_come_go_and_are_preempted_without_changing_each_other(model):
    engine, chance = llm.Engine(model, 5, 24, cache_tokens=96), random.Random(0)
    (common,), requests = random_prompts(VOCABULARY, [40]), []
    for turn in range(14):
        prompt = common[: chance.choice([0, 17, 40])] + random_prompts(VOCABULARY, [turn + 1])[0]
        sampling = Sampling(chance.randint(1, 40), seed=turn, logprobs=0)
        requests += engine.submit([prompt], sampling, stream=turn % 2 == 0)
        for _ in range(chance.randint(0, 3)):
            engine.step()
        if turn % 4 == 3:
            engine.cancel(requests[-2])
    list(engine.run())
    stats = engine.stats()
    assert stats.preemptions and stats.cached_tokens
    assert stats.running == stats.waiting == stats.used_cache_tokens == 0
    assert {request.finish_reason for request in requests} == {"length", "cancelled"}
    for request in requests:
        if request.finish_reason == "length":
            assert len(request.tokens) == request.sampling.max_new_tokens
            assert_scored_rightly(model, request)


def test_a_prefix_is_read_once_until_the_weights_change(model):
    engine, prompts = llm.Engine(model, 4), random_prompts(VOCABULARY, [35])
    sampling = Sampling(15, seed=0, logprobs=0)
    together = finished(engine, prompts * 3, sampling)
    assert [request.cached_tokens for request in together] == [0, 32, 32]
    assert len({tuple(request.tokens) for request in together}) == 3
    (longer,) = finished(engine, [prompts[0] + together[1].tokens], sampling)
    assert longer.cached_tokens == 48
    for request in *together, longer:
        assert_scored_rightly(model, request)

    ids = novatorch.tensor(prompts, device=model.head.weight.device)
    model.compute_loss(model(ids), ids).backward()
    novatorch.optim.Adam(model, 0.05).step()
    (trained,) = finished(engine, prompts, sampling)
    assert trained.cached_tokens == 0
    assert_scored_rightly(model, trained)


@pytest.mark.parametrize(
    "design,dtype", [(LLAMA, "float32"), (GEMMA, "bfloat16"), (EXPERTS, "float16"), ({}, "hooked")]
)
def test_deterministic_results_do_not_depend_on_the_batch(design, dtype, device, deterministic):
    model = random_model(SIZES, design).to(device, getattr(novatorch, dtype, None))
    if dtype == "hooked":
        model.head.register_forward_hook(lambda *arguments: None)
    prompts, sampling = (
        random_prompts(VOCABULARY, [70, 1, 20, 5, 33]),
        Sampling(6, top_p=0.9, logprobs=2),
    )
    alone = [
        model.complete([one], **vars(sampling) | {"seed": i})[0] for i, one in enumerate(prompts)
    ]
    engine = llm.Engine(model, max_step_tokens=None if dtype == "hooked" else 23, cache_tokens=112)
    together = finished(engine, prompts * 2, sampling.updated(seed=[*range(5)] * 2))
    assert [request.scores for request in together] == [request.scores for request in alone] * 2


def test_scores_of_the_prompt_and_alternatives(model):
    engine, sampling = llm.Engine(model, 2, 8), Sampling(3, 0.5, logprobs=4, prompt_logprobs=True)
    for request in finished(engine, random_prompts(VOCABULARY, [21, 1, 21]), sampling):
        scores, want = (
            request.prompt_scores + request.scores,
            logits_of(model, request).log_softmax(1),
        )
        assert [score.token for score in scores] == request.prompt[1:] + request.tokens
        for score, row in zip(scores, want, strict=True):
            values, tokens = row.topk(4)
            assert score.logprob == pytest.approx(float(row[score.token]), abs=2e-4)
            assert list(score.alternatives) == tokens.tolist()
            assert list(score.alternatives.values()) == pytest.approx(values.tolist(), abs=2e-4)


def test_each_request_has_its_own_penalties(model):
    engine, prompts = llm.Engine(model, 4), random_prompts(VOCABULARY, [9])
    settings = [
        {},
        {"repetition_penalty": 3.0, "top_k": 1, "temperature": 1},
        {"presence_penalty": -1.5, "frequency_penalty": 0.7},
        {"logit_bias": {3: 2.5, 4: -np.inf}},
    ]
    requests = [engine.submit(prompts, Sampling(25, 0).updated(**one))[0] for one in settings]
    list(engine.run())
    assert len({tuple(request.tokens) for request in requests}) == len(settings)
    for request in requests:
        s, rows = request.sampling, logits_of(model, request).numpy()[len(request.prompt) - 1 :]
        for i, row in enumerate(rows):
            counts = np.bincount(request.tokens[:i], minlength=VOCABULARY)
            seen = list({*request.prompt, *request.tokens[:i]})
            row[seen] *= s.repetition_penalty ** -np.sign(row[seen])
            row -= s.presence_penalty * (counts > 0) + s.frequency_penalty * counts
            row[list(s.logit_bias)] += list(s.logit_bias.values())
            assert row.argmax() == request.tokens[i]


def test_min_p_keeps_the_tokens_near_the_likeliest(model):
    requests = model.complete([[1]] * 60, max_new_tokens=1, temperature=2, min_p=0.35, seed=0)
    chances = (logits_of(model, requests[0])[0] / 2).softmax(0).numpy()
    kept = set(np.flatnonzero(chances >= 0.35 * chances.max()))
    assert {request.tokens[0] for request in requests} == kept and 1 < len(kept) < 10


def test_a_constraint_decides_each_token_and_holds_up_no_other_request(model):
    class Rising:
        last = 30

        def allowed(self):
            if self.last > 36:
                raise ValueError("too high")
            return (0b11 << self.last + 1).to_bytes(8, "little")

        def accept(self, token):
            self.last = token

    engine = llm.Engine(model, 2)
    (bound,), (free,) = (
        engine.submit([[1]], GREEDY, constraint=Rising),
        engine.submit([[1]], GREEDY),
    )
    while engine:
        engine.step()
    assert set(np.diff([30, *bound.tokens])) <= {1, 2} and str(bound.error) == "too high"
    assert [free.tokens] == model.generate_ids([[1]], 10, 0)


def test_text_ends_before_a_stop_string_and_never_shows_its_start():
    model = random_model(SIZES, LLAMA)
    model.tokenizer = CharacterTokenizer({chr(65 + i): i for i in range(VOCABULARY)})
    whole = model.generate("A", 30, seed=0)
    stops = [whole[12:15], whole[3:6] + "!"]
    pieces = list(model.stream("A", 30, seed=0, stop=stops))
    assert "".join(pieces) == whole[:12] and whole[3:7] in pieces
    (request,) = model.complete(["A"], seed=0, stop=stops)
    assert (request.text, request.finish_reason, len(request.tokens)) == (whole[:12], "stop", 15)


def test_hooks_and_adapters_keep_the_cache(model):
    class Adapted(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer, self.extra = layer, copy.deepcopy(layer)

        def forward(self, x):
            lengths.append(x.shape[1])
            return self.layer(x) + 0.3 * self.extra(x.flip(-1))

    engine, lengths = llm.Engine(model, 2), []
    model.blocks[1].attention.qkv = Adapted(model.blocks[1].attention.qkv)
    requests = finished(engine, [[1, 2, 3], [4] * 20], Sampling(4, logprobs=0))
    assert lengths == [23, 2, 2, 2]
    for request in requests:
        assert_scored_rightly(model, request)


def test_a_layer_that_mixes_tokens_by_itself_gets_whole_texts(model):
    class Mean(nn.Module):
        def forward(self, x):
            return x.cumsum(1) / novatorch.arange(1, x.shape[1] + 1, device=x.device)[:, None]

    model.blocks[0].feed_forward = Mean()
    for request in model.complete([[1, 2, 3], [4]], max_new_tokens=5, logprobs=0):
        assert_scored_rightly(model, request)


def test_a_failed_step_can_be_taken_up_again(model):
    def fail_at_times(module, inputs, output):
        calls.append(output.shape[1])
        if output.shape[1] > 9:
            raise novatorch.OutOfMemoryError
        if len(calls) == 8:
            raise KeyboardInterrupt

    calls, prompts = [], random_prompts(VOCABULARY, [20, 6])
    want = model.generate_ids(prompts, 10, 0)
    model.blocks[0].register_forward_hook(fail_at_times)
    engine = llm.Engine(model, 2)
    requests = engine.submit(prompts, GREEDY)
    with pytest.raises(KeyboardInterrupt):
        list(engine.run())
    list(engine.run())
    assert [request.tokens for request in requests] == want and calls[:3] == [26, 13, 6]


def test_a_request_that_gets_no_memory_fails_alone():
    model = random_model((4000, *SIZES[1:]), LLAMA)
    with novatorch.context_session(novatorch.create_context("small", 2 << 20, "cpu")) as context:
        engine = llm.Engine(model, 2, 2)
        ballast = novatorch.empty(
            2**21 - context.stats()["used_bytes"] - 25000, dtype=novatorch.uint8
        )
        (greedy,) = engine.submit([[1]], GREEDY.updated(presence_penalty=1))
        (modest,) = engine.submit([[1]], GREEDY)
        while engine:
            engine.step()
    del ballast
    assert isinstance(greedy.error, novatorch.OutOfMemoryError)
    assert [modest.tokens] == model.generate_ids([[1]], 10, 0)


def test_a_text_slides_on_past_the_context():
    model = GPT(random_model((VOCABULARY, 20, *SIZES[2:]), {}).config).eval()
    texts = model.generate(random_prompts(VOCABULARY, [17]) * 2, 9, temperature=0)
    for end in range(17, 26):
        assert model(texts[:, max(end - 20, 0) : end])[:, -1].argmax(1).equal(texts[:, end])


@pytest.mark.parametrize(
    "settings,message",
    [
        ({"min_p": 2}, "min_p"),
        ({"logprobs": 21}, "logprobs"),
        ({"logit_bias": {50: 1}}, "token 50"),
        ({"frequency_penalty": np.nan}, "finite"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"seed": [1]}, "1 seeds"),
        ({"stop": ""}, "empty"),
    ],
)
def test_bad_settings_are_named_and_queue_nothing(settings, message):
    engine = llm.Engine(random_model(SIZES, LLAMA), 2)
    with pytest.raises(ValueError, match=message):
        engine.submit([[1], [2]], Sampling(**settings))
    assert len(engine) == engine.stats().waiting == 0

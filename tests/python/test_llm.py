"""Small checkpoints with random weights, written by `transformers`, cover each architecture."""

import asyncio
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import novatorch
from novatorch import llm, nn, quant
from novatorch.cli import main
from novatorch.llm.tokenizer import TextStream
from twins import assert_same

COMMON = {
    "vocab_size": 257,
    "bos_token_id": 256,
    "eos_token_id": 256,
    "pad_token_id": None,
    "initializer_range": 0.2,
}
LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
    "rope_theta": 50.0,
}
YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 16,
    "rope_theta": 9.0,
}
SLIDING = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
GEMMA = {**LLAMA, "head_dim": 16, "sliding_window": 6, "query_pre_attn_scalar": 11}
DESIGNS = {
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64}),
    "llama3": ("llama", {**LLAMA, "rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "llama-biased": (
        "llama",
        {
            **LLAMA,
            "attention_bias": True,
            "mlp_bias": True,
            "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0},
        },
    ),
    "qwen2": ("qwen2", {**LLAMA, **SLIDING, "rope_parameters": YARN}),
    "llama-head-dim": ("llama", {**LLAMA, "head_dim": 20}),
    "mistral": ("mistral", {**LLAMA, "sliding_window": 7, "head_dim": 16}),
    "qwen3": ("qwen3", {**LLAMA, **SLIDING, "head_dim": 16}),
    "gemma2": ("gemma2", {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": (
        "gemma3_text",
        {
            **GEMMA,
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
                "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 900.0},
            },
        },
    ),
    "phi3": ("phi3", {**LLAMA, "sliding_window": 9}),
    "phi3-long": (
        "phi3",
        {
            **LLAMA,
            "original_max_position_embeddings": 30,
            "rope_parameters": {
                "rope_type": "longrope",
                "rope_theta": 20.0,
                "partial_rotary_factor": 0.75,
                "short_factor": [1.0, 1.3, 2.0],
                "long_factor": [3.0, 5.0, 9.0],
            },
        },
    ),
    "smollm3": ("smollm3", {**LLAMA, "no_rope_layer_interval": 2}),
    "mixtral": ("mixtral", {**LLAMA, "num_local_experts": 4, "sliding_window": 6}),
    "qwen3-moe": (
        "qwen3_moe",
        {
            **LLAMA,
            "num_experts": 6,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 24,
            "mlp_only_layers": [0],
        },
    ),
}
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
PROMPTS = [[5, 6, 7, 8, 9], [200], [*range(1, 24)]]


def byte_tokenizer(transformers):
    """A token for each byte, so most characters take several."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    engine = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    engine.pre_tokenizer, engine.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=engine, eos_token="<end>", bos_token="<end>", chat_template=TEMPLATE
    )


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def checkpoints(transformers, torch, tmp_path_factory):
    """For each design, its folder and the model that was saved there. Qwen2's is sharded."""
    torch.manual_seed(0)
    made = {}
    for name, (kind, settings) in DESIGNS.items():
        config = transformers.AutoConfig.for_model(kind, **COMMON, **settings)
        model, folder = (
            transformers.AutoModelForCausalLM.from_config(
                config, attn_implementation="eager"
            ).eval(),
            tmp_path_factory.mktemp(name),
        )
        for parameter in model.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        model.save_pretrained(folder, max_shard_size="20KB" if name == "qwen2" else "1GB")
        byte_tokenizer(transformers).save_pretrained(folder)
        made[name] = folder, model
    return made


@pytest.fixture
def folder(checkpoints):
    return checkpoints["llama3"][0]


@pytest.mark.parametrize("name", DESIGNS)
def test_logits_and_greedy_tokens_equal_those_of_transformers(name, checkpoints, device, torch):
    folder, theirs = checkpoints[name]
    ours, ids = llm.load(folder, device), [list(range(40))]
    assert_same(ours(novatorch.tensor(ids, device=device)), theirs(torch.tensor(ids)).logits, 3e-4)
    want = [  # with a cache, transformers 5.17 loses the text where LongRoPE switches
        theirs.generate(
            torch.tensor([prompt]), max_new_tokens=12, do_sample=False, use_cache=False
        )[0, len(prompt) :].tolist()
        for prompt in PROMPTS
    ]
    want = [[token for token in tokens if token != 256] for tokens in want]
    assert ours.generate_ids(PROMPTS, 12, temperature=0) == want
    assert ours.generate_ids(PROMPTS[:1], 12, temperature=0) == want[:1]
    with ours.head.register_forward_hook(lambda *arguments: None):
        assert ours.generate_ids(PROMPTS, 12, temperature=0) == want
    # Random models soon repeat one token, so the cache's scores say more than its tokens.
    scores = theirs(torch.tensor(ids)).logits[0].log_softmax(1)[range(39), ids[0][1:]].tolist()
    for step_tokens in (1, 3, 40):
        engine = llm.Engine(ours, 1, step_tokens)
        (request,) = engine.submit(ids, llm.Sampling(0, prompt_logprobs=True))
        list(engine.run())
        assert [score.logprob for score in request.prompt_scores] == pytest.approx(scores, abs=3e-4)


@pytest.mark.parametrize("name", DESIGNS)
def test_a_fine_tuned_model_loads_in_transformers(name, checkpoints, transformers, torch, tmp_path):
    model, ids = llm.load(checkpoints[name][0], "cpu"), novatorch.arange(9)[None]
    model.compute_loss(model(ids), ids + 1).backward()
    novatorch.optim.Adam(model, 0.01).step()
    model.save_pretrained(tmp_path)
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, output_loading_info=True, attn_implementation="eager"
    )
    assert not any(report.values())
    assert_same(model(ids), theirs(torch.arange(9)[None]).logits, 3e-4)
    assert llm.load(tmp_path, "cpu").generate("a", 5, seed=1) == model.generate("a", 5, seed=1)


@pytest.mark.parametrize("name,format", [("gpt2", "int8"), ("qwen2", "int4"), ("llama3", "fp6")])
def test_quantizing_while_loading_equals_doing_it_after(
    name, format, checkpoints, device, tmp_path
):
    folder = checkpoints[name][0]
    model = llm.load(folder, device, quantize=format)
    later = quant.quantize(llm.load(folder, device), format)
    state, want = model.state_dict(), later.state_dict()
    assert list(state) == list(want) and all(state[key].equal(want[key]) for key in want)
    assert model.generate_ids(PROMPTS, 8, 0) == later.generate_ids(PROMPTS, 8, 0)
    with pytest.raises(ValueError, match="quantized"):
        model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="int3"):
        llm.load(folder, device, quantize="int3")


def test_text_streams_in_whole_characters(folder, device):
    model = llm.load(folder, device)
    text, prompt = "naïve 日本語 😀", model.tokenizer.encode("é")
    stream = TextStream(model.tokenizer, prompt)
    pieces = [stream.add(token) for token in model.tokenizer.encode(text + "日")[:-1]]
    assert [piece for piece in pieces if piece] == list(text) and stream.finish() == ""

    settings = {"max_new_tokens": 20, "top_p": 0.9, "top_k": 50, "seed": 3}
    assert (
        "".join(model.stream("Hi", **settings))
        == model.generate("Hi", **settings)
        != model.generate("Hi", 20, seed=4)
    )
    assert model.generate(["Hi", ""], 9, 0) == [
        model.generate("Hi", 9, 0),
        model.generate("", 9, 0),
    ]


def test_generation_ends_at_a_stop_token_or_a_full_context(folder):
    model = llm.load(folder, "cpu")
    model.stop_tokens = []
    first, second = model.generate_ids(PROMPTS[:2], 6, 0)
    assert [len(row) for row in model.generate_ids([[1] * 62, [1]], 9, 0)] == [3, 9]
    assert model.generate_ids(PROMPTS, 0) == [[], [], []]
    with pytest.raises(ValueError, match=r"65 tokens.*64"):
        model.generate("x" * 65)
    model.stop_tokens = [next(token for token in first if token not in second)]
    assert model.generate_ids(PROMPTS[:2], 6, 0) == [
        first[: first.index(model.stop_tokens[0])],
        second,
    ]


def test_hooks_and_replaced_layers_take_part(folder, tmp_path):
    model = llm.load(folder, "cpu")
    plain = model.generate_ids(PROMPTS, 6, 0)
    with model.head.register_forward_hook(lambda module, inputs, logits: -logits):
        assert model.generate_ids(PROMPTS, 6, 0) != plain
    model.blocks[0].attention.qkv = nn.Sequential(model.blocks[0].attention.qkv)
    assert model.generate_ids(PROMPTS, 6, 0) == plain
    with pytest.raises(ValueError, match="layers were changed"):
        model.save_pretrained(tmp_path)


def test_the_chat_template_is_that_of_transformers(folder, transformers):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{ Hi }}"}]
    want = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    model = llm.load(folder, "cpu")
    assert model.tokenizer.apply_chat_template(messages) == want
    assert model.generate(messages, 8, 0) == model.generate(want, 8, 0)


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


@pytest.mark.parametrize("variables", [{}, {"documents": [{"title": "é", "text": "<b>"}]}])
def test_added_tokens_and_all_that_a_template_may_use(folder, transformers, tmp_path, variables):
    added = {"257": {"content": "<tool>", "special": True}, "258": {"content": "plain"}}
    edit_json(
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True) / "tokenizer_config.json",
        added_tokens_decoder=added,
        sep_token="<sep>",
        extra_special_tokens={"image_token": "<image>"},
    )
    (tmp_path / "chat_template.jinja").write_text(
        "{{ documents | tojson }}{{ sep_token }}{{ image_token }}{% for m in messages %}"
        "{% generation %}{{ m.content }}{% endgeneration %}{% endfor %}"
    )
    messages = [{"role": "user", "content": "a<tool>plain"}]
    ours = llm.load(tmp_path, "cpu").tokenizer
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    text = theirs.apply_chat_template(messages, tokenize=False, **variables)
    assert ours.apply_chat_template(messages, **variables) == text
    ids = theirs.encode(text)
    assert ours.encode(text) == ids and {257, 258, 259, 260} <= set(ids)
    assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=True)


def test_a_chat_also_ends_at_the_tokenizers_end_token(folder):
    model, messages = llm.load(folder, "cpu"), [{"role": "user", "content": "Hi"}]
    text = model.tokenizer.apply_chat_template(messages)
    (whole,) = model.generate_ids([model.tokenizer.encode(text)], 9, 0)
    model.tokenizer.end = lambda: [whole[0]]
    assert model.generate([messages, text], 9, 0) == ["", model.generate(text, 9, 0)]
    assert model.generate(text, 9, 0) and not list(model.stream(messages, 9, 0))


@pytest.mark.parametrize(("stored", "tied"), [("head", True), ("equal", True), ("other", False)])
def test_what_is_stored_decides_whether_the_head_is_tied(folder, tmp_path, stored, tied):
    path = edited_copy(folder, tmp_path) / "model.safetensors"
    state, name = novatorch.safetensors.load_file(path), "model.embed_tokens.weight"
    table = state.pop(name) if stored == "head" else state[name]
    state["lm_head.weight"] = head = table * (1 if tied else 2)
    novatorch.safetensors.save_file(state, path)
    for _ in range(2):
        model = llm.load(tmp_path, "cpu")
        assert model.head.weight.equal(head) and model.token_embedding.weight.equal(table)
        assert (model.head.weight is model.token_embedding.weight) == tied
        model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["tie_word_embeddings"] == tied


def test_saving_over_another_checkpoint_leaves_nothing_of_it(checkpoints, folder, tmp_path):
    edited_copy(checkpoints["qwen2"][0], tmp_path)
    for name in "special_tokens_map.json", "added_tokens.json", "notes.txt":
        (tmp_path / name).write_text("{}")
    llm.load(folder, "cpu").save_pretrained(tmp_path)
    names = [{path.name for path in place.iterdir()} for place in (tmp_path, folder)]
    assert names[0] == names[1] | {"notes.txt"}


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.final_norm, "eps", 10.0),
        lambda model: setattr(model.blocks[0].attention, "rotary", (2.0,)),
        lambda model: setattr(model.config, "rope_base", 2.0),
        lambda model: setattr(model.head, "bias", nn.Parameter(novatorch.arange(257.0))),
    ],
)
def test_generation_follows_a_changed_setting(folder, change):
    model = llm.load(folder, "cpu")
    model.stop_tokens = []
    change(model)
    want = model.generate(novatorch.tensor(PROMPTS[0]), 12, 0)[len(PROMPTS[0]) :]
    assert model.generate_ids(PROMPTS[:1], 12, 0) == [want.tolist()]


def edited_copy(folder, target, **changes):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    settings = json.loads((folder / "config.json").read_text()) | changes
    (target / "config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    return target


def test_the_checkpoints_generation_settings_are_the_defaults(folder, tmp_path):
    path, plain = edited_copy(folder, tmp_path) / "generation_config.json", llm.load(folder, "cpu")
    settings = {"temperature": 0.6, "top_k": 9, "repetition_penalty": 1.5, "max_new_tokens": 7}
    edit_json(path, do_sample=True, **settings)
    model = llm.load(tmp_path, "cpu")
    assert model.generate_ids(PROMPTS, seed=1) == plain.generate_ids(PROMPTS, seed=1, **settings)
    undone = {"top_k": 0, "repetition_penalty": 1, "seed": 1}
    assert model.generate("a", 9, 1, **undone) == plain.generate("a", 9, seed=1)
    edit_json(path, do_sample=False)
    assert llm.load(tmp_path, "cpu").sampling.temperature == 0


def test_the_decoder_of_a_gemma_3_that_also_reads_images(checkpoints, tmp_path):
    folder = checkpoints["gemma3"][0]
    text_config = json.loads((folder / "config.json").read_text())
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "gemma3", "text_config": text_config})
    )
    state = novatorch.safetensors.load_file(folder / "model.safetensors")
    nested = {f"language_model.{name}": x for name, x in state.items()}
    novatorch.safetensors.save_file(nested, tmp_path / "model.safetensors")
    for _ in range(2):
        model, ids = llm.load(tmp_path, "cpu"), novatorch.arange(9)[None]
        assert model(ids).equal(llm.load(folder, "cpu")(ids))
        model.save_pretrained(tmp_path)


def test_the_older_form_of_rotary_settings_reads_alike(folder, tmp_path):
    scaling = {key: value for key, value in LLAMA3.items() if key != "rope_theta"}
    older = edited_copy(folder, tmp_path, rope_parameters=None, rope_scaling=scaling, rope_theta=50)
    assert llm.load(older, "cpu").config == llm.load(folder, "cpu").config


@pytest.mark.parametrize(
    "change,message",
    [
        ({"model_type": "mamba"}, "model_type is 'mamba'"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "rope_type is 'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 2}, "linear_attention"),
        ({"quantization_config": {}}, "quantization_config"),
        ({"num_hidden_layers": 3}, "lacks the tensor 'model.layers.2"),
        ({"intermediate_size": 8}, "configuration makes it"),
        ({"hidden_size": "32"}, "hidden_size must be"),
    ],
)
def test_what_we_do_not_handle_is_refused_by_name(change, message, folder, tmp_path):
    with pytest.raises((RuntimeError, ValueError), match=message):
        llm.load(edited_copy(folder, tmp_path, **change), "cpu")


@pytest.mark.parametrize(
    "name,contents,message",
    [
        ("tokenizer.json", b"", "tokenizer.json"),
        ("tokenizer.json", b"\xff{", "tokenizer.json"),
        ("tokenizer_config.json", b'{"eos_token": {"text": "x"}}', "tokenizer_config.json"),
        ("chat_template.jinja", b"{% for", "chat template"),
        ("generation_config.json", b'{"eos_token_id": ["7"]}', "generation_config.json"),
        ("generation_config.json", b'{"top_k": 0.5}', "generation_config.json"),
    ],
)
def test_a_damaged_file_is_named(name, contents, message, folder, tmp_path):
    (edited_copy(folder, tmp_path) / name).write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        llm.load(tmp_path, "cpu").generate([{"role": "user", "content": "Hi"}], 2)


@pytest.mark.parametrize(
    "change,vocabulary,message",
    [
        ({"colour": 1}, {"a": 0, "b": 1}, "config.json.*colour"),
        ({"max_seq_len": "8"}, {"a": 0, "b": 1}, "config.json"),
        ({"max_seq_len": 8.0}, {"a": 0, "b": 1}, "config.json"),
        ({"dropout": None}, {"a": 0, "b": 1}, "config.json"),
        ({}, {"a": 0, "b": 2}, "vocab.json"),
        ({}, {"a": 0, "b": "1"}, "vocab.json"),
        ({}, {"a": 0}, "vocab.json"),
    ],
)
def test_a_damaged_training_run_is_named(change, vocabulary, message, tmp_path):
    settings = {"vocab_size": 2, "max_seq_len": 8, "d_model": 8, "num_heads": 1, "num_layers": 1}
    (tmp_path / "config.json").write_text(json.dumps(settings | change))
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    with pytest.raises(ValueError, match=message):
        llm.load(tmp_path, "cpu")


def test_two_models_at_once_give_the_tokens_of_each_alone(checkpoints, device):
    async def write(name):
        with novatorch.create_context(name, 64 << 20, device) as context:
            model = await context.run(llm.load, checkpoints[name][0])
            assert context.stats()["used_bytes"] >= 3 * model.num_parameters()
            return await context.run(model.generate_ids, PROMPTS, 20, seed=1)

    async def both():
        return await asyncio.gather(write("gpt2"), write("qwen2"))

    assert asyncio.run(both()) == [asyncio.run(write("gpt2")), asyncio.run(write("qwen2"))]


def test_the_command(folder, capsys, monkeypatch, tmp_path):
    model, command = (
        llm.load(folder, "cpu"),
        ["generate", str(folder), "--temperature=0", "--max-new-tokens=5", "--device=cpu"],
    )
    assert main([*command[:2], "Hi", *command[2:]]) == 0
    assert capsys.readouterr().out == f"Hi{model.generate('Hi', 5, 0)}\n"
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi\n"))
    assert main([*command, "--chat"]) == 0
    assert (
        capsys.readouterr().out
        == f"> {model.generate([{'role': 'user', 'content': 'Hi'}], 5, 0)}\n> "
    )
    assert main(["generate", str(tmp_path), "Hi"]) == 1
    assert "no config.json" in capsys.readouterr().err


def test_the_examples(folder, tmp_path):
    def output(name, *arguments):
        example = Path(__file__).parents[2] / "examples" / name
        return subprocess.check_output(
            [sys.executable, "-X", "utf8", example, *arguments], encoding="utf-8"
        )

    (tmp_path / "text").write_text("one two three " * 40)
    lines = output(
        "finetune.py",
        tmp_path / "text",
        tmp_path / "tuned",
        "--model",
        folder,
        "--steps=20",
        "--context=16",
        "--lr=0.01",
    ).splitlines()
    before, after = (float(line.split()[-1]) for line in lines[:2])
    assert after < before / 2
    lines = output("reinforce.py", "--model", folder, "--lr=0.003").splitlines()
    assert float(lines[-1].split()[-1]) > 3 * float(lines[0].split()[-1])
    assert "the same tokens as each alone: True" in output(
        "multi_llm.py", folder, tmp_path / "tuned"
    )

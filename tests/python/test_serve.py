"""`novatorch serve`, through the `openai` package and through plain HTTP."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

import novatorch
from decoders import LLAMA, random_model
from novatorch import _C, llm
from novatorch.llm import _binding

openai, tokenizers, *_ = map(pytest.importorskip, ("openai", "tokenizers", "fastapi", "llguidance"))
Runs = pytest.importorskip("novatorch.dashboard.runs", exc_type=ImportError).Runs

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # what `openai` says of completions

CONTEXT, END = 50_000, 256
ENDLESS = {"prompt": "a", "max_tokens": CONTEXT - 9, "ignore_eos": True}
HELLO = [{"role": "user", "content": "Hello"}]
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ m.tool_calls }};{% endfor %}a:"
CHOICE = {"type": "object", "additionalProperties": False, "required": ["city"]}
CHOICE |= {
    "properties": {"city": {"$ref": "#/$defs/city"}},
    "$defs": {"city": {"enum": ["Zürich", "Oslo"]}},
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": CHOICE}},
    {"type": "function", "function": {"name": "time"}},
]


def write_checkpoint(folder, layers):
    folder.mkdir()
    model = random_model((END + 1, CONTEXT, 32, 2, layers, 40), LLAMA)
    decoder = _binding.bind(model.config, _binding.state_of(model))
    _C.llm_save_weights(decoder, os.fsencode(folder / "model.safetensors"))
    config = {"model_type": "llama", "vocab_size": END + 1, "max_position_embeddings": CONTEXT}
    config |= {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": layers}
    (folder / "config.json").write_text(
        json.dumps(config | {"intermediate_size": 40, "eos_token_id": END})
    )
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    engine = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(alphabet)}, []))
    engine.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False)
    engine.decoder = tokenizers.decoders.ByteLevel()
    engine.add_special_tokens(["<end>"])
    engine.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_checkpoint(folder / "one", 1)
    write_checkpoint(folder / "two", 2)
    return folder


@contextlib.contextmanager
def serving(home, *words):
    """The process, its port and what it has printed."""
    command = [sys.executable, "-m", "novatorch", "serve", "--port=0", "--memory=0.25", *words]
    environment = os.environ | {"NOVATORCH_RUNS_DIR": str(home / "runs"), "NOVATORCH_API_KEY": ""}
    with subprocess.Popen(
        command, cwd=home, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            lines = [process.stdout.readline()]
            while lines[-1] and not lines[-1].startswith("Serving"):
                lines.append(process.stdout.readline())
            yield process, urlsplit(lines[-1].split()[-1]).port, lines
        finally:
            process.kill()


def client_for(port, key="unused"):
    return openai.OpenAI(
        base_url=f"http://127.0.0.1:{port}/v1", api_key=key, max_retries=0, timeout=60
    )


@pytest.fixture(scope="module")
def port(home):
    with serving(home, "one", "two", "--max-queue=8", "--deterministic") as (_, port, _):
        yield port


@pytest.fixture
def client(port):
    with client_for(port) as client:
        yield client


@pytest.fixture(scope="module")
def model(home):
    return llm.load(home / "one")


def send(port, body, path="/v1/completions", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    body = json.dumps({"model": "one"} | body) if isinstance(body, dict) else body
    connection.request(
        "POST", path, body, {name.replace("_", "-"): x for name, x in headers.items()}
    )
    return connection


def post(*arguments, **headers):
    with contextlib.closing(send(*arguments, **headers)) as connection:
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_each_model_answers_under_its_name_whatever_else_runs(client, home):
    assert [one.id for one in client.models.list()] == ["one", "two"]
    assert client.models.retrieve("two").max_model_len == CONTEXT

    def ask(case):
        reply = client.completions.create(
            model=case[0], prompt=case[1], seed=3, top_p=0.9, logprobs=0
        )
        return reply.choices[0].text, reply.choices[0].logprobs.token_logprobs

    cases = [(name, "Hi" * length) for name in ("one", "two") for length in (1, 9, 40, 41)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(ask, cases))
    assert together == list(map(ask, cases))
    for (name, prompt), (text, _) in zip(cases, together, strict=True):
        assert text == llm.load(home / name).generate(prompt, 16, top_p=0.9, seed=3)


def test_echo_scores_token_ids_as_the_model_does(client, model):
    prompts = [[5, 6, 70, 80], [40]]
    reply = client.completions.create(
        model="one", prompt=prompts, n=2, max_tokens=0, echo=True, logprobs=2
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (5, 0)
    for choice in reply.choices:
        ids = novatorch.tensor(prompts[choice.index // 2], device=model.head.weight.device)
        table, scores = model(ids[None])[0, :-1].log_softmax(1), choice.logprobs
        assert choice.text == "".join(scores.tokens) == model.tokenizer.decode(ids.tolist())
        assert scores.text_offset == list(range(len(ids)))
        assert scores.token_logprobs[0] is scores.top_logprobs[0] is None
        want = table.gather(1, ids[1:, None])[:, 0].tolist()
        assert scores.token_logprobs[1:] == pytest.approx(want, abs=1e-4)
        best = [max(top.values()) for top in scores.top_logprobs[1:]]
        assert best == pytest.approx(table.amax(1).tolist(), abs=1e-4)


def test_finish_reasons(client):
    def ask(bias, **settings):
        reply = client.completions.create(model="one", prompt="a", logit_bias=bias, **settings)
        return reply.choices[0].text, reply.choices[0].finish_reason, reply.usage.completion_tokens

    assert ask({END: 100}) == ("", "stop", 1)
    assert ask({END: 100}, extra_body={"ignore_eos": True}) == ("", "length", 16)
    assert ask({0: 100}, max_tokens=3) == ("!!!", "length", 3)
    assert ask({0: 100}, stop=["?", "!!"]) == ("", "stop", 2)


def test_a_chat_streams_what_it_would_send_whole(client, model):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    settings = {"model": "one", "max_completion_tokens": 30, "seed": 1, "n": 2}
    settings |= {"logprobs": True, "top_logprobs": 3}
    whole = client.chat.completions.create(messages=HELLO, **settings)
    assert [one.message.content for one in whole.choices] == model.generate([HELLO] * 2, 30, seed=1)
    with client.chat.completions.stream(
        messages=parts, stream_options={"include_usage": True}, **settings
    ) as stream:
        list(stream)
        streamed = stream.current_completion_snapshot
    assert streamed.usage == whole.usage
    for one, other in zip(whole.choices, streamed.choices, strict=True):
        assert (one.message.content, one.finish_reason) == (
            other.message.content,
            other.finish_reason,
        )
        assert one.logprobs.content == other.logprobs.content
        assert {len(entry.top_logprobs) for entry in one.logprobs.content} == {3}


def test_a_reply_follows_its_schema(client):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": CHOICE}}
    reply = client.chat.completions.create(
        model="one", messages=HELLO, response_format=wanted, n=8, seed=0
    )
    assert {json.loads(one.message.content)["city"] for one in reply.choices} == {"Zürich", "Oslo"}
    assert {one.finish_reason for one in reply.choices} == {"stop"}


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "time"}}])
def test_a_tool_is_called_and_its_result_read(client, choice):
    settings = {"model": "one", "messages": HELLO, "tools": TOOLS, "tool_choice": choice, "seed": 0}
    (reply,) = client.chat.completions.create(**settings).choices
    (call,) = reply.message.tool_calls
    assert reply.finish_reason == "tool_calls" and reply.message.content is None
    assert (
        list(json.loads(call.function.arguments))
        == {"time": [], "weather": ["city"]}[call.function.name]
    )
    assert choice == "required" or call.function.name == "time"
    deltas = [
        one.choices[0].delta for one in client.chat.completions.create(**settings, stream=True)
    ]
    assert [one.function.arguments for delta in deltas for one in delta.tool_calls or ()] == [
        call.function.arguments
    ]
    assert not any(delta.content for delta in deltas)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    client.chat.completions.create(
        model="one", messages=[*HELLO, reply.message, result], max_tokens=1
    )


@pytest.mark.parametrize(
    "text,content,count",
    [
        (
            'So.\n<tool_call>\n{"name": "f", "arguments": {"a": "</tool_call>"}}\n</tool_call>',
            "So.\n",
            1,
        ),
        ('{"name": "f", "parameters": {}}; {"name": "f", "parameters": {}}', "", 2),
        (' [{"name": "f", "arguments": {}}]', "", 1),
        ('{"name": "Ada"}', '{"name": "Ada"}', 0),
        ("a <tool> {b} <tool_", "a <tool> {b} <tool_", 0),
    ],
)
def test_calls_are_told_from_text_in_each_models_form(text, content, count):
    from novatorch.serve.tools import CallReader

    reader = CallReader({"f"})
    shown = "".join(map(reader.add, text))
    rest, calls = reader.finish()
    assert (shown + rest, len(calls)) == (content, count)


@pytest.mark.parametrize(
    "body,status,message",
    [
        (b"{", 400, "JSON"),
        ({}, 400, "prompt"),
        ({"prompt": "a", "model": "three"}, 404, "three"),
        ({"prompt": "a", "temperature": -1}, 400, "temperature"),
        ({"prompt": "a", "colour": 1}, 400, "colour"),
        ({"prompt": [1, 257]}, 400, "0 to 256"),
        ({"prompt": [[1], []]}, 400, "at least one"),
        ({"prompt": "a", "logit_bias": {"999": 1}, "stream": True}, 400, "999"),
        ({"prompt": "a", "max_tokens": CONTEXT}, 400, "maximum context length"),
        ({"prompt": "a" * 33 * CONTEXT}, 400, "characters"),
        ({"prompt": "a", "n": 9}, 400, "at most 8"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "'text'"),
        ({"messages": HELLO, "tool_choice": "required"}, 400, "tool_choice"),
        (
            {
                "messages": HELLO,
                "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}},
            },
            400,
            "schema",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_openais_error(port, body, status, message):
    got, reply = post(
        port, body, "/v1/chat/completions" if "messages" in str(body) else "/v1/completions"
    )
    assert got == status and message in reply["error"]["message"]
    assert reply["error"].keys() == {"message", "type", "param", "code"}


def test_other_sites_and_large_bodies_are_refused(port):
    body = {"prompt": "a"}
    assert post(port, body, Origin=f"http://127.0.0.1:{port}")[0] == 200
    assert post(port, body, Origin="https://site.example")[0] == 403
    assert post(port, body, Host=f"site.example:{port}")[0] == 403
    assert post(port, b"", Content_Length=str(1 << 30))[0] == 413
    assert post(port, iter([b" " * (1 << 20)] * 9))[0] == 413


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_until_its_clients_leave(port, home, stream):
    def latest(name):
        runs = Runs(home / "runs")
        (run,) = (one for one in runs.summaries() if one["name"] == "serve two")
        return runs.details(run["id"])["metrics"].get(name, {}).get("last")

    short = {"model": "two", "prompt": "a"}
    with contextlib.closing(send(port, short | ENDLESS | {"n": 8, "stream": stream})):
        wait_for(lambda: latest("running_requests") == 8)
        assert latest("output_tokens_per_second") > 0 and latest("cache_in_use") > 0
        assert post(port, short)[0] == 429 and post(port, {"prompt": "a"})[0] == 200
    wait_for(lambda: post(port, short)[0] == 200)
    wait_for(lambda: latest("running_requests") == latest("cache_in_use") == 0)


def test_a_key_is_demanded_beyond_loopback_and_sigterm_lets_requests_finish(home):
    with serving(home, "one", "--host=0.0.0.0") as (process, port, lines):
        with client_for(port, "wrong") as client, pytest.raises(openai.AuthenticationError):
            client.models.list()
        with client_for(port, lines[0].split()[-1]) as client:
            settings = {
                "stream_options": {"include_usage": True},
                "extra_body": {"ignore_eos": True},
            }
            stream = client.completions.create(
                model="one", prompt="a", max_tokens=3000, stream=True, **settings
            )
            next(stream)
            if sys.platform == "win32":  # where no other process can send SIGTERM
                return
            process.terminate()
            assert list(stream)[-1].usage.completion_tokens == 3000
        assert process.wait(60) == 0


def test_a_model_that_does_not_fit_its_budget_is_named(home):
    command = [sys.executable, "-m", "novatorch", "serve", "one", "--port=0", "--memory=1e-5"]
    result = subprocess.run(command, cwd=home, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "'one'" in result.stderr and "Traceback" not in result.stderr

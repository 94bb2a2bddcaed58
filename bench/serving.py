"""Measure `novatorch serve`: its start, its throughput, and its memory under load.

    python bench/serving.py throughput 1b 8b [--quantize fp8]
    python bench/serving.py soak 1b --seconds 600

A model has the shape of a real one and random bfloat16 weights. In `throughput` every prompt is
different, so the prefix cache gains nothing, and the server's second start is the one timed. `soak`
mixes lengths, shared prefixes, streams, bad requests and clients that leave.
"""

import argparse
import atexit
import collections
import contextlib
import http.client
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import pynvml
import tokenizers

import novatorch
from novatorch import safetensors

VOCABULARY = 128256
# The width, the hidden width and the layers. The first is for the CPU.
SHAPES = {"tiny": (128, 128, 2), "1b": (2048, 8192, 16), "8b": (4096, 14336, 32)}
LOADS = {  # tokens in and out, requests, and how many are sent at once
    "tiny": [(8, 8, 4)],
    "1b": [(128, 2048, 512), (1000, 512, 256)],
    "8b": [(128, 1024, 512), (1000, 256, 128)],
}


def write_model(folder: Path, width: int, hidden: int, layers: int) -> None:
    is_tied = width < 4096
    block = {"input_layernorm": [width], "post_attention_layernorm": [width]}
    block |= {f"self_attn.{k}_proj": [width // 4 if k in "kv" else width, width] for k in "qkvo"}
    block |= {f"mlp.{k}_proj": [hidden, width] for k in ("gate", "up")}
    block |= {"mlp.down_proj": [width, hidden]}
    shapes = {f"model.layers.{i}.{k}": shape for i in range(layers) for k, shape in block.items()}
    shapes |= {"model.embed_tokens": [VOCABULARY, width], "model.norm": [width]}
    shapes |= {} if is_tied else {"lm_head": [VOCABULARY, width]}
    device = "cuda" if novatorch.cuda.is_available() else "cpu"
    weights = {
        f"{name}.weight": novatorch.ones(shape, dtype=novatorch.bfloat16, device=device)
        for name, shape in shapes.items()
    }
    for weight in weights.values():
        if weight.ndim > 1:
            weight.normal_(0, 0.02)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "tie_word_embeddings": is_tied,
        "max_position_embeddings": 8192,
        "dtype": "bfloat16",
    }
    (folder / "config.json").write_text(json.dumps(config))
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))


class Server:
    def __init__(self, folder: Path, options: list[str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.name, start = str(folder), time.perf_counter()
        command = [sys.executable, "-m", "novatorch", "serve", self.name, "--port", str(self.port)]
        self.process = subprocess.Popen([*command, *options])
        atexit.register(self.close)
        while self.process.poll() is None:
            with contextlib.suppress(OSError):
                self.complete([5, 6, 7])
                self.start_seconds = time.perf_counter() - start
                return
            time.sleep(0.05)
        sys.exit("the server ended before its first reply")

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()

    @contextlib.contextmanager
    def post(self, **fields: Any) -> Iterator[http.client.HTTPConnection]:
        body = json.dumps({"model": self.name, "temperature": 0.8, "ignore_eos": True} | fields)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 120)) as link:
            link.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
            yield link

    def complete(self, prompt: list[int]) -> int:
        with self.post(prompt=prompt, max_tokens=len(prompt)) as link:
            return int(json.load(link.getresponse())["usage"]["completion_tokens"])

    def memory(self) -> str:
        users = []
        if novatorch.cuda.is_available():
            pynvml.nvmlInit()
            users = pynvml.nvmlDeviceGetComputeRunningProcesses(
                pynvml.nvmlDeviceGetHandleByIndex(0)
            )
        on_gpu = sum(user.usedGpuMemory for user in users if user.pid == self.process.pid)
        resident = psutil.Process(self.process.pid).memory_info().rss
        return f"GPU {on_gpu >> 20} MiB, host {resident >> 20} MiB"


def throughput(server: Server, name: str) -> None:
    print(f"{name}: first reply after {server.start_seconds:.1f} s")
    for length, count, together in LOADS[name]:
        prompts = novatorch.randint(3, VOCABULARY, (count, length)).tolist()
        start = time.perf_counter()
        with ThreadPoolExecutor(together) as pool:
            tokens = sum(pool.map(server.complete, prompts))
        rate = tokens / (time.perf_counter() - start)
        print(f"{name}: {length} in and out, {together} at once: {rate:.0f} tokens/s", flush=True)


def mixed_request(server: Server) -> str:
    """Sends one request of a random kind, and says how it ended."""
    shared = [random.randrange(3, 11)] * random.choice([0, 0, 500])
    prompt = shared + random.choices(range(VOCABULARY), k=int(2 ** random.uniform(0, 11)))
    fields = {"prompt": prompt, "max_tokens": random.randint(1, 400), "n": random.choice([1, 1, 2])}
    fields |= random.choice([{}, {"top_p": 0.9}, {"logprobs": 3}, {"frequency_penalty": 0.5}])
    kind = random.choice(["whole", "stream", "left waiting", "left a stream", "bad"])
    fields |= {"max_tokens": 10**6} if kind == "bad" else {"stream": "stream" in kind}
    with server.post(**fields) as link:
        if kind == "left waiting":
            time.sleep(random.random() / 5)
            return kind
        reply = link.getresponse()
        text = reply.read(500 if kind == "left a stream" else None)
        return f"{kind} {reply.status}" + (" with an error" if b'"error"' in text else "")


def soak(server: Server, seconds: float, count: int) -> None:
    start, endings = time.monotonic(), list[str]()

    def client() -> None:
        while time.monotonic() < start + seconds:
            endings.append(mixed_request(server))

    with ThreadPoolExecutor(count) as pool:
        clients = [pool.submit(client) for _ in range(count)]
        for _ in range(10):
            time.sleep(seconds / 10)
            elapsed = time.monotonic() - start
            print(f"{elapsed:.0f} s: {len(endings)} requests, {server.memory()}", flush=True)
        for finished in clients:
            finished.result()
    print(dict(collections.Counter(endings)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other options go to the server.",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("work", choices=["throughput", "soak"])
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--keep", type=Path, help="keep the models here, for the next run")
    args, options = parser.parse_known_args()
    for name in args.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(args.keep or scratch, name)
            if not (folder / "tokenizer.json").exists():
                write_model(folder, *SHAPES[name])
                novatorch.cuda.empty_cache()
            if args.work == "throughput":
                Server(folder, options).close()
            with contextlib.closing(Server(folder, options)) as server:
                if args.work == "throughput":
                    throughput(server, name)
                else:
                    soak(server, args.seconds, args.clients)


if __name__ == "__main__":
    main()

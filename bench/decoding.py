"""Check pretrained models against `transformers`, and time decoding.

    python bench/decoding.py compare distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct
    python bench/decoding.py bandwidth
    python bench/decoding.py together

`compare` runs on the CPU, or on `--device`. The others need a GPU and no download: they decode with
random bfloat16 weights in the shapes of real models. Every rate includes reading the prompt, unless
it says not.
"""

import argparse
import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import novatorch
from novatorch import GPTConfig, llm, quant

PROMPT, NEW_TOKENS = "The history of the printing press begins", 64
LLAMA: Any = {"norm": "rms", "positions": "rotary", "feed_forward": "swiglu", "bias": False}
LLAMA_1B = GPTConfig(128256, 8192, 2048, 32, 16, 8192, num_kv_heads=8, **LLAMA)
SMOLLM = GPTConfig(49152, 8192, 576, 9, 30, 1536, num_kv_heads=3, **LLAMA)
GPT2 = GPTConfig(50257, 1024, 768, 12, 12)
GPU_STEPS = 256


def best_time(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The least time of several runs, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def compare(name: str, dtype: str, device: str) -> None:
    import torch
    import transformers

    ours = llm.load(name, device, getattr(novatorch, dtype))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    theirs.to(device)
    ours.stop_tokens, theirs.generation_config.eos_token_id = [], None
    ids = ours.tokenizer.encode(PROMPT)
    prompt = torch.tensor([ids], device=device)
    with novatorch.no_grad(), torch.no_grad():
        logits = ours(novatorch.tensor([ids], device=device)), theirs(prompt).logits
        gap = np.abs(logits[0].float().cpu().numpy() - logits[1].float().cpu().numpy())
    our_time, (got,) = best_time(lambda: ours.generate_ids([ids], NEW_TOKENS, temperature=0))
    their_time, want = best_time(
        lambda: theirs.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    )
    print(f"{name} in {dtype}: logits differ by at most {gap.max():.1e}")
    print(f"  the same {len(got)} greedy tokens: {got == want[0, len(ids) :].tolist()}")
    print(
        f"  tokens/s: {NEW_TOKENS / our_time:.1f}, and {NEW_TOKENS / their_time:.1f} in "
        f"transformers: {their_time / our_time:.2f}x",
        flush=True,
    )


def random_model(config: GPTConfig) -> llm.LanguageModel:
    with novatorch.device("meta"):
        model = llm.LanguageModel(config).bfloat16()
    model.to_empty(device="cuda").reset_parameters()
    return model


def copy_rate() -> float:
    """Bytes read and written in a second."""
    source = novatorch.randn(1 << 28, device="cuda")

    def copy_ten_times() -> None:
        for _ in range(10):
            source.clone()
        novatorch.cuda.synchronize()

    return 20 * source.nbytes / best_time(copy_ten_times)[0]


def bandwidth() -> None:
    ceiling = copy_rate()
    print(f"{novatorch.cuda.get_device_name()} copies at {ceiling / 1e9:.0f} GB/s")
    print(f"{'':32}tokens/s  weights read, of a copy  the same without the prompt")

    def report(label: str, model: Any, length: int = 16, rows: int = 1, **sampling: Any) -> None:
        prompts, settings = [list(range(length))] * rows, {"temperature": 0} | sampling
        whole, first = (
            best_time(partial(model.generate_ids, prompts, count, **settings))[0]
            for count in (GPU_STEPS, 1)
        )
        share = sum(x.nbytes for x in (*model.parameters(), *model.buffers())) / ceiling
        print(
            f"{label:32}{rows * GPU_STEPS / whole:8.0f}{share * GPU_STEPS / whole:25.1%}"
            f"{share * (GPU_STEPS - 1) / (whole - first):29.1%}",
            flush=True,
        )

    model = random_model(LLAMA_1B)
    report("Llama-3.2-1B", model)
    report("  top_k=50, top_p=0.9", model, temperature=1, top_k=50, top_p=0.9)
    report("  after 4,000 tokens", model, length=4000)
    for rows in (4, 16, 64):
        report(f"  {rows} prompts", model, rows=rows)
    for name in ("int8", "fp6", "int4"):
        report(f"  {name}", quant.quantize(random_model(LLAMA_1B), name))
    report("SmolLM2-135M", random_model(SMOLLM))
    report("GPT-2 124M", random_model(GPT2))


async def together(*configs: GPTConfig) -> None:
    contexts = [novatorch.create_context(str(i), 8 << 30, "cuda") for i in range(len(configs))]
    models = [await c.run(random_model, each) for c, each in zip(contexts, configs, strict=True)]

    async def write(context: novatorch.Context, model: llm.LanguageModel) -> Any:
        return await context.run(model.generate_ids, [list(range(16))], GPU_STEPS, seed=0)

    in_turn, at_once, same = [], [], True
    for _ in range(4):
        start = time.perf_counter()
        alone = [await job for job in map(write, contexts, models)]
        middle = time.perf_counter()
        same &= await asyncio.gather(*map(write, contexts, models)) == alone
        in_turn.append(middle - start)
        at_once.append(time.perf_counter() - middle)
    total = len(models) * GPU_STEPS
    print(
        f"  tokens/s: {total / min(in_turn):.0f} in turn, {total / min(at_once):.0f} at once; "
        f"the same tokens: {same}"
    )
    for context in contexts:
        context.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", choices=["compare", "bandwidth", "together"])
    parser.add_argument("models", nargs="*")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if arguments.work == "bandwidth":
        bandwidth()
    elif arguments.work == "together":
        print("Two of Llama-3.2-1B")
        asyncio.run(together(LLAMA_1B, LLAMA_1B))
        print("SmolLM2-135M and GPT-2 124M")
        asyncio.run(together(SMOLLM, GPT2))
    for name in arguments.models:
        compare(name, arguments.dtype, arguments.device)


if __name__ == "__main__":
    main()

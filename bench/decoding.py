"""Check pretrained models against `transformers`, and time batch-1 decoding.

    python bench/decoding.py compare distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct
    python bench/decoding.py bandwidth

`compare` runs in float32 on the CPU. `bandwidth` needs a GPU and no download: it decodes with
random bfloat16 weights in the shape of Llama-3.2-1B.
"""

import argparse
import time

import numpy as np

import novatorch
from novatorch import GPTConfig, llm

PROMPT, NEW_TOKENS = "The history of the printing press begins", 64
LLAMA_1B = GPTConfig(
    128256,
    4096,
    2048,
    32,
    16,
    8192,
    num_kv_heads=8,
    norm="rms",
    positions="rotary",
    feed_forward="swiglu",
    bias=False,
)


def best_time(work, repeats=3):
    """The least time of several runs, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def compare(name):
    import torch
    import transformers

    ours = llm.load(name, "cpu")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ours.stop_tokens, theirs.generation_config.eos_token_id = [], None
    ids = ours.tokenizer.encode(PROMPT)
    with novatorch.no_grad(), torch.no_grad():
        gap = np.abs(
            ours(novatorch.tensor([ids])).numpy() - theirs(torch.tensor([ids])).logits.numpy()
        )
    our_time, (got,) = best_time(lambda: ours.generate_ids([ids], NEW_TOKENS, temperature=0))
    their_time, want = best_time(
        lambda: theirs.generate(torch.tensor([ids]), max_new_tokens=NEW_TOKENS, do_sample=False)
    )
    print(f"{name}: logits differ by at most {gap.max():.1e}")
    print(f"  the same {len(got)} greedy tokens: {got == want[0, len(ids) :].tolist()}")
    print(
        f"  tokens/s: {NEW_TOKENS / our_time:.1f}, and {NEW_TOKENS / their_time:.1f} in "
        "transformers",
        flush=True,
    )


def bandwidth(steps=256):
    with novatorch.device("meta"):
        model = llm.LanguageModel(LLAMA_1B).bfloat16()
    model.to_empty(device="cuda").reset_parameters()
    weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
    table = model.token_embedding.weight.detach()

    def copy_ten_times():
        for _ in range(10):
            table.clone()
        novatorch.cuda.synchronize()

    copy_rate = 20 * table.nbytes / best_time(copy_ten_times)[0]
    seconds, _ = best_time(lambda: model.generate_ids([list(range(16))], steps, temperature=0))
    rate = weight_bytes * steps / seconds
    print(f"{steps / seconds:.0f} tokens/s on {novatorch.cuda.get_device_name()}")
    print(
        f"weights read at {rate / 1e9:.0f} GB/s: {rate / copy_rate:.0%} of a copy's "
        f"{copy_rate / 1e9:.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", choices=["compare", "bandwidth"])
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_args()
    if arguments.work == "bandwidth":
        bandwidth()
    for name in arguments.models:
        compare(name)


if __name__ == "__main__":
    main()

"""Fine-tune models of `transformers` in the shapes of real ones, with random weights, on one GPU.

    python bench/finetuning.py full                        # PyTorch
    novatorch run bench/finetuning.py full [--lean]
    novatorch run bench/finetuning.py adapters 32768 65536 --gib 24

`full` trains all of Qwen2.5-1.5B, compiled, on texts of 1,024 tokens. It has float32 weights under
bfloat16 autocast, or with `--lean` bfloat16 weights, stochastic rounding and 8-bit AdamW.
`adapters` trains adapters of rank 32 over Llama-3.1-8B in INT4, on one sequence of each length, and
may reserve only so much memory.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

QWEN = transformers.Qwen2Config(
    vocab_size=151936,
    hidden_size=1536,
    intermediate_size=8960,
    num_hidden_layers=28,
    num_attention_heads=12,
    num_key_value_heads=2,
    tie_word_embeddings=True,
)
LLAMA = transformers.LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=131072,
)
DEVICE = "cuda"
rng = np.random.RandomState(0)


def random_model(config: Any, dtype: Any) -> Any:
    with torch.device(DEVICE):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).train()


def random_ids(config: Any, *shape: int) -> Any:
    return torch.from_numpy(rng.randint(config.vocab_size, size=shape)).to(DEVICE)


def stepper(model: Any, **options: Any) -> Callable[[Any, int], tuple[float, float]]:
    """A function that takes some steps on a batch, and returns the loss and the seconds a step."""
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, **options)

    @torch.compile
    def loss_of(ids: Any) -> Any:
        with torch.autocast(DEVICE, torch.bfloat16):
            return model(ids, labels=ids, use_cache=False).loss

    def steps(ids: Any, count: int) -> tuple[float, float]:
        start = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            loss = loss_of(ids)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
        return loss.item(), (time.perf_counter() - start) / count

    return steps


def peak_memory() -> str:
    peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    return "{:.1f} GiB in tensors, {:.1f} reserved".format(*(peak / 2**30 for peak in peaks))


def full(batch: int, is_lean: bool) -> None:
    model = random_model(QWEN, torch.bfloat16 if is_lean else torch.float32)
    options = {"state_bits": 8, "stochastic_rounding": True} if is_lean else {"fused": True}
    step, ids = stepper(model, **options), random_ids(QWEN, batch, 1024)
    losses, seconds = zip(*(step(ids, count) for count in (1, 12, 10, 10, 10)), strict=True)
    print(
        f"{ids.numel() / statistics.median(seconds[-3:]):.0f} tokens/s, {peak_memory()}; "
        f"first step {seconds[0]:.1f} s; the loss went from {losses[0]:.3f} to {losses[-1]:.3f}"
    )


def adapters(lengths: list[int], gib: float) -> None:
    import peft  # type: ignore[import-not-found]

    from novatorch import quant

    torch.cuda.set_per_process_memory_fraction(gib * 2**30 / torch.cuda.mem_get_info()[1])
    base = random_model(LLAMA, torch.bfloat16)
    quant.quantize(base.model, "int4")
    base.gradient_checkpointing_enable(offload=True)
    settings = peft.LoraConfig(r=32, target_modules="all-linear", task_type="CAUSAL_LM")
    step = stepper(peft.get_peft_model(base, settings).train(), state_bits=8)
    for length in lengths:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        try:
            loss, seconds = step(random_ids(LLAMA, 1, length), 1)
        except torch.OutOfMemoryError:
            print(f"{length} tokens do not fit")
            return
        print(f"{length} tokens: {peak_memory()}; {seconds:.1f} s; loss {loss:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", choices=["full", "adapters"])
    parser.add_argument("lengths", nargs="*", type=int, default=[32768])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--lean", action="store_true")
    parser.add_argument("--gib", type=float, default=24)
    args = parser.parse_args()
    full(args.batch, args.lean) if args.work == "full" else adapters(args.lengths, args.gib)


if __name__ == "__main__":
    main()

"""Run two language models side by side, each with its own stream and memory budget.

python examples/multi_llm.py [MODEL MODEL]
"""

import asyncio
import sys
import time

import novatorch
from novatorch import Context, llm

NAMES = sys.argv[1:] or ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT, NEW_TOKENS, BUDGET = "The best way to learn a language is", 64, 2 << 30


async def write(context: Context, model: llm.LanguageModel) -> list[int]:
    prompts = [model.tokenizer.encode(PROMPT)]
    (tokens,) = await context.run(model.generate_ids, prompts, NEW_TOKENS, temperature=0)
    return tokens


async def main() -> None:
    contexts = [novatorch.create_context(name, max_vram=BUDGET) for name in NAMES]
    models = await asyncio.gather(*(context.run(llm.load, context.name) for context in contexts))
    await asyncio.gather(*map(write, contexts, models))  # the first run compiles kernels

    start = time.perf_counter()
    alone = [await job for job in map(write, contexts, models)]
    middle = time.perf_counter()
    together = await asyncio.gather(*map(write, contexts, models))
    end = time.perf_counter()

    for context, model, tokens in zip(contexts, models, together, strict=True):
        print(f"{context.name}, {context.stats()['peak_bytes'] >> 20} MiB at most:")
        print(f"  {PROMPT}{model.tokenizer.decode(tokens)}")
    total = sum(map(len, alone))
    print(f"the same tokens as each alone: {alone == together}")
    print(f"tokens/s: {total / (middle - start):.0f} in turn, {total / (end - middle):.0f} at once")
    for context in contexts:
        context.close()


asyncio.run(main())

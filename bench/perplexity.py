"""Measure what each packed format does to a pretrained model's perplexity on a text.

    python bench/perplexity.py HuggingFaceTB/SmolLM2-135M-Instruct tinyshakespeare.txt

The start of the text is cut into windows that do not overlap, and every format sees the same ones.
The error of a change is the standard error of its mean over the windows.
"""

import argparse
import math
import statistics
from pathlib import Path

import novatorch
from novatorch import Tensor, llm, quant

FORMATS = ["int8", "fp6_e2m3", "fp6_e3m2", "int4", "int4:128"]


@novatorch.no_grad()
def losses(model: llm.LanguageModel, windows: Tensor) -> list[float]:
    return [
        model.compute_loss(model(ids[None, :-1]), ids[None, 1:]).item()
        for ids in windows.to(model.token_embedding.weight.device)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--formats", nargs="+", default=FORMATS, metavar="FORMAT[:GROUP_SIZE]")
    parser.add_argument("--windows", type=int, default=16)
    parser.add_argument("--length", type=int, default=512, help="tokens predicted in a window")
    arguments = parser.parse_args()
    model = llm.load(arguments.model)
    ids = model.tokenizer.encode(arguments.text.read_text(encoding="utf-8"))
    count = arguments.windows * (arguments.length + 1)
    if arguments.windows < 2 or len(ids) < count:
        parser.error(f"the text has {len(ids)} tokens; it must fill --windows, and at least two")
    windows = novatorch.tensor(ids[:count]).view(arguments.windows, -1)
    baseline = losses(model, windows)
    print(f"as loaded: {math.exp(statistics.mean(baseline)):.3f}", flush=True)
    for setting in arguments.formats:
        format, _, group_size = setting.partition(":")
        model = quant.quantize(llm.load(arguments.model), format, int(group_size or 0) or None)
        got = losses(model, windows)
        changes = [new - old for new, old in zip(got, baseline, strict=True)]
        print(
            f"{setting}: {math.exp(statistics.mean(got)):.3f}, "
            f"{math.expm1(statistics.mean(changes)):+.2%} "
            f"± {statistics.stdev(changes) / math.sqrt(len(changes)):.2%}",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""Times training steps of a wide GPT in bfloat16, and with its linear layers in float8.

python bench/float8_training.py [--width 2048] [--eager] [--profile]
"""

import argparse
import time

import novatorch
from novatorch import GPT, GPTConfig, Tensor, quant

VOCABULARY, CONTEXT, HEAD_SIZE = 50304, 1024, 128
WARM_STEPS = 4


def measure(options: argparse.Namespace, float8: bool) -> float:
    """Prints and returns the tokens a second."""
    novatorch.manual_seed(0)
    heads = options.width // HEAD_SIZE
    model = GPT(GPTConfig(VOCABULARY, CONTEXT, options.width, heads, options.layers))
    if float8:
        quant.float8_training(model)
    optimizer = novatorch.optim.AdamW(model.parameters(), lr=1e-4)
    tokens = novatorch.randint(VOCABULARY, (options.batch, CONTEXT + 1))

    def loss_of(windows: Tensor) -> Tensor:
        with novatorch.autocast("cuda", novatorch.bfloat16):
            return model.compute_loss(model(windows[:, :-1]), windows[:, 1:])

    forward = loss_of if options.eager else novatorch.compile(loss_of)

    def train(steps: int) -> float:
        for _ in range(steps):
            optimizer.zero_grad()
            loss = forward(tokens)
            loss.backward()
            optimizer.step()
        return float(loss.detach())

    train(WARM_STEPS)
    novatorch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    loss = train(options.steps)
    rate = options.steps * options.batch * CONTEXT / (time.perf_counter() - start)
    memory = novatorch.cuda.max_memory_allocated() / 2**30
    name = "float8" if float8 else "bfloat16"
    print(f"{name:8} {rate:9,.0f} tokens/s, {memory:.1f} GiB, loss {loss:.3f}")
    if options.profile:
        profiler = novatorch.Profiler.instance()
        profiler.reset()
        profiler.enable()
        train(1)
        profiler.disable()
        profiler.print_report()
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("width", 2048), ("layers", 12), ("batch", 16), ("steps", 10):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--eager", action="store_true", help="without compile")
    parser.add_argument("--profile", action="store_true", help="also time each kernel of a step")
    options = parser.parse_args()
    novatorch.set_default_device("cuda")
    plain, narrow = (measure(options, float8) for float8 in (False, True))
    print(f"float8 trains {narrow / plain:.2f}x as fast")


if __name__ == "__main__":
    main()

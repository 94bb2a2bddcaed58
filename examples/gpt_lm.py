"""Train a character GPT on a UTF-8 text and print a sample: the short form of `novatorch train`.

python examples/gpt_lm.py TEXT [STEPS]
"""

import argparse
from pathlib import Path

import novatorch
from novatorch import GPT, GPTConfig, Tensor, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("steps", type=int, nargs="?")
arguments = parser.parse_args()

text = arguments.text.read_text(encoding="utf-8-sig")
characters = sorted(set(text))
number_of = {character: number for number, character in enumerate(characters)}

if novatorch.cuda.is_available():
    device, batch, lr, steps = "cuda", 64, 1e-3, arguments.steps or 2500
    config = GPTConfig(len(characters), 256, d_model=384, num_heads=6, num_layers=6, dropout=0.2)
else:
    device, batch, lr, steps = "cpu", 16, 3e-3, arguments.steps or 1000
    config = GPTConfig(len(characters), 64, d_model=128, num_heads=4, num_layers=3)
has_bfloat16 = device == "cuda" and novatorch.cuda.get_device_capability() >= (8, 0)

ids = novatorch.tensor([number_of[character] for character in text], device=device)
training, validation = ids[: len(ids) * 9 // 10], ids[len(ids) * 9 // 10 :]
if len(validation) <= config.max_seq_len:
    parser.error(f"the text needs {10 * (config.max_seq_len + 1)} characters or more")

novatorch.manual_seed(0)
model = GPT(config).to(device)
optimizer = optim.AdamW(model.parameters(), lr, betas=(0.9, 0.99), weight_decay=0.1)
schedule = optim.LinearWarmupCosineDecay(optimizer, steps // 25, steps, min_lr=lr / 10)


@novatorch.compile
def batch_loss(part: Tensor) -> Tensor:
    """The loss on random windows of the text. They are cut on the device, so nothing waits."""
    starts = novatorch.randint(len(part) - config.max_seq_len, (batch, 1), device=device)
    windows = part[starts + novatorch.arange(config.max_seq_len + 1, device=device)]
    with novatorch.autocast(device, novatorch.bfloat16, enabled=has_bfloat16):
        return model.compute_loss(model(windows[:, :-1]), windows[:, 1:])


for step in range(1, steps + 1):
    optimizer.zero_grad()
    batch_loss(training).backward()
    novatorch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    if step % 250 == 0 or step == steps:
        model.eval()
        with novatorch.no_grad():
            loss = sum(batch_loss(validation).item() for _ in range(10)) / 10
        model.train()
        print(f"step {step}: validation loss {loss:.4f}", flush=True)

sample = model.generate(ids[:1], max_new_tokens=300, temperature=0.8)
print("".join(characters[number] for number in sample.tolist()))

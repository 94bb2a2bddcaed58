"""Fine-tune a pretrained language model on a text, and save it as `transformers` would.

python examples/finetune.py TEXT FOLDER [--model NAME] [--steps N]
"""

import argparse
from pathlib import Path

import novatorch
from novatorch import Tensor, llm, optim

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--context", type=int, default=128)
parser.add_argument("--lr", type=float, default=1e-4)
arguments = parser.parse_args()
if (arguments.folder / "config.json").exists():
    parser.error(f"{arguments.folder} already holds a model")

novatorch.manual_seed(0)
# Small updates would be lost in 16-bit weights, so those stay float32 and autocast narrows them.
model = llm.load(arguments.model, dtype=novatorch.float32)
device = next(model.parameters()).device
has_bfloat16 = device.type == "cuda" and novatorch.cuda.get_device_capability(device) >= (8, 0)

ids = novatorch.tensor(model.tokenizer.encode(arguments.text.read_text("utf-8-sig")), device=device)
if len(ids) <= 2 * (arguments.context + 1):
    parser.error(f"the text has {len(ids)} tokens, which is too few for a context of that length")
windows = ids.unfold(0, arguments.context + 1, arguments.context)
held_out = max(1, min(arguments.batch, len(windows) // 10))
training, validation = windows[:-held_out], windows[-held_out:]


@novatorch.compile
def loss_of(batch: Tensor) -> Tensor:
    with novatorch.autocast(device.type, novatorch.bfloat16, enabled=has_bfloat16):
        return model.compute_loss(model(batch[:, :-1]), batch[:, 1:])


def report(when: str) -> None:
    model.eval()
    with novatorch.no_grad():
        print(f"{when}: validation loss {loss_of(validation).item():.4f}", flush=True)


report("before")
optimizer = optim.AdamW(model.train(), arguments.lr)
schedule = optim.LinearWarmupCosineDecay(optimizer, arguments.steps // 10, arguments.steps)
for _ in range(arguments.steps):
    optimizer.zero_grad()
    loss_of(
        training[novatorch.randint(len(training), (arguments.batch,), device=device)]
    ).backward()
    novatorch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
report("after")

model.save_pretrained(arguments.folder)
print(model.generate(model.tokenizer.decode(ids[:8].tolist()), max_new_tokens=60, top_p=0.9))

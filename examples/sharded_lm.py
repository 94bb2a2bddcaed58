"""Train a character GPT that is sharded over the ranks. Run it again to go on, on any number.

novatorch run --nproc 4 examples/sharded_lm.py TEXT FOLDER [--steps N]
"""

import argparse
from pathlib import Path

import novatorch
from novatorch import GPT, GPTConfig, Tensor, distributed, optim
from novatorch.distributed import checkpoint
from novatorch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("--steps", type=int, default=500, help="in all, with those of earlier runs")
parser.add_argument("--batch", type=int, default=24, help="of all ranks together")
parser.add_argument("--width", type=int, default=256)
parser.add_argument("--layers", type=int, default=4)
parser.add_argument("--context", type=int, default=128)
arguments = parser.parse_args()

device = "cuda" if novatorch.cuda.is_available() else "cpu"
distributed.init_process_group()
rank, ranks = distributed.get_rank(), distributed.get_world_size()
mesh = distributed.init_device_mesh(device, (ranks,))
if arguments.batch % ranks:
    parser.error(f"pass a batch that {ranks} ranks can share evenly")

text = arguments.text.read_text(encoding="utf-8-sig")
number_of = {character: number for number, character in enumerate(sorted(set(text)))}
if len(text) <= arguments.context:
    parser.error(f"the text needs more than {arguments.context} characters")
ids = novatorch.tensor([number_of[character] for character in text], device=device)
windows = ids.unfold(0, arguments.context + 1, 1)

# On the meta device the model has no memory, so no rank ever holds more than its share.
with novatorch.device("meta"):
    model = GPT(GPTConfig(len(number_of), arguments.context, arguments.width, 4, arguments.layers))
has_bfloat16 = device == "cuda" and novatorch.cuda.get_device_capability() >= (8, 0)
precision = MixedPrecisionPolicy(novatorch.bfloat16 if has_bfloat16 else None, novatorch.float32)
for module in *model.blocks, model:
    fully_shard(module, mesh=mesh, mp_policy=precision)
novatorch.manual_seed(0)
model.to_empty(device=device).reset_parameters()
optimizer = optim.AdamW(model.parameters(), 1e-3, betas=(0.9, 0.99))

progress = {"steps": 0}
state = {"model": model, "optimizer": optimizer, "progress": progress}
if (arguments.folder / "index.json").exists():
    checkpoint.load(state, checkpoint_id=arguments.folder)


@novatorch.compile
def loss_of(batch: Tensor) -> Tensor:
    return model.compute_loss(model(batch[:, :-1]), batch[:, 1:])


saving = None
for step in range(progress["steps"] + 1, arguments.steps + 1):
    novatorch.manual_seed(step)  # the ranks draw the same batch, and each takes its part
    starts = novatorch.randint(len(windows), (arguments.batch,), device=device)
    optimizer.zero_grad()
    loss = loss_of(windows[starts.chunk(ranks)[rank]])
    loss.backward()
    novatorch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    progress["steps"] = step
    if step % 100 == 0 or step == arguments.steps:
        if saving:
            saving.result()
        saving = checkpoint.async_save(state, checkpoint_id=arguments.folder)
        distributed.all_reduce(mean := loss.detach().float(), distributed.ReduceOp.AVG)
        if rank == 0:
            print(f"step {step}: loss {mean.item():.4f}", flush=True)
if saving:
    saving.result()
distributed.destroy_process_group()

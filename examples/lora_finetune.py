"""Fine-tune a model of `transformers` on one card: PEFT's adapters over INT4 weights.

novatorch run examples/lora_finetune.py TEXT FOLDER [--model NAME] [--context N] [--merge]
"""

import argparse
from pathlib import Path

import peft  # type: ignore[import-not-found]
import torch
import transformers

from novatorch.quant.transformers import PackedConfig

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--context", type=int, default=1024)
parser.add_argument("--rank", type=int, default=32)
parser.add_argument("--lr", type=float, default=2e-4)
parser.add_argument("--merge", action="store_true", help="save a whole model, not the adapter")
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
has_bfloat16 = device == "cuda" and torch.cuda.get_device_capability() >= (8, 0)
tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
ids = torch.tensor(tokenizer.encode(arguments.text.read_text("utf-8-sig")), device=device)
if len(ids) < arguments.context:
    parser.error(f"the text has {len(ids)} tokens, which is too few for a context of that length")
windows = ids.unfold(0, arguments.context, 1)

# Each weight is packed as it arrives, so the unpacked model never has to fit.
base = transformers.AutoModelForCausalLM.from_pretrained(
    arguments.model,
    dtype=torch.bfloat16 if has_bfloat16 else torch.float32,
    device_map=device,
    quantization_config=PackedConfig("int4"),
)
base.gradient_checkpointing_enable(offload=True)  # each layer's input waits in host memory
adapters = peft.LoraConfig(r=arguments.rank, target_modules="all-linear", task_type="CAUSAL_LM")
model = peft.get_peft_model(base, adapters).train()
trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.AdamW(trained, arguments.lr, state_bits=8)


@torch.compile
def loss_of(batch: torch.Tensor) -> torch.Tensor:
    """It returns no logits, so they are computed in chunks if memory is short."""
    with torch.autocast(device, torch.bfloat16, enabled=has_bfloat16):
        return model(batch, labels=batch, use_cache=False).loss


for step in range(1, arguments.steps + 1):
    optimizer.zero_grad()
    loss = loss_of(windows[torch.randint(len(windows), (1,), device=device)])
    loss.backward()
    torch.nn.utils.clip_grad_norm_(trained, 1.0)
    optimizer.step()
    if step % 10 == 0 or step in (1, arguments.steps):
        print(f"step {step}: loss {loss.item():.4f}", flush=True)

result = model.merge_and_unload().dequantize() if arguments.merge else model
result.save_pretrained(arguments.folder)
tokenizer.save_pretrained(arguments.folder)

"""What each of two ranks runs: Trainer with FSDP2, from the start and then from its checkpoint."""

import accelerate
import pytest
import torch
import transformers
from language_models import ROWS, language_model, with_adapters


def as_if_on_gpus(state, *arguments, initialise=accelerate.PartialState.__init__, **options):
    """accelerate shards only where it has found accelerators."""
    initialise(state, *arguments, **options)
    if state.distributed_type == accelerate.DistributedType.MULTI_CPU:
        state.distributed_type = accelerate.DistributedType.MULTI_GPU


accelerate.PartialState.__init__ = as_if_on_gpus


def train(make_model, checkpoint=None, **fsdp_config):
    settings = {"max_steps": 3, "learning_rate": 0.01, "logging_steps": 1, "save_steps": 2}
    arguments = transformers.TrainingArguments(
        make_model.__name__,
        use_cpu=True,
        disable_tqdm=True,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        fsdp=True,
        fsdp_config=fsdp_config,
        **settings,
    )
    trainer = transformers.Trainer(make_model(), arguments, train_dataset=ROWS)
    trainer.train(checkpoint)
    trainer.save_model("final")
    assert all(isinstance(p, torch.distributed.tensor.DTensor) for p in trainer.model.parameters())
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def tied_model():
    return language_model(tie_word_embeddings=True)


def adapted_model():
    return with_adapters(language_model())


LEAN = {"activation_checkpointing": True, "cpu_ram_efficient_loading": True}
for make_model, losses, options in [
    (tied_model, [3.8996, 3.7669, 3.6885], {"state_dict_type": "SHARDED_STATE_DICT", **LEAN}),
    (adapted_model, [3.9505, 3.8806, 3.8488], {}),
]:
    for checkpoint in None, f"{make_model.__name__}/checkpoint-2":
        assert train(make_model, checkpoint, **options) == pytest.approx(losses, rel=1e-3)

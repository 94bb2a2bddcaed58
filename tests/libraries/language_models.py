"""Tiny language models and their data, which are the same on PyTorch."""

import numpy as np
import peft
import torch
import transformers

IDS = torch.from_numpy(np.random.default_rng(0).integers(3, 50, (4, 8)))
ROWS = [{"input_ids": ids, "labels": ids} for ids in IDS.tolist()]


def filled(model):
    """A seed gives other numbers than in PyTorch, so NumPy draws the weights that are trained."""
    rng = np.random.default_rng(1)
    with torch.no_grad():
        for p in model.parameters():
            if p.requires_grad:
                p.copy_(torch.from_numpy(rng.normal(0, 0.3, tuple(p.shape))))
    return model


def language_model(kind="llama", **settings):
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
    config = transformers.AutoConfig.for_model(kind, **sizes, **heads, **settings)
    return filled(transformers.AutoModelForCausalLM.from_config(config))


def with_adapters(model):
    config = peft.LoraConfig(r=2, target_modules="all-linear", task_type="CAUSAL_LM")
    return filled(peft.get_peft_model(model, config))

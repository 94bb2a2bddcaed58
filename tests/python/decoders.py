"""Small decoders with random weights."""

import numpy as np

import novatorch
from novatorch import GPTConfig, llm

LLAMA = {"norm": "rms", "positions": "rotary", "feed_forward": "swiglu", "bias": False}
GEMMA = LLAMA | {
    "norm": "offset_rms",
    "feed_forward": "geglu",
    "num_kv_heads": 2,
    "head_dim": 24,
    "qk_norm": True,
    "post_norms": True,
    "attention_softcap": 3.0,
    "logit_softcap": 5.0,
    "embedding_scale": 2.0,
    "sliding_window": 9,
    "sliding_layers": [0],
}
EXPERTS = LLAMA | {"num_experts": 5, "experts_per_token": 2}


def random_model(sizes, settings):
    """Its weights are large enough for every part to sway the tokens."""
    novatorch.manual_seed(0)
    model = llm.LanguageModel(GPTConfig(*sizes, **settings, tie_embeddings=False)).eval()
    for name, parameter in model.named_parameters():
        spread = 1.5 / parameter.shape[-1] ** 0.5 if parameter.ndim > 1 else 0.2
        parameter.data.normal_(
            name.endswith("norm.weight") and model.config.norm != "offset_rms", spread
        )
    return model


def random_prompts(vocabulary, lengths):
    return [np.random.default_rng(n).integers(vocabulary, size=n).tolist() for n in lengths]

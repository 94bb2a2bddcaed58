"""Tiny, offline jobs of the libraries in requirements.txt, with the results of PyTorch 2.13.

They are ordinary PyTorch programs, and pass on PyTorch too. tests/install runs them after
`novatorch replace-torch`, in an environment that never had PyTorch, since one would hide faults.
"""

import diffusers
import lightning
import numpy as np
import peft
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelPruning

IDS = torch.from_numpy(np.random.default_rng(0).integers(3, 50, (4, 8)))
ROWS = [{"input_ids": ids, "labels": ids} for ids in IDS.tolist()]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def near(*values):
    return pytest.approx(list(values), rel=1e-3)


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


def train(model, checkpoint=None, **settings):
    settings |= {"max_steps": 3, "learning_rate": 0.01, "logging_steps": 1, "save_steps": 2}
    arguments = transformers.TrainingArguments("out", use_cpu=True, **settings)
    trainer = transformers.Trainer(model, arguments, train_dataset=ROWS)
    trainer.train(checkpoint)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize("checkpoint_activations", [False, True])
def test_trainer_trains_a_mixture_of_experts(checkpoint_activations):
    model = language_model("mixtral", num_local_experts=4)
    losses = train(model, gradient_checkpointing=checkpoint_activations)
    assert losses == near(4.1882, 3.9899, 3.8665)


def test_a_lora_adapter_is_trained_resumed_and_merged():
    config = peft.LoraConfig(r=2, target_modules="all-linear", task_type="CAUSAL_LM")
    for checkpoint in None, "out/checkpoint-2":
        model = filled(peft.get_peft_model(language_model(), config))
        assert train(model, checkpoint) == near(3.9505, 3.8806, 3.8488)
    model.save_pretrained("adapter")
    merged = peft.PeftModel.from_pretrained(language_model(), "adapter").merge_and_unload()
    torch.testing.assert_close(merged(IDS).logits, model(IDS).logits, rtol=1e-4, atol=1e-4)


def test_every_way_to_generate_agrees():
    language_model().save_pretrained("model")
    model = transformers.AutoModelForCausalLM.from_pretrained("model", device_map="auto")
    for way in {}, {"cache_implementation": "static"}, {"assistant_model": language_model()}:
        assert model.generate(IDS[:1], max_new_tokens=4, **way)[0, 8:].tolist() == [36, 38, 41, 38]


def test_a_diffusion_model_samples():
    blocks = {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["UpBlock2D"]}
    net = filled(diffusers.UNet2DModel(8, block_out_channels=[8], norm_num_groups=2, **blocks))
    scheduler, x = diffusers.DDIMScheduler(50), torch.linspace(-1, 1, 192).view(1, 3, 8, 8)
    scheduler.set_timesteps(3)
    for time in scheduler.timesteps:
        x = scheduler.step(net(x, time).sample, time, x).prev_sample
    assert [x.mean().item(), x.std().item()] == near(-0.069867, 0.70596)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = filled(torch.nn.Linear(8, 1))
        self.example_input_array = torch.ones(1, 8)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch, index):
        loss = (self(batch / 50) - 1).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)


def test_lightning_fits_prunes_and_profiles():
    pruning = ModelPruning("l1_unstructured", parameter_names=["weight"], amount=1)
    trainer = lightning.Trainer(
        max_epochs=3, accelerator="cpu", callbacks=[pruning], profiler="pytorch"
    )
    trainer.fit(Regression(), torch.utils.data.DataLoader(IDS.float(), batch_size=2))
    assert [trainer.callback_metrics["loss"].item()] == near(0.3274)

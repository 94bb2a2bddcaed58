"""Tiny, offline jobs of the libraries in requirements.txt, with the results of PyTorch 2.13.

They are ordinary PyTorch programs, and pass on PyTorch too. tests/install runs them after
`novatorch replace-torch`, in an environment that never had PyTorch, since one would hide faults.
"""

import runpy
import subprocess
import sys
from pathlib import Path

import diffusers
import lightning
import peft
import pytest
import tokenizers
import torch
import transformers
from language_models import IDS, ROWS, filled, language_model, with_adapters
from lightning.pytorch.callbacks import ModelPruning


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def near(*values):
    return pytest.approx(list(values), rel=1e-3)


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
    for checkpoint in None, "out/checkpoint-2":
        model = with_adapters(language_model())
        assert train(model, checkpoint) == near(3.9505, 3.8806, 3.8488)
    model.save_pretrained("adapter")
    merged = peft.PeftModel.from_pretrained(language_model(), "adapter").merge_and_unload()
    torch.testing.assert_close(merged(IDS).logits, model(IDS).logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "kind, expected", [("FourierFT", -0.17127), ("Vera", 0.01796), ("RandLora", -0.40281)]
)
def test_an_adapter_rebuilds_its_random_parts_from_a_seed(kind, expected):
    settings = {"n_frequency": 20} if kind == "FourierFT" else {"r": 4, "save_projection": False}
    config = getattr(peft, kind + "Config")(target_modules=["o_proj"], **settings)
    model = filled(peft.get_peft_model(language_model(), config))
    assert [model(IDS).logits[0, -1, 0].item()] == near(expected)


def test_trainer_shards_over_two_ranks():
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    subprocess.run([*launcher, Path(__file__).with_name("sharded_job.py")], check=True, timeout=300)


needs_novatorch = pytest.mark.skipif("novatorch" not in torch.__version__, reason="it is our own")


@needs_novatorch
def test_the_example_of_adapters_learns_a_text(monkeypatch, capsys):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "c": 2}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("base")
    language_model().save_pretrained("base")
    Path("text").write_text("a b c " * 20)
    options = "--model=base --context=12 --steps=20 --lr=0.03 --rank=4 --merge"
    monkeypatch.setattr(sys, "argv", ["", "text", "tuned", *options.split()])
    runpy.run_path(Path(__file__).parents[2] / "examples/lora_finetune.py")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    ids, tuned = (
        torch.tensor([[0, 1, 2] * 4]),
        transformers.LlamaForCausalLM.from_pretrained("tuned"),
    )
    assert tuned(ids, labels=ids).loss < 1.05 * losses[-1] < 0.9 * losses[0]
    assert "quantization_config" not in Path("tuned/config.json").read_text()


@needs_novatorch
def test_an_adapter_trains_over_a_model_that_is_quantized_as_it_loads():
    from novatorch import quant
    from novatorch.quant.transformers import PackedConfig

    def load(folder, **options):
        return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)

    language_model().save_pretrained("plain")
    base = load("plain", quantization_config=PackedConfig("int4"))
    assert sum(isinstance(m, quant.QuantizedLinear) for m in base.modules()) == 14
    base.save_pretrained("packed")
    for twin in load("packed"), quant.quantize(language_model(), "int4", skip="lm_head"):
        torch.testing.assert_close(twin.state_dict(), base.state_dict(), rtol=0, atol=0)

    model, unpacked = with_adapters(base), with_adapters(quant.dequantize(load("packed")))
    model.gradient_checkpointing_enable(offload=True)
    assert train(model) == near(*train(unpacked))
    adapted = model.eval()(IDS).logits
    model.merge_and_unload().save_pretrained("merged")
    torch.testing.assert_close(load("merged")(IDS).logits, adapted, rtol=1e-4, atol=1e-4)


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

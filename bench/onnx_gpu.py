"""Take ResNet-50 and BERT-base to a C program, and time it against the compiled Python models.

    novatorch run bench/onnx_gpu.py build/c/examples/c/run_onnx

Each model is exported and deployed, and the program runs with NVRTC and NVIDIA's libraries switched
off. Both sides take the same batch under bfloat16 autocast, and a time is the mean of 200 runs.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import timm
import transformers

import novatorch
from novatorch import Tensor, nn, safetensors

BATCH, RUNS = 32, 200


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor) -> Any:
        return self.net(ids, mask).last_hidden_state


def in_python(model: nn.Module, inputs: dict[str, Tensor]) -> tuple[float, Tensor]:
    compiled, batch = novatorch.compile(model.cuda()), [x.cuda() for x in inputs.values()]
    with novatorch.no_grad(), novatorch.autocast("cuda", novatorch.bfloat16):
        for _ in range(3):  # The first rounds compile and autotune.
            novatorch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(RUNS):
                result = compiled(*batch)
            novatorch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / RUNS, result.float().cpu()


def in_c(model: nn.Module, inputs: dict[str, Tensor], folder: Path) -> tuple[float, float, Tensor]:
    """Returns the seconds to the first result, the milliseconds of a run, and the result."""
    file, given, got = (str(folder / name) for name in ("model.onnx", "inputs", "outputs"))
    names: Any = {"input_names": list(inputs), "output_names": ["y"]}
    novatorch.onnx.export(model, tuple(inputs.values()), file, **names)
    safetensors.save_file(inputs, given)
    common = [file, "--inputs", given, "--autocast", "bfloat16"]
    subprocess.run([sys.executable, "-m", "novatorch", "deploy", *common], check=True)
    driver_only = {"NOVATORCH_NVRTC": "0", "NOVATORCH_CACHE_DIR": str(folder / "cache")}
    command = [sys.argv[1], *common, "--outputs", got, "--repeat", str(RUNS)]
    env, start = os.environ | driver_only | {"NOVATORCH_VENDOR": "0"}, time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as program:
        seconds, lines = zip(
            *((time.perf_counter() - start, line) for line in program.stdout or ()), strict=True
        )
    return seconds[0], float(lines[-1].split()[0]), safetensors.load_file(got)["y"].float()


def compare(name: str, model: nn.Module, **inputs: Tensor) -> None:
    with tempfile.TemporaryDirectory() as folder:
        first, from_c, got = in_c(model.eval(), inputs, Path(folder))
    from_python, want = in_python(model, inputs)
    print(
        f"{name}: first result after {first:.2f} s; {from_c:.3f} ms from C, {from_python:.3f} ms "
        f"from Python; the results differ by {((got - want).norm() / want.norm()).item():.1%}",
        flush=True,
    )


if __name__ == "__main__":
    compare("ResNet-50", timm.create_model("resnet50"), x=novatorch.randn(BATCH, 3, 224, 224))
    padding = novatorch.arange(128) < novatorch.randint(64, 129, (BATCH, 1))
    compare("BERT-base", Bert(), ids=novatorch.randint(30522, (BATCH, 128)), mask=padding.long())

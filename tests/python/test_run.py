"""`novatorch run`: each test is a program that was written for PyTorch."""

import importlib.util
import json
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import textwrap

import pytest

import novatorch
from novatorch import cli


@pytest.fixture
def run(tmp_path):
    """Saves a program as app/main.py and runs it."""

    def run(source, *command_line, status=0):
        (tmp_path / "app").mkdir(exist_ok=True)
        (tmp_path / "app" / "main.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "-m", "novatorch", "run", *(command_line or ["app/main.py"])]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result

    return run


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


def test_compile_gives_one_graph_for_a_step_and_the_same_weights(run):
    source = """
        import json, torch
        from torch import nn
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
        optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.randn(3, 4)
        for _ in range(3):
            optimizer.zero_grad()
            nn.MSELoss()(model(x), x).backward()
            optimizer.step()
        print(torch.compiler.explain().count("runs: 3"))
        print(json.dumps({key: round(x.sum().item(), 4) for key, x in model.state_dict().items()}))
    """
    eager = run(source).stdout.splitlines()
    assert eager[0] == "0"
    assert run(source, "--compile", "app/main.py").stdout.splitlines() == ["1", eager[1]]


def test_it_acts_as_python_does(run, tmp_path):
    source = (
        "import json, sys; print(json.dumps([__name__, sys.argv[1:], sys.path[0]])); sys.exit(7)"
    )
    arguments = ["--help", "--", "-m", "a b"]
    for start, folder in (["app/main.py"], tmp_path / "app"), (["-m", "app.main"], tmp_path):
        assert json.loads(run(source, *start, *arguments, status=7).stdout) == [
            "__main__",
            arguments,
            str(folder.resolve()),
        ]


def test_torch_is_novatorch_in_child_processes_too(run):
    source = """
        import pickle, subprocess, sys
        import torch.nn.functional as F
        import torch.multiprocessing as mp
        from torch.optim.lr_scheduler import StepLR
        from torch.distributions.normal import Normal
        import novatorch, torch

        def check(index):
            assert torch.nn is novatorch.nn and F is novatorch.nn.functional
            assert StepLR is novatorch.optim.lr_scheduler.StepLR
            assert Normal is novatorch.distributions.Normal
            assert F.__name__ == F.__spec__.name == "novatorch.nn.functional"
            assert torch.__version__ == "2.13.0+novatorch" and torch.__version__ > "2.9"
            assert novatorch.__version__ == novatorch._C.VERSION
            assert torch.__name__ == novatorch.__name__ == "novatorch"
            assert torch.distributions is novatorch.distributions and torch.add is novatorch.add
            assert pickle.loads(pickle.dumps([torch, novatorch])) == [torch, novatorch]
            torch.patched = index
            assert novatorch.patched == index
            del novatorch.patched
            assert not hasattr(torch, "patched")
            print("checked", flush=True)

        if __name__ == "__main__":
            check(0)
            mp.spawn(check)
            subprocess.run([sys.executable, "-c", "import torch; print(torch.__version__)"])
    """
    assert run(source).stdout.split() == ["checked", "checked", "2.13.0+novatorch"]
    assert novatorch.__version__ == novatorch._C.VERSION


@needs("PIL")
def test_torchvision_is_novatorch_vision(run):
    source = """
        from torchvision import datasets
        import torchvision.transforms as T, novatorch
        assert T is novatorch.vision.transforms and datasets is novatorch.vision.datasets
    """
    run(source)


@pytest.mark.parametrize("package", ["torch", "novatorch"])
def test_deep_import_paths_work_and_hide_no_function(run, package):
    source = """
        from torch.autograd.gradcheck import gradcheck
        from torch.cuda.amp.autocast_mode import autocast
        from torch.distributions.dirichlet import Dirichlet
        from torch.nn.modules.pixelshuffle import PixelShuffle
        from torch.nn.parallel.data_parallel import DataParallel
        from torch.nn.utils.weight_norm import weight_norm
        import torch.optim.adamw
        assert torch.optim.adamw.AdamW is torch.optim.AdamW
        assert torch.autograd.gradcheck is gradcheck and torch.nn.utils.weight_norm is weight_norm
        nvtx = torch.cuda.nvtx
        assert [nvtx.range_push("a"), nvtx.range_pop(), nvtx.range_pop()] == [0, 0, -1]
        assert torch.nn.utils.skip_init(torch.nn.Linear, 2, 3).weight.is_cpu
    """
    run(source.replace("torch", package))


def test_a_missing_name_is_explained(run):
    source = """
        import torch
        for line in "torch.nn.Linea", "from torch.optim import Adamw", "import torch.distribution":
            try:
                exec(line)
            except (AttributeError, ImportError) as error:
                print(type(error).__name__, error)
    """
    lines = run(source).stdout.splitlines()
    assert all("novatorch does not have" in line for line in lines)
    assert [(line.split()[0], line.split()[-1]) for line in lines] == [
        ("AttributeError", "novatorch.nn.Linear."),
        ("ModuleNotFoundError", "novatorch.optim.AdamW."),
        ("ModuleNotFoundError", "novatorch.distributions."),
    ]
    with pytest.raises(AttributeError, match=r"even if PyTorch does\.$"):
        _ = novatorch.exponents
    with pytest.raises(AttributeError, match=r"nearest.*functional\.softmax"):
        _ = novatorch.nn.functional.soft_max


def test_the_last_line_names_what_a_lazy_import_hid(run):
    source = """
        try:
            from torch.nn import Nonesuch
        except ImportError as error:
            raise ModuleNotFoundError("Could not import Trainer") from error
    """
    assert "novatorch.nn.Nonesuch" in run(source, status=1).stderr.splitlines()[-1]


def test_the_metadata_and_probes_describe_novatorch(run):
    source = """
        from importlib.metadata import packages_distributions, version
        from importlib.util import find_spec
        import os, torch, torchvision
        assert version("torch") == torch.__version__
        assert version("torchvision") == torchvision.__version__
        assert "torch" in packages_distributions()["torch"]
        assert find_spec("torch.nn.utils.prune") and find_spec("torch.nonesuch") is None
        assert os.environ["USE_HUB_KERNELS"] == "NO"
    """
    run(source)


def install(folder, name, files):
    files = files | {f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\nSummary: torch"}
    files[f"{name}-1.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    for path, text in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)


def test_a_package_that_links_pytorch_counts_as_absent(run, tmp_path, monkeypatch):
    for name, needed in ("linked", "libtorch_cpu.so"), ("free", "libm.so"):
        install(tmp_path, name, {f"{name}/__init__.py": "", f"{name}/ops.so": f"\0{needed}\0"})
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    source = "from importlib.util import find_spec as f; print(f('linked'), f('free').name)"
    assert run(source).stdout.split()[-3:] == ["customised", "None", "free"]


def test_replace_torch_gives_plain_python_torch_and_torchrun(tmp_path, monkeypatch):
    site, scripts = tmp_path / "site", tmp_path / "bin"
    site.mkdir(), scripts.mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(sysconfig, "get_path", {"purelib": str(site), "scripts": str(scripts)}.get)
        patch.setattr("novatorch.cli.replace_torch._refuse_another", lambda package: None)
        assert cli.main(["replace-torch"]) == 0
    (tmp_path / "app.py").write_text(
        "import os, torch; print(torch.__version__, os.environ['RANK'])"
    )
    command = [shutil.which("torchrun", path=scripts), "app.py"]
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.split() == ["2.13.0+novatorch", "0"]


def test_the_program_does_not_outlive_the_command():
    program = "import time; print(1, flush=True); time.sleep(600)"
    command = [sys.executable, "-m", "novatorch", "run", "-c", program]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"1"
        process.kill()
        assert process.communicate(timeout=30)[0] == b""


def test_replace_torch_refuses_beside_pytorch(tmp_path, monkeypatch, capsys):
    install(tmp_path, "torch", {"torch/__init__.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    assert cli.main(["replace-torch"]) == 1
    assert f"torch 1 is installed in {tmp_path}" in capsys.readouterr().err


@needs("einops")
def test_einops(run):
    source = """
        import torch
        from einops import einsum, rearrange, reduce, repeat
        from einops.layers.torch import Rearrange
        x = torch.arange(6.0, requires_grad=True)
        y = repeat(Rearrange("(a b) -> b a", a=2)(x), "b a -> b a c", c=2)
        z = reduce(rearrange([y, y], "n b a c -> b (a c n)"), "b k -> b", "max")
        einsum(z, z, "b, b ->").backward()
        print(x.grad.tolist())
    """
    assert json.loads(run(source).stdout) == [0, 0, 0, 6, 8, 10]


@needs("safetensors")
def test_the_safetensors_library(run):
    source = """
        import torch
        from safetensors import safe_open
        from safetensors.torch import load, load_file, load_model, save, save_file, save_model
        state = {"a": torch.randn(3, 3).bfloat16(), "b": torch.arange(5), "c": torch.rand(3)}
        save_file(state, "x")
        for loaded in load_file("x"), load(save(state)):
            assert all(torch.equal(loaded[name], state[name]) for name in state)
        with safe_open("x", "pt") as file:
            assert torch.equal(file.get_slice("a")[1:], state["a"][1:])
        tied = torch.nn.Sequential(*[torch.nn.Linear(2, 2)] * 2)
        save_model(tied, "y")
        assert len(load_file("y")) == 2 and not any(load_model(tied, "y"))
    """
    run(source)


def test_tensorboard(run, tmp_path):
    source = """
        import torch
        from torch.utils.tensorboard import SummaryWriter
        x = torch.rand(3, 4, 4, requires_grad=True)
        with SummaryWriter(log_dir="logs") as writer:
            writer.add_scalar("my loss", x.bfloat16().sum(), 1)
            writer.add_histogram("my weights", values=x, global_step=1)
            from torch.utils.tensorboard.summary import hparams
            for part in hparams({"my_rate": 0.1}, {"score": -1}):
                writer._get_file_writer().add_summary(part)
    """
    run(source)
    (events,) = (tmp_path / "logs").iterdir()
    assert all(name in events.read_bytes() for name in (b"my_loss", b"my_weights", b"my_rate"))


def test_tensors_name_torch_as_their_module_but_not_in_pickles(run):
    source = """
        import pickle, torch
        values = torch.ones(1), torch.nn.Parameter(torch.ones(1))
        assert [type(x).__module__.split(".")[0] for x in values] == ["torch", "torch"]
        print(pickle.dumps(values).hex())
    """
    values = pickle.loads(bytes.fromhex(run(source).stdout))
    assert [type(x) for x in values] == [novatorch.Tensor, novatorch.nn.Parameter]

"""`novatorch train` and the examples that do the same."""

import gzip
import json
import math
import re
import subprocess
import sys
import unicodedata
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

import novatorch
from novatorch import GPT, GPTConfig, safetensors
from novatorch.cli import CommandError, main
from novatorch.cli.train import recipe, text
from novatorch.cli.train.corpus import Corpus
from novatorch.cli.train.trainer import Trainer

WESTERN = "“Déjà vu,” said the quick brown fox to the lazy dog.\n" * 20
WORLD = "Съешь ещё 这些 naïve 😀 ψωμί\n" * 30
CPU = novatorch.device("cpu")


@pytest.fixture
def story(tmp_path, monkeypatch):
    """A text to train on, with a default model that is small enough for a test."""
    model = replace(recipe._ON_CPU.model, max_seq_len=16, d_model=32, num_heads=2, num_layers=1)
    for name in "_ON_CPU", "_ON_GPU":
        monkeypatch.setattr(recipe, name, replace(recipe._ON_CPU, model=model, batch=8, lr=1e-2))
    monkeypatch.chdir(tmp_path)
    Path("story.txt").write_text(WORLD, encoding="utf-16")
    return "story.txt"


def test_a_run_learns_saves_and_is_never_overwritten(story, device, capsys):
    command = ["train", story, "--steps", "40", "--device", device, "--out", "my run"]
    assert main(command) == 0
    output = capsys.readouterr().out
    assert output.startswith(f"device: {device}")
    best = float(re.search(r"best validation loss ([\d.]+)", output)[1])
    assert best == min(map(float, re.findall(r", validation loss ([\d.]+)", output))) < 1.5

    folder = Path("my run")
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert list(json.loads(files["vocab.json"])) == sorted(set(WORLD))
    model = GPT(GPTConfig(**json.loads(files["config.json"])))
    model.load_state_dict(safetensors.load_file(folder / "model.safetensors"))
    windows = Corpus(WORLD, CPU).validation_windows(256, 16)
    assert model.compute_loss(model(windows[:, :-1]), windows[:, 1:]).item() == pytest.approx(
        best, abs=0.02
    )

    assert main(command) == 1
    assert "never overwritten" in capsys.readouterr().err
    assert files == {path.name: path.read_bytes() for path in folder.iterdir()}


def test_with_no_arguments_each_run_gets_a_folder(story, capsys):
    for _ in range(2):
        assert main(["train", "--steps", "1", "--device", "cpu", "--dtype", "float16"]) == 0
    assert "the help of Python" in capsys.readouterr().out
    assert len(list(Path("runs").glob("*/model.safetensors"))) == 2


def test_an_unusable_card_is_reported(story, monkeypatch, capsys):
    monkeypatch.setattr(novatorch._C, "_cuda_problem", lambda: "no NVRTC; install it")
    monkeypatch.setattr(novatorch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(novatorch.cuda, "device_count", lambda: 0)
    assert main(["train", story, "--steps", "1"]) == 0
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert first.startswith("device: cpu") and "no NVRTC; install it" in second
    assert main(["train", story, "--device", "cuda"]) == 1
    assert "no NVRTC; install it" in capsys.readouterr().err


def test_a_run_that_diverges_says_so_and_frees_its_folder(story, monkeypatch, capsys):
    monkeypatch.setattr(Trainer, "validation_loss", lambda self: math.nan)
    assert main(["train", story, "--steps", "2", "--device", "cpu", "--out", "run"]) == 1
    assert "step 2" in capsys.readouterr().err
    assert list(Path("run").iterdir()) == []


@pytest.mark.parametrize("left", ["{}", "", json.dumps(asdict(novatorch.GPTConfig()))])
def test_a_run_takes_over_from_one_that_was_killed_before_its_first_checkpoint(story, left):
    Path("run").mkdir()
    for name in "config.json", "vocab.json":
        Path("run", name).write_text(left)
    status = main(["train", story, "--steps", "1", "--device", "cpu", "--out", "run"])
    if left == "{}":  # the files of some other program
        assert (status, Path("run/config.json").read_text()) == (1, left)
    else:
        assert status == 0 and novatorch.llm.load("run", "cpu").config.d_model == 32


def test_the_batch_is_halved_when_memory_runs_out(story, monkeypatch, capsys):
    backward = Trainer._backward

    def with_little_memory(self, windows):
        if len(windows) > 2:
            raise novatorch.cuda.OutOfMemoryError("no room")
        return backward(self, windows)

    monkeypatch.setattr(Trainer, "_backward", with_little_memory)
    assert main(["train", story, "--steps", "1", "--device", "cpu"]) == 0
    assert "the batch is now 2" in capsys.readouterr().err


def test_steps_fit_the_text_and_the_batch_fits_the_memory():
    steps = [
        recipe.choose_recipe(Corpus(WESTERN * times, CPU), CPU, None).steps
        for times in (1, 10, 1000)
    ]
    assert recipe.MIN_STEPS == steps[0] < steps[1] < steps[2] <= recipe._ON_CPU.steps
    batches = [recipe.batch_that_fits(recipe._ON_GPU.model, 64, gib << 30) for gib in (80, 2, 0)]
    assert batches == [64, 32, 1]


SAVED_AS = {
    **{
        encoding: WORLD.encode(encoding)
        for encoding in (
            "utf-8",
            "utf-8-sig",
            "utf-16",
            "utf-16-le",
            "utf-16-be",
            "utf-32",
            "utf-32-be",
        )
    },
    "crlf": WORLD.replace("\n", "\r\n").encode("utf-16"),
    "cr": WORLD.replace("\n", "\r").encode(),
    "decomposed": unicodedata.normalize("NFD", WORLD).encode(),
    "dos-end": WORLD.encode() + b"\x1a",
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_way_to_save_a_text_reads_alike(name, tmp_path):
    (tmp_path / "x").write_bytes(SAVED_AS[name])
    assert text.read_text(tmp_path / "x") == WORLD


@pytest.mark.parametrize("extra", ["", ".", "é"])
@pytest.mark.parametrize("every", [1, 5])
def test_a_few_nuls_do_not_make_a_text_utf_16(every, extra, tmp_path):
    line = "The quick brown fox jumps over the lazy dog, and then runs far into the woods again."
    lines = (line[: 60 + i % 20] + ("\n" if i % every else "\0\n") for i in range(500))
    (tmp_path / "x").write_text(written := "".join(lines) + extra, encoding="utf-8")
    assert text.read_text(tmp_path / "x") == written


@pytest.mark.parametrize("character", "é°£—€Ãñµ©")
def test_utf_8_with_one_odd_character_is_not_windows_1252(character, tmp_path):
    written = text.builtin_text()[:700]
    for place in range(0, 700, 50):
        (tmp_path / "x").write_text(
            edited := written[:place] + character + written[place:], "utf-8"
        )
        assert text.read_text(tmp_path / "x") == edited


def test_older_encodings_are_never_guessed_in_silence(tmp_path, capsys):
    path, russian = tmp_path / "x", "Съешь ещё этих булок.\n" * 30
    path.write_text(WESTERN, encoding="cp1252")
    assert text.read_text(path) == WESTERN
    assert "Windows-1252" in capsys.readouterr().err
    path.write_text(russian, encoding="cp1251")
    with pytest.raises(CommandError, match="--encoding"):
        text.read_text(path)
    assert text.read_text(path, "cp1251") == russian


REFUSED = {
    "empty": b"\xef\xbb\xbf \r\n",
    "too short": b"Hello.",
    "binary": np.random.default_rng(0).bytes(4000),
    "not in UTF-8": gzip.compress(WORLD.encode()),
    "damaged": WORLD.encode() + "😀".encode()[:2],
    "over the limit": bytes(5001),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_no_text_gets_a_clear_error(message, story, monkeypatch, capsys):
    monkeypatch.setattr(text, "MAX_BYTES", 5000)
    Path(story).write_bytes(REFUSED[message])
    assert main(["train", story, "--device", "cpu"]) == 1
    assert re.match(f"novatorch train: story.txt is .*{message}", capsys.readouterr().err)
    assert not Path("runs").exists()


def test_the_package_runs_as_a_program():
    result = subprocess.run(
        [sys.executable, "-m", "novatorch", "train", "absent.txt"], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "cannot read absent.txt" in result.stderr and "Traceback" not in result.stderr


def test_the_example_learns(tmp_path):
    (tmp_path / "x").write_text(WESTERN * 3, encoding="utf-8")
    example = Path(__file__).parents[2] / "examples" / "gpt_lm.py"
    output = subprocess.check_output(
        [sys.executable, "-X", "utf8", example, tmp_path / "x", "8"], encoding="utf-8"
    )
    assert float(re.search(r"validation loss ([\d.]+)", output)[1]) < math.log(len(set(WESTERN)))


def test_generate_takes_the_folder_of_a_run(story, capsys):
    assert main(["train", story, "--steps", "1", "--device", "cpu", "--out", "run"]) == 0
    capsys.readouterr()
    for count in 5, 40:  # within the context, and past it
        assert main(["generate", "run", "ещё", f"--max-new-tokens={count}", "--device=cpu"]) == 0
        assert len(capsys.readouterr().out) == len("ещё\n") + count
    assert main(["generate", "run", "Z"]) == 1
    assert "had no 'Z'" in capsys.readouterr().err

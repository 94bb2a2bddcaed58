"""`novatorch train` loses no run: signals, kills, bad losses, full disks, and --resume."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import novatorch
from jobs import needs_mpi
from novatorch import safetensors
from novatorch.cli import main
from novatorch.cli.train import checkpoint, folder, loop
from novatorch.cli.train.trainer import Trainer
from small_training import KILLED, STORY, make_small

PROGRAM = Path(__file__).with_name("small_training.py")
FORMAT_1 = Path(__file__).parents[1] / "data" / "train-format-1"
TRAIN = ["train", "story.txt", "--steps=40", "--deterministic"]


@pytest.fixture(autouse=True)
def story(tmp_path, monkeypatch):
    make_small(monkeypatch.setattr)
    monkeypatch.chdir(tmp_path)
    Path("story.txt").write_text(STORY, encoding="utf-8")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    yield
    signal.signal(signal.SIGINT, before)
    novatorch.use_deterministic_algorithms(False)


def contents(run):
    return {path.name: path.read_bytes() for path in Path(run).iterdir()}


def saved_step(run="run"):
    return checkpoint.read(Path(run, folder.CHECKPOINT)).step


def after_step(monkeypatch, number, action):
    """`action(trainer, loss)` runs once, and gives the loss of that step."""
    step, actions = Trainer.step, [action]

    def step_and_act(self):
        loss = step(self)
        return actions.pop()(self, loss) if self.steps_done == number and actions else loss

    monkeypatch.setattr(Trainer, "step", step_and_act)


def sending(number):
    return lambda trainer, loss: (signal.raise_signal(number), loss)[1]


@pytest.fixture
def stopped(monkeypatch, capsys):
    """The folder `run`, stopped after step 13."""
    after_step(monkeypatch, 13, sending(signal.SIGTERM))
    assert main([*TRAIN, "--device=cpu", "--out=run"]) == 128 + signal.SIGTERM
    assert "step 13 is saved, and `novatorch train --resume run`" in capsys.readouterr().err


def run_apart(*arguments, signals="", launcher=()):
    return subprocess.run(
        [sys.executable, *launcher, PROGRAM, signals, *arguments], capture_output=True, text=True
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_run_that_is_stopped_and_killed_ends_like_an_unbroken_one(device, dtype):
    start = [*TRAIN, f"--device={device}", f"--dtype={dtype}"]
    unbroken = run_apart(*start, "--out=unbroken")
    assert unbroken.returncode == 0, unbroken.stderr
    assert run_apart(*start, "--out=run", signals="SIGKILL@3").returncode == KILLED
    # The last kill comes after better weights were saved than the checkpoint knows of.
    endings = ("INT", 7, 130, 7), ("TERM", 10, 143, 10), ("KILL", 33, KILLED, 10)
    for name, at, status, kept in endings:
        result = run_apart("train", "--resume", "run", signals=f"SIG{name}@{at}")
        assert (result.returncode, saved_step()) == (status, kept), result.stderr
        assert "Traceback" not in result.stderr
    resumed = run_apart("train", "--resume", "run")
    assert "resumed after step 10" in resumed.stdout
    assert contents("run") == contents("unbroken")
    assert resumed.stdout.partition("\n\n")[2] == unbroken.stdout.partition("\n\n")[2] != ""


def test_a_run_in_float8_stays_so_when_it_is_resumed(monkeypatch):
    start = [*TRAIN, "--device=cpu", "--steps=6"]
    assert main([*start, "--out=plain"]) == main([*start, "--float8", "--out=unbroken"]) == 0
    after_step(monkeypatch, 3, sending(signal.SIGTERM))
    assert main([*start, "--float8", "--out=run"]) == 128 + signal.SIGTERM
    assert main(["train", "--resume=run"]) == 0
    assert contents("run") == contents("unbroken")
    assert contents("run")[folder.WEIGHTS] != contents("plain")[folder.WEIGHTS]


@needs_mpi
def test_ranks_stop_together_and_go_on_bit_for_bit():
    ranks, start = ["-m", "novatorch", "run", "--nproc=2"], [*TRAIN, "--device=cpu"]
    assert run_apart(*start, "--out=unbroken", launcher=ranks).returncode == 0
    result = run_apart(*start, "--out=run", signals="SIGTERM@13", launcher=ranks)
    assert (result.returncode, saved_step()) == (143, 20), result.stderr
    assert run_apart("train", "--resume=run", launcher=ranks).returncode == 0
    assert contents("run") == contents("unbroken")


@pytest.mark.parametrize(("seconds", "kept"), [(math.inf, 20), (0, 24)])
def test_checkpoints_follow_validations_and_the_clock(seconds, kept, monkeypatch):
    monkeypatch.setattr(loop, "SAVING_SHARE", math.inf)
    monkeypatch.setattr(loop, "STEPS_BETWEEN_LOOKS", 4)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", seconds)
    after_step(monkeypatch, 27, lambda trainer, loss: sys.exit())
    with pytest.raises(SystemExit):
        main([*TRAIN, "--device=cpu", "--out=run"])
    assert saved_step() == kept


@pytest.mark.parametrize(
    "words",
    [
        "--resume run/checkpoint.safetensors",
        "--out run --resume",
        "--out run --resume story.txt",
        "story.txt --steps 40 --deterministic --device cpu --out run --resume",
    ],
)
def test_the_ways_to_name_a_run(stopped, words):
    assert main(["train", *words.split()]) == 0
    assert saved_step() == 40


def test_with_no_folder_the_latest_run_goes_on(stopped, capsys):
    assert main(["train", "--resume"]) == 1
    assert "no run under runs/" in capsys.readouterr().err
    for name in "runs/new", "runs/old":
        shutil.copytree("run", name)
    os.utime("runs/old/checkpoint.safetensors", (0, 0))
    assert main(["train", "--resume"]) == 0
    assert (saved_step("runs/new"), saved_step("runs/old")) == (40, 13)


def test_a_finished_run_is_left_alone_unless_it_gets_more_steps():
    assert main([*TRAIN, "--device=cpu", "--out=run"]) == 0
    finished = contents("run")
    assert main(["train", "--resume=run"]) == 0 and contents("run") == finished
    assert main(["train", "--resume=run", "--steps=45"]) == 0 and saved_step() == 45


def test_the_text_may_move_and_be_saved_another_way(stopped, capsys):
    Path("story.txt").unlink()
    assert main(["train", "--resume=run"]) == 1
    assert "pass it as TEXT" in capsys.readouterr().err
    Path("книга.txt").write_text(STORY, encoding="utf-16", newline="\r\n")
    assert main(["train", "книга.txt", "--resume", Path("run").rename("пробег 1").name]) == 0


def edit_config(**changes):
    path = Path("run/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_checkpoint(drop="", **changes):
    path = "run/checkpoint.safetensors"
    tensors = {name: x for name, x in safetensors.load_file(path).items() if name != drop}
    safetensors.save_file(tensors, path, safetensors.safe_open(path).metadata() | changes)


REFUSALS = {
    "has changed since": (lambda: Path("story.txt").write_text(STORY[::-1], "utf-8"), []),
    "another text": (lambda: Path("other.txt").write_text(STORY * 2, "utf-8"), ["other.txt"]),
    "describes one with 1 layers, 2 heads, width 64": (lambda: edit_config(d_model=64), []),
    "cannot change": (lambda: None, ["--seed=1"]),
    "already taken 13": (lambda: None, ["--steps=12"]),
    "leave out --out": (lambda: None, ["--out=other"]),
    "upgrade novatorch": (lambda: edit_checkpoint(novatorch_train_format="999"), []),
    "lacks 'recipe'": (lambda: edit_checkpoint(novatorch_train_state="{}"), []),
    "lacks 'model.final_norm.weight'": (
        lambda: edit_checkpoint(drop="model.final_norm.weight"),
        [],
    ),
    "cut short": (lambda: os.truncate("run/checkpoint.safetensors", 9999), []),
    "move it away": (lambda: os.truncate("run/model.safetensors", 99), []),
    "nothing to resume": (lambda: os.remove("run/checkpoint.safetensors"), []),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_does_not_fit_the_run_is_refused(stopped, message, capsys):
    change, words = REFUSALS[message]
    change()
    before = contents("run")
    assert main(["train", *words, "--resume=run"]) == 1
    assert message in capsys.readouterr().err and contents("run") == before


def test_the_model_of_another_kind_of_device_is_refused(stopped, capsys):
    path = Path("run", folder.CHECKPOINT)
    state = safetensors.safe_open(path).metadata()["novatorch_train_state"]
    edit_checkpoint(novatorch_train_state=state.replace('"cpu"', '"cuda"'))
    assert main(["train", "--resume=run", "--device=cpu"]) == 1
    assert "cannot resume with another model" in capsys.readouterr().err


def test_one_process_trains_in_a_folder_and_clears_what_a_kill_left(stopped, capsys):
    with folder.resumed_run(Path("run")):
        assert main(["train", "--resume=run"]) == 1
    assert "another process" in capsys.readouterr().err
    (left := Path("run/checkpoint.safetensors.0123456789abcdef.tmp")).touch()
    assert main(["train", "--resume=run"]) == 0 and not left.exists()


def spoil_weights_and_stop(trainer, loss):
    trainer.parameters[0].data[0] = math.nan
    return sending(signal.SIGINT)(trainer, loss)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda trainer, loss: loss * math.inf, "the loss of step 16 is inf"),
        (lambda trainer, loss: (trainer.parameters[0].data.mul_(math.nan), loss)[1], "step 17 is"),
        (spoil_weights_and_stop, "step 16 left weights"),
    ],
)
def test_what_is_not_finite_is_named_and_never_saved(stopped, spoil, message, monkeypatch, capsys):
    before = contents("run")
    after_step(monkeypatch, 16, spoil)
    assert main(["train", "--resume=run"]) == 1
    error = capsys.readouterr().err
    assert message in error and "step 13 is saved" in error
    assert contents("run") == before


def test_a_second_ctrl_c_does_not_wait_for_the_save(stopped, monkeypatch):
    monkeypatch.setattr(loop, "ECHO_SECONDS", -1)
    after_step(monkeypatch, 16, sending(signal.SIGINT))
    after_step(monkeypatch, 16, sending(signal.SIGINT))
    assert main(["train", "--resume=run"]) == 130 and saved_step() == 13
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.posix("a limit on the size of files")
def test_a_full_disk_is_found_before_training_and_later_spoils_nothing(stopped):
    result = run_apart(*TRAIN, "--device=cpu", "--out=new", signals="full@0")
    assert result.returncode == 1 and "cannot write" in result.stderr
    assert "training:" not in result.stdout and contents("new") == {}
    before = contents("run")
    result = run_apart("train", "--resume=run", signals="full@15")
    assert result.returncode == 1 and "step 13 is saved" in result.stderr
    assert contents("run") == before


def test_an_unwritable_folder_is_found_before_training(stopped, monkeypatch, capsys):
    def refuse(**keywords):  # permissions would not stop root
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Trainer, "step", None)
    assert main([*TRAIN, "--device=cpu", "--out=story.txt/run"]) == 1
    assert "cannot write story.txt" in capsys.readouterr().err
    monkeypatch.setattr(folder.tempfile, "TemporaryFile", refuse)
    assert main(["train", "--resume=run"]) == 1
    assert "cannot write in run: Permission denied" in capsys.readouterr().err


def test_a_run_of_format_1_goes_on():
    """The folder is what release 0.1 wrote. It must never be written anew."""
    shutil.copytree(FORMAT_1, "run")
    saved = checkpoint.read(Path("run", folder.CHECKPOINT))
    assert (saved.step, saved.recipe.steps, saved.recipe.model.d_model) == (25, 40, 8)
    assert main(["train", "story.txt", "--resume=run"]) == 0
    loss = safetensors.safe_open("run/model.safetensors").metadata()["validation_loss"]
    assert float(loss) == pytest.approx(2.4468, abs=1e-3)  # that of the unbroken run

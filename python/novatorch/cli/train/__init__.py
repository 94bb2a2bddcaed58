"""Train a character GPT on a text, and print a sample of what it writes.

The last tenth of the text is held out. The weights that do best on it are saved, with the
vocabulary and the configuration. Under `novatorch run --nproc N -m novatorch train`, the ranks
share each batch.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
import time
from pathlib import Path

import novatorch
from novatorch import _C, _run_log, distributed
from novatorch.cli import CommandError
from novatorch.cli.train.corpus import Corpus
from novatorch.cli.train.folder import run_folder
from novatorch.cli.train.recipe import Recipe, choose_recipe
from novatorch.cli.train.text import builtin_text, read_text
from novatorch.cli.train.trainer import Trainer


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("text", nargs="?", type=Path, metavar="TEXT", help="a text file (default: Python's help)")
    add("--steps", type=_positive, help="training steps (default: fitted to the text)")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if one is usable)")
    add("--out", type=Path, help="the folder for the results (default: a new one under runs/)")
    add(
        "--dtype",
        choices=["bfloat16", "float16", "float32"],
        help="of the matrix products (default: the device's best)",
    )
    add("--encoding", help="of TEXT (default: found from the file)")
    add("--seed", type=int, default=0, help="for weights, batches and the sample (default: 0)")


def _choose_device(name: str | None) -> novatorch.device:
    if name is None:
        name = "cuda" if novatorch.cuda.is_available() else "cpu"
    if name == "cuda" and _C._local_rank():
        name = f"cuda:{_C._local_rank()}"
    kind, colon, number = name.partition(":")
    if name == "cpu":
        return novatorch.device("cpu")
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise CommandError(f"--device is {name!r}; pass cpu, cuda or cuda:N")
    found = novatorch.cuda.device_count()
    if found == 0:
        raise CommandError(
            f"cannot use {name}: "
            f"{_C._cuda_problem() or 'this machine has no NVIDIA GPU; pass --device cpu'}"
        )
    if int(number or 0) >= found:
        raise CommandError(f"there is no {name}; the last GPU is cuda:{found - 1}")
    return novatorch.device("cuda", int(number or 0))


def _choose_dtype(name: str | None, device: novatorch.device) -> novatorch.dtype:
    if device.type == "cpu":
        return getattr(novatorch, name) if name else novatorch.float32
    has_bfloat16 = novatorch.cuda.get_device_capability(device) >= (8, 0)
    dtype: novatorch.dtype = getattr(novatorch, name or ("bfloat16" if has_bfloat16 else "float16"))
    return dtype


def _describe(device: novatorch.device, dtype: novatorch.dtype) -> str:
    is_cpu = device.type == "cpu"
    what = (
        f"{novatorch.get_num_threads()} threads"
        if is_cpu
        else novatorch.cuda.get_device_name(device)
    )
    ranks = f", on {distributed.get_world_size()} ranks" if distributed.is_initialized() else ""
    return f"device: {device} ({what}), {str(dtype).rpartition('.')[2]}{ranks}"


def _train(trainer: Trainer, weights: Path) -> None:
    from tqdm import tqdm  # here, so that the other commands start sooner

    steps, reports = trainer.recipe.steps, trainer.recipe.reports
    interval = max(steps // reports, min(steps, 10))
    # In a log, a bar that is drawn ten times a second would bury everything else.
    with tqdm(
        total=steps, unit="step", leave=False, mininterval=0.1 if sys.stderr.isatty() else 10
    ) as bar:
        for step in range(1, steps + 1):
            loss = trainer.step()
            novatorch.log(step=step, loss=loss)
            bar.update()
            if (steps - step) % interval == 0 and (step >= interval // 2):
                held_out = trainer.validate(step, weights)
                novatorch.log(step=step, validation_loss=held_out)
                bar.write(
                    f"step {step:>5}: training loss {loss.item():.4f}, validation loss "
                    f"{held_out:.4f}"
                )
                sys.stdout.flush()


def _join_ranks(device: novatorch.device) -> int:
    """This process's rank, which is 0 if no launcher started several."""
    sizes = "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
    if all(os.environ.get(name, "1") == "1" for name in sizes):
        return 0
    if device.type == "cuda":
        novatorch.cuda.set_device(device)
    try:
        distributed.init_process_group("nccl" if device.type == "cuda" else "mpi")
    except (RuntimeError, ValueError) as error:
        raise CommandError(str(error)) from None
    return distributed.get_rank()


def _agreed_recipe(corpus: Corpus, device: novatorch.device, steps: int | None) -> Recipe:
    """That of rank 0, since free memory differs from rank to rank."""
    recipes = [choose_recipe(corpus, device, steps)]
    if distributed.is_initialized():
        distributed.broadcast_object_list(recipes)
    return recipes[0]


def _assist(trainer: Trainer) -> None:
    """The part of every rank but 0, which alone reports and saves."""
    for _ in range(trainer.recipe.steps):
        trainer.step()


def _run(arguments: argparse.Namespace) -> None:
    device = _choose_device(arguments.device)
    dtype = _choose_dtype(arguments.dtype, device)
    rank = _join_ranks(device)
    if rank == 0:
        print(_describe(device, dtype), flush=True)
    if (
        rank == 0
        and arguments.device is None
        and device.type == "cpu"
        and (problem := _C._cuda_problem())
    ):
        print(f"The GPU cannot be used: {problem}", flush=True)

    text = read_text(arguments.text, arguments.encoding) if arguments.text else builtin_text()
    corpus = Corpus(text, device)
    recipe = _agreed_recipe(corpus, device, arguments.steps)
    novatorch.manual_seed(arguments.seed + rank)
    if rank > 0:
        _assist(Trainer(recipe, corpus, dtype))
        return
    print(
        f"text: {arguments.text or 'the help of Python'}, {len(text):,} characters, "
        f"{len(corpus.characters):,} different"
    )
    with run_folder(arguments.out, recipe.model, corpus.characters) as weights:
        trainer, model = Trainer(recipe, corpus, dtype), recipe.model
        print(
            f"model: {model.num_layers} layers, {model.num_heads} heads, width {model.d_model}, "
            f"context {model.max_seq_len}, {trainer.model.num_params():,} parameters"
        )
        print(
            f"training: {recipe.steps:,} steps of batch {recipe.batch}, into {weights.parent}",
            flush=True,
        )
        start = time.monotonic()
        with _run_log.run_named(
            f"train {arguments.text.name if arguments.text else 'on the help'}"
        ):
            _train(trainer, weights)
    print(
        f"best validation loss {trainer.best_loss:.4f}, at step {trainer.best_step}, after "
        f"{time.monotonic() - start:.0f} s of training; saved in {weights}"
    )
    print(f"\n{trainer.sample(weights)}")


def run(arguments: argparse.Namespace) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal may lack the text's script
    try:
        _run(arguments)
    except novatorch.cuda.OutOfMemoryError as error:
        raise CommandError(f"{error}\nFree some memory, or choose another --device.") from None
    except OSError as error:
        raise CommandError(str(error)) from None

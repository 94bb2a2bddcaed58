"""Train a character GPT on a text, and print a sample of what it writes.

The last tenth of the text is held out. The weights that do best on it are saved, with the
vocabulary and the configuration. Ctrl-C saves the run, and --resume goes on with it. Under
`novatorch run --nproc N -m novatorch train`, the ranks share each batch.
"""

from __future__ import annotations

import argparse
import hashlib
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path

import novatorch
from novatorch import _C
from novatorch._core import _run_log
from novatorch.cli import INTERRUPTED, CommandError
from novatorch.cli.train import checkpoint, folder, machine, resume
from novatorch.cli.train.corpus import Corpus
from novatorch.cli.train.loop import Loop, Stopped
from novatorch.cli.train.recipe import choose_recipe, describe_model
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
        help="of the matmuls (default: the device's best)",
    )
    add(
        "--float8",
        action=argparse.BooleanOptionalAction,
        help="multiply in float8 in the linear layers, which pays only in wide models",
    )
    add("--encoding", help="of TEXT (default: found from the file)")
    add("--seed", type=int, help="for weights, batches and the sample (default: 0)")
    add("--deterministic", action="store_true", default=None, help="repeat bit for bit")
    add(
        "--resume",
        nargs="?",
        const=True,
        metavar="FOLDER",
        help="go on with a run (default: that of --out, or the latest under runs/)",
    )


def _settings(
    arguments: argparse.Namespace, text: str, device: novatorch.device, dtype: novatorch.dtype
) -> checkpoint.Settings:
    return checkpoint.Settings(
        text=str(arguments.text.absolute()) if arguments.text else None,
        encoding=arguments.encoding,
        text_sha256=hashlib.sha256(text.encode()).hexdigest(),
        device=device.type,
        dtype=dtype._name,
        seed=arguments.seed or 0,
        deterministic=bool(arguments.deterministic),
        float8=bool(arguments.float8),
    )


def _prepare(arguments: argparse.Namespace) -> tuple[Loop, int, checkpoint.Checkpoint | None]:
    """The loop, with no folder yet; this process's rank; and the run that it resumes, if any."""
    saved = resume.find(arguments) if arguments.resume else None
    device = machine.choose_device(arguments.device)
    dtype = machine.choose_dtype(arguments.dtype, device)
    rank = machine.join_ranks(device)
    if rank == 0:
        print(machine.describe(device, dtype), flush=True)
        if arguments.device is None and device.type == "cpu" and (problem := _C._cuda_problem()):
            print(f"The GPU cannot be used: {problem}", flush=True)

    text = read_text(arguments.text, arguments.encoding) if arguments.text else builtin_text()
    settings, corpus = _settings(arguments, text, device, dtype), Corpus(text, device)
    if saved:
        recipe = resume.recipe_to_go_on(saved, settings, arguments.steps)
    else:  # that of rank 0, since free memory differs from rank to rank
        recipe = machine.of_every_rank(choose_recipe(corpus, device, arguments.steps))[0]
    if settings.deterministic:
        novatorch.use_deterministic_algorithms(True)
    novatorch.manual_seed(settings.seed + rank)
    trainer = Trainer(recipe, corpus, dtype, settings.float8)
    if saved:
        checkpoint.restore(saved, trainer, rank)
    if rank == 0:
        print(
            f"text: {arguments.text or 'the help of Python'}, {len(text):,} characters, "
            f"{len(corpus.characters):,} different\n"
            f"model: {describe_model(recipe.model)}, {trainer.model.num_params():,} parameters"
            + (", with linear layers in float8" if settings.float8 else "")
        )
    return Loop(trainer, settings, None), rank, saved


def _open_folder(
    loop: Loop, out: Path | None, saved: checkpoint.Checkpoint | None
) -> AbstractContextManager[Path]:
    if saved:
        return folder.resumed_run(saved.path.parent)
    model, characters = loop.trainer.recipe.model, loop.trainer.corpus.characters
    return folder.new_run(out, model, characters, lambda: loop.saved_step > 0)


def _lead(loop: Loop, arguments: argparse.Namespace, saved: checkpoint.Checkpoint | None) -> None:
    """The part of rank 0, which alone reports and saves."""
    trainer, recipe, start = loop.trainer, loop.trainer.recipe, time.monotonic()
    with _open_folder(loop, arguments.out, saved) as loop.folder:
        weights = loop.folder / folder.WEIGHTS
        trainer.recall_best(weights)
        if not saved:
            loop.save()  # so a disk with no room is found now, and even the first kill is safe
        print(
            f"training: {recipe.steps:,} steps of batch {recipe.batch}, into {loop.folder}"
            + (f", resumed after step {saved.step:,}" if saved else ""),
            flush=True,
        )
        name = arguments.text.name if arguments.text else "on the help"
        try:
            with _run_log.run_named(f"train {name}"):
                loop.run()
        except BaseException as error:
            if loop.saved_step or weights.exists():
                error.add_note(loop.way_back())
            raise
        if not weights.exists():  # a finished run whose weights were taken away
            trainer.validate(weights)
    print(
        f"best validation loss {trainer.best_loss:.4f}, at step {trainer.best_step}, after "
        f"{time.monotonic() - start:.0f} s of training; saved in {weights}"
    )
    print(f"\n{trainer.sample(weights)}")


def _run(arguments: argparse.Namespace) -> None:
    loop, rank, saved = _prepare(arguments)
    if rank == 0:
        _lead(loop, arguments, saved)
        return
    if not saved:
        loop.save()
    loop.run()


def _with_notes(message: object, error: BaseException) -> str:
    return "; ".join([str(message), *getattr(error, "__notes__", [])])


def run(arguments: argparse.Namespace) -> int:
    try:
        _run(arguments)
    except KeyboardInterrupt as stop:
        print(_with_notes("novatorch train: interrupted", stop), file=sys.stderr)
        return stop.status if isinstance(stop, Stopped) else INTERRUPTED
    except novatorch.cuda.OutOfMemoryError as error:
        advice = "Free some memory, or choose another --device"
        raise CommandError(_with_notes(f"{error}\n{advice}", error)) from None
    except (OSError, CommandError) as error:
        raise CommandError(_with_notes(error, error)) from None
    return 0

"""What `--resume` means: which run it is, and what may differ from the command that began it."""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path

from novatorch import GPTConfig
from novatorch.cli import CommandError
from novatorch.cli.train import checkpoint
from novatorch.cli.train.checkpoint import Checkpoint, Settings
from novatorch.cli.train.folder import CHECKPOINT, CONFIG, RUNS
from novatorch.cli.train.recipe import Recipe, describe_model, usual_recipe


def _folder(arguments: argparse.Namespace) -> Path:
    named = None if arguments.resume is True else Path(arguments.resume)
    if named and named.is_file():
        if named.name == CHECKPOINT:
            named = named.parent
        elif arguments.text is None:  # as in `train --resume book.txt`
            arguments.text, named = named, None
    if named and arguments.out and named.resolve() != arguments.out.resolve():
        raise CommandError(f"a run goes on in its own folder, so leave out --out {arguments.out}")
    if folder := named or arguments.out:
        return Path(folder)
    if not (found := list(RUNS.glob(f"*/{CHECKPOINT}"))):
        raise CommandError(f"there is no run under {RUNS}/ to resume; pass --resume FOLDER")
    return max(found, key=lambda path: path.stat().st_mtime_ns).parent


def find(arguments: argparse.Namespace) -> Checkpoint:
    """The run to go on with. Options that are not given become that run's."""
    path = _folder(arguments) / CHECKPOINT
    if not path.exists():
        raise CommandError(
            f"{path.parent} has no {CHECKPOINT}, so there is nothing to resume; leave out --resume "
            "to begin a run"
        )
    saved = checkpoint.read(path)
    if arguments.text is None and saved.settings.text:
        arguments.text = Path(saved.settings.text)
        arguments.encoding = arguments.encoding or saved.settings.encoding
        if not arguments.text.is_file():
            raise CommandError(f"the run's text is no longer at {arguments.text}; pass it as TEXT")
    for name in "device", "dtype", "float8", "seed", "deterministic":
        if getattr(arguments, name) is None:
            setattr(arguments, name, getattr(saved.settings, name))
    return saved


def _check_model(saved: Checkpoint, device: str) -> None:
    model, path = saved.recipe.model, saved.path.with_name(CONFIG)
    if device != saved.settings.device:
        wanted, source = usual_recipe(device).model, f"--device {device} trains"
    else:
        try:
            wanted, source = GPTConfig(**json.loads(path.read_bytes())), f"{path} describes"
        except (OSError, TypeError, ValueError, RecursionError) as error:
            raise CommandError(f"cannot read {path}: {error}") from None
        if wanted == model:
            return
    raise CommandError(
        f"cannot resume with another model: the run's has {describe_model(model)}, and "
        f"{source} one with {describe_model(wanted)}"
    )


def recipe_to_go_on(saved: Checkpoint, settings: Settings, steps: int | None) -> Recipe:
    """The run's recipe, with a new number of steps if one is given. Refuses other changes."""
    if settings.text_sha256 != saved.settings.text_sha256:
        began, now = (s.text or "the help of Python" for s in (saved.settings, settings))
        raise CommandError(
            f"cannot resume with another text: {now} "
            + ("has changed since the run began" if now == began else f"differs from {began}")
        )
    _check_model(saved, settings.device)
    if settings.seed != saved.settings.seed:
        raise CommandError(f"the run began with --seed {saved.settings.seed}, which cannot change")
    if steps and steps < saved.step:
        raise CommandError(f"--steps is {steps:,}, but the run has already taken {saved.step:,}")
    return replace(saved.recipe, steps=steps or saved.recipe.steps)

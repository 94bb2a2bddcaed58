"""The folder of a run: its best weights, its vocabulary and its configuration."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

from novatorch import GPTConfig
from novatorch.cli import CommandError

WEIGHTS, VOCABULARY, CONFIG = "model.safetensors", "vocab.json", "config.json"


def _new_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in count():
        folder = Path("runs", f"{stamp}-{attempt}" if attempt else stamp)
        folder.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _claim(folder: Path | None, contents: dict[str, object], written: list[Path]) -> Path:
    try:
        folder = folder or _new_folder()
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [name for name in (WEIGHTS, *contents) if (folder / name).exists()]:
            raise CommandError(
                f"{folder} already holds {taken[0]}, and an earlier run is never overwritten; "
                "choose another --out"
            )
        for name, value in contents.items():
            with (folder / name).open(
                "x", encoding="utf-8"
            ) as file:  # fails if a rival was quicker
                written.append(folder / name)
                print(json.dumps(value, ensure_ascii=False, indent=2), file=file)
    except OSError as error:
        raise CommandError(
            f"cannot write {error.filename or folder}: {error.strerror}; choose another --out"
        ) from None
    return folder


@contextmanager
def run_folder(folder: Path | None, config: GPTConfig, characters: list[str]) -> Iterator[Path]:
    """Claim a folder, by default a new one under runs/, and give the path for the weights.

    A run that ends before it has saved any takes its files back, so the folder can be used again.
    """
    vocabulary = {character: number for number, character in enumerate(characters)}
    written: list[Path] = []
    try:
        yield _claim(folder, {CONFIG: asdict(config), VOCABULARY: vocabulary}, written) / WEIGHTS
    finally:
        for path in written:
            if not path.with_name(WEIGHTS).exists():
                path.unlink(missing_ok=True)

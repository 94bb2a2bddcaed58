"""The folder of a run: its best weights, vocabulary, configuration and checkpoint."""

from __future__ import annotations

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

from novatorch import GPTConfig
from novatorch.cli import CommandError

RUNS = Path("runs")
WEIGHTS, VOCABULARY, CONFIG = "model.safetensors", "vocab.json", "config.json"
CHECKPOINT = "checkpoint.safetensors"


def _new_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in count():
        folder = RUNS / (f"{stamp}-{attempt}" if attempt else stamp)
        RUNS.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _claim(folder: Path | None, contents: dict[str, object], written: list[Path]) -> Path:
    try:
        folder = folder or _new_folder()
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [name for name in (CHECKPOINT, WEIGHTS, *contents) if (folder / name).exists()]:
            raise CommandError(
                f"{folder} already holds {taken[0]}, and an earlier run is never overwritten; "
                f"choose another --out{', or pass --resume' if CHECKPOINT in taken else ''}"
            )
        for name, value in contents.items():
            # This fails if a rival was quicker.
            with (folder / name).open("x", encoding="utf-8") as file:
                written.append(folder / name)
                print(json.dumps(value, ensure_ascii=False, indent=2), file=file)
    except OSError as error:
        raise CommandError(
            f"cannot write {error.filename or folder}: {error.strerror}; choose another --out"
        ) from None
    return folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps a second process out, where the file system has locks. A kill releases it."""
    with (folder / CONFIG).open("rb") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CommandError(f"another process is training in {folder}") from None
            except OSError:
                pass
        yield


@contextmanager
def new_run(
    folder: Path | None, config: GPTConfig, characters: list[str], has_progress: Callable[[], bool]
) -> Iterator[Path]:
    """Claim a folder, by default a new one under runs/.

    A run that ends with nothing worth keeping takes its files back, so the folder is free again.
    """
    vocabulary = {character: number for number, character in enumerate(characters)}
    written: list[Path] = []
    try:
        folder = _claim(folder, {CONFIG: asdict(config), VOCABULARY: vocabulary}, written)
        written.append(folder / CHECKPOINT)
        with _locked(folder):
            yield folder
    finally:
        for path in written:
            if not has_progress() and not path.with_name(WEIGHTS).exists():
                path.unlink(missing_ok=True)


@contextmanager
def resumed_run(folder: Path) -> Iterator[Path]:
    """Take over a run's folder, and clear it of what a kill left half written."""
    with _locked(folder):
        try:
            tempfile.TemporaryFile(dir=folder).close()
            for name in WEIGHTS, CHECKPOINT:
                for path in folder.glob(f"{name}.{'[0-9a-f]' * 16}.tmp"):
                    path.unlink()
        except OSError as error:
            raise CommandError(
                f"cannot write in {folder}: {error.strerror}; resume from a copy of it"
            ) from None
        yield folder

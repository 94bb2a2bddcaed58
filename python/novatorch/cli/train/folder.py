"""The folder of a run: its best weights, vocabulary, configuration and checkpoint."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from itertools import count, takewhile
from pathlib import Path

from novatorch import GPTConfig
from novatorch._core._files import leaving_name_free, try_lock
from novatorch.cli import CommandError

RUNS = Path("runs")
WEIGHTS, VOCABULARY, CONFIG = "model.safetensors", "vocab.json", "config.json"
CHECKPOINT = "checkpoint.safetensors"
# Every run has written these to its configuration.
_FIRST_FIELDS = set(takewhile(lambda name: name != "head_dim", asdict(GPTConfig())))


def _new_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in count():
        folder = RUNS / (f"{stamp}-{attempt}" if attempt else stamp)
        RUNS.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _is_ours(config: Path) -> bool:
    """Whether a run wrote it, or was killed as it began to."""
    try:
        stored = config.read_bytes()
        return not stored or json.loads(stored).keys() >= _FIRST_FIELDS
    except (OSError, ValueError, AttributeError, RecursionError):
        return False


def _refuse_if_taken(folder: Path) -> None:
    """A run that was killed before its first checkpoint has left nothing worth keeping."""
    names = [CHECKPOINT, WEIGHTS, *([] if _is_ours(folder / CONFIG) else [CONFIG, VOCABULARY])]
    if taken := [name for name in names if (folder / name).exists()]:
        raise CommandError(
            f"{folder} already holds {taken[0]}, and an earlier run is never overwritten; "
            f"choose another --out{', or pass --resume' if CHECKPOINT in taken else ''}"
        )


def _remove_partial_files(folder: Path) -> None:
    for name in WEIGHTS, CHECKPOINT:
        for path in folder.glob(f"{name}.{'[0-9a-f]' * 16}.tmp"):
            path.unlink()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps a second process out, where the file system has locks. A kill releases it."""
    with open(folder / CONFIG, "rb", opener=leaving_name_free) as file:
        with suppress(OSError):
            if not try_lock(file.fileno()):
                raise CommandError(f"another process is training in {folder}")
        yield


@contextmanager
def new_run(
    folder: Path | None, config: GPTConfig, characters: list[str], has_progress: Callable[[], bool]
) -> Iterator[Path]:
    """Claim a folder, by default a new one under runs/.

    A run that ends with nothing worth keeping takes its files back, so the folder is free again.
    """
    vocabulary = {character: number for number, character in enumerate(characters)}

    def take_back(folder: Path) -> None:
        if not has_progress() and not (folder / WEIGHTS).exists():
            for name in CHECKPOINT, VOCABULARY, CONFIG:
                (folder / name).unlink(missing_ok=True)

    with ExitStack() as stack:
        try:
            folder = folder or _new_folder()
            folder.mkdir(parents=True, exist_ok=True)
            _refuse_if_taken(folder)
            (folder / CONFIG).touch()
            stack.enter_context(_locked(folder))
            _refuse_if_taken(folder)  # a rival may have come and gone
            stack.callback(take_back, folder)
            _remove_partial_files(folder)
            for name, value in (CONFIG, asdict(config)), (VOCABULARY, vocabulary):
                text = json.dumps(value, ensure_ascii=False, indent=2)
                (folder / name).write_text(f"{text}\n", encoding="utf-8")
        except OSError as error:
            raise CommandError(
                f"cannot write {error.filename or folder}: {error.strerror}; choose another --out"
            ) from None
        yield folder


@contextmanager
def resumed_run(folder: Path) -> Iterator[Path]:
    """Take over a run's folder, and clear it of what a kill left half written."""
    with _locked(folder):
        try:
            tempfile.TemporaryFile(dir=folder).close()
            _remove_partial_files(folder)
        except OSError as error:
            raise CommandError(
                f"cannot write in {folder}: {error.strerror}; resume from a copy of it"
            ) from None
        yield folder

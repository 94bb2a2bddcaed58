"""The training loop: when it looks at its losses, validates, saves and stops."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import novatorch
from novatorch import Tensor, nn
from novatorch.cli import CommandError, quoted
from novatorch.cli.train import checkpoint
from novatorch.cli.train.folder import CHECKPOINT, WEIGHTS
from novatorch.cli.train.machine import of_every_rank
from novatorch.cli.train.trainer import Trainer

# Looking at the losses waits for the device. Ranks also learn only then that one got a signal.
STEPS_BETWEEN_LOOKS, STEPS_BETWEEN_LOOKS_OF_RANKS = 100, 10
# A checkpoint is written after a validation, or when the last is this old, unless that would spend
# more than this share of the time on saving.
CHECKPOINT_SECONDS, SAVING_SHARE = 60.0, 0.02
# `timeout` and some launchers send one signal twice, which is not the user pressing again.
ECHO_SECONDS = 0.5


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after it was saved."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.status = 128 + number


class _Report(NamedTuple):
    """What a rank tells the others."""

    signal: int
    bad_loss: tuple[int, float] | None  # the first that is not finite, after its step
    random: list[int]


class Loop:
    """Takes a trainer to its last step. Only rank 0 prints and saves."""

    def __init__(
        self, trainer: Trainer, settings: checkpoint.Settings, folder: Path | None
    ) -> None:
        self.trainer, self.settings, self.folder = trainer, settings, folder
        self.saved_step = trainer.steps_done
        self._saved_at, self._saving_seconds = time.perf_counter(), 0.0
        self._signal, self._signalled_at = 0, 0.0
        self._losses: list[Tensor] = []

    def _on_signal(self, number: int, frame: object) -> None:
        if not self._signal:
            self._signal, self._signalled_at = number, time.perf_counter()
            with suppress(OSError):  # the terminal may be gone; print is not for handlers
                os.write(2, b"\nsaving the run; Ctrl-C ends it at once\n" if self.folder else b"")
        elif number == signal.SIGINT and time.perf_counter() - self._signalled_at > ECHO_SECONDS:
            raise Stopped(number)

    @contextmanager
    def _putting_off_signals(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        names = ["SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"] if is_main else []
        numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
        before = {
            number: signal.signal(number, self._on_signal)
            for number in numbers
            if signal.getsignal(number) not in (signal.SIG_IGN, None)  # as under nohup
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _look(self) -> list[_Report]:
        losses, self._losses = self._losses, []
        values = novatorch.stack(losses).tolist() if losses else []
        numbered = enumerate(values, self.trainer.steps_done - len(values) + 1)
        bad = next((pair for pair in numbered if not math.isfinite(pair[1])), None)
        random = checkpoint.random_state(self.trainer.device)
        reports: list[_Report] = of_every_rank(_Report(self._signal, bad, random))
        if bad := min((report.bad_loss for report in reports if report.bad_loss), default=None):
            raise CommandError(f"the loss of step {bad[0]} is {bad[1]}")
        return reports

    def _save(self, reports: list[_Report]) -> None:
        if not self.folder:
            return
        started, step = time.perf_counter(), self.trainer.steps_done
        tensors = list(checkpoint.tensors_of(self.trainer).values())
        on_device = [tensor for tensor in tensors if tensor.device == self.trainer.device]
        if not math.isfinite(nn.utils.get_total_norm(on_device, math.inf).item()):
            raise CommandError(f"step {step} left weights or moments that are not finite")
        random = [report.random for report in reports]
        checkpoint.save(self.folder / CHECKPOINT, self.trainer, self.settings, random)
        self.saved_step, self._saved_at = step, time.perf_counter()
        self._saving_seconds = self._saved_at - started

    def save(self) -> None:
        """Write a checkpoint now. Every rank must call it."""
        self._save(self._look())

    def _is_time_to_save(self, has_validated: bool) -> bool:
        waited = time.perf_counter() - self._saved_at
        is_affordable = self._saving_seconds < SAVING_SHARE * waited
        return is_affordable and (has_validated or waited > CHECKPOINT_SECONDS)

    def _validates_at(self, step: int) -> bool:
        steps = self.trainer.recipe.steps
        interval = max(steps // self.trainer.recipe.reports, min(steps, 10))
        return (steps - step) % interval == 0 and step >= interval // 2

    def _validate(self, folder: Path, loss: Tensor) -> str:
        step, held_out = self.trainer.steps_done, self.trainer.validate(folder / WEIGHTS)
        novatorch.log(step=step, validation_loss=held_out)
        if not math.isfinite(held_out):
            raise CommandError(f"the validation loss after step {step} is {held_out}")
        return f"step {step:>5}: training loss {loss.item():.4f}, validation loss {held_out:.4f}"

    def _step(self) -> str | None:
        """Returns a line to print, if there is one."""
        trainer, loss = self.trainer, self.trainer.step()
        step, is_alone = trainer.steps_done, trainer.ranks == 1
        self._losses.append(loss)
        if self.folder:
            novatorch.log(step=step, loss=loss)
        validates, is_last = self._validates_at(step), step == trainer.recipe.steps
        between = STEPS_BETWEEN_LOOKS if is_alone else STEPS_BETWEEN_LOOKS_OF_RANKS
        if not (validates or step % between == 0 or (is_alone and self._signal)):
            return None
        reports = self._look()
        line = self._validate(self.folder, loss) if validates and self.folder else None
        number = max(report.signal for report in reports)
        if number or is_last or self._is_time_to_save(validates):
            self._save(reports)
        if number:
            of_every_rank(None)  # a rank that left sooner would end the job during the save
            raise Stopped(number)
        return line

    def run(self) -> None:
        from tqdm import tqdm  # here, so that the other commands start sooner

        trainer, first = self.trainer, self.trainer.steps_done + 1
        # In a log, a bar that is drawn ten times a second would bury everything else.
        with (
            ExitStack() as stack,
            tqdm(
                total=trainer.recipe.steps,
                initial=trainer.steps_done,
                unit="step",
                leave=False,
                mininterval=0.1 if sys.stderr.isatty() else 10,
                disable=not self.folder,
            ) as bar,
        ):
            while trainer.steps_done < trainer.recipe.steps:
                # The first step compiles, and a signal in it loses nothing, so it acts at once.
                if trainer.steps_done == first:
                    self._look()
                    stack.enter_context(self._putting_off_signals())
                line = self._step()
                bar.update()
                if line:
                    bar.write(line)
                    sys.stdout.flush()

    def way_back(self) -> str:
        """How to go on after the loop has ended early."""
        command = f"novatorch train --resume {quoted(str(self.folder))}"
        return f"step {self.saved_step:,} is saved, and `{command}` goes on from there"

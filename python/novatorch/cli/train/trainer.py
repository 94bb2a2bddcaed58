"""A model in training. In a step, nothing but float16's scaler waits for the device."""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from pathlib import Path

import novatorch
from novatorch import GPT, Tensor, distributed, nn, optim, quant, safetensors
from novatorch.cli import CommandError
from novatorch.cli.train.corpus import Corpus
from novatorch.cli.train.recipe import Recipe
from novatorch.optim.optimizer import Group

BETAS, WEIGHT_DECAY, MAX_GRADIENT_NORM = (0.9, 0.99), 0.1, 1.0
WARMUP_SHARE, LAST_LR_SHARE = 0.04, 0.1
SAMPLE_CHARACTERS, SAMPLE_TEMPERATURE = 400, 0.8


class Trainer:
    """A model with its optimizer, and the best validation loss that it has reached."""

    def __init__(
        self, recipe: Recipe, corpus: Corpus, dtype: novatorch.dtype, float8: bool = False
    ) -> None:
        self.recipe, self.corpus, self.dtype = recipe, corpus, dtype
        self.ranks = distributed.get_world_size() if distributed.is_initialized() else 1
        self.device, self.batch = corpus.training.device, math.ceil(recipe.batch / self.ranks)
        self.model = GPT(recipe.model).to(self.device)
        if float8:
            quant.float8_training(self.model)
        self._forward: nn.Module = self.model
        if self.ranks > 1:
            self._forward = nn.parallel.DistributedDataParallel(self.model, broadcast_buffers=False)
        self.parameters = list(self.model.parameters())
        matrices = [p for p in self.parameters if p.ndim > 1]
        gains = [p for p in self.parameters if p.ndim == 1]
        groups: list[Group] = [{"params": matrices}, {"params": gains, "weight_decay": 0.0}]
        self.optimizer = optim.AdamW(groups, recipe.lr, BETAS, weight_decay=WEIGHT_DECAY)
        warmup_steps = int(WARMUP_SHARE * recipe.steps)
        self.schedule = optim.LinearWarmupCosineDecay(
            self.optimizer, warmup_steps, recipe.steps, LAST_LR_SHARE * recipe.lr
        )
        self.scaler = novatorch.amp.GradScaler(self.device.type, enabled=dtype == novatorch.float16)
        self._compiled_loss = novatorch.compile(self._loss)
        self.steps_done, self.best_loss, self.best_step = 0, math.inf, 0

    def _autocast(self) -> novatorch.autocast:
        if self.dtype == novatorch.float32:
            return novatorch.autocast(self.device.type, enabled=False)
        return novatorch.autocast(self.device.type, self.dtype)

    def _loss(self, windows: Tensor) -> Tensor:
        with self._autocast():
            return self.model.compute_loss(self._forward(windows[:, :-1]), windows[:, 1:])

    def _gradients(self) -> Tensor:
        """Run a batch forwards and backwards. If memory runs out, go on with half of it."""
        while True:
            self.optimizer.zero_grad()
            try:
                return self._backward(
                    self.corpus.random_windows(self.batch, self.recipe.model.max_seq_len)
                )
            except novatorch.cuda.OutOfMemoryError:
                if self.batch == 1 or self.ranks > 1:  # the others have gone on
                    raise
            self.batch //= 2
            self.recipe = replace(self.recipe, batch=self.batch)
            print(f"\nnote: memory ran out, so the batch is now {self.batch}", file=sys.stderr)

    def _backward(self, windows: Tensor) -> Tensor:
        loss: Tensor = self._compiled_loss(windows)
        self.scaler.scale(loss).backward()
        return loss.detach()

    def step(self) -> Tensor:
        """Train on one batch, and return its loss."""
        loss = self._gradients()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.schedule.step()
        self.steps_done += 1
        return loss

    def validation_loss(self) -> float:
        """The loss for each character of the held-out text, in nats."""
        windows = self.corpus.validation_windows(
            self.recipe.validation_windows, self.recipe.model.max_seq_len
        )
        self.model.eval()
        with novatorch.no_grad():
            total = sum(self._loss(part) * len(part) for part in windows.split(self.batch))
        self.model.train()
        return float(total) / len(windows)

    def validate(self, weights: Path) -> float:
        """Return the validation loss, and save the weights if it is the best so far."""
        loss, step = self.validation_loss(), self.steps_done
        if loss < self.best_loss:
            metadata = {"format": "pt", "step": str(step), "validation_loss": repr(loss)}
            safetensors.save_file(self.model.state_dict(), weights, metadata)
            self.best_loss, self.best_step = loss, step
        return loss

    def recall_best(self, weights: Path) -> None:
        """Learn what to beat from the saved weights, which may be newer than the checkpoint."""
        if not weights.exists():
            return
        try:
            with safetensors.safe_open(weights) as file:
                saved = file.metadata() or {}
            self.best_loss, self.best_step = float(saved["validation_loss"]), int(saved["step"])
        except (KeyError, ValueError):
            raise CommandError(
                f"{weights} is damaged, or not from this run; move it away to go on without it"
            ) from None

    def sample(self, weights: Path) -> str:
        """Text that the saved weights write, starting as a line does."""
        self.model.load_state_dict(safetensors.load_file(weights))
        characters = self.corpus.characters
        start = [characters.index("\n")] if "\n" in characters else self.corpus.training[:1]
        with self._autocast():
            ids = self.model.generate(start, SAMPLE_CHARACTERS, SAMPLE_TEMPERATURE)
        return self.corpus.decode(ids).strip("\n")

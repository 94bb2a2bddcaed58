"""Adaptive softmax (Grave and others, 2017), for very many classes sorted by frequency."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor
from novatorch.nn.modules.container import ModuleList, Sequential
from novatorch.nn.modules.linear import Linear
from novatorch.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class Output(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """The head scores the classes below the first cutoff, and each cluster of rarer ones.

    A cluster scores its own classes, through a projection that narrows by `div_value` each time.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: novatorch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(a >= b or b != int(b) for a, b in pairwise([0, *self.cutoffs])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: got cutoffs {list(cutoffs)}; pass rising whole "
                f"numbers from 1 to {n_classes - 1}"
            )
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for number, (first, end) in enumerate(pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**number)
            sizes = (in_features, width), (width, end - first)
            self.tail.append(Sequential(*(Linear(*size, False, device, dtype) for size in sizes)))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> Output:
        """The log-probability of each target, and the negative of their mean."""
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                f"AdaptiveLogSoftmaxWithLoss: got input {list(input_.shape)} and target "
                f"{list(target_.shape)}; pass [N, in_features] and [N], or both without N"
            )
        rows, targets = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if ((targets < 0) | (targets >= self.n_classes)).any():
            raise RuntimeError(
                f"AdaptiveLogSoftmaxWithLoss: targets must be from 0 to {self.n_classes - 1}"
            )
        in_head, within_cluster = targets.clone(), rows.new_zeros(len(rows))
        for number, (first, end) in enumerate(pairwise(self.cutoffs)):
            members = ((targets >= first) & (targets < end)).nonzero()[:, 0]
            if len(members):
                scores = self.tail[number](rows[members]).log_softmax(1)
                chosen = scores.gather(1, targets[members, None] - first)[:, 0]
                within_cluster = within_cluster.index_add(0, members, chosen.to(rows.dtype))
                in_head[members] = self.shortlist_size + number
        output = within_cluster + self.head(rows).log_softmax(1).gather(1, in_head[:, None])[:, 0]
        return Output(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities [N, n_classes]."""
        head = self.head(input).log_softmax(1)
        clusters = (
            cluster(input).log_softmax(1) + head[:, column, None]
            for column, cluster in enumerate(self.tail, self.shortlist_size)
        )
        return novatorch.cat([head[:, : self.shortlist_size], *clusters], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row. Only rows that need the clusters run through them."""
        best: Tensor = self.head(input).argmax(1)
        rare = best >= self.shortlist_size
        best[rare] = self.log_prob(input[rare]).argmax(1)
        return best

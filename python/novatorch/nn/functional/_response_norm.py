"""Normalising over neighbouring channels."""

from novatorch import Tensor
from novatorch._core._precision import in_float32

__all__ = ["local_response_norm"]


@in_float32
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by (k + alpha * the mean square of the `size` channels around) ** beta."""
    squares = input.new_zeros(len(input), input.shape[1] + size - 1, *input.shape[2:])
    squares[:, size // 2 : size // 2 + input.shape[1]] = input.square()
    return input / (k + alpha * squares.unfold(1, size, 1).mean(-1)) ** beta

"""Fourier transforms of any length, in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._core import _out, _overrides

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Sizes = Sequence[int] | None

_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}  # of 1 / n, going forward


def _lengths(op: str, x: Tensor, sizes: Any, dims: Any) -> dict[int, int]:
    """The length of the transform along each of its dimensions."""
    if dims is None:
        dims = range(-(x.ndim if sizes is None else len(sizes)), 0)
    dims = [dims] if isinstance(dims, int) else list(dims)
    found = [x.size(dim) for dim in dims]
    if op.startswith(("irfft", "hfft")) and found:
        found[-1] = 2 * (found[-1] - 1)
    if sizes is not None and len(sizes) == len(dims):
        found = [
            own if size in (-1, None) else size for size, own in zip(sizes, found, strict=True)
        ]
    lengths = {dim % x.ndim: size for dim, size in zip(dims, found, strict=True)}
    if min(found, default=0) < 1 or len(lengths) != len(dims if sizes is None else sizes):
        raise RuntimeError(
            f"{op}: got sizes {sizes} and dims {dims} for input {list(x.shape)}; "
            "pass distinct dims, each with a positive size"
        )
    return lengths


def _run(op: str, x: Tensor, sizes: Any, dims: Any, norm: str | None) -> Tensor:
    if norm not in _POWERS:
        raise RuntimeError(f"{op}: got norm={norm!r}; pass 'backward', 'ortho' or 'forward'")
    # The transform of a Hermitian signal is the conjugate of a real one's in the other direction.
    lengths, hermitian = _lengths(op, x, sizes, dims), "hfft" in op
    inverse = op.startswith("i") != hermitian
    halved = list(lengths)[-1] if "rfft" in op or hermitian else None
    whole, half = (_C._ifft, _C._irfft) if inverse else (_C._fft, _C._rfft)
    power = _POWERS[norm] - 1 if op.startswith("i") else -_POWERS[norm]
    x = x.conj() if hermitian else x
    for dim in lengths if inverse else reversed(lengths):
        x = (half if dim == halved else whole)(x, lengths[dim], dim, lengths[dim] ** power)
    return x.conj() if hermitian else x


def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The spectrum of the signal along `dim`, which is first cut or padded to length `n`."""
    return _run("fft", input, [n], dim, norm)


def fft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Tensor:
    """fft over two dimensions."""
    return _run("fft2", input, s, dim, norm)


def fftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Tensor:
    """fft over several dimensions, by default all."""
    return _run("fftn", input, s, dim, norm)


def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of fft."""
    return _run("ifft", input, [n], dim, norm)


def ifft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Tensor:
    """ifft over two dimensions."""
    return _run("ifft2", input, s, dim, norm)


def ifftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Tensor:
    """ifft over several dimensions, by default all."""
    return _run("ifftn", input, s, dim, norm)


def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The first n // 2 + 1 values of the fft of a real signal."""
    return _run("rfft", input, [n], dim, norm)


def rfft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Tensor:
    """rfft over two dimensions."""
    return _run("rfft2", input, s, dim, norm)


def rfftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Tensor:
    """rfft over several dimensions, by default all."""
    return _run("rfftn", input, s, dim, norm)


def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The real signal of length `n`, by default an even one, that has this rfft."""
    return _run("irfft", input, [n], dim, norm)


def irfft2(
    input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None
) -> Tensor:
    """irfft over two dimensions."""
    return _run("irfft2", input, s, dim, norm)


def irfftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Tensor:
    """irfft over several dimensions, by default all."""
    return _run("irfftn", input, s, dim, norm)


def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum of a Hermitian signal, of which `input` is the first half."""
    return _run("hfft", input, [n], dim, norm)


def hfft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Tensor:
    """hfft over two dimensions."""
    return _run("hfft2", input, s, dim, norm)


def hfftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Tensor:
    """hfft over several dimensions, by default all."""
    return _run("hfftn", input, s, dim, norm)


def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of hfft."""
    return _run("ihfft", input, [n], dim, norm)


def ihfft2(
    input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None
) -> Tensor:
    """ihfft over two dimensions."""
    return _run("ihfft2", input, s, dim, norm)


def ihfftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Tensor:
    """ihfft over several dimensions, by default all."""
    return _run("ihfftn", input, s, dim, norm)


def _frequencies(counts: Tensor, span: float, dtype: Any, requires_grad: bool) -> Tensor:
    return (
        (counts.double() / span)
        .to(dtype or novatorch.get_default_dtype())
        .requires_grad_(requires_grad)
    )


def fftfreq(
    n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The frequency of each value of the fft of n samples, `d` apart."""
    counts = ifftshift(novatorch.arange(n, device=device) - n // 2)
    return _frequencies(counts, n * d, dtype, requires_grad)


def rfftfreq(
    n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """fftfreq for rfft."""
    return _frequencies(novatorch.arange(n // 2 + 1, device=device), n * d, dtype, requires_grad)


def _roll_halfway(x: Tensor, dim: int | Sizes, direction: int) -> Tensor:
    dims = [dim] if isinstance(dim, int) else list(range(x.ndim) if dim is None else dim)
    return x.roll([direction * (x.size(each) // 2) for each in dims], dims)


def fftshift(input: Tensor, dim: int | Sizes = None) -> Tensor:
    """Moves frequency zero to the middle, by default of every dimension."""
    return _roll_halfway(input, dim, 1)


def ifftshift(input: Tensor, dim: int | Sizes = None) -> Tensor:
    """The inverse of fftshift."""
    return _roll_halfway(input, dim, -1)


_out.accept_out({globals()[name] for name in __all__})
_overrides.make_overridable(globals(), __all__)

"""Fourier transforms, computed in float64 by products with small matrices, on any device."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor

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

Parts = tuple[Tensor, Tensor]  # real and imaginary, in float64
Sizes = Sequence[int] | None

_LONGEST_DIRECT = 64  # a longer transform is split into shorter ones
_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}  # of 1 / n, going forward


def _turns(numerators: Tensor, n: int) -> Parts:
    """exp(-2 pi i numerators / n), from integers."""
    angles = (numerators % n).double() * (-2 * math.pi / n)
    return angles.cos(), angles.sin()


@functools.lru_cache(maxsize=32)
def _twiddles(rows: int, columns: int, n: int, device: novatorch.device) -> Parts:
    down, across = (novatorch.arange(size, device=device) for size in (rows, columns))
    return _turns(down[:, None] * across, n)


def _times(a: Parts, b: Parts) -> Parts:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _resized(x: Parts, n: int) -> Parts:
    """Cut, or padded with zeros, along the last dimension."""
    more = [0, n - x[0].shape[-1]]
    return (novatorch._C.pad(x[0], more), novatorch._C.pad(x[1], more)) if more[1] else x


def _by_convolution(x: Parts) -> Parts:
    """Bluestein's algorithm, for a length with no factors."""
    n, here = x[0].shape[-1], x[0].device
    size = 1 << (2 * n - 2).bit_length()
    chirp = _turns(novatorch.arange(n, device=here).square(), 2 * n)
    steps = novatorch.arange(size, device=here)
    kernel = _turns(-novatorch.minimum(steps, size - steps).square(), 2 * n)
    real, imag = _times(_transform(_resized(_times(x, chirp), size)), _transform(kernel))
    imag, real = _resized(_transform((imag, real)), n)
    return _times((real / size, imag / size), chirp)


def _transform(x: Parts) -> Parts:
    """Along the last dimension, unscaled. Swapping the parts before and after inverts it."""
    n, here = x[0].shape[-1], x[0].device
    if n <= _LONGEST_DIRECT:
        cosines, sines = _twiddles(n, n, n, here)
        return x[0] @ cosines - x[1] @ sines, x[0] @ sines + x[1] @ cosines
    rows = next(size for size in range(math.isqrt(n), 0, -1) if n % size == 0)
    if rows == 1:
        return _by_convolution(x)
    real, imag = (part.unflatten(-1, (rows, n // rows)).mT for part in x)
    real, imag = _times(_transform((real, imag)), _twiddles(n // rows, rows, n, here))
    real, imag = _transform((real.mT, imag.mT))
    return real.mT.flatten(-2), imag.mT.flatten(-2)


def _whole_spectrum(half: Parts, n: int) -> Parts:
    """That of a real signal of length n, whose second half mirrors its first."""
    real, imag = _resized(half, n // 2 + 1)
    real_mirror, imag_mirror = (part[..., 1 : (n + 1) // 2].flip(-1) for part in (real, imag))
    return novatorch.cat([real, real_mirror], -1), novatorch.cat([imag, -imag_mirror], -1)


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


def _parts(op: str, x: Tensor) -> Parts:
    if x.dtype == novatorch.float64:
        raise TypeError(f"{op}: got float64, but novatorch has no complex128; call float() first")
    if not x.is_complex():
        return x.double(), novatorch.zeros_like(x, dtype=novatorch.float64)
    if op.startswith(("rfft", "ihfft")):
        raise RuntimeError(f"{op}: got {x.dtype}; pass a real tensor")
    return x.real.double(), x.imag.double()


def _run(op: str, x: Tensor, sizes: Any, dims: Any, norm: str | None) -> Tensor:
    if norm not in _POWERS:
        raise RuntimeError(f"{op}: got norm={norm!r}; pass 'backward', 'ortho' or 'forward'")
    # The transform of a Hermitian signal is the conjugate of a real one's in the other direction.
    lengths, hermitian = _lengths(op, x, sizes, dims), "hfft" in op
    inverse = op.startswith("i") != hermitian
    halved = list(lengths)[-1] if "rfft" in op or hermitian else None
    real, imag = _parts(op, x)
    imag = -imag if hermitian else imag
    for dim in lengths if inverse else reversed(lengths):
        lines, n = (real.movedim(dim, -1), imag.movedim(dim, -1)), lengths[dim]
        lines = _whole_spectrum(lines, n) if inverse and dim == halved else _resized(lines, n)
        lines = _transform(lines[::-1])[::-1] if inverse else _transform(lines)
        kept = n // 2 + 1 if dim == halved and not inverse else n
        real, imag = (part[..., :kept].movedim(-1, dim) for part in lines)
    imag = -imag if hermitian else imag
    scale = math.prod(lengths.values()) ** (_POWERS[norm] - 1 if op[0] == "i" else -_POWERS[norm])
    real, imag = ((part * scale).float().contiguous() for part in (real, imag))
    return real if inverse and halved is not None else novatorch.complex(real, imag)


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

"""The short-time Fourier transform, its inverse, and the rarer windows."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import _C, Tensor, fft

__all__ = ["bartlett_window", "istft", "kaiser_window", "stft"]


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """The triangular window of signal processing."""
    from novatorch.signal.windows import bartlett

    if window_length < 0:
        raise RuntimeError(f"bartlett_window: got window_length={window_length}; pass 0 or more")
    return bartlett(window_length, sym=not periodic, **options)


def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: novatorch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """The Kaiser window of signal processing. A greater `beta` makes it narrower."""
    import numpy

    if window_length < 0:
        raise RuntimeError(f"kaiser_window: got window_length={window_length}; pass 0 or more")
    values = numpy.kaiser(window_length + (periodic and window_length > 1), beta)[:window_length]
    return _C.tensor(values.tolist(), dtype=dtype or _C.get_default_dtype(), **options)


def _full_window(
    op: str, window: Tensor | None, length: int | None, n_fft: int, like: Tensor
) -> Tensor:
    length = length or n_fft
    if window is None:
        window = novatorch.ones(length, dtype=novatorch.float32, device=like.device)
    if window.shape != (length,) or length > n_fft:
        raise RuntimeError(
            f"{op}: got a window {list(window.shape)}, win_length={length} and n_fft={n_fft}; "
            "pass win_length values, and at most n_fft"
        )
    before = (n_fft - length) // 2
    return _C.pad(window, [before, n_fft - length - before])


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra [..., frequencies, frames] of windows of a signal [time] or [batch, time]."""
    if return_complex is None and not input.is_complex():
        raise RuntimeError("stft: for a real signal, pass return_complex=True")
    if align_to_window is not None and center:
        raise RuntimeError("stft: align_to_window is for center=False")
    if align_to_window:  # the frames that fit are those whose window does
        input = _C.pad(input, [(n_fft - (win_length or n_fft)) // 2] * 2)
    if center:
        input = novatorch.nn.functional.pad(input[None], [n_fft // 2] * 2, pad_mode)[0]
    frames = input.unfold(-1, n_fft, hop_length or n_fft // 4)
    frames = frames * _full_window("stft", window, win_length, n_fft, input)
    transform = fft.rfft if (not frames.is_complex() if onesided is None else onesided) else fft.fft
    spectra = transform(frames, norm="ortho" if normalized else None).mT
    return novatorch.view_as_real(spectra) if return_complex is False else spectra


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal that has this stft."""
    hop, count = hop_length or n_fft // 4, input.size(-1)
    halved = input.size(-2) != n_fft if onesided is None else onesided
    if not input.is_complex() or input.size(-2) != (n_fft // 2 + 1 if halved else n_fft):
        raise RuntimeError(
            f"istft: got {input.dtype} {list(input.shape)} for n_fft={n_fft}; "
            "pass what stft gives with return_complex=True"
        )
    window = _full_window("istft", window, win_length, n_fft, input)
    if return_complex and halved:
        raise RuntimeError("istft: a complex signal needs the whole spectrum; pass onesided=False")
    invert = fft.ifft if return_complex else fft.irfft
    frames = invert(input.mT, n_fft, norm="ortho" if normalized else None) * window
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    kept = slice(start, total - start if length is None else start + length)

    def overlap(x: Tensor) -> Tensor:
        """Adds the same hop of every frame at a time."""
        hops = x.split(hop, -1)
        sums = x.new_zeros((*x.shape[:-2], count + len(hops) - 1, hop))
        for i, part in enumerate(hops):
            sums[..., i : i + count, : part.size(-1)].add_(part)
        return sums.flatten(-2)[..., :total][..., kept]

    weights = overlap(window.square().expand(count, n_fft))
    if _C._all_samples(weights < 1e-11).any():
        raise RuntimeError(
            "istft: the windows leave gaps; pass a smaller hop_length, or center=True"
        )
    signal = overlap(frames) / weights
    return signal if length is None else _C.pad(signal, [0, length - signal.size(-1)])

"""Compiling the usual kernels before a program needs them."""

from __future__ import annotations

import threading
from collections.abc import Callable

import novatorch
from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch.cuda.devices import current_device, is_bf16_supported, set_device, synchronize

# Kernels are specialised by width and head size. These are those of `novatorch train` and GPT-2.
_WIDTHS = (384, 768)
_HEAD_SIZE = 64
_TOKENS = 128


class _Run:
    def __init__(self) -> None:
        self.done = False
        self.error: Exception | None = None


_latest = _Run()


def _leaf(*shape: int) -> Tensor:
    # Constants, since a random draw would move the user's generator.
    return _C.full(shape, 0.01, dtype=novatorch.float32, device="cuda", requires_grad=True)


def _arithmetic() -> None:
    x, y = _leaf(_TOKENS, _HEAD_SIZE), _leaf(_HEAD_SIZE)
    z = (x * y + x - 1) / 2
    (z.relu().sum() + z.tanh().mean() + z.sigmoid().softmax(-1).sum(0).max()).backward()


def _transformer_block(width: int, dtype: _types.dtype) -> None:
    functional = novatorch.nn.functional
    tokens = _C.zeros(2, _TOKENS, dtype=novatorch.int64, device="cuda")
    table, gain, shift = _leaf(_TOKENS, width), _leaf(width), _leaf(width)
    with novatorch.autocast("cuda", dtype, enabled=dtype != novatorch.float32):
        x = functional.embedding(tokens, table)
        mixed = functional.linear(
            functional.layer_norm(x, (width,), gain, shift), _leaf(width, width), shift
        )
        heads = mixed.view(2, _TOKENS, -1, _HEAD_SIZE).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        x = x + functional.gelu(attended.transpose(1, 2).reshape(x.shape))
        loss = functional.cross_entropy(functional.linear(x, table).flatten(0, 1), tokens.flatten())
    loss.backward()
    novatorch.nn.utils.clip_grad_norm_([table, gain, shift], 1.0)
    novatorch.optim.AdamW([table, gain, shift]).step()


def _exercise() -> None:
    """Nothing here waits for a result, so the kernels compile side by side."""
    half = novatorch.bfloat16 if is_bf16_supported() else novatorch.float16
    _arithmetic()
    for width in _WIDTHS:
        for dtype in (half, novatorch.float32):
            _transformer_block(width, dtype)
    synchronize()


def _perform(run: _Run, index: int, callback: Callable[[Exception | None], object] | None) -> None:
    try:
        set_device(index)
        _exercise()
    except Exception as error:
        run.error = error
    run.done = True
    if callback:
        callback(run.error)


def warmup(
    background: bool = False, callback: Callable[[Exception | None], object] | None = None
) -> None:
    """Compiles, or loads from the cache, the kernels of common ops and of a transformer's training.

    With `background` it returns at once, and a failure is left for get_warmup_error; otherwise it
    is raised. At the end `callback` gets that failure, or None, on the thread of the warm-up.
    """
    global _latest
    run = _latest = _Run()
    # A thread of its own has none of the caller's modes: no no_grad, autocast or stream.
    thread = threading.Thread(
        target=_perform, args=(run, current_device(), callback), name="novatorch-warmup"
    )
    thread.start()
    if not background:
        thread.join()
        if run.error:
            raise run.error


def is_warmup_done() -> bool:
    """Whether the latest warm-up has ended, well or not."""
    return _latest.done


def get_warmup_error() -> Exception | None:
    """Why the latest warm-up failed, or None."""
    return _latest.error

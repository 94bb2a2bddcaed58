"""AdamW in less memory: both moments in 16 bits, and bfloat16 weights that lose no small update.

Each is a formula of one element, so a step is still one pass, and a sharded state loads on any
number of ranks. docs/fine-tuning.md describes the codes.
"""

from __future__ import annotations

import math
import random
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.optim.optimizer import Group

_PACKED, _MOMENTS = "packed_moments", ("exp_avg", "exp_avg_sq")

# A code is 64 * level + ratio + 32. The root of the second moment is 2 ** (level / 16 - 12), or 0
# at the lowest level. The first moment is that root times 0.1 * sinh(ratio / 6).
_ZERO_CODE = 64 * -512 + 32
_UNPACK = """
    code = float32(packed_moments); level = floor(code / 64);
    old_root = level > -512 ? exp2(level / 16 - 12) : 0;
    exp_avg = old_root * 0.1 * sinh((code - 64 * level - 32) / 6);
    exp_avg_sq = old_root * old_root"""
# Each rounding goes up with the probability that makes it right on average. A moment that decays
# by 0.1% in a step would otherwise never leave its code.
_PACK = """
    height = clamp(16 * (log2(root) + 12), -512, 511); level = floor(height);
    rise = (exp2((height - level) / 8) - 1) / 0.090507733;
    level = level + (frac(level_noise + frac(abs(code) * 0.618 + rise * 4099)) < rise);
    ratio = level > -512 ? 10 * exp_avg / exp2(level / 16 - 12) : 0;
    low = floor(6 * asinh(ratio)); below = sinh(low / 6);
    rise = (ratio - below) / (sinh((low + 1) / 6) - below);
    ratio = clamp(low + (frac(ratio_noise + frac(abs(rise) * 4099)) < rise), -31, 31);
    packed_moments = int16(64 * level + ratio + 32)"""
_ADAMW = """
    d = sign * float32(g);
    exp_avg = lerp(float32(exp_avg), d, share1);
    exp_avg_sq = beta2 * float32(exp_avg_sq) + share2 * d * d;
    root = sqrt(exp_avg_sq);
    w = p * keep - rate * (exp_avg / (root * unbias + eps))"""
# A bfloat16 has 8 significant bits. Elements get different offsets from their own values, so that
# they do not all round up in the same step.
_ROUND = """
    unit = exp2(maximum(floor(log2(abs({x}))), -119) - 7);
    low = floor({x} / unit); chance = {x} / unit - low;
    is_up = frac({noise} + frac(abs(low) * 0.618 + chance * 4099)) < chance;
    {target} = isinf({x}) ? {x} : (low + is_up) * unit"""


def check_settings(group: Group) -> None:
    if group.get("state_bits") not in (None, 8):
        raise ValueError(f"Invalid state_bits: {group['state_bits']}; pass 8 or None")
    if group["amsgrad"] and (group.get("state_bits") or group.get("stochastic_rounding")):
        raise NotImplementedError("amsgrad goes with neither state_bits nor stochastic_rounding")


def _slots_of(parameter: Tensor, state: dict[str, Any], is_packed: bool) -> tuple[str, ...]:
    if is_packed and "exp_avg" in state:
        raise ValueError("AdamW: state_bits=8 cannot take over a state of full precision")
    if is_packed and _PACKED not in state:
        state[_PACKED] = novatorch.full_like(parameter, _ZERO_CODE, dtype=novatorch.int16)
    if not is_packed and "exp_avg" not in state:
        state.update({slot: novatorch.zeros_like(parameter) for slot in _MOMENTS})
    return (_PACKED,) if is_packed else _MOMENTS


def update(
    step: int,
    parameters: list[Tensor],
    states: dict[Tensor, Any],
    group: Group,
    settings: dict[str, Any],
) -> list[Tensor]:
    """Updates the parameters that the group's options apply to, and returns the others."""
    check_settings(group)
    alike: dict[tuple[tuple[str, ...], bool], list[Tensor]] = {}
    others = []
    for parameter in parameters:
        is_packed = bool(group.get("state_bits")) and parameter.is_floating_point()
        rounds = bool(group.get("stochastic_rounding")) and parameter.dtype == novatorch.bfloat16
        if is_packed or rounds:
            slots = _slots_of(parameter, states[parameter], is_packed)
            alike.setdefault((slots, rounds), []).append(parameter)
        else:
            others.append(parameter)
    for (slots, rounds), members in alike.items():
        state = {slot: [states[parameter][slot] for parameter in members] for slot in slots}
        _apply(step, members, state, rounds, settings)
    return others


def _apply(
    step: int,
    parameters: list[Tensor],
    state: dict[str, list[Tensor]],
    rounds_stochastically: bool,
    settings: dict[str, Any],
) -> None:
    """The noise depends only on the step, so replicas stay alike and a resumed run repeats."""
    draw, beta1, beta2 = random.Random(step).random, settings["beta1"], settings["beta2"]
    numbers = {
        "sign": -1.0 if settings["maximize"] else 1.0,
        "keep": 1 - settings["lr"] * settings["weight_decay"],
        "rate": settings["lr"] / (1 - beta1**step),
        "unbias": 1 / math.sqrt(1 - beta2**step),
        "share1": 1 - beta1,
        "beta2": beta2,
        "share2": 1 - beta2,
        "eps": settings["eps"],
        **{f"{name}_noise": draw() for name in ("level", "ratio", "weight")},
    }
    parts = [_UNPACK, _ADAMW, _PACK] if _PACKED in state else [_ADAMW]
    if not rounds_stochastically:
        parts.append("p = w")
    else:
        parts.append(_ROUND.format(x="w", target="p", noise="weight_noise"))
    if rounds_stochastically and _PACKED not in state:
        parts.append(_ROUND.format(x="exp_avg_sq", target="exp_avg_sq", noise="level_noise"))
    lists = {"p": parameters, "g": _C.grads_of(parameters), **state}
    names = " ".join([*numbers, *lists])
    _C.foreach_update(";".join(parts), names, [*numbers.values()], [*lists.values()])

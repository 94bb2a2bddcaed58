"""Arithmetic, comparisons, activations, casts, and expressions."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import novatorch
from novatorch import _C, Tensor, where
from novatorch.onnx._operators.building import cast, composites, graph, op, traced, translates

_UNARY = {
    "Abs": "abs absolute __abs__",
    "Neg": "neg negative __neg__",
    "Sign": "sign sgn",
    "Sqrt": "sqrt",
    "Reciprocal": "reciprocal",
    "Exp": "exp",
    "Log": "log",
    "Sin": "sin",
    "Cos": "cos",
    "Tan": "tan",
    "Asin": "asin arcsin",
    "Acos": "acos arccos",
    "Atan": "atan arctan",
    "Sinh": "sinh",
    "Cosh": "cosh",
    "Tanh": "tanh",
    "Asinh": "asinh arcsinh",
    "Acosh": "acosh arccosh",
    "Atanh": "atanh arctanh",
    "Erf": "erf",
    "Sigmoid": "sigmoid",
}
# The operator for numbers, and the one for bool.
_BINARY = {
    ("Mul", "And"): "mul multiply __mul__ __rmul__",
    ("Max", "Or"): "maximum",
    ("Min", "And"): "minimum",
    ("BitwiseAnd", "And"): "bitwise_and __and__ __rand__",
    ("BitwiseOr", "Or"): "bitwise_or __or__ __ror__",
    ("BitwiseXor", "Xor"): "bitwise_xor __xor__ __rxor__",
}
_COMPARISONS = {
    "Equal": "eq __eq__",
    "Less": "lt less __lt__",
    "Greater": "gt greater __gt__",
    "LessOrEqual": "le less_equal __le__",
    "GreaterOrEqual": "ge greater_equal __ge__",
}


def _binary(operators: tuple[str, str], y: Tensor, input: Any, other: Any) -> Any:
    return op(operators[y.dtype == novatorch.bool], cast(input, y.dtype), cast(other, y.dtype))


def _compare(operator: str, y: Tensor, input: Any, other: Any) -> Any:
    dtype = novatorch.result_type(input, other)
    operands = [
        cast(x, novatorch.int32 if dtype == novatorch.bool else dtype) for x in (input, other)
    ]
    if operator.endswith("OrEqual") and graph().opset < 12:
        result = op("Or", op(operator.removesuffix("OrEqual"), *operands), op("Equal", *operands))
    else:
        result = op(operator, *operands)
    return (
        result
        if y.dtype == novatorch.bool
        else traced(result, y, input, other, dtype=novatorch.bool).to(y.dtype)
    )


for _operator, _names in _UNARY.items():
    translates(_names)(lambda y, input, _operator=_operator: op(_operator, cast(input, y.dtype)))
for _operators, _names in _BINARY.items():
    translates(_names)(
        lambda y, input, other, _operators=_operators: _binary(_operators, y, input, other)
    )
for _operator, _names in _COMPARISONS.items():
    translates(_names)(
        lambda y, input, other, _operator=_operator: _compare(_operator, y, input, other)
    )
for _operator in "Floor", "Ceil":
    translates(_operator.lower())(
        lambda y, input, _operator=_operator: (
            op(_operator, input) if y.is_floating_point() else input
        )
    )


@translates(
    "to astype type_as bfloat16 half float double bool byte char short int long cpu cuda clone "
    "contiguous detach data positive __pos__ identity pin_memory as_ids real conj resolve_conj "
    "conj_physical"
)
def _convert(y: Tensor, input: Tensor, *_: Any, **__: Any) -> Any:
    return input if input.dtype == y.dtype else cast(input, y.dtype)


@translates("add __add__ __radd__")
def _add(y: Tensor, input: Any, other: Any, alpha: Any = None) -> Any:
    return _binary(("Add", "Or"), y, input, other if alpha is None else other * alpha)


@translates("sub subtract __sub__")
def _subtract(y: Tensor, input: Any, other: Any, alpha: Any = None) -> Any:
    return _binary(("Sub", "Sub"), y, input, other if alpha is None else other * alpha)


@translates("div divide true_divide __truediv__")
def _divide(y: Tensor, input: Any, other: Any, rounding_mode: str | None = None) -> Any:
    a, b = cast(input, y.dtype), cast(other, y.dtype)
    if not y.is_floating_point():
        return op("Div", op("Sub", a, op("Mod", a, b)) if rounding_mode == "floor" else a, b)
    if rounding_mode is None:
        return op("Div", a, b)
    return getattr(traced(op("Div", a, b), y, input, other), rounding_mode)()


@translates("floor_divide __floordiv__")
def _floor_divide(y: Tensor, input: Any, other: Any) -> Any:
    return _divide(y, input, other, "floor")


@translates(
    "remainder __mod__",
)
def _remainder(y: Tensor, input: Any, other: Any) -> Any:
    a, b = cast(input, y.dtype), cast(other, y.dtype)
    if not y.is_floating_point():
        return op("Mod", a, b)
    rest = traced(op("Mod", a, b, fmod=1), y, input, other)
    return where(rest * other < 0, rest + other, rest)


@translates("pow __pow__")
def _power(y: Tensor, input: Any, exponent: Any) -> Any:
    return _binary(("Pow", "Pow"), y, input, exponent)


def _reflected(translation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda y, input, other, **options: translation(y, other, input, **options)


for _names, _translation in {
    "rsub __rsub__": _subtract,
    "__rtruediv__": _divide,
    "__rfloordiv__": _floor_divide,
    "__rmod__": _remainder,
    "__rpow__": _power,
}.items():
    translates(_names)(_reflected(_translation))
translates("trunc_divide")(lambda y, input, other: _divide(y, input, other, "trunc"))
translates("fmod")(
    lambda y, input, other: op("Mod", cast(input, y.dtype), cast(other, y.dtype), fmod=1)
)
translates("isnan")(
    lambda y, input: op("IsNaN", input) if input.is_floating_point() else input != input
)
translates("elu")(lambda y, input, alpha=1.0: op("Elu", input, alpha=float(alpha)))
translates("leaky_relu")(
    lambda y, input, negative_slope=0.01: op("LeakyRelu", input, alpha=float(negative_slope))
)
translates("hardsigmoid")(lambda y, input: op("HardSigmoid", input, alpha=1 / 6, beta=0.5))
translates("relu")(
    lambda y, input: op("Relu", input) if y.is_floating_point() else input.clamp_min(0)
)
translates("bitwise_not __invert__")(
    lambda y, input: op("Not", input) if y.dtype == novatorch.bool else -1 - input
)


@translates("round")
def _round(y: Tensor, input: Tensor, decimals: int = 0) -> Any:
    if not y.is_floating_point():
        return input
    return (input * 10.0**decimals).round() / 10.0**decimals if decimals else op("Round", input)


@translates("where")
def _where(y: Any, condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None:
        return condition.nonzero().unbind(1)
    if y.dtype != novatorch.bool:
        return op(
            "Where", cast(condition, novatorch.bool), cast(input, y.dtype), cast(other, y.dtype)
        )
    # ONNX Runtime has no Where for bool.
    chosen, otherwise = (novatorch.as_tensor(x).bool() for x in (input, other))
    return (condition & chosen) | (~condition & otherwise)


translates(Tensor.where)(lambda y, input, condition, other: where(condition, input, other))


@translates("clamp clip")
def _clamp(y: Tensor, input: Tensor, min: Any = None, max: Any = None) -> Any:
    x, low, high = (cast(value, y.dtype) for value in (input, min, max))
    if not any(isinstance(bound, Tensor) and bound.ndim for bound in (min, max)):
        return op("Clip", x, low, high)
    x = x if low is None else op("Max", x, low)
    return x if high is None else op("Min", x, high)


@translates("gelu")
def _gelu(y: Tensor, input: Tensor, approximate: str = "none") -> Any:
    if graph().opset >= 20:
        return op("Gelu", input, approximate=approximate)
    if approximate == "none":
        return input * (1 + (input / math.sqrt(2)).erf()) * 0.5
    return (
        input
        * (1 + (math.sqrt(2 / math.pi) * (input + 0.044715 * input * input * input)).tanh())
        * 0.5
    )


@translates("softplus")
def _softplus(y: Tensor, input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Any:
    scaled = input * beta
    return where(scaled > threshold, input, traced(op("Softplus", scaled), y, input) / beta)


def _log1p(x: Tensor) -> Tensor:
    """Kahan's correction for what 1 + x loses."""
    u = 1.0 + x
    return where(u == 1, x, where(u == math.inf, u, u.log() * x / (u - 1)))


def _expm1(x: Tensor) -> Tensor:
    half = (x / 2).tanh()
    return where(x.abs() < 1, 2 * half / (1 - half), x.exp() - 1)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = where((x == 0) & (y == 0), 0, (y / x).atan())
    return where(x < 0, where(y < 0, angle - math.pi, angle + math.pi), angle)


def _nan_to_num(input: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    if not input.is_floating_point():
        return input
    largest = novatorch.finfo(input.dtype).max
    x = input.masked_fill(input.isnan(), nan or 0)
    x = x.masked_fill(input == math.inf, largest if posinf is None else posinf)
    return x.masked_fill(input == -math.inf, -largest if neginf is None else neginf)


translates("masked_fill")(lambda y, input, mask, value: _where(y, mask, value, input))
composites(
    {
        "ne not_equal __ne__": lambda input, other: ~(input == other),
        "logical_not": lambda input: ~input.bool(),
        "logical_and": lambda input, other: input.bool() & other.bool(),
        "logical_or": lambda input, other: input.bool() | other.bool(),
        "logical_xor": lambda input, other: input.bool() ^ other.bool(),
        "bitwise_left_shift __lshift__": lambda input, other: input * 2**other,
        "bitwise_right_shift __rshift__": lambda input, other: input // 2**other,
        "clamp_min": lambda input, min: input.clamp(min=min),
        "clamp_max": lambda input, max: input.clamp(max=max),
        "hardtanh": lambda input, min_val=-1, max_val=1: input.clamp(min_val, max_val),
        "square": lambda input: input * input,
        "rsqrt": lambda input: input.sqrt().reciprocal(),
        "trunc fix": lambda input: where(input < 0, input.ceil(), input.floor()),
        "frac": lambda input: input - input.trunc(),
        "ldexp": lambda input, other: input * 2.0**other,
        "exp2": lambda input: 2.0**input,
        "log2": lambda input: input.log() / math.log(2),
        "log10": lambda input: input.log() / math.log(10),
        "log1p": _log1p,
        "expm1": _expm1,
        "atan2 arctan2": _atan2,
        "nan_to_num": _nan_to_num,
        "erfc": lambda input: 1 - input.erf(),
        "ndtr": lambda input: (1 + (input / math.sqrt(2)).erf()) / 2,
        "silu": lambda input: input * input.sigmoid(),
        "mish": lambda input: input * _C.softplus(input).tanh(),
        "gelu_tanh": lambda input: _C.gelu(input, "tanh"),
        "hardswish": lambda input: input * _C.hardsigmoid(input),
        "logsigmoid": lambda input: input.clamp(max=0) - (-input.abs()).exp().log1p(),
        "logit": lambda input, eps=None: (
            (input / (1 - input)).log() if eps is None else input.clamp(eps, 1 - eps).logit()
        ),
        "isinf": lambda input: input.abs() == math.inf,
        "isposinf": lambda input: input == math.inf,
        "isneginf": lambda input: input == -math.inf,
        "isfinite": lambda input: input.abs() < math.inf,
        "isclose": lambda input, other, rtol=1e-5, atol=1e-8: (
            (input == other)
            | (((input - other).abs() <= atol + rtol * other.abs()) & other.isfinite())
        ),
        "lerp": lambda input, end, weight: input + weight * (end - input),
        "addcmul": lambda input, tensor1, tensor2, *, value=1: input + value * tensor1 * tensor2,
        "addcdiv": lambda input, tensor1, tensor2, *, value=1: input + value * tensor1 / tensor2,
        "deg2rad": lambda input: input * (math.pi / 180),
        "rad2deg": lambda input: input * (180 / math.pi),
        "sinc": lambda input: where(input == 0, 1, (math.pi * input).sin() / (math.pi * input)),
        "hypot": lambda input, other: where(
            input.isinf() | other.isinf(), math.inf, (input * input + other * other).sqrt()
        ),
        "xlogy": lambda input, other: (
            input * where((input == 0) & (other == other), 1, other).log()
        ),
        "fmax": lambda input, other: where((input >= other) | other.isnan(), input, other),
        "fmin": lambda input, other: where((input <= other) | other.isnan(), input, other),
        "logaddexp": lambda input, other: (
            input.maximum(other) + where(input == other, 0, -(input - other).abs()).exp().log1p()
        ),
    }
)

# The formulas of `evaluate` have C's operators, from the loosest to the tightest.
_LEVELS = [
    {"||": "logical_or"},
    {"&&": "logical_and"},
    {"|": "bitwise_or"},
    {"^": "bitwise_xor"},
    {"&": "bitwise_and"},
    {"==": "eq", "!=": "ne"},
    {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"},
    {"<<": "bitwise_left_shift", ">>": "bitwise_right_shift"},
    {"+": "add", "-": "sub"},
    {"*": "mul", "/": "div", "//": "floor_divide", "%": "remainder"},
]
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\w+|\|\||&&|[=!<>]=|<<|>>|//|\*\*|\S")


class _Formula:
    """Computes an expression op by op. The real op has checked its text."""

    def __init__(self, text: str, operands: dict[str, Tensor], dtype: novatorch.dtype) -> None:
        self._tokens, self._operands, self._dtype = (
            ["", *_TOKEN.findall(text)[::-1]],
            operands,
            dtype,
        )

    def _takes(self, *tokens: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in tokens else ""

    def choice(self) -> Any:
        value = self._binary(0)
        if not self._takes("?"):
            return value
        chosen, _, other = self.choice(), self._takes(":"), self.choice()
        return where(value.bool(), chosen, other)

    def _binary(self, level: int) -> Any:
        if level == len(_LEVELS):
            return self._unary()
        value = self._binary(level + 1)
        while token := self._takes(*_LEVELS[level]):
            value = getattr(_C, _LEVELS[level][token])(value, self._binary(level + 1))
        return value

    def _unary(self) -> Any:
        if token := self._takes("-", "+", "!", "~"):
            return {"-": _C.neg, "+": _C.positive, "!": _C.logical_not, "~": _C.bitwise_not}[token](
                self._unary()
            )
        value = self._atom()
        return value ** self._unary() if self._takes("**") else value

    def _atom(self) -> Any:
        name = "" if self._tokens[-1] == "(" else self._tokens.pop()
        if not self._takes("("):
            if name in self._operands:
                return self._operands[name]
            return (
                novatorch.tensor(int(name))
                if name.isdigit()
                else novatorch.tensor(float(name), dtype=self._dtype)
            )
        arguments = [self.choice()]
        while self._takes(",", ")") == ",":
            arguments.append(self.choice())
        return getattr(_C, name)(*arguments) if name else arguments[0]


@translates("evaluate")
def _evaluate(y: Tensor, text: str, names: str, operands: Any) -> Any:
    dtype = y.dtype if y.is_floating_point() else novatorch.get_default_dtype()
    tensors = (
        x
        if isinstance(x, Tensor)
        else novatorch.tensor(x, dtype=dtype if isinstance(x, float) else None)
        for x in operands
    )
    return (
        _Formula(text, dict(zip(names.split(), tensors, strict=True)), dtype).choice().to(y.dtype)
    )

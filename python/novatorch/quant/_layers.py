"""The linear layer with a packed weight, and the conversion of models to it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import novatorch
from novatorch import _C, Tensor, nn
from novatorch.quant._choosing import not_skipped
from novatorch.quant._formats import FORMATS, Packed, pack, unpack
from novatorch.quant._training import Float8Linear

M = TypeVar("M", bound=nn.Module)
_CODES, _SCALES = "weight_", "weight_scales"  # the format's name follows the first


class QuantizedLinear(nn.Linear):
    """A Linear whose weight is packed and frozen. Its input and its bias get gradients.

    The buffers are `weight_<format>` and `weight_scales`. A new layer's weight is zero.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        format: str = "int8",
        group_size: int | None = None,
    ) -> None:
        nn.Module.__init__(self)
        shape = out_features, in_features
        outline = pack(novatorch.empty(shape, dtype=dtype, device="meta"), format, group_size)
        codes, scales = (
            novatorch.zeros(x.shape, dtype=x.dtype, device=device) for x in outline[2:]
        )
        self._hold(outline._replace(codes=codes, scales=scales))
        zeros = nn.Parameter(scales.new_zeros(out_features)) if bias else None
        self.register_parameter("bias", zeros)

    def _hold(self, weight: Packed) -> None:
        self.in_features, self.out_features = weight.columns, len(weight.codes)
        self.format = weight.format
        self.register_buffer(_CODES + weight.format, weight.codes)
        self.register_buffer(_SCALES, weight.scales)

    @property
    def packed(self) -> Packed:
        """The weight, over this layer's buffers."""
        buffers: Any = self._buffers
        return Packed(
            self.format, self.in_features, buffers[_CODES + self.format], buffers[_SCALES]
        )

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """An unpacked copy of the weight. A write to it, such as the merging of an adapter, turns
        the layer into a plain Linear with that weight, so that nothing is lost to rounding."""
        from novatorch.quant._unpacked import UnpackedWeight  # its class slows every op a little

        codes, values = self.packed.codes, unpack(self.packed)
        _C._protect_unpacked(values)

        def before_write() -> Tensor:
            if isinstance(self, QuantizedLinear) and self.packed.codes is codes:
                _become_plain(self, nn.Parameter(values, requires_grad=False))
            own = self._parameters.get("weight")
            return own if own is not None and own.is_set_to(values) else values

        return UnpackedWeight.of(values, before_write)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, nn.Parameter):
            _become_plain(self, value)
        elif not (isinstance(value, Tensor) and value.equal(self.weight)):
            raise TypeError("the weight of a QuantizedLinear can only become a Parameter")

    def forward(self, input: Tensor) -> Tensor:
        return _C._packed_linear(input, *self.packed, self._parameters["bias"])

    def extra_repr(self) -> str:
        settings = self._settings_repr("in_features", "out_features", "format")
        return f"{settings}, groups={self.packed.scales.shape[1]}, bias={self.bias is not None}"


def become_quantized(layer: Any, weight: Packed) -> None:
    """The layer stays the same object, so its hooks and all references to it hold."""
    del layer.weight
    layer.__class__ = QuantizedLinear
    layer._hold(weight)


def _become_plain(layer: Any, weight: nn.Parameter) -> None:
    del layer._buffers[_CODES + layer.format], layer._buffers[_SCALES], layer.format
    layer.__class__ = nn.Linear
    layer._parameters = {"weight": weight} | layer._parameters


def dequantize(model: M) -> M:
    """Turns the model's QuantizedLinear layers back into Linear, in place, and returns it."""
    for layer in model.modules():
        if isinstance(layer, QuantizedLinear):
            _become_plain(layer, nn.Parameter(unpack(layer.packed)))
    return model


def plain_layers(model: nn.Module) -> dict[str, nn.Linear]:
    """The layers that compute nothing but their matmul, from a weight of their own."""
    owners = Counter(id(p) for module in model.modules() for p in module._parameters.values())
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear)
        and getattr(layer.forward, "__func__", None) in (nn.Linear.forward, Float8Linear.forward)
        and (weight := layer._parameters.get("weight")) is not None
        and owners[id(weight)] == 1
        and weight.numel() > 0
        and not layer._modules
    }


def quantize(
    model: M, format: str, group_size: int | None = None, *, skip: Iterable[str] | str = ()
) -> M:
    """Turns the model's Linear layers into QuantizedLinear, in place, and returns the model.

    `format` and `group_size` are those of `pack`. `skip` names modules to leave, with `*` for any
    text. A layer that shares or computes its weight, or has its own `forward`, is left too.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize: got {type(model).__name__}; pass a module, or call pack")
    pack(novatorch.empty(1, device="meta"), format, group_size)  # refuses bad settings
    layers = not_skipped("quantize", model, plain_layers(model), skip)
    for name, layer in layers.items():  # before any is changed
        weight = layer.weight.detach()
        if not weight.is_floating_point() or not (weight.is_meta or weight.isfinite().all()):
            raise ValueError(f"quantize: the weight of {name or 'the layer'} is not finite floats")
    for layer in layers.values():
        become_quantized(layer, pack(layer.weight, format, group_size))
    return model


def _stored_weight(name: str, layer: nn.Linear, state: Mapping[str, Any]) -> Packed | None:
    """The layer's weight in the state, if it is packed there. One that does not fit is an error."""
    prefix = f"{name}." if name else ""
    format = next((format for format in FORMATS if prefix + _CODES + format in state), None)
    if format is None:
        return None
    codes, scales = state[prefix + _CODES + format], state.get(prefix + _SCALES)
    try:
        if not isinstance(codes, Tensor) or not isinstance(scales, Tensor):
            raise RuntimeError(f"{_CODES}{format} and {_SCALES} must both be there, as tensors")
        shape = unpack(Packed(format, layer.in_features, codes.to("meta"), scales.to("meta"))).shape
        if shape != layer.weight.shape:
            raise RuntimeError(f"it is {list(shape)}, and the layer's {list(layer.weight.shape)}")
    except RuntimeError as error:
        raise RuntimeError(f"load_state_dict: {prefix}weight does not fit: {error}") from None
    return Packed(format, layer.in_features, codes, scales)


def load_state_dict(
    model: nn.Module, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
) -> Any:
    """`model.load_state_dict`, after converting each Linear that is packed in the state."""
    stored = [
        (layer, weight)
        for name, layer in plain_layers(model).items()
        if (weight := _stored_weight(name, layer, state_dict))
    ]
    for layer, weight in stored:
        if not assign:
            old = layer.weight
            codes, scales = weight.codes.to(old.device, copy=True), weight.scales.to(old, copy=True)
            weight = weight._replace(codes=codes, scales=scales.detach())
        become_quantized(layer, weight)
    return model.load_state_dict(state_dict, strict, assign)

"""Lets `transformers` quantize a model as it loads, and save and load the packed weights.

Importing this module registers the method "novatorch" with that library.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from transformers.core_model_loading import ConversionOps
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

import novatorch
from novatorch import Tensor, nn
from novatorch.quant import _layers
from novatorch.quant._choosing import not_skipped
from novatorch.quant._formats import Packed, pack

__all__ = ["PackedConfig"]

_METHOD = "novatorch"


@register_quantization_config(_METHOD)
@dataclass
class PackedConfig(QuantizationConfigMixin):
    """A `quantization_config` for `from_pretrained`, with the settings of `quant.quantize`.

    The output head is left too, and so are the modules that the model keeps in float32.
    """

    def __init__(
        self,
        format: str = "int4",
        group_size: int | None = None,
        skip: Iterable[str] | str = (),
        quant_method: Any = _METHOD,
    ) -> None:
        pack(novatorch.empty(1, device="meta"), format, group_size)  # refuses bad settings
        self.quant_method, self.format, self.group_size = quant_method, format, group_size
        self.skip = [skip] if isinstance(skip, str) else list(skip)

    def packed(self, weight: Tensor) -> Packed:
        return pack(weight, self.format, self.group_size)


class _Packing(ConversionOps):
    """Packs each weight as it arrives, so that only a few are ever there unpacked."""

    def __init__(self, quantizer: _Quantizer) -> None:
        self.quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], **context: Any) -> dict[str, Any]:
        others = {}
        for key, value in input_dict.items():
            layer = self.quantizer.waiting.pop(key, None)
            if layer is None:
                others[key] = value
                continue
            weight = value[0] if isinstance(value, list) else value
            if weight.shape != layer.weight.shape or not weight.isfinite().all():
                raise ValueError(
                    f"{key} must be finite values of the shape {list(layer.weight.shape)}"
                )
            _layers.become_quantized(layer, self.quantizer.quantization_config.packed(weight))
            vars(layer)["_is_hf_initialized"] = True
            context["missing_keys"].discard(key)
        return others


@register_quantizer(_METHOD)
class _Quantizer(HfQuantizer):
    quantization_config: PackedConfig
    is_trainable = is_compileable = True

    def is_serializable(self, *arguments: Any, **options: Any) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        layers, config = _layers.plain_layers(model), self.quantization_config
        self.waiting: dict[str, nn.Linear] = {}
        if self.pre_quantized:  # layers that an adapter was merged into are stored unpacked
            stored = {
                key
                for file in options["checkpoint_files"]
                for key in novatorch.safetensors.safe_open(file).keys()  # noqa: SIM118
            }
            kept = {name for name in layers if f"{name}.weight" in stored}
        else:
            kept = set()
        left = self.get_modules_to_not_convert(model, None, list(model._keep_in_fp32_modules or ()))
        for name, layer in not_skipped("PackedConfig", model, layers, config.skip).items():
            if name in kept or any(f".{part}." in f".{name}." for part in left):
                continue
            if self.pre_quantized:
                _layers.become_quantized(layer, config.packed(layer.weight))
                vars(layer)["_is_hf_initialized"] = True
            else:
                self.waiting[f"{name}.weight"] = layer

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        return param_name in self.waiting

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        if param_name not in self.waiting:
            return param.element_size()
        packed = self.quantization_config.packed(param.to("meta"))
        return (packed.codes.nbytes + packed.scales.nbytes) / param.numel()

    def get_quantize_ops(self) -> _Packing:
        return _Packing(self)

    def _dequantize(self, model: Any, dtype: Any = None) -> Any:
        return _layers.dequantize(model).to(dtype)

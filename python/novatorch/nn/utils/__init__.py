"""Tools that act on parameters, gradients and batches of sequences."""

# ruff: noqa: F401
from novatorch._compat.paths import also_import_as as _also_import_as
from novatorch.nn.utils import fusion, parametrizations, parametrize, rnn, weight_hooks
from novatorch.nn.utils.clip_grad import (
    clip_grad_norm,
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from novatorch.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from novatorch.nn.utils.fusion import (
    fuse_conv_bn_eval,
    fuse_conv_bn_weights,
    fuse_linear_bn_eval,
    fuse_linear_bn_weights,
)
from novatorch.nn.utils.init import skip_init
from novatorch.nn.utils.memory_format import (
    convert_conv2d_weight_memory_format,
    convert_conv3d_weight_memory_format,
)
from novatorch.nn.utils.weight_hooks import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)

_also_import_as(weight_hooks, __name__, "spectral_norm", "weight_norm")

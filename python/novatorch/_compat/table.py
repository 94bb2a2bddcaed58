"""The names that libraries expect of PyTorch, and that have no place in novatorch's own modules.

Each row is a module, with what is added to it. A module that has no file is made when it is first
imported. A name that the module itself defines wins over the table, which is read only when a name
is not found. Add a placeholder only for a name that a library needs in order to be imported or to
call `isinstance`: where a library tests for a name, a placeholder would mislead it.
"""

import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any

import novatorch
from novatorch import compiler, distributed, jit
from novatorch._compat import alias, functorch, graph_names, helper_names, loaders, records, scan
from novatorch._compat import private_names as private
from novatorch._compat.placeholder import Placeholder
from novatorch._compat.private_names import hint, never
from novatorch._core import _printing
from novatorch.distributed import _group, fsdp, tensor
from novatorch.distributed.fsdp import api as fsdp_api
from novatorch.distributed.tensor.experimental import implicit_replication
from novatorch.nn import grad
from novatorch.nn.modules import conv, fold
from novatorch.nn.parallel.distributed import Reducer, sync_module_states
from novatorch.utils.data import _collate, _upload

Row = dict[str, Any]


def placeholders(names: str) -> Row:
    return dict.fromkeys(names.split(), Placeholder)


def borrowed(module: object, names: str) -> Row:
    return {name: getattr(module, name) for name in names.split()}


def _absent_accelerator(functions: str) -> Row:
    return {"is_available": never, "device_count": lambda: 0, **placeholders(functions)}


# The first FSDP. Libraries keep their settings for `fully_shard` in its classes.
_FSDP1_CONFIGS = placeholders(
    "LocalOptimStateDictConfig LocalStateDictConfig OptimStateDictConfig StateDictConfig "
    "StateDictSettings"
)
_FSDP1 = placeholders("FullyShardedDataParallel CPUOffload MixedPrecision") | borrowed(
    fsdp_api,
    "BackwardPrefetch FullOptimStateDictConfig FullStateDictConfig ShardedOptimStateDictConfig "
    "ShardedStateDictConfig ShardingStrategy StateDictType",
)

TABLE: dict[str, Row] = {
    "": {
        "_assert_scalar": private.assert_scalar,
        "_check": private.check,
        "_check_index": partial(private.check_with, IndexError),
        "_check_not_implemented": partial(private.check_with, NotImplementedError),
        "_check_type": partial(private.check_with, TypeError),
        "_check_value": partial(private.check_with, ValueError),
        "_check_tensor_all": private.check_tensor_all,
        "_check_tensor_all_with": private.check_tensor_all_with,
        "_check_with": private.check_with,
        "_convert_indices_from_coo_to_csr": graph_names.convert_indices_from_coo_to_csr,
        "_convert_indices_from_csr_to_coo": graph_names.convert_indices_from_csr_to_coo,
        "_segment_reduce": graph_names.segment_reduce,
        "_softmax_backward_data": private.softmax_backward_data,
        "legacy_contiguous_format": novatorch.contiguous_format,
        "PyTorchFileReader": records.PyTorchFileReader,
        "ScriptModule": jit.ScriptModule,
        "typename": private.typename,
        **borrowed(novatorch.cuda, "Event Stream"),
        "torch": novatorch,
        # Sizes are plain numbers, since nothing is traced.
        "sym_float": float,
        "sym_int": int,
        "sym_max": max,
        "sym_min": min,
        "_shape_as_tensor": lambda x: novatorch.tensor(x.shape),
        **placeholders("DeviceObjType TensorType SymBool SymFloat SymInt"),
        # Libraries list these dtypes in their tables.
        **placeholders("chalf complex32 uint1 uint2 uint3 uint4 uint5 uint6 uint7"),
    },
    "_C": {
        "_distributed_c10d": SimpleNamespace(Reducer=Reducer),
        "_functorch": functorch,
        "_are_functorch_transforms_active": functorch.are_transforms_active,
        "_len_torch_dispatch_stack": lambda: 0,
        "_get_accelerator": private.get_accelerator,
        "_get_privateuse1_backend_name": lambda: "privateuseone",
        "_get_tracing_state": lambda: None,
        "_has_xpu": False,
        "_log_api_usage_once": hint,  # PyTorch also logs nothing, unless its build has a logger
        "_nn": SimpleNamespace(_parse_to=private.parse_to),
        "_TensorMeta": type(novatorch.Tensor),
        **dict.fromkeys(["_jit_set_profiling_executor", "_jit_set_profiling_mode"], hint),
        "_jit_set_texpr_fuser_enabled": hint,
        **placeholders("Graph ScriptMethod Value"),
    },
    "amp.grad_scaler": placeholders("OptState"),
    "classes": {},
    "distributions.multivariate_normal": {
        "_precision_to_scale_tril": helper_names.precision_to_scale_tril
    },
    "distributions.transforms": {"_clipped_sigmoid": helper_names.clipped_sigmoid},
    "functional": borrowed(
        novatorch,
        "atleast_1d atleast_2d atleast_3d block_diag broadcast_shapes broadcast_tensors cdist "
        "cartesian_prod einsum istft meshgrid norm split stft tensordot unique unique_consecutive",
    ),
    "hub": {"_get_torch_home": lambda: os.path.dirname(novatorch.hub.get_dir())},
    "masked": placeholders("MaskedTensor"),
    "nn.functional": {"grad": grad},
    "nn.modules.conv": {"_ConvTransposeMixin": conv._ConvTransposeNd},
    "nn.modules.pooling": borrowed(fold, "_MaxUnpoolNd"),
    "optim.lr_scheduler": {"_enable_get_lr_call": helper_names.enable_get_lr_call},
    "utils.deterministic": {"fill_uninitialized_memory": False},
    "torch_version": {"TorchVersion": alias.Version},
    "backends.cpu": borrowed(private, "get_cpu_capability"),
    "_tensor": borrowed(novatorch, "Tensor") | records.rebuilders("torch._tensor"),
    "serialization": {"DEFAULT_PROTOCOL": 2, "MAP_LOCATION": Any},
    "_tensor_str": {
        "printoptions": private.printoptions,
        "PRINT_OPTS": _printing.CurrentOptions(),
        "_tensor_str": _printing.values_text,
    },
    "_utils": {
        **records.rebuilders("torch._utils"),
        "_element_size": lambda dtype: dtype.itemsize,
        "_flatten_dense_tensors": novatorch.nn.utils.parameters_to_vector,
        "_get_device_index": private.get_device_index,
        "_take_tensors": helper_names.take_tensors,
        "_unflatten_dense_tensors": private.unflatten_dense_tensors,
    },
    # PyTorch's compiler. Its settings are hints about speed: any may be assigned, and none is read.
    "_dynamo": {
        "is_dynamo_supported": lambda: True,
        **borrowed(compiler, "OptimizedModule allow_in_graph assume_constant_result disable"),
        **borrowed(compiler, "is_compiling reset"),
        **dict.fromkeys(["graph_break", "mark_dynamic", "mark_static"], hint),
        **dict.fromkeys(["mark_static_address", "maybe_mark_dynamic"], hint),
    },
    # This block lets PyTorch's `vmap` index by a tensor. Ours can everywhere.
    "_dynamo._trace_wrapped_higher_order_op": {"TransformGetItemToIndex": nullcontext},
    "_dynamo.config": {
        "accumulated_cache_size_limit": 256,
        "cache_size_limit": 8,
        "capture_dynamic_output_shape_ops": False,
        "capture_scalar_outputs": False,
        "recompile_limit": 8,
        "suppress_errors": False,
    },
    "_dynamo.eval_frame": {
        "is_dynamo_supported": lambda: True,
        **borrowed(compiler, "OptimizedModule"),
    },
    "_higher_order_ops.associative_scan": borrowed(scan, "associative_scan"),
    "_inductor": borrowed(compiler, "cudagraph_mark_step_begin"),
    "_inductor.config": {
        "coordinate_descent_tuning": False,
        "fx_graph_cache": True,
        "triton": SimpleNamespace(cudagraphs=False, unique_kernel_names=True),
    },
    # Tracing and export.
    "export": placeholders("ExportedProgram"),
    "jit": {
        **dict.fromkeys(["_overload", "_overload_method"], jit.script),
        "script_if_tracing": jit.script,
        "TracerWarning": helper_names.TracerWarning,
        **placeholders("ScriptFunction _get_trace_graph"),
    },
    "ao.quantization": placeholders("FakeQuantizeBase ObserverBase"),
    "utils.cpp_extension": {
        **dict.fromkeys(["CUDA_HOME", "ROCM_HOME"]),
        **placeholders("BuildExtension CUDAExtension CppExtension load load_inline"),
    },
    "utils._python_dispatch": {"is_traceable_wrapper_subclass": never},
    # Other makers' accelerators.
    "mps": _absent_accelerator("empty_cache manual_seed synchronize"),
    "mtia": _absent_accelerator(""),
    "xpu": _absent_accelerator(
        "empty_cache manual_seed manual_seed_all max_memory_allocated memory_allocated "
        "reset_peak_memory_stats synchronize"
    ),
    # The inside of `distributed`.
    "distributed.constants": {"default_pg_timeout": timedelta(minutes=30)},
    "distributed.distributed_c10d": {
        "_get_default_group": lambda: _group.chosen(None),
        "is_xccl_available": never,
        **borrowed(distributed, "Backend GroupMember ProcessGroup ReduceOp Work group"),
        **borrowed(distributed, "get_rank get_world_size is_initialized"),
    },
    "distributed.elastic.multiprocessing.api": borrowed(private, "SignalException"),
    "distributed.optim": placeholders("ZeroRedundancyOptimizer"),
    "distributed.rpc": {"is_available": never},
    "distributed.utils": {"_sync_module_states": sync_module_states},
    # Older names for sharding, tensor parallelism, and compressed gradients.
    "distributed._composable.fsdp": borrowed(
        fsdp,
        "CPUOffloadPolicy FSDPModule MixedPrecisionPolicy OffloadPolicy fully_shard "
        "register_fsdp_forward_method",
    ),
    "distributed._functional_collectives": placeholders(
        "AsyncCollectiveTensor all_to_all_single_autograd wait_tensor"
    ),
    "distributed.algorithms.ddp_comm_hooks.default_hooks": placeholders(
        "bf16_compress_hook bf16_compress_wrapper fp16_compress_hook fp16_compress_wrapper"
    ),
    "distributed.algorithms.ddp_comm_hooks.powerSGD_hook": placeholders(
        "PowerSGDState batched_powerSGD_hook powerSGD_hook"
    ),
    "distributed.algorithms.ddp_comm_hooks.post_localSGD_hook": placeholders("PostLocalSGDState"),
    "distributed.algorithms.join": placeholders("Join Joinable"),
    "distributed.fsdp": _FSDP1 | _FSDP1_CONFIGS,
    "distributed.fsdp.api": _FSDP1_CONFIGS,
    "distributed.fsdp.fully_sharded_data_parallel": _FSDP1 | _FSDP1_CONFIGS,
    "distributed.fsdp.sharded_grad_scaler": placeholders("ShardedGradScaler"),
    "distributed.tensor.placement_types": placeholders("_StridedShard"),
    "distributed._tensor": borrowed(tensor, " ".join(tensor.__all__)),
    "distributed._tensor.experimental": {"implicit_replication": implicit_replication},
    "distributed": dict.fromkeys(["is_ucc_available", "is_xccl_available"], never),
    "utils.data._utils.collate": borrowed(
        _collate, "collate default_collate default_collate_fn_map default_convert"
    )
    | {
        "collate_tensor_fn": _collate.default_collate_fn_map[novatorch.Tensor],
        "np_str_obj_array_pattern": re.compile("[SaUO]"),
    },
    "utils.data._utils.pin_memory": {"pin_memory": lambda data, device=None: _upload.pin(data)},
    "utils.data.dataloader": {
        "_collate_fn_t": Callable[[list[Any]], Any],
        "_worker_init_fn_t": Callable[[int], None],
        **borrowed(loaders, "_BaseDataLoaderIter _DatasetKind"),
        **borrowed(loaders, "_MultiProcessingDataLoaderIter _SingleProcessDataLoaderIter"),
    },
    "vision": {"get_image_backend": lambda: "PIL", **placeholders("set_video_backend")},
    "vision.datasets.vision": placeholders("StandardTransform"),
    "vision.models.vision_transformer": placeholders("ConvStemConfig"),
    # There are no data pipes.
    "utils.data.datapipes.iter.combinatorics": placeholders("ShufflerIterDataPipe"),
}

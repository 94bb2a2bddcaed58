/* Bindings for what a tensor tells about itself, and for moving it between dtypes and devices. */
#include "bindings.h"

static int64_t checked_dim(const char *op, const nt_tensor *x, int64_t dim) {
    const int ndim = nt_ndim(x);
    if (dim < -ndim || dim >= ndim)
        nt_fail(NT_ERROR_INDEX, "%s: dimension %lld is out of range for a tensor of shape %s", op,
                (long long)dim, nt_shape_text(x).str);
    return dim;
}

static int64_t item_bytes(const nt_tensor *x) { return (int64_t)nt_dtype_size(nt_dtype_of(x)); }

static bool is_on(const nt_tensor *x, nt_device_type type) { return nt_device_of(x).type == type; }

BINDING(PROPERTY, "shape(Tensor input) -> Size", "The size of each dimension.",
        from_shape(nt_shape(TENSOR(0))))
BINDING(PROPERTY, "ndim(Tensor input) -> int", "The number of dimensions.", nt_ndim(TENSOR(0)))
BINDING(PROPERTY, "dtype(Tensor input) -> dtype", "The type of the values.",
        from_dtype(nt_dtype_of(TENSOR(0))))
BINDING(PROPERTY, "device(Tensor input) -> device", "Where the values are.",
        nt_device_of(TENSOR(0)))
BINDING(PROPERTY, "is_cuda(Tensor input) -> bool", "Whether it is on a GPU.",
        is_on(TENSOR(0), NT_DEVICE_CUDA))
BINDING(PROPERTY, "is_cpu(Tensor input) -> bool", "Whether it is on the CPU.",
        is_on(TENSOR(0), NT_DEVICE_CPU))
BINDING(PROPERTY, "is_meta(Tensor input) -> bool", "Whether it has a shape but no values.",
        is_on(TENSOR(0), NT_DEVICE_META))
BINDING(PROPERTY, "itemsize(Tensor input) -> int", "The bytes of one value.", item_bytes(TENSOR(0)))
BINDING(PROPERTY, "nbytes(Tensor input) -> int", "numel() * itemsize.",
        nt_numel(TENSOR(0)) * item_bytes(TENSOR(0)))
BINDING(METHOD, "element_size(Tensor input) -> int", "The bytes of one value.",
        item_bytes(TENSOR(0)))
BINDING(METHOD, "size(Tensor input, int dim) -> int", "The shape, or the size of one dimension.",
        nt_size(TENSOR(0), checked_dim("size", TENSOR(0), INT(1))))
BINDING(METHOD, "size(Tensor input, int? dim=None) -> Size", "", from_shape(nt_shape(TENSOR(0))))
BINDING(METHOD, "stride(Tensor input, int dim) -> int",
        "The step between values, in elements: along every dimension, or along one.",
        nt_stride(TENSOR(0), checked_dim("stride", TENSOR(0), INT(1))))
BINDING(METHOD, "stride(Tensor input) -> tuple[int, ...]", "", nt_strides(TENSOR(0)))
BINDING(METHOD, "dim(Tensor input) -> int", "The number of dimensions.", nt_ndim(TENSOR(0)))
ALIAS(ndimension, dim)
BINDING(FUNCTION | METHOD, "numel(Tensor input) -> int", "The number of values.",
        nt_numel(TENSOR(0)))
BINDING(METHOD, "nelement(Tensor input) -> int", "The number of values.", nt_numel(TENSOR(0)))
BINDING(METHOD, "storage_offset(Tensor input) -> int",
        "Where the first value lies in the storage, in elements.", nt_storage_offset(TENSOR(0)))
BINDING(METHOD, "data_ptr(Tensor input) -> int", "The address of the first value, on its device.",
        PyLong_FromVoidPtr(is_on(TENSOR(0), NT_DEVICE_META) ? NULL : nt_data(TENSOR(0))))
BINDING(FUNCTION | METHOD, "get_device(Tensor input) -> int", "The GPU's index, or -1.",
        is_on(TENSOR(0), NT_DEVICE_CUDA) ? nt_device_of(TENSOR(0)).index : -1)
BINDING(METHOD, "is_contiguous(Tensor input, memory_format? memory_format=None) -> bool",
        "Whether the values lie densely in that order, by default row-major.",
        nt_is_contiguous(TENSOR(0), GIVEN(1) ? FORMAT(1) : NT_CONTIGUOUS_FORMAT))
BINDING(METHOD, "is_pinned(Tensor input) -> bool", "Whether it is in page-locked host memory.",
        nt_is_pinned(TENSOR(0)))
BINDING(FUNCTION | METHOD, "is_floating_point(Tensor input) -> bool",
        "Whether the dtype is a float.", nt_dtype_is_float(nt_dtype_of(TENSOR(0))))
BINDING(FUNCTION | METHOD, "is_complex(Tensor input) -> bool", "Whether the dtype is complex.",
        nt_is_complex(TENSOR(0)))
BINDING(METHOD, "is_signed(Tensor input) -> bool", "Whether the dtype holds negative values.",
        nt_dtype_is_signed(nt_dtype_of(TENSOR(0))))
BINDING(FUNCTION | METHOD, "is_same_size(Tensor input, Tensor other) -> bool",
        "Whether the shapes are equal.", nt_same_shape(TENSOR(0), TENSOR(1)))
BINDING(METHOD, "item(Tensor input) -> Any", "The one value, as a Python number.",
        tensor_to_item(TENSOR(0)))
BINDING(METHOD, "tolist(Tensor input) -> Any", "The values, as nested lists of Python numbers.",
        tensor_to_list(TENSOR(0)))
BINDING(INTERNAL, "_storage_bytes(Tensor input) -> int", "The size of the whole storage.",
        (uint64_t)nt_storage_bytes(TENSOR(0)))
BINDING(INTERNAL, "_storage_id(Tensor input) -> int", "Equal for tensors that share a storage.",
        (uint64_t)nt_storage_id(TENSOR(0)))

BINDING(FUNCTION, "result_type(Operand input, Operand other) -> dtype",
        "The dtype of arithmetic on the two.",
        from_dtype(nt_result_type(NT_LIST(TENSOR(0), TENSOR(1)))))
BINDING(FUNCTION, "promote_types(dtype type1, dtype type2) -> dtype",
        "The smallest dtype that holds both.", from_dtype(nt_promote_types(DTYPE(0), DTYPE(1))))
BINDING(FUNCTION, "get_default_dtype() -> dtype", "The dtype that Python floats become.",
        from_dtype(nt_default_dtype()))
ACTION(FUNCTION, "set_default_dtype(dtype d)", "Sets the dtype that Python floats become.",
       nt_set_default_dtype(DTYPE(0)))

/* `flags` are non_blocking, copy and memory_format. */
static nt_tensor *move(nt_tensor *x, nt_options options, const argument *flags) {
    nt_tensor *moved = nt_to(x, options, flags[2].format, flags[0].flag);
    return moved == x && flags[1].flag ? nt_clone(x, NT_PRESERVE_FORMAT) : moved;
}

static nt_tensor *to_gpu(const argument *arguments) {
    nt_device device = is_on(TENSOR(0), NT_DEVICE_CUDA) ? nt_device_of(TENSOR(0)) : NT_CUDA(-1);
    if (GIVEN(1)) device = DEVICE(1);
    if (device.type != NT_DEVICE_CUDA)
        return nt_fail(NT_ERROR_RUNTIME, "cuda: got the device '%s'; pass a GPU, or call to()",
                       nt_device_text(device).str);
    return nt_to(TENSOR(0), (nt_options){.device = device}, FORMAT(3), BOOL(2));
}

static nt_tensor *contiguous(nt_tensor *x, nt_memory_format format) {
    if (format != NT_CHANNELS_LAST) return nt_contiguous(x);
    return nt_is_contiguous(x, format) ? x : nt_clone(x, format);
}

#define MOVE_FLAGS "bool non_blocking=False, bool copy=False, *, memory_format? memory_format=None"

BINDING(
    METHOD, "to(Tensor input, dtype dtype, " MOVE_FLAGS ") -> Tensor",
    "The tensor with that dtype, device or both, or with those of another tensor. It is this very "
    "tensor if nothing changes, unless `copy` is set.",
    move(TENSOR(0), (nt_options){.dtype = DTYPE(1)}, arguments + 2))
BINDING(METHOD,
        "to(Tensor input, device? device=None, dtype? dtype=None, " MOVE_FLAGS ") -> Tensor", "",
        move(TENSOR(0), (nt_options){DTYPE(2), DEVICE(1)}, arguments + 3))
BINDING(METHOD, "to(Tensor input, Tensor other, " MOVE_FLAGS ") -> Tensor", "",
        move(TENSOR(0), nt_options_of(TENSOR(1)), arguments + 2))
BINDING(METHOD, "type_as(Tensor input, Tensor other) -> Tensor",
        "The tensor with the dtype and device of `other`.",
        nt_to(TENSOR(0), nt_options_of(TENSOR(1)), NT_PRESERVE_FORMAT, false))
BINDING(METHOD, "astype(Tensor input, dtype dtype) -> Tensor", "The same as to(dtype).",
        nt_cast(TENSOR(0), DTYPE(1)))
BINDING(METHOD, "cpu(Tensor input, memory_format? memory_format=None) -> Tensor",
        "The tensor on the CPU.",
        nt_to(TENSOR(0), (nt_options){.device = NT_CPU}, FORMAT(1), false))
BINDING(METHOD,
        "cuda(Tensor input, device? device=None, bool non_blocking=False, "
        "memory_format? memory_format=None) -> Tensor",
        "The tensor on a GPU, by default the current one.", to_gpu(arguments))
BINDING(METHOD, "pin_memory(Tensor input) -> Tensor",
        "The tensor in page-locked memory, from which a copy to a GPU need not wait.",
        nt_pin_memory(TENSOR(0)))
BINDING(METHOD, "contiguous(Tensor input, *, memory_format? memory_format=None) -> Tensor",
        "The tensor with its values dense in that order, by default row-major.",
        contiguous(TENSOR(0), FORMAT(1)))
BINDING(FUNCTION | METHOD, "clone(Tensor input, *, memory_format? memory_format=None) -> Tensor",
        "A copy, through which gradients flow.", nt_clone(TENSOR(0), FORMAT(1)))
BINDING(METHOD | ELEMENTWISE,
        "copy_(Tensor input, Operand other, bool non_blocking=False) -> Tensor",
        "Takes the values of `other`, broadcast and converted, from any device.",
        nt_copy_(TENSOR(0), TENSOR(1), BOOL(2)))

/* A view of each place in x's memory once, through which an expanded tensor can be filled. */
static nt_tensor *without_repeats(nt_tensor *x) {
    for (int d = 0; d < nt_ndim(x) && !nt_requires_grad(x); d++)
        if (nt_stride(x, d) == 0 && nt_size(x, d) > 1) x = nt_narrow(x, d, 0, 1);
    return x;
}

BINDING(FUNCTION | METHOD, "fill_(Tensor input, Operand value) -> Tensor", "Sets every value.",
        nt_fill_with_(without_repeats(TENSOR(0)), TENSOR(1)) ? TENSOR(0) : NULL)
BINDING(FUNCTION | METHOD, "zero_(Tensor input) -> Tensor", "Sets every value to zero.",
        nt_fill_(without_repeats(TENSOR(0)), 0) ? TENSOR(0) : NULL)

#define CAST_BINDING(name, dtype_name, dtype)                                              \
    BINDING(METHOD, name "(Tensor input, *, memory_format? memory_format=None) -> Tensor", \
            "The same as to(novatorch." dtype_name ").",                                   \
            nt_to(TENSOR(0), (nt_options){dtype, {NT_DEVICE_DEFAULT, 0}}, FORMAT(1), false))
CAST_BINDING("bool", "bool", NT_BOOL)
CAST_BINDING("byte", "uint8", NT_UINT8)
CAST_BINDING("char", "int8", NT_INT8)
CAST_BINDING("short", "int16", NT_INT16)
CAST_BINDING("int", "int32", NT_INT32)
CAST_BINDING("long", "int64", NT_INT64)
CAST_BINDING("half", "float16", NT_FLOAT16)
CAST_BINDING("bfloat16", "bfloat16", NT_BFLOAT16)
CAST_BINDING("float", "float32", NT_FLOAT32)
CAST_BINDING("double", "float64", NT_FLOAT64)
CAST_BINDING("cfloat", "complex64", NT_COMPLEX64)
CAST_BINDING("cdouble", "complex128", NT_COMPLEX128)

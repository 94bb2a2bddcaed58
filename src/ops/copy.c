/* Copies: between layouts, dtypes and devices, and to and from the caller's memory. */
#include "dispatch/attrs/elementwise.h"
#include "dispatch/capture.h"
#include "ops/ops.h"
#include "tensor/stream.h"

static void transfer_kernel(const nt_call *call) {
    const size_t bytes = (size_t)nt_array_count(call->out) * nt_dtype_size(call->out->dtype);
    const nt_copy_direction *direction = call->attrs;
    nt_gpu->copy(call->out->data, call->in->data, bytes, *direction, call->stream);
}

const nt_kernel nt_cuda_transfer = {.run = transfer_kernel};

const nt_op nt_op_transfer = {.name = "copy",
                              .inputs = "x",
                              .outputs = "y",
                              .attrs_bytes = sizeof(nt_copy_direction),
                              .crosses_devices = true,
                              .batch = nt_batch_transfer,
                              .gradient = nt_pass_gradient,
                              .takes_float8 = true,
                              .overwrites = true,
                              .cost = nt_cost_of_transfer,
                              NT_CUDA_KERNEL(transfer)};

/* Both are dense, with one dtype and the same strides, on different devices. */
static nt_tensor *transfer(nt_tensor *to, nt_tensor *from, bool non_blocking) {
    if (!nt_inputs_ok("copy", to, from)) return NULL;
    const nt_device source = nt_device_of(from), target = nt_device_of(to);
    if (source.type == NT_DEVICE_META)
        return nt_fail(NT_ERROR_UNSUPPORTED, "copy: a meta tensor has no values to copy");
    const nt_copy_direction direction = source.type == NT_DEVICE_CPU   ? NT_HOST_TO_DEVICE
                                        : target.type != NT_DEVICE_CPU ? NT_DEVICE_TO_DEVICE
                                        : to->storage->pinned          ? NT_DEVICE_TO_PINNED
                                                                       : NT_DEVICE_TO_HOST;
    const nt_device device = target.type == NT_DEVICE_CPU ? source : target;
    nt_stream *stream = nt_stream_for(device);
    const bool between_gpus = source.type == target.type;
    if (nt_capturing && !between_gpus && device.type == NT_DEVICE_CUDA) {
        nt_tensor **host = direction == NT_HOST_TO_DEVICE ? &from : &to;
        if (!(*host = nt_capturing->host_operand(*host, host == &from, non_blocking))) return NULL;
    }
    if (between_gpus) {
        nt_gpu->enable_peer_access(target.index, source.index);
        nt_gpu->enable_peer_access(source.index, target.index);
        nt_stream_wait_stream(stream, nt_stream_for(source));
    }
    nt_apply((nt_invocation){.op = &nt_op_transfer,
                             .attrs = &direction,
                             .in = NT_LIST(from),
                             .out = &to,
                             .out_count = 1,
                             .device = device});
    if (between_gpus) {
        nt_stream_wait_stream(nt_stream_for(source), stream);
    } else if (device.type == NT_DEVICE_CUDA) {
        nt_tensor *host = direction == NT_HOST_TO_DEVICE ? from : to;
        /* The driver stages pageable memory before it returns, but another library may have
         * pinned the memory that it lent us. */
        const bool may_be_pinned = host->storage->pinned || host->storage->exposed;
        if (host->storage->pinned && non_blocking) nt_record_stream(host, stream);
        else if (!nt_failed() && (host == to || (may_be_pinned && !non_blocking)))
            nt_gpu->stream_synchronize(stream); /* recorded ops that it does not need stay put */
    }
    return nt_failed() ? NULL : to;
}

/* Within one device. A real number has no imaginary part, and takes none from a complex one. A
 * bool is true if either part is not 0. */
static void convert(nt_tensor *x, nt_tensor *source) {
    if (!nt_is_complex(x)) {
        if (nt_is_complex(source) && nt_dtype_of(x) == NT_BOOL) {
            source = nt_ne(source, nt_number(0));
        } else if (nt_is_complex(source)) {
            nt_warn("Casting complex values to real discards the imaginary part");
            source = nt_real(source);
        }
        nt_convert_into(x, source);
    } else if (nt_is_complex(source) && nt_same_device(nt_device_of(x), nt_device_of(source))) {
        nt_convert_into(nt_view_as_real(x), nt_view_as_real(source));
    } else { /* each part of a host scalar goes to a GPU by value */
        nt_convert_into(nt_real(x), nt_real(source));
        nt_convert_into(nt_imag(x), nt_is_complex(source) ? nt_imag(source) : nt_number(0));
    }
}

static nt_tensor *twin_on(const nt_tensor *x, const nt_tensor *place) {
    return nt_empty_like(x, (nt_options){.device = nt_device_of(place)}, NT_PRESERVE_FORMAT);
}

/* Dtypes and layouts are converted on the GPU's side of a transfer, where it is cheap. */
static void copy_across(nt_tensor *x, nt_tensor *source, bool non_blocking) {
    const bool is_dense = nt_layout_is_dense(&x->layout);
    if (is_dense && nt_dtype_of(source) == nt_dtype_of(x) &&
        nt_same_strides(&source->layout, &x->layout)) {
        transfer(x, source, non_blocking);
    } else if (is_dense && nt_device_of(x).type == NT_DEVICE_CPU) {
        nt_tensor *staged = twin_on(x, source);
        convert(staged, source);
        transfer(x, staged, non_blocking);
    } else {
        if (!nt_layout_is_dense(&source->layout)) source = nt_clone(source, NT_PRESERVE_FORMAT);
        convert(x, transfer(twin_on(source, x), source, non_blocking));
    }
}

nt_tensor *nt_copy_(nt_tensor *x, nt_tensor *source, bool non_blocking) {
    if (!nt_inputs_ok("copy_", x, source)) return NULL;
    if (!nt_broadcasts_to(nt_shape(source), nt_shape(x)))
        return nt_fail(NT_ERROR_SHAPE, "copy_: a source of shape %s does not broadcast to %s",
                       nt_shape_text(source).str, nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    const bool crosses = !nt_same_device(nt_device_of(x), nt_device_of(source));
    if (nt_is_host_scalar(source) || !crosses) convert(x, source);
    else copy_across(x, source, non_blocking);
    if (crosses && !non_blocking && !source->is_number) nt_finish_blocking_copy(x->storage);
    nt_scope_end(scope);
    return nt_failed() ? NULL : x;
}

nt_tensor *nt_fill_(nt_tensor *x, double value) {
    const nt_scope scope = nt_scope_begin();
    x = nt_copy_(x, nt_number(value), false);
    nt_scope_end(scope);
    return x;
}

nt_tensor *nt_clone(nt_tensor *x, nt_memory_format format) {
    if (!nt_inputs_ok("clone", x)) return NULL;
    return nt_unwritten(nt_copy_(nt_empty_like(x, NT_DEFAULTS, format), x, false));
}

nt_tensor *nt_contiguous(nt_tensor *x) {
    return nt_to(x, NT_DEFAULTS, NT_CONTIGUOUS_FORMAT, false);
}

nt_tensor *nt_cast(nt_tensor *x, nt_dtype dtype) {
    return nt_to(x, (nt_options){.dtype = dtype}, NT_PRESERVE_FORMAT, false);
}

static nt_tensor *pinned_like(const nt_tensor *x, nt_dtype dtype, nt_memory_format format) {
    nt_tensor *pinned = nt_empty_pinned(nt_shape(x), dtype);
    return pinned && nt_layout_like(&pinned->layout, "to", &x->layout, dtype, format) ? pinned
                                                                                      : NULL;
}

/* One channel is contiguous in both formats, but its stride tells a convolution which to give. */
static bool has_format(const nt_tensor *x, nt_memory_format format) {
    if (format == NT_PRESERVE_FORMAT) return true;
    return nt_is_contiguous(x, format) && (format != NT_CHANNELS_LAST || nt_stride(x, 1) == 1);
}

nt_tensor *nt_to(nt_tensor *x, nt_options options, nt_memory_format format, bool non_blocking) {
    if (!nt_inputs_ok("to", x)) return NULL;
    if (options.device.type == NT_DEVICE_DEFAULT) options.device = nt_device_of(x);
    if (options.dtype == NT_DTYPE_DEFAULT) options.dtype = x->layout.dtype;
    if (options.dtype == x->layout.dtype && nt_same_device(options.device, nt_device_of(x)) &&
        has_format(x, format))
        return nt_scope_hold(x);
    const bool to_pinned = non_blocking && options.device.type == NT_DEVICE_CPU &&
                           nt_device_of(x).type == NT_DEVICE_CUDA;
    nt_tensor *target =
        to_pinned ? pinned_like(x, options.dtype, format) : nt_empty_like(x, options, format);
    return nt_unwritten(nt_copy_(target, x, non_blocking));
}

nt_tensor *nt_pin_memory(nt_tensor *x) {
    if (!nt_inputs_ok("pin_memory", x)) return NULL;
    if (nt_device_of(x).type != NT_DEVICE_CPU)
        return nt_fail(NT_ERROR_RUNTIME,
                       "pin_memory: got a tensor on %s; only CPU tensors can be pinned",
                       nt_device_text(nt_device_of(x)).str);
    if (x->storage->pinned) return nt_scope_hold(x);
    return nt_unwritten(nt_copy_(pinned_like(x, x->layout.dtype, NT_PRESERVE_FORMAT), x, false));
}

static nt_tensor *host_twin(const nt_tensor *x, void *values) {
    return nt_wrap(values, nt_shape(x), NT_NO_INTS, (nt_options){nt_dtype_of(x), NT_CPU}, NULL,
                   NULL);
}

nt_tensor *nt_from_data(const void *values, nt_ints shape, nt_options options) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = nt_empty(shape, options);
    if (nt_copy_(x, host_twin(x, (void *)values), true)) nt_finish_blocking_copy(x->storage);
    return nt_scope_end_keeping(scope, nt_unwritten(x));
}

void nt_read(nt_tensor *x, void *values, size_t bytes) {
    if (!nt_inputs_ok("read", x)) return;
    const size_t needed = (size_t)nt_numel(x) * nt_dtype_size(x->layout.dtype);
    if (bytes != needed) {
        nt_fail(NT_ERROR_SHAPE, "read: got %zu bytes for %s of %s, which takes %zu", bytes,
                nt_shape_text(x).str, nt_dtype_name(x->layout.dtype), needed);
        return;
    }
    const nt_scope scope = nt_scope_begin();
    const bool was_on = nt_set_grad_enabled(false);
    nt_copy_(host_twin(x, values), x, false);
    nt_set_grad_enabled(was_on);
    nt_scope_end(scope);
}

/* Where x's one value can be read on the host: in x itself, or in `spare`. */
static const void *only_element(nt_tensor *x, nt_max_align *spare) {
    if (!nt_inputs_ok("item", x) || !nt_check_real("item", x)) return NULL;
    if (nt_numel(x) != 1)
        return nt_fail(NT_ERROR_RUNTIME,
                       "item: a tensor with %lld elements cannot be converted to a number",
                       (long long)nt_numel(x));
    if (nt_device_of(x).type == NT_DEVICE_CPU)
        return nt_first_element(x, false, "a value was read");
    nt_read(x, spare, nt_dtype_size(x->layout.dtype));
    return nt_failed() ? NULL : spare;
}

double nt_item(nt_tensor *x) {
    nt_max_align spare;
    const void *element = only_element(x, &spare);
    return element ? nt_load_double(element, x->layout.dtype) : 0;
}

int64_t nt_item_integer(nt_tensor *x) {
    nt_max_align spare;
    const void *element = only_element(x, &spare);
    return element ? nt_load_integer(element, x->layout.dtype) : 0;
}

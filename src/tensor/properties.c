/* What a tensor tells about itself. */
#include "tensor/tensor.h"

int nt_ndim(const nt_tensor *x) { return x ? x->layout.ndim : 0; }
int64_t nt_numel(const nt_tensor *x) { return x ? nt_layout_count(&x->layout) : 0; }
nt_ints nt_shape(const nt_tensor *x) { return x ? nt_layout_shape(&x->layout) : NT_NO_INTS; }
nt_ints nt_strides(const nt_tensor *x) { return x ? nt_layout_strides(&x->layout) : NT_NO_INTS; }
int64_t nt_storage_offset(const nt_tensor *x) { return x ? x->layout.offset : 0; }
size_t nt_storage_bytes(const nt_tensor *x) { return x ? x->storage->bytes : 0; }
nt_dtype nt_dtype_of(const nt_tensor *x) { return x ? x->layout.dtype : NT_DTYPE_DEFAULT; }
bool nt_is_complex(const nt_tensor *x) { return nt_dtype_is_complex(nt_dtype_of(x)); }
nt_device nt_device_of(const nt_tensor *x) { return x ? x->storage->device : NT_CPU; }
bool nt_is_pinned(const nt_tensor *x) { return x && x->storage->pinned; }
nt_label nt_shape_text(const nt_tensor *x) { return nt_ints_text(nt_shape(x)); }

nt_options nt_options_of(const nt_tensor *x) {
    return (nt_options){nt_dtype_of(x), nt_device_of(x)};
}

static int64_t item_at(const char *op, nt_ints values, int64_t dim) {
    if (dim >= -values.count && dim < values.count)
        return values.items[dim < 0 ? dim + values.count : dim];
    if (values.count) nt_dim_index(op, dim, values.count);
    else nt_fail(NT_ERROR_INDEX, "%s: got dimension %lld of a 0-d tensor", op, (long long)dim);
    return 0;
}

int64_t nt_size(const nt_tensor *x, int64_t dim) {
    return x ? item_at("size", nt_shape(x), dim) : 0;
}

int64_t nt_stride(const nt_tensor *x, int64_t dim) {
    return x ? item_at("stride", nt_strides(x), dim) : 0;
}

uintptr_t nt_storage_id(const nt_tensor *x) { return x ? (uintptr_t)x->storage : 0; }

bool nt_same_storage(const nt_tensor *a, const nt_tensor *b) {
    return a && b && a->storage == b->storage;
}

nt_overlap nt_overlap_of(const nt_tensor *a, const nt_tensor *b) {
    /* Two storages can wrap the same memory, so addresses are compared. */
    if (!a || !b || (a->storage != b->storage && !a->storage->exposed && !b->storage->exposed) ||
        !nt_same_device(a->storage->device, b->storage->device))
        return NT_APART;
    const uintptr_t a_start = nt_address_of(a), b_start = nt_address_of(b);
    const size_t a_item = nt_dtype_size(a->layout.dtype), b_item = nt_dtype_size(b->layout.dtype);
    const size_t a_bytes = (size_t)nt_layout_span(&a->layout) * a_item;
    const size_t b_bytes = (size_t)nt_layout_span(&b->layout) * b_item;
    if (!a_bytes || !b_bytes || a_start >= b_start + b_bytes || b_start >= a_start + a_bytes)
        return NT_APART;
    if (a_start == b_start && a_item == b_item && nt_same_strides(&a->layout, &b->layout))
        return NT_COINCIDES;
    return nt_layout_is_dense(&a->layout) && nt_layout_is_dense(&b->layout) ? NT_OVERLAPS
                                                                            : NT_MAY_OVERLAP;
}

bool nt_same_shape(const nt_tensor *a, const nt_tensor *b) {
    return a && b && nt_same_ints(nt_shape(a), nt_shape(b));
}

bool nt_is_contiguous(const nt_tensor *x, nt_memory_format format) {
    return x && nt_layout_is_contiguous(&x->layout, format);
}

bool nt_all_present(const char *op, nt_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (!tensors.items[i])
            return nt_fail(NT_ERROR_VALUE, "%s: tensor %d of %d is NULL", op, i + 1, tensors.count);
    return !nt_failed();
}

nt_dtype nt_result_type(nt_tensors operands) {
    if (!nt_all_present("result_type", operands)) return NT_DTYPE_DEFAULT;
    nt_promotion promotion = {0};
    for (int i = 0; i < operands.count; i++)
        nt_promotion_add(&promotion, operands.items[i]->layout.dtype,
                         nt_rank_of(operands.items[i]));
    return nt_promotion_result(&promotion);
}

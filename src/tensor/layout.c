#include "tensor/layout.h"

#include <stdio.h>
#include <string.h>

#include "base/compiler.h"

/* Sizes in bytes of up to eight times this still fit, with room to round them up. */
#define MAX_ELEMENTS (INT64_MAX / 16)

nt_label nt_ints_text(nt_ints values) {
    nt_label label = {"["};
    size_t at = 1;
    for (int i = 0; i < values.count && i < NT_MAX_DIMS; i++)
        at += (size_t)snprintf(label.str + at, sizeof label.str - at, "%s%lld", i ? ", " : "",
                               (long long)values.items[i]);
    snprintf(label.str + at, sizeof label.str - at, values.count > NT_MAX_DIMS ? ", ...]" : "]");
    return label;
}

static bool rank_ok(const char *op, int ndim) {
    if (ndim >= 0 && ndim <= NT_MAX_DIMS) return true;
    return nt_fail(NT_ERROR_SHAPE, "%s: got %d dimensions; a tensor has %d at most", op, ndim,
                   NT_MAX_DIMS);
}

bool nt_layout_init(nt_layout *layout, const char *op, nt_dtype dtype, nt_ints shape) {
    if (!rank_ok(op, shape.count)) return false;
    if (!nt_dtype_size(dtype)) return nt_fail(NT_ERROR_TYPE, "%s: %d is not a dtype", op, dtype);
    layout->dtype = dtype;
    layout->ndim = shape.count;
    layout->offset = 0;
    int64_t stride = 1;
    for (int d = shape.count - 1; d >= 0; d--) {
        const int64_t size = shape.items[d];
        layout->shape[d] = size;
        layout->strides[d] = stride;
        if (size < 0)
            return nt_fail(NT_ERROR_SHAPE, "%s: the shape %s has a negative size", op,
                           nt_ints_text(shape).str);
        if (!nt_multiply_checked(stride, nt_max64(size, 1), &stride) || stride > MAX_ELEMENTS)
            return nt_fail(NT_ERROR_SHAPE, "%s: the shape %s has too many elements", op,
                           nt_ints_text(shape).str);
    }
    return true;
}

bool nt_layout_init_strided(nt_layout *layout, const char *op, nt_dtype dtype, nt_ints shape,
                            nt_ints strides) {
    if (!nt_layout_init(layout, op, dtype, shape)) return false;
    bool ok = strides.count == shape.count;
    for (int64_t d = 0, span = 0, reach; ok && d < shape.count; d++) {
        layout->strides[d] = strides.items[d];
        ok = strides.items[d] >= 0 && strides.items[d] <= MAX_ELEMENTS &&
             nt_multiply_checked(strides.items[d], nt_max64(shape.items[d] - 1, 0), &reach) &&
             reach <= MAX_ELEMENTS && (span += reach) <= MAX_ELEMENTS;
    }
    return ok || nt_fail(NT_ERROR_SHAPE,
                         "%s: got strides %s for the shape %s; pass one for each dimension, "
                         "neither negative nor past the address space",
                         op, nt_ints_text(strides).str, nt_ints_text(shape).str);
}

void nt_layout_pack(nt_layout *layout, const int *order) {
    int64_t stride = 1;
    for (int i = layout->ndim - 1; i >= 0; i--) {
        layout->strides[order[i]] = stride;
        stride *= nt_max64(layout->shape[order[i]], 1);
    }
}

/* Positive if dimension `a` lies outside `b` in memory, negative if inside, 0 if nobody
 * can tell. */
static int compare_dims(int ndim, const nt_layout *const *models, int count, int a, int b) {
    for (int m = 0; m < count; m++) {
        const nt_layout *model = models[m];
        const int i = a - (ndim - model->ndim), j = b - (ndim - model->ndim);
        if (i < 0 || j < 0 || model->shape[i] == 1 || model->shape[j] == 1) continue;
        if (model->strides[i] && model->strides[j] && model->strides[i] != model->strides[j])
            return model->strides[i] > model->strides[j] ? 1 : -1;
    }
    return 0;
}

void nt_layout_pack_channels_last(nt_layout *layout) {
    int order[NT_MAX_DIMS] = {0};
    for (int d = 2; d < layout->ndim; d++) order[d - 1] = d;
    order[layout->ndim - 1] = 1;
    layout->offset = 0;
    nt_layout_pack(layout, order);
}

void nt_layout_pack_like(nt_layout *layout, const nt_layout *const *models, int count) {
    int order[NT_MAX_DIMS];
    for (int d = 0; d < layout->ndim; d++) {
        int at = d;
        for (int i = d - 1; i >= 0; i--) {
            const int verdict = compare_dims(layout->ndim, models, count, d, order[i]);
            if (verdict < 0) break;
            if (verdict > 0) at = i;
        }
        memmove(order + at + 1, order + at, (size_t)(d - at) * sizeof *order);
        order[at] = d;
    }
    nt_layout_pack(layout, order);
}

/* The dimension that is i-th from the outside. */
static int dim_at(int i, int ndim, nt_memory_format format) {
    if (format != NT_CHANNELS_LAST || i == 0) return i;
    return i == ndim - 1 ? 1 : i + 1;
}

bool nt_layout_like(nt_layout *layout, const char *op, const nt_layout *x, nt_dtype dtype,
                    nt_memory_format format) {
    if (!nt_layout_init(layout, op, dtype, nt_layout_shape(x))) return false;
    if (format == NT_PRESERVE_FORMAT) {
        if (nt_layout_is_dense(x)) memcpy(layout->strides, x->strides, sizeof x->strides);
        else nt_layout_pack_like(layout, &x, 1);
    } else if (format == NT_CHANNELS_LAST) {
        if (x->ndim != 4 && x->ndim != 5)
            return nt_fail(NT_ERROR_SHAPE, "%s: got %s; channels_last is for 4 or 5 dimensions", op,
                           nt_ints_text(nt_layout_shape(x)).str);
        int order[NT_MAX_DIMS];
        for (int i = 0; i < x->ndim; i++) order[i] = dim_at(i, x->ndim, format);
        nt_layout_pack(layout, order);
    }
    return true;
}

int64_t nt_layout_count(const nt_layout *layout) {
    int64_t count = 1;
    for (int d = 0; d < layout->ndim; d++) count *= layout->shape[d];
    return count;
}

int64_t nt_layout_span(const nt_layout *layout) {
    int64_t span = 1;
    for (int d = 0; d < layout->ndim; d++) {
        if (layout->shape[d] == 0) return 0;
        span += (layout->shape[d] - 1) * layout->strides[d];
    }
    return span;
}

bool nt_layout_is_contiguous(const nt_layout *layout, nt_memory_format format) {
    if (format == NT_CHANNELS_LAST && layout->ndim != 4 && layout->ndim != 5) return false;
    int64_t stride = 1;
    for (int i = layout->ndim - 1; i >= 0; i--) {
        const int d = dim_at(i, layout->ndim, format);
        if (layout->shape[d] != 1 && layout->strides[d] != stride) return !nt_layout_count(layout);
        stride *= layout->shape[d];
    }
    return true;
}

/* Elements are distinct if each stride passes all that the smaller ones reach. */
bool nt_layout_may_overlap(const nt_layout *layout) {
    if (!nt_layout_count(layout)) return false;
    for (int d = 0; d < layout->ndim; d++) {
        int64_t reach = 0;
        for (int inner = 0; inner < layout->ndim; inner++)
            if (inner != d && layout->strides[inner] <= layout->strides[d])
                reach += (layout->shape[inner] - 1) * layout->strides[inner];
        if (layout->shape[d] > 1 && layout->strides[d] <= reach) return true;
    }
    return false;
}

bool nt_layout_is_dense(const nt_layout *layout) {
    return nt_layout_is_contiguous(layout, NT_CONTIGUOUS_FORMAT) ||
           (nt_layout_span(layout) == nt_layout_count(layout) && !nt_layout_may_overlap(layout));
}

bool nt_layout_is_expanded(const nt_layout *layout) {
    for (int d = 0; d < layout->ndim; d++)
        if (layout->shape[d] > 1 && layout->strides[d] == 0) return nt_layout_count(layout) > 0;
    return false;
}

bool nt_same_ints(nt_ints a, nt_ints b) {
    if (a.count != b.count) return false;
    for (int i = 0; i < a.count; i++)
        if (a.items[i] != b.items[i]) return false;
    return true;
}

bool nt_same_strides(const nt_layout *a, const nt_layout *b) {
    if (!nt_same_ints(nt_layout_shape(a), nt_layout_shape(b))) return false;
    for (int d = 0; d < a->ndim; d++)
        if (a->shape[d] > 1 && a->strides[d] != b->strides[d]) return false;
    return true;
}

/* The old dimensions fall into runs that are contiguous among themselves. A view exists if the new
 * dimensions divide into runs of the same lengths. */
bool nt_layout_reshape(nt_layout *view, const nt_layout *old) {
    view->offset = old->offset;
    if (nt_layout_is_contiguous(old, NT_CONTIGUOUS_FORMAT)) return true;
    int next = view->ndim - 1;
    for (int d = old->ndim - 1; d >= 0; d--) {
        if (old->shape[d] == 1) continue;
        const int64_t stride = old->strides[d];
        int64_t run = old->shape[d], taken = 1;
        while (d > 0 && (old->shape[d - 1] == 1 || old->strides[d - 1] == run * stride))
            run *= old->shape[--d];
        for (; next >= 0 && (taken < run || view->shape[next] == 1); next--) {
            view->strides[next] = taken * stride;
            taken *= view->shape[next];
        }
        if (taken != run) return false;
    }
    return true;
}

bool nt_layout_insert_dim(nt_layout *layout, const char *op, int dim) {
    if (!rank_ok(op, layout->ndim + 1)) return false;
    const int64_t stride = dim < layout->ndim ? layout->shape[dim] * layout->strides[dim] : 1;
    for (int d = layout->ndim++; d > dim; d--) {
        layout->shape[d] = layout->shape[d - 1];
        layout->strides[d] = layout->strides[d - 1];
    }
    layout->shape[dim] = 1;
    layout->strides[dim] = stride;
    return true;
}

void nt_layout_remove_dim(nt_layout *layout, int dim) {
    layout->ndim--;
    for (int d = dim; d < layout->ndim; d++) {
        layout->shape[d] = layout->shape[d + 1];
        layout->strides[d] = layout->strides[d + 1];
    }
}

bool nt_layout_broadcast(nt_layout *layout, nt_ints shape) {
    const int more = shape.count - layout->ndim;
    if (more > 0) {
        for (int d = shape.count - 1; d >= 0; d--)
            layout->shape[d] = d >= more ? layout->shape[d - more] : 1;
        layout->ndim = shape.count;
    }
    int64_t *sizes = layout->shape + layout->ndim - shape.count;
    for (int d = 0; d < shape.count; d++) {
        if (sizes[d] == 1) sizes[d] = shape.items[d];
        else if (shape.items[d] != 1 && shape.items[d] != sizes[d]) return false;
    }
    return true;
}

bool nt_broadcasts_to(nt_ints shape, nt_ints target) {
    if (shape.count > target.count) return false;
    for (int d = 0; d < shape.count; d++)
        if (shape.items[d] != 1 && shape.items[d] != target.items[target.count - shape.count + d])
            return false;
    return true;
}

int nt_dim_index(const char *op, int64_t dim, int ndim) {
    const int count = ndim ? ndim : 1;
    if (dim >= -count && dim < count) return (int)(dim < 0 ? dim + count : dim);
    nt_fail(NT_ERROR_INDEX, "%s: dimension out of range: got %lld; pass one from %d to %d", op,
            (long long)dim, -count, count - 1);
    return 0;
}

uint32_t nt_dim_mask(const char *op, nt_ints dims, int ndim) {
    const uint32_t all = (1U << ndim) - 1;
    uint32_t mask = 0;
    for (int i = 0; i < dims.count; i++) {
        const uint32_t bit = 1U << nt_dim_index(op, dims.items[i], ndim);
        if (mask & bit)
            nt_fail(NT_ERROR_RUNTIME, "%s: a dimension appears twice in %s", op,
                    nt_ints_text(dims).str);
        mask |= bit;
    }
    return dims.count ? mask & all : all;
}

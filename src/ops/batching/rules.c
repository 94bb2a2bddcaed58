/* Batching rules for ops that take the samples as one more dimension, or as more rows. */
#include "ops/batching/rules.h"

#include "dispatch/attrs/reduce.h"
#include "ops/index.h"
#include "ops/spatial.h"

nt_tensor *nt_each_sample(const nt_mapped *b, int i) {
    nt_tensor *x = b->in[i];
    if (!x || b->is_mapped[i]) return x;
    nt_layout shape = x->layout;
    if (nt_layout_insert_dim(&shape, "vmap", 0)) shape.shape[0] = b->size;
    return nt_expand(x, nt_layout_shape(&shape));
}

nt_tensor *nt_stacked_samples(const nt_mapped *b, int i) {
    return b->in[i] ? nt_flatten(nt_each_sample(b, i), 0, 1) : NULL;
}

nt_tensor *nt_samples_side_by_side(const nt_mapped *b, int i) {
    return nt_flatten(nt_transpose(nt_each_sample(b, i), 0, 1), 1, 2);
}

nt_tensor *nt_samples_from_channels(const nt_mapped *b, nt_tensor *x) {
    return nt_transpose(nt_unflatten(x, 1, NT_SHAPE(b->size, -1)), 0, 1);
}

bool nt_apply_batch(nt_mapped *b, const void *attrs, bool is_stacked) {
    nt_invocation call = *b->call;
    call.attrs = attrs;
    call.in.items = b->in;
    call.out = b->out;
    call.results = nt_scope_alloc((size_t)call.out_count + 1, sizeof *call.results);
    for (int i = 0; i < call.out_count && !nt_failed(); i++) {
        if (b->out[i] && is_stacked) return false;
        if (b->out[i] || b->call->results[i].dtype == NT_DTYPE_DEFAULT) continue;
        nt_layout *result = &call.results[i];
        *result = nt_batch_result(b, i);
        if (!is_stacked) continue;
        /* The first dimension is outermost, but its stride is free while its size is 1. */
        result->strides[1] = result->strides[0] / nt_max64(result->shape[1], 1);
        result->shape[1] *= b->size;
        nt_layout_remove_dim(result, 0);
    }
    nt_apply(call);
    return true;
}

bool nt_batch_rows(nt_mapped *b) {
    for (int i = 0; i < b->call->in.count; i++)
        if (b->in[i]) b->in[i] = nt_contiguous(nt_stacked_samples(b, i));
    return nt_apply_batch(b, b->call->attrs, true);
}

/* All the samples of an operand with no gaps between them, each with the strides that it has. */
static nt_tensor *packed(const nt_mapped *b, nt_tensor *all, const nt_tensor *sample) {
    const nt_layout wanted = nt_repeated_layout(sample->layout, b->size);
    if (!all || nt_same_strides(&all->layout, &wanted)) return all;
    return nt_copy_(nt_tensor_new(&wanted, nt_device_of(all)), all, false);
}

bool nt_batch_leading(nt_mapped *b) {
    const nt_invocation *call = b->call;
    for (int k = 0; k < call->out_count; k++)
        if (b->out[k]) b->out[k] = packed(b, b->out[k], call->out[k]);
    for (int i = 0; i < call->in.count; i++) {
        int k = 0;
        while (k < call->out_count && call->out[k] != call->in.items[i]) k++;
        if (!b->in[i]) continue;
        b->in[i] =
            k < call->out_count ? b->out[k] : packed(b, nt_each_sample(b, i), call->in.items[i]);
    }
    return nt_apply_batch(b, call->attrs, false);
}

bool nt_batch_pointwise(nt_mapped *b) {
    const nt_invocation *call = b->call;
    const int ndim = 1 + (call->out[0] ? nt_ndim(call->out[0]) : call->results->ndim);
    for (int i = 0; i < call->in.count; i++) {
        if (!b->is_mapped[i]) continue;
        /* A 0-d CPU tensor may stand beside those of a GPU, but a vector of them may not. */
        nt_tensor *x =
            nt_to(b->in[i], (nt_options){.device = call->device}, NT_PRESERVE_FORMAT, false);
        while (x && nt_ndim(x) < ndim) x = nt_unsqueeze(x, 1);
        b->in[i] = x;
    }
    return nt_apply_batch(b, call->attrs, false);
}

bool nt_batch_transfer(nt_mapped *b) {
    nt_copy_(b->out[0], b->in[0], false);
    return true;
}

/* The mask depends on the position, and the samples are to share it. */
bool nt_batch_dropout(nt_mapped *b) {
    const nt_layout *sample = &b->call->in.items[0]->layout;
    const nt_options wide = {nt_compute_dtype(sample->dtype), b->call->device};
    nt_tensor *factors =
        nt_apply_one(b->call->op, b->call->attrs, NT_LIST(nt_ones(nt_layout_shape(sample), wide)));
    b->out[0] = nt_evaluate_as(wide.dtype, sample->dtype, "f == 0 ? 0 : x * f", "x f",
                               NT_LIST(b->in[0], factors));
    return true;
}

bool nt_batch_assertion(nt_mapped *b) {
    nt_assert_all(b->in[0], b->call->name);
    return true;
}

bool nt_batch_reduce(nt_mapped *b) {
    nt_reduce_attrs attrs = *(const nt_reduce_attrs *)b->call->attrs;
    attrs.dims = (attrs.dims & ((1U << nt_ndim(b->call->in.items[0])) - 1)) << 1;
    return nt_apply_batch(b, &attrs, false);
}

bool nt_batch_spatial(nt_mapped *b) {
    nt_spatial_attrs attrs = *(const nt_spatial_attrs *)b->call->attrs;
    attrs.outer *= b->size;
    for (int i = 0; i < b->call->in.count; i++)
        b->in[i] = nt_packed_as(nt_stacked_samples(b, i), nt_format_of_axes(&attrs));
    return nt_apply_batch(b, &attrs, true);
}

nt_index_attrs nt_with_samples(nt_index_attrs map, bool array_has_samples) {
    for (int d = NT_MAX_DIMS - 1; d > 0; d--)
        map.walks[d] = (int8_t)(map.walks[d - 1] + (array_has_samples && map.walks[d - 1] >= 0));
    map.walks[0] = (int8_t)(array_has_samples ? 0 : -1);
    for (int k = 0; k < map.index_count; k++)
        map.indexes[k] = (int8_t)(map.indexes[k] + array_has_samples);
    return map;
}

/* It serves both ops of the family. The indices come last, and placed values before them. */
bool nt_batch_index(nt_mapped *b) {
    const nt_index_attrs map =
        nt_with_samples(*(const nt_index_attrs *)b->call->attrs, b->is_mapped[0]);
    const int first_index = b->call->in.count - map.index_count;
    for (int i = 1; i < b->call->in.count; i++)
        if (!b->is_mapped[i])
            b->in[i] = i < first_index ? nt_each_sample(b, i) : nt_unsqueeze(b->in[i], 0);
    return nt_apply_batch(b, &map, false);
}

bool nt_batch_embedding(nt_mapped *b) {
    enum { WEIGHT, IDS };
    if (!b->is_mapped[WEIGHT]) {
        b->in[IDS] = nt_contiguous(nt_stacked_samples(b, IDS));
        return nt_apply_batch(b, b->call->attrs, true);
    }
    const nt_selection rows = {.op = b->call->name,
                               .map = {.index_count = 1, .walks = {0, -1, 2}, .indexes = {1}},
                               .picked = nt_batch_result(b, 0),
                               .indices = {nt_unsqueeze(nt_each_sample(b, IDS), -1)}};
    b->out[0] = nt_pick(b->in[WEIGHT], rows);
    return true;
}

/* Batching rules for ops with weights, which the samples may share or each have their own of. */
#include "dispatch/attrs/conv.h"
#include "dispatch/attrs/matmul.h"
#include "dispatch/attrs/norm.h"
#include "ops/batching/rules.h"
#include "ops/spatial.h"

static nt_tensor *for_blas(nt_tensor *x) {
    if (!x || nt_matrix_in(&x->layout).valid) return x;
    return nt_clone(x, NT_CONTIGUOUS_FORMAT);
}

static nt_tensor *product(const nt_mapped *b, nt_tensor *left, nt_tensor *right, nt_tensor *bias) {
    return nt_apply_one(b->call->op, b->call->attrs,
                        NT_LIST(for_blas(left), for_blas(right), bias));
}

bool nt_batch_matmul(nt_mapped *b) {
    enum { A = NT_MATMUL_A, B = NT_MATMUL_B, BIAS = NT_MATMUL_BIAS };
    const nt_layout result = nt_batch_result(b, 0);
    const bool are_matrices = result.ndim == 3;
    const int64_t columns = result.shape[result.ndim - 1];
    nt_tensor *bias = b->in[BIAS], *y;
    if (are_matrices && !b->is_mapped[B]) {
        y = product(b, nt_stacked_samples(b, A), b->in[B], b->is_mapped[BIAS] ? NULL : bias);
        if (!b->is_mapped[BIAS]) bias = NULL;
    } else if (are_matrices && !b->is_mapped[A] && columns == 1) {
        y = product(b, nt_select(b->in[B], 2, 0), nt_transpose(b->in[A], 0, 1), NULL);
    } else if (nt_size(b->in[A], -1) == 1) { /* as for the weight's gradient for one row */
        y = nt_evaluate_as(nt_compute_dtype(result.dtype), result.dtype, "a * b", "a b",
                           NT_LIST(nt_each_sample(b, A), nt_each_sample(b, B)));
    } else if (are_matrices) {
        y = product(b, nt_each_sample(b, A), nt_each_sample(b, B), NULL);
    } else {
        y = product(b, nt_stacked_samples(b, A), nt_stacked_samples(b, B), NULL);
    }
    if (bias)
        y = nt_add_(nt_reshape(y, NT_SHAPE(b->size, -1, columns)),
                    nt_unsqueeze(nt_each_sample(b, BIAS), 1));
    b->out[0] = y;
    return true;
}

static nt_tensor *channels_last(nt_tensor *x) {
    return nt_movedim(nt_contiguous(nt_movedim(x, 1, -1)), -1, 1);
}

/* Samples that share the weight are a larger batch. Otherwise each is a group. */
bool nt_batch_conv(nt_mapped *b) {
    enum { FIRST, SECOND, BIAS };
    nt_conv_attrs attrs = *(const nt_conv_attrs *)b->call->attrs;
    nt_layout result = b->call->results[0];
    const int64_t largest =
        nt_max64(nt_layout_count(&result),
                 nt_max64(nt_numel(b->call->in.items[FIRST]), nt_numel(b->call->in.items[SECOND])));
    if (largest > NT_CONV_LIMIT / b->size) return false;
    for (int i = BIAS + 1; i < b->call->in.count; i++) b->in[i] = NULL;
    const bool gives_weight = attrs.pass == NT_CONV_WEIGHT;
    if (!gives_weight && !b->is_mapped[SECOND] && !b->is_mapped[BIAS]) {
        b->in[FIRST] = channels_last(nt_stacked_samples(b, FIRST));
        return nt_apply_batch(b, &attrs, true);
    }
    attrs.groups *= (int)b->size;
    b->in[FIRST] = channels_last(nt_samples_side_by_side(b, FIRST));
    b->in[SECOND] =
        channels_last((gives_weight ? nt_samples_side_by_side : nt_stacked_samples)(b, SECOND));
    if (gives_weight) return nt_apply_batch(b, &attrs, true);
    if (b->in[BIAS]) b->in[BIAS] = nt_contiguous(nt_stacked_samples(b, BIAS));
    result.shape[1] *= b->size;
    for (int d = 0; d < result.ndim; d++) result.strides[d] *= d == 1 ? 1 : b->size;
    b->out[0] = nt_samples_from_channels(
        b, nt_apply_as(b->call->op, &attrs, (nt_tensors){b->in, b->call->in.count}, &result));
    return true;
}

bool nt_batch_norm_of_rows(nt_mapped *b) {
    const bool shares = !b->is_mapped[NT_NORM_WEIGHT] && !b->is_mapped[NT_NORM_BIAS];
    nt_tensor *x = nt_each_sample(b, NT_NORM_X), *terms[] = {x, nt_integer(1), nt_integer(0)};
    const nt_dtype dtype = nt_dtype_of(x);
    for (int i = NT_NORM_WEIGHT; i <= NT_NORM_BIAS && !shares; i++) {
        if (b->in[i]) terms[i] = nt_unsqueeze(nt_each_sample(b, i), 1);
        b->in[i] = NULL;
    }
    b->in[NT_NORM_X] = nt_contiguous(shares ? x : nt_cast(x, nt_compute_dtype(dtype)));
    nt_apply_batch(b, b->call->attrs, false);
    if (shares) return true;
    terms[0] = nt_reshape(b->out[NT_NORM_Y], NT_SHAPE(b->size, -1, nt_size(x, -1)));
    b->out[NT_NORM_Y] = nt_evaluate_as(nt_compute_dtype(dtype), dtype, "y * weight + bias",
                                       "y weight bias", (nt_tensors){terms, NT_COUNT_OF(terms)});
    return true;
}

/* Each sample brings its own channels. Running statistics are updated in copies. */
static void normalise_side_by_side(nt_mapped *b, nt_channel_norm_attrs attrs) {
    nt_tensor *x = nt_contiguous(nt_samples_side_by_side(b, NT_NORM_X));
    nt_tensor *in[NT_BATCHES + 1] = {x}, *out[NT_BATCHES + 1] = {0};
    for (int i = NT_NORM_WEIGHT; i < NT_BATCHES; i++) {
        if (b->in[i]) in[i] = nt_clone(nt_stacked_samples(b, i), NT_CONTIGUOUS_FORMAT);
        if (b->out[i]) out[i] = in[i];
    }
    if (nt_failed()) return;
    attrs.channels *= b->size;
    attrs.groups *= b->size;
    attrs.outer = nt_size(x, 0) / attrs.batch;
    attrs.inner = nt_numel(x) / nt_size(x, 0) / attrs.channels;
    nt_invocation call = *b->call;
    call.attrs = &attrs;
    call.in.items = in;
    call.out = out;
    nt_apply(call);
    b->out[NT_NORM_Y] = nt_samples_from_channels(b, out[NT_NORM_Y]);
    for (int i = NT_NORM_MEAN; i <= NT_NORM_RSTD; i++)
        b->out[i] = nt_samples_from_channels(b, nt_reshape(out[i], NT_SHAPE(attrs.batch, -1)));
    for (int i = NT_RUNNING_MEAN; i < NT_BATCHES; i++)
        if (b->out[i]) nt_copy_(b->out[i], nt_reshape(out[i], nt_shape(b->out[i])), false);
    if (b->out[NT_BATCHES]) nt_add_(b->out[NT_BATCHES], nt_integer(1));
}

bool nt_batch_norm_of_channels(nt_mapped *b) {
    nt_channel_norm_attrs attrs = *(const nt_channel_norm_attrs *)b->call->attrs;
    const nt_tensor *sample = b->call->in.items[NT_NORM_X];
    bool is_larger_batch = attrs.frozen || attrs.batch == nt_size(sample, 0);
    for (int i = NT_NORM_WEIGHT; i <= NT_BATCHES; i++) is_larger_batch &= !b->is_mapped[i];
    if (!is_larger_batch) {
        normalise_side_by_side(b, attrs);
        return true;
    }
    *(attrs.frozen ? &attrs.outer : &attrs.batch) *= b->size;
    b->in[NT_NORM_X] = nt_packed_as(nt_stacked_samples(b, NT_NORM_X), nt_nearest_format(sample));
    nt_apply_batch(b, &attrs, true);
    for (int i = NT_NORM_MEAN; i <= NT_NORM_RSTD && attrs.frozen; i++)
        b->out[i] = nt_expand(b->out[i], NT_SHAPE(b->size, attrs.groups));
    return true;
}

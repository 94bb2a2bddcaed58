/* Reading and writing by index. Negative indices count from the end. */
#include "onnx/operator.h"

enum { NONE, ADD, MUL, MAX, MIN, MEAN };
#define REDUCTIONS "reduction=none|add|mul|max|min|mean"

static nt_tensor *positions(int64_t count, nt_device device) {
    return nt_arange(0, count, 1, (nt_options){NT_INT64, device});
}

static nt_tensor *gather(nt_onnx_call *call) {
    const int axis = nt_onnx_axis(IN(0), INT("axis", 0));
    if (nt_ndim(IN(1)) == 0 && call->node->in.items[1]->is_small)
        return nt_select(IN(0), axis, nt_item_integer(IN(1)));
    if (axis == 0 && nt_ndim(IN(0)) == 2 && nt_dtype_is_float(nt_dtype_of(IN(0))))
        return nt_embedding(nt_onnx_wrapped(IN(1), nt_size(IN(0), 0)), IN(0), NT_NO_PADDING_INDEX);
    nt_tensor *y = nt_index_select(
        IN(0), axis,
        nt_onnx_wrapped(nt_reshape(IN(1), NT_SHAPE(nt_numel(IN(1)))), nt_size(IN(0), axis)));
    return nt_ndim(IN(1)) ? nt_unflatten(y, axis, nt_shape(IN(1))) : nt_select(y, axis, 0);
}

static nt_tensor *gather_elements(nt_onnx_call *call) {
    const int64_t axis = INT("axis", 0);
    return nt_gather(IN(0), axis, nt_onnx_wrapped(IN(1), nt_size(IN(0), axis)));
}

/* x at the tuples along the last axis of `indices`, after `batch` axes that the two share. */
static nt_tensor *at_tuples(nt_tensor *x, nt_tensor *indices, int64_t batch) {
    const int64_t length = nt_size(indices, -1);
    if (!nt_onnx_require(batch >= 0 && batch < nt_ndim(indices) && length <= nt_ndim(x) - batch,
                         "index tuples no longer than the rank"))
        return NULL;
    nt_subscript items[NT_MAX_DIMS];
    indices = nt_cast(indices, NT_INT64);
    for (int i = 0; i < batch + length; i++) {
        nt_tensor *index =
            i < batch ? nt_onnx_along(positions(nt_size(x, i), nt_device_of(x)), indices, i + 1)
                      : nt_select(indices, -1, i - batch);
        items[i] = (nt_subscript){.kind = NT_INDEX_TENSOR, .tensor = index};
    }
    return nt_index(x, items, (int)(batch + length));
}

static nt_tensor *gather_nd(nt_onnx_call *call) {
    return at_tuples(IN(0), IN(1), INT("batch_dims", 0));
}

static nt_tensor *scatter(nt_tensor *x, int64_t axis, nt_tensor *index, nt_tensor *source,
                          int reduction) {
    static const nt_scatter_kind kinds[] = {[ADD] = NT_SCATTER_SUM,
                                            [MUL] = NT_SCATTER_PROD,
                                            [MAX] = NT_SCATTER_AMAX,
                                            [MIN] = NT_SCATTER_AMIN,
                                            [MEAN] = NT_SCATTER_MEAN};
    if (reduction == NONE)
        return nt_scatter_(nt_clone(x, NT_CONTIGUOUS_FORMAT), axis, index, source);
    return nt_scatter_reduce(x, axis, index, source, kinds[reduction], true);
}

static nt_tensor *scatter_elements(nt_onnx_call *call) {
    const int64_t axis = INT("axis", 0);
    return scatter(IN(0), axis, nt_onnx_wrapped(IN(1), nt_size(IN(0), axis)), IN(2),
                   CHOICE("reduction"));
}

/* The indexed axes become one, whose positions the tuples pick. */
static nt_tensor *scatter_nd(nt_onnx_call *call) {
    const int64_t length = nt_size(IN(1), -1);
    nt_tensor *rows = nt_onnx_as_matrix(IN(0), length);
    nt_tensor *numbers = nt_reshape(positions(nt_size(rows, 0), call->device),
                                    (nt_ints){nt_shape(IN(0)).items, rows ? (int)length : 0});
    nt_tensor *source = nt_onnx_as_matrix(IN(2), nt_ndim(IN(1)) - 1);
    nt_tensor *index = nt_reshape(at_tuples(numbers, IN(1), 0), NT_SHAPE(nt_size(source, 0), 1));
    nt_onnx_require(nt_size(source, 1) == nt_size(rows, 1),
                    "updates shaped like the slices that they replace");
    return nt_reshape(
        scatter(rows, 0, nt_expand(index, nt_shape(source)), source, CHOICE("reduction")),
        nt_shape(IN(0)));
}

static nt_tensor *tensor_scatter(nt_onnx_call *call) {
    const int axis = nt_onnx_axis(IN(0), INT("axis", -2));
    nt_tensor *index = nt_onnx_along(positions(nt_size(IN(1), axis), call->device), IN(0), axis);
    if (IN(2)) index = nt_add(index, nt_onnx_along(IN(2), IN(0), 0));
    if (CHOICE("mode")) index = nt_remainder(index, nt_integer(nt_size(IN(0), axis)));
    return scatter(IN(0), axis, nt_expand(index, nt_shape(IN(1))), IN(1), NONE);
}

static nt_tensor *nonzero(nt_onnx_call *call) { return nt_transpose(nt_nonzero(IN(0)), 0, 1); }

static nt_tensor *compress(nt_onnx_call *call) {
    return nt_index_select(HAS("axis") ? IN(0) : nt_flatten(IN(0), 0, -1), INT("axis", 0),
                           nt_flatten(nt_nonzero(IN(1)), 0, -1));
}

static nt_tensor *one_hot(nt_onnx_call *call) {
    const int64_t depth = nt_item_integer(nt_cast(IN(1), NT_INT64));
    nt_tensor *hot =
        nt_eq(nt_unsqueeze(nt_onnx_wrapped(IN(0), depth), -1), positions(depth, call->device));
    return nt_movedim(nt_where(hot, nt_select(IN(2), 0, 1), nt_select(IN(2), 0, 0)), -1,
                      INT("axis", -1));
}

static nt_tensor *reverse_sequence(nt_onnx_call *call) {
    nt_tensor *x = IN(0);
    const int64_t time_axis = INT("time_axis", 0);
    nt_tensor *times =
        nt_onnx_along(positions(nt_size(x, time_axis), nt_device_of(x)), x, time_axis);
    nt_tensor *index = nt_evaluate("t < n ? n - 1 - t : t", "t n",
                                   NT_LIST(times, nt_onnx_along(IN(1), x, INT("batch_axis", 1))));
    return nt_gather(x, time_axis, nt_expand(index, nt_shape(x)));
}

static nt_tensor *unique(nt_onnx_call *call) {
    const int64_t axis = INT("axis", 0);
    const nt_tensors found = nt_unique(HAS("axis") ? IN(0) : nt_flatten(IN(0), 0, -1), axis, false);
    if (nt_failed()) return NULL;
    nt_tensor *inverse = found.items[1], *counts = found.items[2];
    nt_tensor *first = nt_scatter_reduce(
        counts, 0, inverse, positions(nt_numel(inverse), call->device), NT_SCATTER_AMIN, false);
    nt_tensor *order = INT("sorted", 1) ? positions(nt_numel(first), call->device)
                                        : nt_sort(first, 0, false).indices;
    call->out[1] = nt_index_select(first, 0, order);
    call->out[2] = nt_index_select(nt_sort(order, 0, false).indices, 0, inverse);
    call->out[3] = nt_index_select(counts, 0, order);
    return nt_index_select(found.items[0], axis, order);
}

const nt_onnx_operator nt_onnx_indexing[] = {
    OPERATOR(Gather, gather, "ti", "axis"),
    OPERATOR(GatherElements, gather_elements, "tt", "axis"),
    OPERATOR(GatherND, gather_nd, "tt", "batch_dims"),
    OPERATOR(Scatter, scatter_elements, "ttt", "axis"),
    OPERATOR(ScatterElements, scatter_elements, "ttt", "axis " REDUCTIONS),
    OPERATOR(ScatterND, scatter_nd, "ttt", REDUCTIONS),
    OPERATOR(TensorScatter, tensor_scatter, "tt|t", "axis mode=linear|circular"),
    OPERATOR(NonZero, nonzero, "t", ""),
    OPERATOR(Compress, compress, "tt", "axis"),
    OPERATOR(OneHot, one_hot, "ths", "axis", .grows = true),
    OPERATOR(ReverseSequence, reverse_sequence, "tt", "batch_axis time_axis"),
    OPERATOR(Unique, unique, "t", "axis sorted", .outputs = 4),
    {0}};

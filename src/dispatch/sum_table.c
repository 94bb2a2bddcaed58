/* The workspace of nt_op_index_put, which both back ends lay out alike. */
#include "base/compiler.h"
#include "dispatch/attrs/indexing.h"

size_t nt_prepare_sum_table(const nt_call *call, nt_sum_table *table) {
    const nt_array *array = call->out;
    const int64_t targets = nt_min64(nt_array_count(&call->in[1]), nt_array_count(array));
    *table = (nt_sum_table){0};
    if (((const nt_index_attrs *)call->attrs)->combine != NT_COMBINE_ADD ||
        !nt_dtype_is_half(array->dtype) || targets == 0)
        return 0;
    int64_t span = 1, slots = 1;
    for (int d = 0; d < array->ndim; d++) span += (array->shape[d] - 1) * array->strides[d];
    while (slots < targets + targets / 2 + 1) slots *= 2;
    const size_t direct_bytes = (size_t)span * sizeof(float);
    const size_t hashed_bytes = (size_t)slots * (sizeof(int64_t) + sizeof(float));
    if (direct_bytes <= hashed_bytes) {
        *table = (nt_sum_table){NULL, call->workspace, span};
        return direct_bytes;
    }
    int64_t *keys = call->workspace;
    *table = (nt_sum_table){keys, keys ? (float *)(keys + slots) : NULL, slots};
    return hashed_bytes;
}

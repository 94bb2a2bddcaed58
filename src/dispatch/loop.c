#include "dispatch/loop.h"

static int64_t broadcast_stride(const nt_array *array, int dim, int ndim) {
    const int own = dim - (ndim - array->ndim);
    return own < 0 || array->shape[own] == 1 ? 0 : array->strides[own];
}

/* The dimensions of more than one element, by rising stride. Returns their number. */
static int sort_dims(const nt_array *array, int *order) {
    int count = 0;
    for (int dim = array->ndim - 1; dim >= 0; dim--) {
        if (array->shape[dim] == 1) continue;
        int at = count++;
        for (; at > 0 && array->strides[order[at - 1]] > array->strides[dim]; at--)
            order[at] = order[at - 1];
        order[at] = dim;
    }
    return count;
}

void nt_loop_plan(nt_loop *loop, const nt_array *first, int first_count, const nt_array *rest,
                  int rest_count) {
    int order[NT_MAX_DIMS];
    const int dims = sort_dims(first, order);
    loop->operand_count = first_count + rest_count;
    loop->count = 1;
    loop->ndim = 0;
    for (int i = 0; i < dims; i++) {
        const int next = loop->ndim;
        bool continues = next > 0; /* the last loop, for every operand */
        for (int k = 0; k < loop->operand_count; k++) {
            const nt_array *array = k < first_count ? &first[k] : &rest[k - first_count];
            int64_t *strides = loop->strides[k];
            strides[next] = broadcast_stride(array, order[i], first->ndim);
            continues = continues && strides[next] == strides[next - 1] * loop->shape[next - 1];
        }
        const int64_t size = first->shape[order[i]];
        if (continues) loop->shape[next - 1] *= size;
        else loop->shape[loop->ndim++] = size;
        loop->count *= size;
    }
    if (loop->ndim > 0) return;
    loop->ndim = 1;
    loop->shape[0] = 1;
    for (int k = 0; k < loop->operand_count; k++) loop->strides[k][0] = 0;
}

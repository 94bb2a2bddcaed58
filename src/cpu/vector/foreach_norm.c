/* The norms of many tensors. Each is cut into pieces of one size, which the threads share. */
#include <stdlib.h>

#include "base/object.h"
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/runs.h"
#include "dispatch/attrs/elementwise.h"

#define PIECE 8192

typedef struct {
    const nt_array *array;
    int64_t start, count;
    double total;
} piece;

typedef struct {
    piece *pieces;
    double order;
} norms;

static double total_of(const real *x, int64_t count, double order, real *buffer) {
    if (order == 2) return nt_run_squares(x, count);
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < count; i++) buffer[i] = real_abs(x[i]);
    if (isinf(order)) return (double)nt_run_max(buffer, count);
    if (order == 1) return nt_run_sum(buffer, count);
    double total = 0;
    for (int64_t i = 0; i < count; i++) total += pow((double)buffer[i], order);
    return total;
}

static void total_pieces(const void *context, nt_share share) {
    const norms *work = context;
    real buffer[PIECE];
    for (piece *p = work->pieces + share.begin; p < work->pieces + share.end; p++) {
        const real *x = nt_read_run(p->array->data, p->array->dtype, p->start, p->count, buffer);
        p->total = total_of(x, p->count, work->order, buffer);
    }
}

/* Returns how many pieces there are, and describes them if `pieces` is given. */
static int64_t cut(const nt_call *call, piece *pieces) {
    int64_t made = 0;
    for (const nt_array *array = call->in; array < call->in + call->in_count; array++) {
        const int64_t count = nt_array_count(array);
        for (int64_t start = 0; start < count; start += PIECE, made++)
            if (pieces) pieces[made] = (piece){array, start, nt_min64(PIECE, count - start), 0};
    }
    return made;
}

void NT_VARIANT(nt_cpu_foreach_norm)(const nt_call *call) {
    const double order = ((const nt_foreach_norm_attrs *)call->attrs)->order;
    const int64_t count = cut(call, NULL);
    const norms work = {nt_allocate((size_t)count + 1, sizeof(piece)), order}; /* and an end mark */
    if (!work.pieces) return;
    cut(call, work.pieces);
    nt_parallel_for((nt_work){count, PIECE / 2, 0}, total_pieces, &work);
    const piece *p = work.pieces;
    for (int i = 0; i < call->in_count; i++) {
        double total = 0;
        for (; p->array == &call->in[i]; p++)
            total = !isinf(order)                      ? total + p->total
                    : isnan(total) || total > p->total ? total
                                                       : p->total;
        ((real *)call->out->data)[i] = (real)(isinf(order) ? total : pow(total, 1 / order));
    }
    free(work.pieces);
}

NT_CPU_KERNEL(foreach_norm, NT_FLOAT_VARIANT, call->out->dtype)

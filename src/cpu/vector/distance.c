/* Distances between rows, and their gradient. A task is a few rows of a, which go through b
 * together, so that it is read from the cache. */
#include "dispatch/attrs/distance.h"

#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real_math.h"

#define ROWS 16

enum { A, B, DISTANCES, GRADIENT };

static NT_ALWAYS_INLINE real distance_of(nt_order_kind kind, const real *a, const real *b,
                                         int64_t width, real order) {
    real total = 0;
    if (kind == NT_ORDER_INFINITE) {
        for (int64_t k = 0; k < width; k++)
            total = NT_DISTANCE_JOIN(kind, total, real_abs(a[k] - b[k]));
        return total;
    }
    NT_VECTOR_FOLD(reduction(+ : total))
    for (int64_t k = 0; k < width; k++)
        total += NT_DISTANCE_TERM(kind, real_abs(a[k] - b[k]), order, real_pow);
    return kind == NT_ORDER_TWO     ? real_sqrt(total)
           : kind == NT_ORDER_OTHER ? real_pow(total, 1 / order)
                                    : total;
}

static NT_ALWAYS_INLINE void add_gradient(nt_order_kind kind, real *restrict sums, const real *a,
                                          const real *b, int64_t width, real distance,
                                          real gradient, real order) {
    NT_VECTOR_LOOP
    for (int64_t k = 0; k < width; k++) {
        const real gap = a[k] - b[k],
                   slope =
                       gradient * NT_DISTANCE_SLOPE(kind, real_abs(gap), distance, order, real_pow);
        sums[k] += gap > 0 ? slope : gap < 0 ? -slope : gap;
    }
}

static real *pair_in(const nt_array *pairs, bool triangle, int64_t item, int64_t i, int64_t j,
                     int64_t rows) {
    const int64_t *strides = pairs->strides;
    return (real *)pairs->data + (triangle ? nt_pair_index(i, j, rows)
                                           : item * strides[0] + i * strides[1] + j * strides[2]);
}

static NT_ALWAYS_INLINE void run_task(nt_order_kind kind, const nt_call *call, int64_t task) {
    const nt_distance_attrs *attrs = call->attrs;
    const bool backward = call->in_count > DISTANCES, triangle = attrs->triangle;
    const int64_t m = call->in[A].shape[1], n = call->in[B].shape[1], width = call->in[A].shape[2];
    const int64_t item = task / nt_ceil_div(m, ROWS), first = task % nt_ceil_div(m, ROWS) * ROWS;
    const int64_t end = nt_min64(first + ROWS, m);
    const real order = (real)attrs->order;
    if (backward)
        memset((real *)call->out->data + (item * m + first) * width, 0,
               (size_t)((end - first) * width) * sizeof(real));
    for (int64_t j = 0; j < n; j++) {
        const real *b = (const real *)call->in[B].data + (item * n + j) * width;
        for (int64_t i = first; i < (triangle && !backward ? nt_min64(end, j) : end); i++) {
            const int64_t row = (item * m + i) * width;
            const real *a = (const real *)call->in[A].data + row;
            if (!backward)
                *pair_in(call->out, triangle, item, i, j, m) =
                    distance_of(kind, a, b, width, order);
            else if (!triangle || i != j)
                add_gradient(kind, (real *)call->out->data + row, a, b, width,
                             *pair_in(&call->in[DISTANCES], triangle, item, i, j, m),
                             *pair_in(&call->in[GRADIENT], triangle, item, i, j, m), order);
        }
    }
}

static void run_share(const void *context, nt_share share) {
    const nt_call *call = context;
    for (int64_t task = share.begin; task < share.end; task++) {
        switch (nt_order_kind_of(((const nt_distance_attrs *)call->attrs)->order)) {
        case NT_ORDER_ZERO: run_task(NT_ORDER_ZERO, call, task); break;
        case NT_ORDER_ONE: run_task(NT_ORDER_ONE, call, task); break;
        case NT_ORDER_TWO: run_task(NT_ORDER_TWO, call, task); break;
        case NT_ORDER_INFINITE: run_task(NT_ORDER_INFINITE, call, task); break;
        case NT_ORDER_OTHER: run_task(NT_ORDER_OTHER, call, task); break;
        }
    }
}

void NT_VARIANT(nt_cpu_distance)(const nt_call *call) {
    const int64_t *a = call->in[A].shape;
    nt_parallel_for(
        (nt_work){a[0] * nt_ceil_div(a[1], ROWS), ROWS * call->in[B].shape[1] * (a[2] / 4 + 4), 0},
        run_share, call);
}

void NT_VARIANT(nt_cpu_distance_backward)(const nt_call *call) {
    NT_VARIANT(nt_cpu_distance)(call);
}

NT_CPU_KERNEL(distance, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(distance_backward, NT_FLOAT_VARIANT, call->in->dtype)

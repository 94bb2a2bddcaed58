/* The matmul op: batches, the bias and 16-bit floats, on top of gemm.h. */
#include <math.h>

#include "base/compiler.h"
#include "cpu/gemm.h"
#include "cpu/parallel.h"

/* 16-bit factors are widened a block at a time, so memory does not grow with their size. */
#define WIDE_SIDE 384
/* Up to this many multiply-adds, plain loops take less time than a call of BLAS. */
#define TINY 128

typedef struct {
    const nt_call *call;
    nt_gemm first; /* of the batch */
    nt_gemm_grid grid;
} batch;

static nt_tile tile_of(const nt_array *array) {
    return (nt_tile){array->data, array->strides[array->ndim - 2], array->strides[array->ndim - 1]};
}

static int64_t batch_stride(const nt_array *array) {
    return array->ndim == 3 ? array->strides[0] : 0;
}

static bool has_bias(const nt_call *call) {
    return call->in_count > 2 && nt_array_present(&call->in[2]);
}

/* Returns a float32 copy in `buffer`, which runs the same way through memory as the original. */
static nt_tile widened(float *buffer, nt_tile tile, nt_dtype dtype, int64_t rows, int64_t columns) {
    const bool by_rows = columns == 1 ? rows == 1 || tile.down != 1 : tile.across == 1;
    const int64_t lines = by_rows ? rows : columns, length = by_rows ? columns : rows;
    for (int64_t i = 0; i < lines; i++)
        nt_convert(buffer + i * length, NT_FLOAT32,
                   nt_element(tile.data, dtype, i * (by_rows ? tile.down : tile.across)), dtype,
                   length);
    return by_rows ? (nt_tile){buffer, columns, 1} : (nt_tile){buffer, 1, rows};
}

/* Starts the result as rows of the bias, which costs no more than the zeros that BLAS would write.
 */
static void start_from_bias(nt_gemm *product, const void *bias, nt_dtype bias_dtype) {
    for (int64_t i = 0; bias && i < product->m; i++)
        nt_convert(nt_element(product->c, product->dtype, i * product->c_pitch), product->dtype,
                   bias, bias_dtype, product->n);
    product->accumulate = bias != NULL;
}

static void multiply_narrow(const nt_gemm *narrow, nt_dtype result, const void *bias,
                            float *scratch) {
    const nt_dtype dtype = narrow->dtype;
    const int64_t m = narrow->m, n = narrow->n, depth = nt_min64(narrow->k, WIDE_SIDE);
    float *sums = scratch, *a = sums + m * n, *b = a + m * depth;
    nt_gemm wide = {NT_FLOAT32, m, n, .c = sums, .c_pitch = n};
    start_from_bias(&wide, bias, dtype);
    for (int64_t start = 0; start < narrow->k; start += depth, wide.accumulate = true) {
        nt_tile a_part = narrow->a, b_part = narrow->b;
        a_part.data = nt_element(a_part.data, dtype, start * a_part.across);
        b_part.data = nt_element(b_part.data, dtype, start * b_part.down);
        wide.k = nt_min64(depth, narrow->k - start);
        wide.a = widened(a, a_part, dtype, m, wide.k);
        wide.b = widened(b, b_part, dtype, wide.k, n);
        nt_cpu_gemm(&wide);
    }
    for (int64_t i = 0; i < m; i++)
        nt_convert(nt_element(narrow->c, result, i * narrow->c_pitch), result, sums + i * n,
                   NT_FLOAT32, n);
}

static void multiply_tiles(const void *context, nt_share share) {
    const batch *work = context;
    const nt_call *call = work->call;
    const nt_dtype dtype = work->first.dtype;
    const int64_t tiles = work->grid.down * work->grid.across;
    for (int64_t index = share.begin; index < share.end; index++) {
        const int64_t item = index / tiles, column = index % work->grid.across * work->grid.columns;
        nt_gemm tile = nt_gemm_tile(&work->first, work->grid, index % tiles);
        tile.a.data = nt_element(tile.a.data, dtype, item * batch_stride(&call->in[0]));
        tile.b.data = nt_element(tile.b.data, dtype, item * batch_stride(&call->in[1]));
        const int64_t row =
            item * work->first.m + index % tiles / work->grid.across * work->grid.rows;
        tile.c = nt_element(call->out->data, call->out->dtype, row * work->first.n + column);
        const void *bias = has_bias(call) ? nt_element(call->in[2].data, dtype, column) : NULL;
        if (share.scratch) {
            multiply_narrow(&tile, call->out->dtype, bias, share.scratch);
        } else {
            start_from_bias(&tile, bias, dtype);
            nt_cpu_gemm(&tile);
        }
    }
}

static NT_ALWAYS_INLINE double value_at(const void *data, nt_dtype dtype, int64_t at) {
    return dtype == NT_FLOAT32 ? (double)((const float *)data)[at] : ((const double *)data)[at];
}

static NT_ALWAYS_INLINE void multiply_tiny_as(nt_dtype dtype, const batch *work, nt_share share) {
    const nt_gemm p = work->first;
    const int64_t a_step = batch_stride(&work->call->in[0]),
                  b_step = batch_stride(&work->call->in[1]);
    for (int64_t item = share.begin, at = item * p.m * p.n; item < share.end; item++)
        for (int64_t i = 0; i < p.m; i++)
            for (int64_t j = 0; j < p.n; j++, at++) {
                const int64_t a = item * a_step + i * p.a.down, b = item * b_step + j * p.b.across;
                double sum = 0;
                for (int64_t k = 0; k < p.k; k++)
                    sum += value_at(p.a.data, dtype, a + k * p.a.across) *
                           value_at(p.b.data, dtype, b + k * p.b.down);
                if (dtype == NT_FLOAT32) ((float *)p.c)[at] = (float)sum;
                else ((double *)p.c)[at] = sum;
            }
}

static void multiply_tiny(const void *context, nt_share share) {
    const batch *work = context;
    if (work->first.dtype == NT_FLOAT32) multiply_tiny_as(NT_FLOAT32, work, share);
    else multiply_tiny_as(NT_FLOAT64, work, share);
}

/* Cuts each tile further, until none has a side over WIDE_SIDE. */
static nt_gemm_grid narrow_grid(const nt_gemm *product, nt_gemm_grid grid) {
    grid.rows = nt_ceil_div(grid.rows, nt_ceil_div(grid.rows, WIDE_SIDE));
    grid.columns = nt_ceil_div(grid.columns, nt_ceil_div(grid.columns, WIDE_SIDE));
    grid.down = nt_ceil_div(product->m, grid.rows);
    grid.across = nt_ceil_div(product->n, grid.columns);
    return grid;
}

static void run_matmul(const nt_call *call) {
    const nt_array *a = &call->in[0], *b = &call->in[1], *out = call->out;
    const int64_t items = out->ndim == 3 ? out->shape[0] : 1;
    const int64_t m = out->shape[out->ndim - 2], n = out->shape[out->ndim - 1];
    const int64_t k = a->shape[a->ndim - 1];
    batch work = {call, {a->dtype, m, n, k, tile_of(a), tile_of(b), out->data, n, false}, {0}};
    if (out->ndim == 3 && (double)(m * n) * (double)k <= TINY && !has_bias(call) &&
        (a->dtype == NT_FLOAT32 || a->dtype == NT_FLOAT64)) {
        nt_parallel_for((nt_work){items, m * n * k, 0}, multiply_tiny, &work);
        return;
    }
    const double cost = nt_gemm_cost(&work.first);
    work.grid = nt_gemm_cut(&work.first, nt_ceil_div(nt_threads_for(cost * (double)items), items));
    size_t scratch_bytes = 0;
    if (nt_dtype_is_half(a->dtype)) {
        work.grid = narrow_grid(&work.first, work.grid);
        const int64_t rows = work.grid.rows, columns = work.grid.columns;
        scratch_bytes = (size_t)(rows * columns + (rows + columns) * WIDE_SIDE) * sizeof(float);
    }
    const int64_t tiles = work.grid.down * work.grid.across;
    const nt_work size = {items * tiles, (int64_t)ceil(cost / (double)tiles), scratch_bytes};
    nt_parallel_for(size, multiply_tiles, &work);
}

const nt_kernel nt_cpu_matmul = {.run = run_matmul};

/* LayerNorm and RMSNorm. */
#include <stdlib.h>

#include "base/object.h"
#include "cpu/vector/rows.h"
#include "dispatch/attrs/norm.h"

#define MAX_PIECES 64
#define PIECE_ELEMENTS 8192

/* An absent weight reads as ones, and an absent bias as zeros. */
static const real *read_parameter(const nt_array *parameter, real absent, int64_t width,
                                  real *buffer) {
    if (nt_array_present(parameter))
        return nt_read_run(parameter->data, parameter->dtype, 0, width, buffer);
    for (int64_t i = 0; i < width; i++) buffer[i] = absent;
    return buffer;
}

static void norm_rows(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_norm_attrs *attrs = call->attrs;
    const int64_t width = nt_row_width(call->in);
    real *buffer = nt_row_buffer(share, call->in, 0);
    const real *weight = read_parameter(&call->in[1], 1, width, buffer + width);
    const real *bias = read_parameter(&call->in[2], 0, width, buffer + 2 * width);
    for (int64_t row = share.begin; row < share.end; row++) {
        const real *x = nt_read_row(call->in, row, buffer);
        real *y = nt_row_target(call->out, row, buffer);
        const real mean = attrs->rms ? 0 : (real)(nt_run_sum(x, width) / (double)width);
        const real rstd =
            real_rsqrt((real)(nt_run_deviation(x, mean, width) / (double)width + attrs->eps));
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < width; i++) y[i] = (x[i] - mean) * rstd * weight[i] + bias[i];
        nt_write_row(call->out, row, y);
        if (nt_array_present(&call->out[1])) ((real *)call->out[1].data)[row] = mean;
        ((real *)call->out[2].data)[row] = rstd;
    }
}

void NT_VARIANT(nt_cpu_norm)(const nt_call *call) {
    nt_parallel_for(nt_row_work(call->in, 2, 3), norm_rows, call);
}

enum { DY, X, WEIGHT, MEAN, RSTD };
enum { DX, DWEIGHT, DBIAS };

/* The rows are cut into pieces, each with its own sums for the weight's gradient and the bias's. */
typedef struct {
    const nt_call *call;
    int64_t rows, piece_rows, width;
    real *sums;
} backward;

static void norm_backward_row(const backward *work, int64_t row, const real *weight, real *sums,
                              real *buffers) {
    const nt_call *call = work->call;
    const bool rms = ((const nt_norm_attrs *)call->attrs)->rms;
    const int64_t width = work->width;
    real *normed = buffers, *scaled = buffers + width;
    const real *x = nt_read_row(&call->in[X], row, normed),
               *dy = nt_read_row(&call->in[DY], row, scaled);
    const real mean = rms ? 0 : ((const real *)call->in[MEAN].data)[row];
    const real rstd = ((const real *)call->in[RSTD].data)[row];
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < width; i++) {
        const real unit = (x[i] - mean) * rstd, gradient = dy[i];
        sums[i] += gradient * unit;
        sums[width + i] += gradient;
        normed[i] = unit;
        scaled[i] = gradient * weight[i];
    }
    if (!nt_array_present(&call->out[DX])) return;
    const real shift = rms ? 0 : (real)(nt_run_sum(scaled, width) / (double)width);
    const real slope = (real)(nt_run_dot(scaled, normed, width) / (double)width);
    real *dx = nt_row_target(&call->out[DX], row, scaled);
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < width; i++) dx[i] = (scaled[i] - shift - normed[i] * slope) * rstd;
    nt_write_row(&call->out[DX], row, dx);
}

static void norm_backward_pieces(const void *context, nt_share share) {
    const backward *work = context;
    real *buffers = share.scratch;
    const real *weight =
        read_parameter(&work->call->in[WEIGHT], 1, work->width, buffers + 2 * work->width);
    for (int64_t piece = share.begin; piece < share.end; piece++) {
        const int64_t end = nt_min64((piece + 1) * work->piece_rows, work->rows);
        for (int64_t row = piece * work->piece_rows; row < end; row++)
            norm_backward_row(work, row, weight, work->sums + 2 * work->width * piece, buffers);
    }
}

void NT_VARIANT(nt_cpu_norm_backward)(const nt_call *call) {
    const int64_t rows = nt_row_count(&call->in[X]), width = nt_row_width(&call->in[X]);
    const int64_t piece_rows =
        nt_max64(nt_ceil_div(rows, MAX_PIECES), nt_max64(PIECE_ELEMENTS / width, 4));
    const int64_t pieces = nt_max64(nt_ceil_div(rows, piece_rows), 1);
    real *sums = nt_allocate((size_t)(2 * width * pieces), sizeof *sums);
    if (!sums) return;
    const backward work = {call, rows, piece_rows, width, sums};
    const nt_work size = {pieces, 3 * piece_rows * width, 3 * (size_t)width * sizeof(real)};
    nt_parallel_for(size, norm_backward_pieces, &work);
    for (int64_t piece = 1; piece < pieces; piece++) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < 2 * width; i++) sums[i] += sums[2 * width * piece + i];
    }
    for (int which = DWEIGHT; which <= DBIAS; which++) {
        const nt_array *out = &call->out[which];
        if (nt_array_present(out))
            nt_write_run(out->data, out->dtype, 0, width, sums + (which - DWEIGHT) * width);
    }
    free(sums);
}

NT_CPU_KERNEL(norm, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(norm_backward, NT_FLOAT_VARIANT, call->in->dtype)

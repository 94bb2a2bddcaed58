/* This file is built also for int64. */
/* Reductions over any dimensions. A task is one result whose elements lie in runs, or a strip of
 * neighbouring results whose elements lie side by side. If tasks are few and long, each is cut into
 * pieces, by shape alone, whose totals are joined in order. */
#include "dispatch/attrs/reduce.h"

#include <math.h>
#include <stdlib.h>

#include "base/object.h"
#include "cpu/cursor.h"
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/runs.h"

#define STRIP 256
#define RUN 2048
#define SHORT_RUN 8 /* shorter runs are slower than a strided strip */
#define ENOUGH_TASKS 64
#define PIECE_ELEMENTS 32768

enum { INPUT, OUTPUT }; /* operands of the loops */

typedef struct {
    real_total values[STRIP];
    int64_t positions[STRIP];
} totals;

typedef struct {
    const nt_array *in, *out;
    nt_reduce_attrs attrs;
    nt_loop kept, reduced;
    int64_t strip, strips_across, task_count; /* a strip of 1 takes runs */
    int64_t piece_count;
    totals *pieces;
} reduction;

static bool seeks_greatest(nt_reduce_kind kind) {
    return kind == NT_REDUCE_MAX || kind == NT_REDUCE_ARGMAX;
}

static bool gives_position(nt_reduce_kind kind) {
    return kind == NT_REDUCE_ARGMAX || kind == NT_REDUCE_ARGMIN;
}

static bool adds(nt_reduce_kind kind) { return kind == NT_REDUCE_SUM || kind == NT_REDUCE_NORM; }

static void start(totals *t, nt_reduce_kind kind, int64_t width, int64_t position) {
    const real extreme = seeks_greatest(kind) ? REAL_LOWEST : REAL_HIGHEST;
    const real first = adds(kind) ? 0 : kind == NT_REDUCE_PROD ? 1 : extreme;
    for (int64_t j = 0; j < width; j++) {
        t->values[j] = (real_total)first;
        t->positions[j] = position;
    }
}

/* A tie goes to the earlier value. */
static NT_ALWAYS_INLINE bool beats(real later, real earlier, bool greatest) {
    const bool loses = greatest ? later <= earlier : later >= earlier;
    return !loses && !real_isnan(earlier);
}

static NT_ALWAYS_INLINE void join(totals *t, int64_t j, nt_reduce_kind kind, real_total value,
                                  int64_t position) {
    if (adds(kind)) {
        t->values[j] += value;
    } else if (kind == NT_REDUCE_PROD) {
        t->values[j] *= value;
    } else {
        const bool wins = beats((real)value, (real)t->values[j], seeks_greatest(kind));
        t->values[j] = wins ? value : t->values[j];
        t->positions[j] = wins ? position : t->positions[j];
    }
}

/* A double holds the product of any four floats, so those need not wait for the total. Lanes of
 * their own would be faster still, but one could overflow while another vanishes. */
static real_total times_run(real_total total, const real *x, int64_t count) {
    int64_t i = 0;
    for (; sizeof(real) < sizeof(real_total) && i + 4 <= count; i += 4)
        total *= ((real_total)x[i] * (real_total)x[i + 1]) *
                 ((real_total)x[i + 2] * (real_total)x[i + 3]);
    for (; i < count; i++) total *= (real_total)x[i];
    return total;
}

static void take_run(totals *t, nt_reduce_kind kind, const real *x, int64_t count,
                     int64_t position) {
    if (kind == NT_REDUCE_SUM) {
        t->values[0] += nt_run_sum(x, count);
    } else if (kind == NT_REDUCE_NORM) {
        t->values[0] += nt_run_squares(x, count);
    } else if (kind == NT_REDUCE_PROD) {
        t->values[0] = times_run(t->values[0], x, count);
    } else {
        const real best = seeks_greatest(kind) ? nt_run_max(x, count) : nt_run_min(x, count);
        if (!beats(best, (real)t->values[0], seeks_greatest(kind))) return;
        int64_t i = 0;
        while (gives_position(kind) && x[i] != best && !real_isnan(x[i])) i++;
        join(t, 0, kind, (real_total)best, position + i);
    }
}

static NT_ALWAYS_INLINE void join_strip(totals *t, nt_reduce_kind kind, const real *x,
                                        int64_t width, int64_t position) {
    NT_VECTOR_LOOP
    for (int64_t j = 0; j < width; j++) {
        const real_total value = (real_total)x[j];
        join(t, j, kind, kind == NT_REDUCE_NORM ? value * value : value, position);
    }
}

static void take_strip(totals *t, nt_reduce_kind kind, const real *x, int64_t width,
                       int64_t position) {
    if (kind == NT_REDUCE_SUM) join_strip(t, NT_REDUCE_SUM, x, width, position);
    else if (kind == NT_REDUCE_NORM) join_strip(t, NT_REDUCE_NORM, x, width, position);
    else if (kind == NT_REDUCE_PROD) join_strip(t, NT_REDUCE_PROD, x, width, position);
    else if (seeks_greatest(kind)) join_strip(t, NT_REDUCE_MAX, x, width, position);
    else join_strip(t, NT_REDUCE_MIN, x, width, position);
}

static const real *read_strided(const nt_array *in, int64_t offset, int64_t stride, int64_t count,
                                real *buffer) {
    if (stride == 1) return nt_read_run(in->data, in->dtype, offset, count, buffer);
    real gathered[RUN]; /* no dtype that comes here is wider */
    void *target = in->dtype == NT_REAL ? buffer : gathered;
    const nt_tile source = {nt_element(in->data, in->dtype, offset), 0, stride};
    nt_copy_tile((nt_tile){target, 0, 1}, source, 1, count, nt_dtype_size(in->dtype));
    nt_read_run(target, in->dtype, 0, count, buffer);
    return buffer;
}

/* Reduces positions [begin, end) of the `width` results whose elements start at `offset`. */
static void accumulate(const reduction *r, totals *t, int64_t offset, int64_t width, int64_t begin,
                       int64_t end) {
    start(t, r->attrs.kind, width, begin);
    if (begin == end) return;
    real buffer[RUN];
    nt_cursor cursor;
    nt_cursor_seek(&cursor, &r->reduced, begin);
    const int64_t stride = r->reduced.strides[INPUT][0], across = r->kept.strides[INPUT][0];
    for (int64_t at = begin; at < end;) {
        const int64_t count = nt_cursor_run(&cursor, nt_min64(RUN, end - at));
        const int64_t first = offset + cursor.offsets[INPUT];
        if (r->strip == 1)
            take_run(t, r->attrs.kind, read_strided(r->in, first, stride, count, buffer), count,
                     at);
        for (int64_t i = 0; r->strip > 1 && i < count; i++)
            take_strip(t, r->attrs.kind,
                       read_strided(r->in, first + i * stride, across, width, buffer), width,
                       at + i);
        nt_cursor_advance(&cursor, count);
        at += count;
    }
}

static void finish(const reduction *r, totals *t, int64_t offset, int64_t width) {
    const nt_dtype dtype = r->out->dtype, total_dtype = NT_REAL == NT_INT64 ? NT_INT64 : NT_FLOAT64;
    if (r->attrs.kind == NT_REDUCE_SUM && NT_REAL != NT_INT64)
        for (int64_t j = 0; j < width; j++) t->values[j] /= (real_total)r->attrs.divisor;
    if (r->attrs.kind == NT_REDUCE_NORM)
        for (int64_t j = 0; j < width; j++)
            t->values[j] = (real_total)sqrt((double)t->values[j] / r->attrs.divisor);
    if (!gives_position(r->attrs.kind))
        nt_convert(t->positions, dtype, t->values, total_dtype, width);
    const nt_tile target = {nt_element(r->out->data, dtype, offset), 0, r->kept.strides[OUTPUT][0]};
    nt_copy_tile(target, (nt_tile){t->positions, 0, 1}, 1, width, nt_dtype_size(dtype));
}

/* Puts the cursor on the task's first result, and returns how many it has. */
static int64_t find_task(const reduction *r, nt_cursor *cursor, int64_t task) {
    const int64_t line = task / r->strips_across, column = task % r->strips_across * r->strip;
    nt_cursor_seek(cursor, &r->kept, line * r->kept.shape[0] + column);
    return nt_cursor_run(cursor, r->strip);
}

static void reduce_tasks(const void *context, nt_share share) {
    const reduction *r = context;
    nt_cursor cursor;
    find_task(r, &cursor, share.begin);
    for (int64_t task = share.begin; task < share.end; task++) {
        const int64_t width = nt_cursor_run(&cursor, r->strip);
        totals t;
        accumulate(r, &t, cursor.offsets[INPUT], width, 0, r->reduced.count);
        finish(r, &t, cursor.offsets[OUTPUT], width);
        nt_cursor_advance(&cursor, width);
    }
}

static void reduce_pieces(const void *context, nt_share share) {
    const reduction *r = context;
    const int64_t count = r->reduced.count, length = nt_ceil_div(count, r->piece_count);
    for (int64_t index = share.begin; index < share.end; index++) {
        nt_cursor cursor;
        const int64_t width = find_task(r, &cursor, index % r->task_count);
        const int64_t begin = nt_min64(index / r->task_count * length, count);
        accumulate(r, &r->pieces[index], cursor.offsets[INPUT], width, begin,
                   nt_min64(begin + length, count));
    }
}

static void join_pieces(const reduction *r) {
    for (int64_t task = 0; task < r->task_count; task++) {
        nt_cursor cursor;
        const int64_t width = find_task(r, &cursor, task);
        for (int64_t piece = 1; piece < r->piece_count; piece++) {
            const totals *part = &r->pieces[piece * r->task_count + task];
            for (int64_t j = 0; j < width; j++)
                join(&r->pieces[task], j, r->attrs.kind, part->values[j], part->positions[j]);
        }
        finish(r, &r->pieces[task], cursor.offsets[OUTPUT], width);
    }
}

/* Both loops follow the input's memory. With no elements, only the loop of results is planned. */
static void plan_loops(reduction *r) {
    int64_t kept_shape[NT_MAX_DIMS], reduced_shape[NT_MAX_DIMS];
    nt_array kept = *r->in, reduced = *r->in;
    for (int d = 0; d < r->in->ndim; d++) {
        const bool goes = r->attrs.dims >> d & 1U;
        kept_shape[d] = goes ? 1 : r->in->shape[d];
        reduced_shape[d] = goes ? r->in->shape[d] : 1;
    }
    kept.shape = kept_shape;
    reduced.shape = reduced_shape;
    nt_loop_plan(&r->kept, &kept, 1, r->out, 1);
    r->reduced.count = nt_array_count(&reduced);
    if (r->reduced.count > 0) nt_loop_plan(&r->reduced, &reduced, 1, NULL, 0);
}

static bool prefers_strips(const reduction *r) {
    if (r->kept.shape[0] == 1) return false;
    if (r->reduced.count == 0 || r->reduced.shape[0] < SHORT_RUN) return true;
    return r->kept.shape[0] >= SHORT_RUN &&
           r->kept.strides[INPUT][0] < r->reduced.strides[INPUT][0];
}

void NT_VARIANT(nt_cpu_reduce)(const nt_call *call) {
    reduction r;
    r.in = call->in;
    r.out = call->out;
    r.attrs = *(const nt_reduce_attrs *)call->attrs;
    plan_loops(&r);
    r.strip = prefers_strips(&r) ? nt_min64(STRIP, r.kept.shape[0]) : 1;
    r.strips_across = nt_ceil_div(r.kept.shape[0], r.strip);
    r.task_count = r.kept.count / r.kept.shape[0] * r.strips_across;
    const int64_t task_cost = r.strip * r.reduced.count + 64;
    r.piece_count = nt_min64(ENOUGH_TASKS / r.task_count, task_cost / PIECE_ELEMENTS);
    if (r.piece_count < 2) {
        nt_parallel_for((nt_work){r.task_count, task_cost, 0}, reduce_tasks, &r);
        return;
    }
    const int64_t count = r.task_count * r.piece_count;
    r.pieces = nt_reallocate(NULL, (size_t)count, sizeof *r.pieces);
    if (!r.pieces) return;
    nt_parallel_for((nt_work){count, task_cost / r.piece_count, 0}, reduce_pieces, &r);
    join_pieces(&r);
    free(r.pieces);
}

NT_CPU_KERNEL(reduce, NT_ANY_VARIANT, call->out->dtype == NT_FLOAT64 ? NT_FLOAT64 : call->in->dtype)

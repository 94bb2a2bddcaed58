/* This file is built also for int64. */
/* Running totals, of one line at a time or of a strip of neighbouring lines. A task is one strip,
 * or as many short ones as fill a run. */
#include "dispatch/attrs/scan.h"

#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real_math.h"

#define RUN 512

/* For each line of a strip. */
typedef struct {
    real_total totals[RUN];
    real peaks[RUN];
    int64_t positions[RUN];
} states;

/* Adjacent elements, as [lines, steps, width]. If there are several lines, they are whole. */
typedef struct {
    int64_t lines, steps, width;
    int64_t position; /* of the first step, along its line */
    bool starts_lines;
    const real *x, *factors;
    real *y;
    int64_t *positions;
} run;

static bool gives_positions(nt_scan_kind kind) {
    return kind == NT_SCAN_ARGMAX || kind == NT_SCAN_ARGMIN;
}

/* The total is the sum of exp(x - peak). */
static NT_ALWAYS_INLINE real add_exponential(real_total *total, real *peak, real x) {
#ifndef NT_BUILDING_INT64
    const real_total ratio = x == *peak ? 1 : (real_total)real_exp(-real_abs(x - *peak));
    *total = x > *peak ? *total * ratio + 1 : *total + ratio;
    *peak = x > *peak ? x : *peak;
    return *peak + real_log((real)*total);
#else
    return (void)total, (void)peak, x;
#endif
}

/* Takes element i of the run, which is at `position` on line j of the strip. */
static NT_ALWAYS_INLINE void step(nt_scan_attrs attrs, states *s, int64_t j, const run *r,
                                  int64_t i, int64_t position) {
    const real x = r->x[i];
    real_total *total = &s->totals[j];
    if (attrs.kind == NT_SCAN_SUM) {
        r->y[i] = (real)(*total += (real_total)x);
    } else if (attrs.kind == NT_SCAN_PRODUCT) {
        r->y[i] = (real)(*total *= (real_total)x);
    } else if (attrs.kind == NT_SCAN_LOGSUMEXP) {
        r->y[i] = add_exponential(total, &s->peaks[j], x);
    } else if (attrs.kind == NT_SCAN_RECURRENCE) {
        if (!attrs.reverse && position > 0) *total *= (real_total)r->factors[i];
        r->y[i] = (real)(*total += (real_total)x);
        if (attrs.reverse) *total *= (real_total)r->factors[i];
    } else {
        const bool wins =
            (attrs.kind == NT_SCAN_ARGMAX ? x >= s->peaks[j] : x <= s->peaks[j]) | real_isnan(x);
        s->peaks[j] = wins ? x : s->peaks[j];
        r->positions[i] = s->positions[j] = wins ? position : s->positions[j];
    }
}

static NT_ALWAYS_INLINE void take_lines(nt_scan_attrs attrs, states *restrict s, run r,
                                        int64_t width) {
    for (int64_t line = 0; line < r.lines; line++) {
        for (int64_t j = 0; j < width && r.starts_lines; j++) {
            s->totals[j] = attrs.kind == NT_SCAN_PRODUCT;
            s->peaks[j] = attrs.kind == NT_SCAN_ARGMIN ? REAL_HIGHEST : REAL_LOWEST;
            s->positions[j] = 0;
        }
        for (int64_t done = 0; done < r.steps; done++) {
            const int64_t k = attrs.reverse ? r.steps - 1 - done : done;
            const int64_t first = (line * r.steps + k) * width;
            if (width == 1) {
                step(attrs, s, 0, &r, first, r.position + k);
                continue;
            }
            NT_VECTOR_LOOP
            for (int64_t j = 0; j < width; j++) step(attrs, s, j, &r, first + j, r.position + k);
        }
    }
}

/* With a constant width of 1, the state stays in registers. */
static NT_ALWAYS_INLINE void take_as(nt_scan_kind kind, bool reverse, states *s, run r) {
    if (r.width == 1) take_lines((nt_scan_attrs){kind, reverse}, s, r, 1);
    else take_lines((nt_scan_attrs){kind, reverse}, s, r, r.width);
}

static void take_run(const nt_call *call, states *s, int64_t offset, run r) {
    const nt_scan_attrs *attrs = call->attrs;
    const nt_array *x = call->in, *out = call->out;
    const int64_t count = r.lines * r.steps * r.width;
    real buffers[3][RUN];
    r.x = nt_read_run(x->data, x->dtype, offset, count, buffers[0]);
    if (attrs->kind == NT_SCAN_RECURRENCE)
        r.factors = nt_read_run(call->in[1].data, x->dtype, offset, count, buffers[1]);
    if (gives_positions(attrs->kind)) r.positions = (int64_t *)out->data + offset;
    else r.y = nt_run_target(out->data, out->dtype, offset, buffers[2]);
    switch (attrs->kind) {
    case NT_SCAN_SUM: take_as(NT_SCAN_SUM, attrs->reverse, s, r); break;
    case NT_SCAN_PRODUCT: take_as(NT_SCAN_PRODUCT, attrs->reverse, s, r); break;
    case NT_SCAN_ARGMAX: take_as(NT_SCAN_ARGMAX, attrs->reverse, s, r); return;
    case NT_SCAN_ARGMIN: take_as(NT_SCAN_ARGMIN, attrs->reverse, s, r); return;
    case NT_SCAN_LOGSUMEXP: take_as(NT_SCAN_LOGSUMEXP, attrs->reverse, s, r); break;
    case NT_SCAN_RECURRENCE: take_as(NT_SCAN_RECURRENCE, attrs->reverse, s, r); break;
    }
    nt_write_run(out->data, out->dtype, offset, count, r.y);
}

static int64_t lines_of_task(const int64_t *shape) {
    return nt_max64(RUN / (shape[1] * shape[2]), 1);
}

static void scan_share(const void *context, nt_share share) {
    const nt_call *call = context;
    const bool reverse = ((const nt_scan_attrs *)call->attrs)->reverse;
    const int64_t *shape = call->in->shape, length = shape[1], inner = shape[2];
    const int64_t strips = nt_ceil_div(inner, RUN), lines = lines_of_task(shape);
    const int64_t most_steps = nt_max64(RUN / inner, 1);
    states s;
    for (int64_t task = share.begin; task < share.end; task++) {
        const int64_t line = task / strips * lines, column = task % strips * RUN;
        run r = {.lines = nt_min64(lines, shape[0] - line), .width = nt_min64(RUN, inner - column)};
        for (int64_t done = 0; done < length; done += r.steps) {
            r.steps = nt_min64(most_steps, length - done);
            r.position = reverse ? length - done - r.steps : done;
            r.starts_lines = done == 0;
            take_run(call, &s, (line * length + r.position) * inner + column, r);
        }
    }
}

void NT_VARIANT(nt_cpu_scan)(const nt_call *call) {
    const int64_t *shape = call->in->shape, lines = lines_of_task(shape);
    const nt_work work = {nt_ceil_div(shape[0], lines) * nt_ceil_div(shape[2], RUN),
                          lines * shape[1] * nt_min64(shape[2] + 3, RUN), 0};
    nt_parallel_for(work, scan_share, call);
}

NT_CPU_KERNEL(scan, NT_ANY_VARIANT, call->in->dtype)

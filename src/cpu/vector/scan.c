/* This file is built also for int64. */
/* Running totals, of one line at a time or of a strip of neighbouring lines. */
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

/* `count` elements that lie side by side. */
typedef struct {
    const real *x, *factors;
    real *y;
    int64_t *positions;
    int64_t count, position; /* the latter is that of the first along its line */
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

static NT_ALWAYS_INLINE void take_as(nt_scan_kind kind, bool reverse, bool is_line,
                                     states *restrict s, run r) {
    const nt_scan_attrs attrs = {kind, reverse};
    if (!is_line) {
        NT_VECTOR_LOOP
        for (int64_t j = 0; j < r.count; j++) step(attrs, s, j, &r, j, r.position);
        return;
    }
    for (int64_t k = 0; k < r.count; k++) {
        const int64_t i = reverse ? r.count - 1 - k : k;
        step(attrs, s, 0, &r, i, r.position + i);
    }
}

static void take_run(const nt_call *call, states *s, int64_t offset, int64_t count,
                     int64_t position) {
    const nt_scan_attrs *attrs = call->attrs;
    const nt_array *x = call->in, *out = call->out;
    const bool is_line = x->shape[2] == 1, reverse = attrs->reverse;
    real buffers[3][RUN];
    run r = {nt_read_run(x->data, x->dtype, offset, count, buffers[0]), .count = count,
             .position = position};
    if (attrs->kind == NT_SCAN_RECURRENCE)
        r.factors = nt_read_run(call->in[1].data, x->dtype, offset, count, buffers[1]);
    if (gives_positions(attrs->kind)) r.positions = (int64_t *)out->data + offset;
    else r.y = nt_run_target(out->data, out->dtype, offset, buffers[2]);
    switch (attrs->kind) {
    case NT_SCAN_SUM: take_as(NT_SCAN_SUM, reverse, is_line, s, r); break;
    case NT_SCAN_PRODUCT: take_as(NT_SCAN_PRODUCT, reverse, is_line, s, r); break;
    case NT_SCAN_ARGMAX: take_as(NT_SCAN_ARGMAX, reverse, is_line, s, r); return;
    case NT_SCAN_ARGMIN: take_as(NT_SCAN_ARGMIN, reverse, is_line, s, r); return;
    case NT_SCAN_LOGSUMEXP: take_as(NT_SCAN_LOGSUMEXP, reverse, is_line, s, r); break;
    case NT_SCAN_RECURRENCE: take_as(NT_SCAN_RECURRENCE, reverse, is_line, s, r); break;
    }
    nt_write_run(out->data, out->dtype, offset, count, r.y);
}

static void scan_strip(const nt_call *call, int64_t offset, int64_t width) {
    const nt_scan_attrs *attrs = call->attrs;
    const int64_t length = call->in->shape[1], inner = call->in->shape[2];
    states s;
    for (int64_t j = 0; j < width; j++) {
        s.totals[j] = attrs->kind == NT_SCAN_PRODUCT;
        s.peaks[j] = attrs->kind == NT_SCAN_ARGMIN ? REAL_HIGHEST : REAL_LOWEST;
        s.positions[j] = 0;
    }
    for (int64_t done = 0, steps; done < length; done += steps) {
        steps = inner == 1 ? nt_min64(RUN, length - done) : 1;
        const int64_t position = attrs->reverse ? length - done - steps : done;
        take_run(call, &s, offset + position * inner, steps * width, position);
    }
}

static void scan_share(const void *context, nt_share share) {
    const nt_call *call = context;
    const int64_t length = call->in->shape[1], inner = call->in->shape[2];
    const int64_t strips = nt_ceil_div(inner, RUN);
    for (int64_t task = share.begin; task < share.end; task++) {
        const int64_t column = task % strips * RUN;
        scan_strip(call, task / strips * length * inner + column, nt_min64(RUN, inner - column));
    }
}

void NT_VARIANT(nt_cpu_scan)(const nt_call *call) {
    const int64_t *shape = call->in->shape;
    const nt_work work = {shape[0] * nt_ceil_div(shape[2], RUN),
                          shape[1] * nt_min64(shape[2] + 3, RUN), 0};
    nt_parallel_for(work, scan_share, call);
}

NT_CPU_KERNEL(scan, NT_ANY_VARIANT, call->in->dtype)

/* Batch, group and instance norm, in three stages: sums for each channel, factors for each channel,
 * and a pass that applies them. A "run" is the innermost stretch of memory: one plane of a channel,
 * or, where `inner` is 1, one row of all the channels. */
#include <math.h>
#include <stdlib.h>

#include "base/object.h"
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"
#include "dispatch/attrs/norm.h"

#define WANTED_ITEMS 64
#define PIECE_ELEMENTS 8192

typedef struct {
    const nt_channel_norm_attrs *attrs;
    const nt_array *x, *dy, *result; /* dy is NULL in the forward pass */
    bool planes;
    int64_t run, runs_across; /* the length of a run, and how many make one step of `outer` */
    int64_t pieces;           /* into which `outer` is cut for summing */
    /* [pieces, batch, channels]. With d = x - centre: the sums of d and d^2, or of dy and dy d. */
    double *firsts, *seconds;
    /* [batch, channels]. The result is slope (x - centre) + shift, and backward gain dy more. */
    real *centres, *slopes, *shifts, *gains;
} job;

static bool start(job *work) {
    const nt_channel_norm_attrs *attrs = work->attrs;
    work->planes = attrs->inner > 1;
    work->run = work->planes ? attrs->inner : attrs->channels;
    work->runs_across = work->planes ? attrs->channels : 1;
    work->pieces = nt_min64(nt_ceil_div(WANTED_ITEMS, attrs->batch * work->runs_across),
                            nt_ceil_div(attrs->outer, nt_ceil_div(PIECE_ELEMENTS, work->run)));
    const int64_t slots = attrs->batch * attrs->channels;
    work->firsts = nt_allocate((size_t)(slots * (2 * work->pieces + 4)), sizeof(double));
    if (!work->firsts) return false;
    work->seconds = work->firsts + slots * work->pieces;
    work->centres = (real *)(work->seconds + slots * work->pieces);
    work->slopes = work->centres + slots;
    work->shifts = work->slopes + slots;
    work->gains = work->shifts + slots;
    return true;
}

/* Only 16-bit values need buffers. */
static size_t scratch_bytes(const job *work) {
    return work->x->dtype == NT_REAL ? 0 : 2 * (size_t)work->run * sizeof(real);
}

typedef struct {
    const real *x, *dy; /* in the forward pass, dy is x */
} run_values;

static run_values read_runs(const job *work, int64_t run, real *buffer) {
    const nt_dtype dtype = work->x->dtype;
    const real *x = nt_read_run(work->x->data, dtype, run * work->run, work->run, buffer);
    if (!work->dy) return (run_values){x, x};
    real *second = dtype == NT_REAL ? NULL : buffer + work->run;
    return (run_values){x, nt_read_run(work->dy->data, dtype, run * work->run, work->run, second)};
}

/* With `centred`, the term is x - centre rather than dy. */
static void sum_plane(run_values in, int64_t count, real centre, bool centred, double *first,
                      double *second) {
    const real origin = centred ? centre : 0;
    double sum = 0, products = 0;
    NT_VECTOR_FOLD(reduction(+ : sum, products))
    for (int64_t i = 0; i < count; i++) {
        const double term = (double)(in.dy[i] - origin);
        sum += term;
        products += term * (double)(in.x[i] - centre);
    }
    *first += sum;
    *second += products;
}

static void sum_row(run_values in, int64_t count, const real *centres, bool centred, double *firsts,
                    double *seconds) {
    NT_VECTOR_LOOP
    for (int64_t c = 0; c < count; c++) {
        const real deviation = in.x[c] - centres[c], gradient = in.dy[c];
        const double term = (double)(centred ? deviation : gradient);
        firsts[c] += term;
        seconds[c] += term * (double)deviation;
    }
}

/* An item is a piece of a sample, and with planes of one channel. */
static void sum_items(const void *context, nt_share share) {
    const job *work = context;
    const nt_channel_norm_attrs *attrs = work->attrs;
    for (int64_t item = share.begin; item < share.end; item++) {
        const int64_t channel = item % work->runs_across, rest = item / work->runs_across;
        const int64_t sample = rest % attrs->batch, piece = rest / attrs->batch;
        const real *centres = work->centres + sample * attrs->channels + channel;
        double *firsts = work->firsts + rest * attrs->channels + channel;
        double *seconds = work->seconds + rest * attrs->channels + channel;
        const int64_t end = (piece + 1) * attrs->outer / work->pieces;
        for (int64_t o = piece * attrs->outer / work->pieces; o < end; o++) {
            const int64_t run = (sample * attrs->outer + o) * work->runs_across + channel;
            const run_values in = read_runs(work, run, share.scratch);
            if (work->planes) sum_plane(in, work->run, *centres, !work->dy, firsts, seconds);
            else sum_row(in, work->run, centres, !work->dy, firsts, seconds);
        }
    }
}

/* Leaves the totals in the first piece. */
static void sum_channels(const job *work) {
    const nt_channel_norm_attrs *attrs = work->attrs;
    const nt_work size = {work->pieces * attrs->batch * work->runs_across,
                          2 * work->run * attrs->outer / work->pieces, scratch_bytes(work)};
    nt_parallel_for(size, sum_items, work);
    const int64_t slots = attrs->batch * attrs->channels;
    for (int64_t piece = 1; piece < work->pieces; piece++) {
        for (int64_t slot = 0; slot < slots; slot++) {
            work->firsts[slot] += work->firsts[piece * slots + slot];
            work->seconds[slot] += work->seconds[piece * slots + slot];
        }
    }
}

/* `step` is 0 if one channel's factors serve the whole run, and else 1. */
static NT_ALWAYS_INLINE void apply_run(const job *work, run_values in, int64_t slot, int64_t step,
                                       real *out) {
    const real *centres = work->centres + slot, *slopes = work->slopes + slot;
    const real *shifts = work->shifts + slot, *gains = work->gains + slot;
    const int64_t count = work->run;
    if (work->dy && work->attrs->frozen) { /* x has no part in it, even if it is NaN */
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) out[i] = gains[i * step] * in.dy[i];
    } else if (work->dy) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++)
            out[i] = (in.x[i] - centres[i * step]) * slopes[i * step] + shifts[i * step] +
                     gains[i * step] * in.dy[i];
    } else {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++)
            out[i] = (in.x[i] - centres[i * step]) * slopes[i * step] + shifts[i * step];
    }
}

static void apply_runs(const void *context, nt_share share) {
    const job *work = context;
    const nt_array *result = work->result;
    const int64_t sample_runs = work->attrs->outer * work->runs_across;
    for (int64_t run = share.begin; run < share.end; run++) {
        const int64_t slot = run / sample_runs * work->attrs->channels + run % work->runs_across;
        const run_values in = read_runs(work, run, share.scratch);
        real *out = nt_run_target(result->data, result->dtype, run * work->run, share.scratch);
        if (work->planes) apply_run(work, in, slot, 0, out);
        else apply_run(work, in, slot, 1, out);
        nt_write_run(result->data, result->dtype, run * work->run, work->run, out);
    }
}

static void finish(const job *work) {
    const nt_work size = {nt_array_count(work->x) / work->run, work->run, scratch_bytes(work)};
    if (nt_array_present(work->result)) nt_parallel_for(size, apply_runs, work);
    free(work->firsts);
}

static double value_at(const nt_array *array, int64_t index, double absent) {
    if (!nt_array_present(array)) return absent;
    return nt_load_double(nt_element(array->data, array->dtype, index), array->dtype);
}

static int64_t group_channels(const nt_channel_norm_attrs *attrs) {
    return attrs->channels / attrs->groups;
}

static double group_elements(const nt_channel_norm_attrs *attrs) {
    return (double)(attrs->outer * attrs->inner * group_channels(attrs));
}

/* Sums are taken about a group's first value, so a mean far from zero does not cancel them. */
static void centre_on_first_values(const job *work) {
    const nt_channel_norm_attrs *attrs = work->attrs;
    for (int64_t slot = 0; slot < attrs->batch * attrs->channels; slot++) {
        const int64_t sample = slot / attrs->channels, channel = slot % attrs->channels;
        const int64_t leader = channel - channel % group_channels(attrs);
        const int64_t first = (sample * attrs->outer * attrs->channels + leader) * attrs->inner;
        work->centres[slot] = (real)value_at(work->x, first, 0);
    }
}

typedef struct {
    double mean, variance;
} moments;

static moments moments_of_group(const job *work, int64_t group) {
    const int64_t size = group_channels(work->attrs);
    double first = 0, second = 0;
    for (int64_t slot = group * size; slot < (group + 1) * size; slot++) {
        first += work->firsts[slot];
        second += work->seconds[slot];
    }
    const double count = group_elements(work->attrs), lead = first / count;
    const double variance = second / count - lead * lead;
    return (moments){(double)work->centres[group * size] + lead, variance < 0 ? 0 : variance};
}

static void move_running(const nt_array *running, int64_t channel, double target, double momentum) {
    const double value = (1 - momentum) * value_at(running, channel, 0) + momentum * target;
    nt_convert(nt_element(running->data, running->dtype, channel), running->dtype, &value,
               NT_FLOAT64, 1);
}

static void derive_forward(const nt_call *call, const job *work, int64_t group) {
    const nt_channel_norm_attrs *attrs = work->attrs;
    const nt_array *in = call->in;
    const moments m = attrs->frozen ? (moments){value_at(&in[NT_RUNNING_MEAN], group, 0),
                                                value_at(&in[NT_RUNNING_VAR], group, 1)}
                                    : moments_of_group(work, group);
    const double rstd = 1 / sqrt(m.variance + attrs->eps), count = group_elements(attrs);
    ((real *)call->out[1].data)[group] = (real)m.mean;
    ((real *)call->out[2].data)[group] = (real)rstd;
    const int64_t size = group_channels(attrs);
    for (int64_t slot = group * size; slot < (group + 1) * size; slot++) {
        work->centres[slot] = (real)m.mean;
        work->slopes[slot] =
            (real)(rstd * value_at(&in[NT_NORM_WEIGHT], slot % attrs->channels, 1));
        work->shifts[slot] = (real)value_at(&in[NT_NORM_BIAS], slot % attrs->channels, 0);
    }
    if (attrs->frozen || !nt_array_present(&in[NT_RUNNING_MEAN])) return;
    move_running(&call->out[NT_RUNNING_MEAN], group, m.mean, attrs->momentum);
    move_running(&call->out[NT_RUNNING_VAR], group, m.variance * count / (count - 1),
                 attrs->momentum);
    if (group == 0 && nt_array_present(&in[NT_BATCHES])) ++*(int64_t *)call->out[NT_BATCHES].data;
}

void NT_VARIANT(nt_cpu_channel_norm)(const nt_call *call) {
    job work = {.attrs = call->attrs, .x = &call->in[NT_NORM_X], .result = &call->out[0]};
    if (!start(&work)) return;
    if (!work.attrs->frozen) {
        centre_on_first_values(&work);
        sum_channels(&work);
    }
    for (int64_t group = 0; group < work.attrs->batch * work.attrs->groups; group++)
        derive_forward(call, &work, group);
    finish(&work);
}

static void derive_backward(const nt_call *call, const job *work, int64_t group) {
    const nt_channel_norm_attrs *attrs = work->attrs;
    const int64_t size = group_channels(attrs);
    const double rstd = value_at(&call->in[NT_SAVED_RSTD], group, 0);
    double first = 0, second = 0;
    for (int64_t slot = group * size; slot < (group + 1) * size; slot++) {
        const double weight = value_at(&call->in[NT_SAVED_WEIGHT], slot % attrs->channels, 1);
        first += weight * work->firsts[slot];
        second += weight * work->seconds[slot];
        work->gains[slot] = (real)(rstd * weight);
        if (nt_array_present(&call->out[NT_DWEIGHT]))
            ((real *)call->out[NT_DWEIGHT].data)[slot] = (real)(work->seconds[slot] * rstd);
        if (nt_array_present(&call->out[NT_DBIAS]))
            ((real *)call->out[NT_DBIAS].data)[slot] = (real)work->firsts[slot];
    }
    if (attrs->frozen) return;
    const double share = -rstd / group_elements(attrs);
    for (int64_t slot = group * size; slot < (group + 1) * size; slot++) {
        work->slopes[slot] = (real)(share * second * rstd * rstd);
        work->shifts[slot] = (real)(share * first);
    }
}

void NT_VARIANT(nt_cpu_channel_norm_backward)(const nt_call *call) {
    job work = {.attrs = call->attrs,
                .x = &call->in[NT_SAVED_X],
                .dy = &call->in[NT_DY],
                .result = &call->out[NT_DX]};
    if (!start(&work)) return;
    const nt_channel_norm_attrs *attrs = work.attrs;
    for (int64_t slot = 0; slot < attrs->batch * attrs->channels; slot++)
        work.centres[slot] =
            ((const real *)call->in[NT_SAVED_MEAN].data)[slot / group_channels(attrs)];
    sum_channels(&work);
    for (int64_t group = 0; group < attrs->batch * attrs->groups; group++)
        derive_backward(call, &work, group);
    finish(&work);
}

NT_CPU_KERNEL(channel_norm, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(channel_norm_backward, NT_FLOAT_VARIANT, call->in->dtype)

/* Max pooling, resampling and box sums. A "line" is the last axis with `inner` inside it. Loops are
 * vectorised over `inner`, or over whole lines. */
#include "dispatch/attrs/spatial.h"

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/vector/real_math.h"

enum { DEPTH, HEIGHT, WIDTH };

/* Where line number `line` is in [outer, depth, height]. */
typedef struct {
    int64_t slice;
    int32_t z, y;
} line_place;

static line_place place_of(int64_t line, int32_t depth, int32_t height) {
    return (line_place){line / height / depth, (int32_t)(line / height % depth),
                        (int32_t)(line % height)};
}

/* ---- Max pooling ---- */

typedef struct {
    const nt_span *windows; /* along the width */
    real *greatest;
    int32_t *points;
} pooled_line;

/* Offers one line of x, whose first point is `start`, to a line of results. */
static NT_ALWAYS_INLINE void offer_line(const pooled_line *pooled, const nt_axis *axis,
                                        const real *line, int32_t start, int64_t inner) {
    const int32_t outputs = axis->outputs, dilation = axis->dilation;
    for (int32_t o = 0; o < outputs; o++) {
        real *restrict greatest = pooled->greatest + o * inner;
        int32_t *restrict points = pooled->points + o * inner;
        const nt_span window = pooled->windows[o];
        for (int32_t x = window.begin; x < window.end; x += dilation) {
            NT_VECTOR_LOOP
            for (int64_t c = 0; c < inner; c++) {
                const real value = line[x * inner + c], held = greatest[c];
                /* A mask, since a branch on data would be mispredicted half the time. */
                const int32_t wins =
                    -(int32_t)((value > held) | real_isnan(value) | (points[c] < 0));
                points[c] = (wins & (start + x)) | (~wins & points[c]);
                const real larger = value > held ? value : held;
                greatest[c] = real_isnan(value) ? value : larger;
            }
        }
    }
}

static void pool_line(const nt_call *call, int64_t line, const pooled_line *pooled, real *buffer) {
    const nt_spatial_attrs *attrs = call->attrs;
    const nt_axis *axes = attrs->axes;
    const int64_t inner = attrs->inner;
    const line_place at = place_of(line, axes[DEPTH].outputs, axes[HEIGHT].outputs);
    for (int64_t i = 0; i < axes[WIDTH].outputs * inner; i++) {
        pooled->greatest[i] = -(real)INFINITY;
        pooled->points[i] = -1;
    }
    const nt_span zs = nt_window_of(&axes[DEPTH], at.z), ys = nt_window_of(&axes[HEIGHT], at.y);
    for (int32_t z = zs.begin; z < zs.end; z += axes[DEPTH].dilation) {
        for (int32_t y = ys.begin; y < ys.end; y += axes[HEIGHT].dilation) {
            const int32_t start = (z * axes[HEIGHT].inputs + y) * axes[WIDTH].inputs;
            const real *x = nt_read_run(call->in->data, call->in->dtype,
                                        (at.slice * nt_input_points(attrs) + start) * inner,
                                        axes[WIDTH].inputs * inner, buffer);
            if (inner == 1) offer_line(pooled, &axes[WIDTH], x, start, 1);
            else offer_line(pooled, &axes[WIDTH], x, start, inner);
        }
    }
}

static void pool_lines(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_spatial_attrs *attrs = call->attrs;
    const nt_axis *axis = &attrs->axes[WIDTH];
    const nt_array *y = &call->out[0], *points = &call->out[1];
    const int64_t length = axis->outputs * attrs->inner;
    nt_span *windows = share.scratch;
    real *line_buffer = (real *)(windows + axis->outputs);
    real *result_buffer = line_buffer + axis->inputs * attrs->inner;
    for (int32_t o = 0; o < axis->outputs; o++) windows[o] = nt_window_of(axis, o);
    for (int64_t line = share.begin; line < share.end; line++) {
        const pooled_line pooled = {
            windows, nt_run_target(y->data, y->dtype, line * length, result_buffer),
            nt_array_present(points) ? (int32_t *)points->data + line * length
                                     : (int32_t *)(result_buffer + length)};
        pool_line(call, line, &pooled, line_buffer);
        nt_write_run(y->data, y->dtype, line * length, length, pooled.greatest);
    }
}

void NT_VARIANT(nt_cpu_max_pool)(const nt_call *call) {
    const nt_spatial_attrs *attrs = call->attrs;
    const nt_axis *axis = &attrs->axes[WIDTH];
    const int64_t length = axis->outputs * attrs->inner, lines = nt_array_count(call->out) / length;
    const size_t values = (size_t)(axis->inputs * attrs->inner + 2 * length);
    const nt_work size = {lines, 4 * nt_array_count(call->in) / lines,
                          (size_t)axis->outputs * sizeof(nt_span) + values * sizeof(real)};
    nt_parallel_for(size, pool_lines, call);
}

static void scatter_slices(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_spatial_attrs *attrs = call->attrs;
    const nt_array *dy = &call->in[0], *dx = &call->out[0];
    const int64_t inner = attrs->inner;
    const int64_t inputs = nt_input_points(attrs) * inner,
                  outputs = nt_output_points(attrs) * inner;
    real *gradient_buffer = share.scratch;
    real *sum_buffer = dx->dtype == NT_REAL ? NULL : gradient_buffer + outputs;
    for (int64_t slice = share.begin; slice < share.end; slice++) {
        const real *gradients =
            nt_read_run(dy->data, dy->dtype, slice * outputs, outputs, gradient_buffer);
        const int32_t *points = (const int32_t *)call->in[1].data + slice * outputs;
        real *sums = nt_run_target(dx->data, dx->dtype, slice * inputs, sum_buffer);
        memset(sums, 0, (size_t)inputs * sizeof *sums);
        for (int64_t first = 0; first < outputs; first += inner)
            for (int64_t c = 0; c < inner; c++)
                sums[points[first + c] * inner + c] += gradients[first + c];
        nt_write_run(dx->data, dx->dtype, slice * inputs, inputs, sums);
    }
}

void NT_VARIANT(nt_cpu_max_pool_backward)(const nt_call *call) {
    const nt_spatial_attrs *attrs = call->attrs;
    const int64_t values = (nt_input_points(attrs) + nt_output_points(attrs)) * attrs->inner;
    const size_t scratch_bytes = call->out->dtype == NT_REAL ? 0 : (size_t)values * sizeof(real);
    nt_parallel_for((nt_work){attrs->outer, values, scratch_bytes}, scatter_slices, call);
}

/* ---- Resampling ---- */

typedef struct {
    const nt_call *call;
    bool adjoint;
    int64_t inner;
    int32_t sources[NT_MAX_AXES], destinations[NT_MAX_AXES]; /* the lengths of the axes */
    nt_tap_table tables[NT_MAX_AXES];
} resampling;

static nt_span sources_of(const resampling *work, int axis, int32_t destination) {
    return (work->adjoint ? work->tables[axis].reaches : work->tables[axis].taps)[destination];
}

static real weight_of(const resampling *work, int axis, int32_t destination, int32_t source) {
    const nt_tap_table *table = &work->tables[axis];
    return (
        (const real *)table->weights)[nt_weight_index(table, work->adjoint, destination, source)];
}

static NT_ALWAYS_INLINE void add_scaled(real *restrict sums, const real *restrict values,
                                        real weight, int64_t count) {
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < count; i++) sums[i] += weight * values[i];
}

/* Resamples along the depth and the height, which leaves one line as wide as the source. */
static void blend_lines(const resampling *work, line_place at, real *blend, real *buffer) {
    const nt_array *in = work->call->in;
    const int64_t length = work->sources[WIDTH] * work->inner;
    const nt_span zs = sources_of(work, DEPTH, at.z), ys = sources_of(work, HEIGHT, at.y);
    memset(blend, 0, (size_t)length * sizeof *blend);
    for (int32_t z = zs.begin; z < zs.end; z++) {
        for (int32_t y = ys.begin; y < ys.end; y++) {
            const int64_t line = (at.slice * work->sources[DEPTH] + z) * work->sources[HEIGHT] + y;
            add_scaled(blend, nt_read_run(in->data, in->dtype, line * length, length, buffer),
                       weight_of(work, DEPTH, at.z, z) * weight_of(work, HEIGHT, at.y, y), length);
        }
    }
}

static NT_ALWAYS_INLINE void resample_width(const resampling *work, const real *blend, real *out,
                                            int64_t inner) {
    memset(out, 0, (size_t)(work->destinations[WIDTH] * inner) * sizeof *out);
    for (int32_t o = 0; o < work->destinations[WIDTH]; o++) {
        const nt_span xs = sources_of(work, WIDTH, o);
        for (int32_t x = xs.begin; x < xs.end; x++)
            add_scaled(out + o * inner, blend + x * inner, weight_of(work, WIDTH, o, x), inner);
    }
}

static void resample_lines(const void *context, nt_share share) {
    const resampling *work = context;
    const nt_array *out = work->call->out;
    const int64_t length = work->destinations[WIDTH] * work->inner;
    real *blend = share.scratch, *buffer = blend + work->sources[WIDTH] * work->inner;
    for (int64_t line = share.begin; line < share.end; line++) {
        blend_lines(work, place_of(line, work->destinations[DEPTH], work->destinations[HEIGHT]),
                    blend, buffer);
        real *result = nt_run_target(out->data, out->dtype, line * length, buffer);
        if (work->inner == 1) resample_width(work, blend, result, 1);
        else resample_width(work, blend, result, work->inner);
        nt_write_run(out->data, out->dtype, line * length, length, result);
    }
}

void NT_VARIANT(nt_cpu_resample)(const nt_call *call) {
    const nt_spatial_attrs *attrs = call->attrs;
    resampling work = {.call = call, .adjoint = attrs->adjoint, .inner = attrs->inner};
    nt_place_tap_tables(call, work.tables);
    for (int a = 0; a < NT_MAX_AXES; a++) {
        const nt_axis *axis = &attrs->axes[a];
        work.sources[a] = work.adjoint ? axis->outputs : axis->inputs;
        work.destinations[a] = work.adjoint ? axis->inputs : axis->outputs;
        for (int32_t i = 0; i < axis->inputs || i < axis->outputs; i++)
            nt_fill_taps(axis, &work.tables[a], i, NT_REAL == NT_FLOAT64);
    }
    const int64_t lines = attrs->outer * work.destinations[DEPTH] * work.destinations[HEIGHT];
    const int64_t widest = nt_max64(work.sources[WIDTH], work.destinations[WIDTH]) * work.inner;
    const int64_t moved = nt_array_count(call->in) + nt_array_count(call->out);
    nt_parallel_for((nt_work){lines, 4 * moved / lines, 2 * (size_t)widest * sizeof(real)},
                    resample_lines, &work);
}

/* ---- Box sums ---- */

/* Every window of a segment of 2 radius + 1 results holds the segment's middle. So each is a
 * running sum down from there plus one up from there (van Herk's method). */
static void sum_segment(const nt_box_sum_attrs *attrs, const real *in, real *out, int64_t first,
                        real *sums) {
    const int64_t inner = attrs->inner, radius = attrs->radius, last = first + 2 * radius;
    const size_t line_bytes = (size_t)inner * sizeof *sums;
    memset(sums, 0, line_bytes);
    for (int64_t i = last; i >= first; i--) {
        if (i >= radius && i - radius < attrs->length)
            add_scaled(sums, in + (i - radius) * inner, 1, inner);
        if (i < attrs->length) memcpy(out + i * inner, sums, line_bytes);
    }
    memset(sums, 0, line_bytes);
    for (int64_t i = first + 1; i <= last && i < attrs->length; i++) {
        if (i + radius < attrs->length) add_scaled(sums, in + (i + radius) * inner, 1, inner);
        add_scaled(out + i * inner, sums, 1, inner);
    }
}

static void sum_segments(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_box_sum_attrs *attrs = call->attrs;
    const int64_t window = 2 * attrs->radius + 1, segments = nt_ceil_div(attrs->length, window);
    for (int64_t item = share.begin; item < share.end; item++) {
        const int64_t start = item / segments * attrs->length * attrs->inner;
        sum_segment(attrs, (const real *)call->in->data + start, (real *)call->out->data + start,
                    item % segments * window, share.scratch);
    }
}

void NT_VARIANT(nt_cpu_box_sum)(const nt_call *call) {
    const nt_box_sum_attrs *attrs = call->attrs;
    const int64_t window = 2 * attrs->radius + 1;
    const nt_work size = {attrs->outer * nt_ceil_div(attrs->length, window),
                          3 * window * attrs->inner, (size_t)attrs->inner * sizeof(real)};
    nt_parallel_for(size, sum_segments, call);
}

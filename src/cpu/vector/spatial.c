/* Max pooling, resampling and box sums. A "line" is the last axis with its channels inside it, and
 * loops are vectorised over those. Where `inner` is 1, a bundle of slices takes their place, and
 * lines are transposed as they are read and written. */
#include "dispatch/attrs/spatial.h"

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/vector/real_math.h"

enum { DEPTH, HEIGHT, WIDTH };

enum { BUNDLE = 16 };

static int64_t lanes_of(const nt_spatial_attrs *attrs) {
    return attrs->inner > 1 ? attrs->inner : BUNDLE;
}

/* Lines [slices, depth, height] of an array whose axes have these lengths. */
typedef struct {
    const nt_array *array;
    const nt_spatial_attrs *attrs;
    int32_t lengths[NT_MAX_AXES];
} lines;

static lines lines_of(const nt_array *array, const nt_spatial_attrs *attrs, bool of_outputs) {
    lines result = {array, attrs, {0}};
    for (int a = 0; a < NT_MAX_AXES; a++)
        result.lengths[a] = of_outputs ? attrs->axes[a].outputs : attrs->axes[a].inputs;
    return result;
}

static int64_t line_count(const lines *all) {
    const int64_t outer = all->attrs->outer;
    const int64_t slices = all->attrs->inner > 1 ? outer : nt_ceil_div(outer, BUNDLE);
    return slices * all->lengths[DEPTH] * all->lengths[HEIGHT];
}

static int64_t line_length(const lines *all) { return all->lengths[WIDTH] * lanes_of(all->attrs); }

typedef struct {
    int64_t slice; /* or bundle */
    int32_t z, y;
} line_place;

static line_place place_of(const lines *all, int64_t line) {
    const int32_t depth = all->lengths[DEPTH], height = all->lengths[HEIGHT];
    return (line_place){line / height / depth, (int32_t)(line / height % depth),
                        (int32_t)(line % height)};
}

static int64_t start_of(const lines *all, line_place at) {
    const int32_t *lengths = all->lengths;
    const int64_t inner = all->attrs->inner, slice = inner > 1 ? at.slice : at.slice * BUNDLE;
    return ((slice * lengths[DEPTH] + at.z) * lengths[HEIGHT] + at.y) * lengths[WIDTH] * inner;
}

/* Moves a line of a bundle between its slices and `packed`, in the array's own dtype. */
static void transpose_line(const lines *all, line_place at, void *packed, bool writes) {
    const int32_t *lengths = all->lengths;
    const nt_dtype dtype = all->array->dtype;
    const int64_t slices = nt_min64(BUNDLE, all->attrs->outer - at.slice * BUNDLE);
    const nt_tile spread = {nt_element(all->array->data, dtype, start_of(all, at)),
                            (int64_t)lengths[DEPTH] * lengths[HEIGHT] * lengths[WIDTH], 1};
    const nt_tile together = {packed, 1, BUNDLE};
    if (!writes && slices < BUNDLE)
        memset(packed, 0, (size_t)line_length(all) * nt_dtype_size(dtype));
    nt_copy_tile(writes ? spread : together, writes ? together : spread, slices, lengths[WIDTH],
                 nt_dtype_size(dtype));
}

/* `buffer` holds two lines. */
static const real *read_line(const lines *all, line_place at, real *buffer) {
    const int64_t length = line_length(all);
    if (all->attrs->inner > 1)
        return nt_read_run(all->array->data, all->array->dtype, start_of(all, at), length, buffer);
    transpose_line(all, at, buffer + length, false);
    return nt_read_run(buffer + length, all->array->dtype, 0, length, buffer);
}

/* `buffer` holds one line. */
static void write_line(const lines *all, line_place at, real *values, real *buffer) {
    const nt_array *array = all->array;
    if (all->attrs->inner > 1) {
        nt_write_run(array->data, array->dtype, start_of(all, at), line_length(all), values);
        return;
    }
    if (array->dtype != NT_REAL) nt_write_run(buffer, array->dtype, 0, line_length(all), values);
    transpose_line(all, at, array->dtype == NT_REAL ? values : buffer, true);
}

/* Runs `body` on the lines of `to`, with scratch for four lines of either array. */
static void for_each_line(const lines *from, const lines *to, nt_share_function *body,
                          const void *context) {
    const int64_t count = line_count(to), longest = nt_max64(line_length(from), line_length(to));
    const int64_t moved = nt_array_count(from->array) + nt_array_count(to->array);
    nt_parallel_for((nt_work){count, 2 * moved / count, 4 * (size_t)longest * sizeof(real)}, body,
                    context);
}

/* ---- Max pooling ---- */

typedef struct {
    lines x, y, points;
} pooling;

/* Offers a line of x, whose first point is `start`, to a line of results. */
static void offer_line(const nt_spatial_attrs *attrs, const real *line, int32_t start,
                       real *restrict greatest, int32_t *restrict points) {
    const nt_axis axis = attrs->axes[WIDTH];
    const int64_t lanes = lanes_of(attrs);
    for (int32_t o = 0; o < axis.outputs; o++, greatest += lanes, points += lanes) {
        const nt_span window = nt_window_of(&axis, o);
        for (int32_t x = window.begin; x < window.end; x += axis.dilation) {
            NT_VECTOR_LOOP
            for (int64_t c = 0; c < lanes; c++) {
                const real value = line[x * lanes + c], held = greatest[c];
                const int32_t held_point = points[c];
                const bool wins = (value > held) | real_isnan(value) | (held_point < 0);
                points[c] = wins ? start + x : held_point;
                greatest[c] = wins ? value : held;
            }
        }
    }
}

static void pool_line(const pooling *work, line_place at, real *greatest, int32_t *points,
                      real *buffer) {
    const nt_axis *axes = work->x.attrs->axes;
    const int64_t length = line_length(&work->y);
    for (int64_t i = 0; i < length; i++) {
        greatest[i] = -(real)INFINITY;
        points[i] = -1;
    }
    const nt_span zs = nt_window_of(&axes[DEPTH], at.z), ys = nt_window_of(&axes[HEIGHT], at.y);
    for (int32_t z = zs.begin; z < zs.end; z += axes[DEPTH].dilation)
        for (int32_t y = ys.begin; y < ys.end; y += axes[HEIGHT].dilation)
            offer_line(work->x.attrs, read_line(&work->x, (line_place){at.slice, z, y}, buffer),
                       (z * axes[HEIGHT].inputs + y) * axes[WIDTH].inputs, greatest, points);
}

static void pool_lines(const void *context, nt_share share) {
    const pooling *work = context;
    const int64_t length = line_length(&work->y);
    real *greatest = share.scratch, *buffer = greatest + 2 * length;
    int32_t *points = (int32_t *)(greatest + length);
    for (int64_t line = share.begin; line < share.end; line++) {
        const line_place at = place_of(&work->y, line);
        pool_line(work, at, greatest, points, buffer);
        write_line(&work->y, at, greatest, buffer);
        if (!nt_array_present(work->points.array)) continue;
        if (work->y.attrs->inner == 1) transpose_line(&work->points, at, points, true);
        else
            memcpy((int32_t *)work->points.array->data + start_of(&work->points, at), points,
                   (size_t)length * sizeof *points);
    }
}

void NT_VARIANT(nt_cpu_max_pool)(const nt_call *call) {
    const pooling work = {lines_of(&call->in[0], call->attrs, false),
                          lines_of(&call->out[0], call->attrs, true),
                          lines_of(&call->out[1], call->attrs, true)};
    for_each_line(&work.x, &work.y, pool_lines, &work);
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
    lines from, to;
    bool adjoint;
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
    const int64_t length = line_length(&work->from);
    const nt_span zs = sources_of(work, DEPTH, at.z), ys = sources_of(work, HEIGHT, at.y);
    memset(blend, 0, (size_t)length * sizeof *blend);
    for (int32_t z = zs.begin; z < zs.end; z++)
        for (int32_t y = ys.begin; y < ys.end; y++)
            add_scaled(blend, read_line(&work->from, (line_place){at.slice, z, y}, buffer),
                       weight_of(work, DEPTH, at.z, z) * weight_of(work, HEIGHT, at.y, y), length);
}

static void resample_width(const resampling *work, const real *blend, real *out) {
    const int64_t lanes = lanes_of(work->to.attrs);
    memset(out, 0, (size_t)line_length(&work->to) * sizeof *out);
    for (int32_t o = 0; o < work->to.lengths[WIDTH]; o++) {
        const nt_span xs = sources_of(work, WIDTH, o);
        for (int32_t x = xs.begin; x < xs.end; x++)
            add_scaled(out + o * lanes, blend + x * lanes, weight_of(work, WIDTH, o, x), lanes);
    }
}

static void resample_lines(const void *context, nt_share share) {
    const resampling *work = context;
    real *blend = share.scratch, *result = blend + line_length(&work->from);
    real *buffer = result + line_length(&work->to);
    for (int64_t line = share.begin; line < share.end; line++) {
        const line_place at = place_of(&work->to, line);
        blend_lines(work, at, blend, buffer);
        resample_width(work, blend, result);
        write_line(&work->to, at, result, buffer);
    }
}

void NT_VARIANT(nt_cpu_resample)(const nt_call *call) {
    const nt_spatial_attrs *attrs = call->attrs;
    resampling work = {.from = lines_of(call->in, attrs, attrs->adjoint),
                       .to = lines_of(call->out, attrs, !attrs->adjoint),
                       .adjoint = attrs->adjoint};
    nt_place_tap_tables(call, work.tables);
    for (int a = 0; a < NT_MAX_AXES; a++) {
        const nt_axis *axis = &attrs->axes[a];
        for (int32_t i = 0; i < axis->inputs || i < axis->outputs; i++)
            nt_fill_taps(axis, &work.tables[a], i, sizeof(real) > sizeof(float));
    }
    for_each_line(&work.from, &work.to, resample_lines, &work);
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

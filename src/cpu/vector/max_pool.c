/* Max pooling. */
#include "cpu/variant.h"
#include "cpu/vector/lines.h"

typedef struct {
    nt_lines x, y, points;
} pooling;

/* Offers a line of x, whose first point is `start`, to a line of results. */
static void offer_line(const nt_spatial_attrs *attrs, const real *line, int32_t start,
                       real *restrict greatest, int32_t *restrict points) {
    const nt_axis axis = attrs->axes[NT_WIDTH];
    const int64_t lanes = nt_lanes_of(attrs);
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

static void pool_line(const pooling *work, nt_line_place at, real *greatest, int32_t *points,
                      real *buffer) {
    const nt_axis *axes = work->x.attrs->axes;
    const int64_t length = nt_line_length(&work->y);
    for (int64_t i = 0; i < length; i++) {
        greatest[i] = -(real)INFINITY;
        points[i] = -1;
    }
    const nt_span zs = nt_window_of(&axes[NT_DEPTH], at.z),
                  ys = nt_window_of(&axes[NT_HEIGHT], at.y);
    for (int32_t z = zs.begin; z < zs.end; z += axes[NT_DEPTH].dilation)
        for (int32_t y = ys.begin; y < ys.end; y += axes[NT_HEIGHT].dilation)
            offer_line(work->x.attrs,
                       nt_read_line(&work->x, (nt_line_place){at.slice, z, y}, buffer),
                       (z * axes[NT_HEIGHT].inputs + y) * axes[NT_WIDTH].inputs, greatest, points);
}

static void pool_lines(const void *context, nt_share share) {
    const pooling *work = context;
    const int64_t length = nt_line_length(&work->y);
    real *greatest = share.scratch, *buffer = greatest + 2 * length;
    int32_t *points = (int32_t *)(greatest + length);
    for (int64_t line = share.begin; line < share.end; line++) {
        const nt_line_place at = nt_line_at(&work->y, line);
        pool_line(work, at, greatest, points, buffer);
        nt_write_line(&work->y, at, greatest, buffer);
        if (!nt_array_present(work->points.array)) continue;
        if (work->y.attrs->inner == 1) nt_transpose_line(&work->points, at, points, true);
        else
            memcpy((int32_t *)work->points.array->data + nt_line_start(&work->points, at), points,
                   (size_t)length * sizeof *points);
    }
}

void NT_VARIANT(nt_cpu_max_pool)(const nt_call *call) {
    const pooling work = {
        nt_lines_of(&call->in[0], call->attrs, false),
        nt_lines_of(&call->out[0], call->attrs, true),
        nt_lines_of(nt_optional(call->out, call->out_count, 1), call->attrs, true)};
    nt_for_each_line(&work.x, &work.y, pool_lines, &work);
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

NT_CPU_KERNEL(max_pool, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(max_pool_backward, NT_FLOAT_VARIANT, call->in->dtype)

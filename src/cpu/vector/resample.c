/* Resampling by tables of taps: interpolation and average pooling. */
#include "cpu/variant.h"
#include "cpu/vector/lines.h"
#include "cpu/vector/runs.h"

typedef struct {
    nt_lines from, to;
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

/* Resamples along the depth and the height, which leaves one line as wide as the source. */
static void blend_lines(const resampling *work, nt_line_place at, real *blend, real *buffer) {
    const int64_t length = nt_line_length(&work->from);
    const nt_span zs = sources_of(work, NT_DEPTH, at.z), ys = sources_of(work, NT_HEIGHT, at.y);
    memset(blend, 0, (size_t)length * sizeof *blend);
    for (int32_t z = zs.begin; z < zs.end; z++)
        for (int32_t y = ys.begin; y < ys.end; y++)
            nt_run_add_scaled(
                blend, nt_read_line(&work->from, (nt_line_place){at.slice, z, y}, buffer),
                weight_of(work, NT_DEPTH, at.z, z) * weight_of(work, NT_HEIGHT, at.y, y), length);
}

static void resample_width(const resampling *work, const real *blend, real *out) {
    const int64_t lanes = nt_lanes_of(work->to.attrs);
    memset(out, 0, (size_t)nt_line_length(&work->to) * sizeof *out);
    for (int32_t o = 0; o < work->to.lengths[NT_WIDTH]; o++) {
        const nt_span xs = sources_of(work, NT_WIDTH, o);
        for (int32_t x = xs.begin; x < xs.end; x++)
            nt_run_add_scaled(out + o * lanes, blend + x * lanes, weight_of(work, NT_WIDTH, o, x),
                              lanes);
    }
}

static void resample_lines(const void *context, nt_share share) {
    const resampling *work = context;
    real *blend = share.scratch, *result = blend + nt_line_length(&work->from);
    real *buffer = result + nt_line_length(&work->to);
    for (int64_t line = share.begin; line < share.end; line++) {
        const nt_line_place at = nt_line_at(&work->to, line);
        blend_lines(work, at, blend, buffer);
        resample_width(work, blend, result);
        nt_write_line(&work->to, at, result, buffer);
    }
}

void NT_VARIANT(nt_cpu_resample)(const nt_call *call) {
    const nt_spatial_attrs *attrs = call->attrs;
    resampling work = {.from = nt_lines_of(call->in, attrs, attrs->adjoint),
                       .to = nt_lines_of(call->out, attrs, !attrs->adjoint),
                       .adjoint = attrs->adjoint};
    nt_place_tap_tables(call, work.tables);
    for (int a = 0; a < NT_MAX_AXES; a++) {
        const nt_axis *axis = &attrs->axes[a];
        for (int32_t i = 0; i < axis->inputs || i < axis->outputs; i++)
            nt_fill_taps(axis, &work.tables[a], i, sizeof(real) > sizeof(float));
    }
    nt_for_each_line(&work.from, &work.to, resample_lines, &work);
}

NT_CPU_KERNEL(resample, NT_FLOAT_VARIANT, call->in->dtype, .workspace_bytes = nt_tap_table_bytes)

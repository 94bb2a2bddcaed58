/* Launches LayerNorm and RMSNorm. */
#include "dispatch/attrs/norm.h"

#include "cuda/norm/norm_args.h"
#include "cuda/pointwise/stage.h"
#include "cuda/runtime/row_reader.h"

enum {
    LEAST_RAGGED_NORM = 64,   /* a narrower row would be mostly strays */
    NORM_SUMS = 3,            /* over rows: dweight, dbias and the epilogue's */
    NORM_BACKWARD_BYTES = 64, /* of wide values that a thread holds of each operand */
    MOST_ARRAYS = 3,          /* that a stage may read before its registers spill */
};

typedef struct {
    nt_cuda_stage prologue, epilogue;
    int vector; /* the longest packet to which all operands are aligned */
    nt_dtype parameter_dtype;
} stages;

static stages stages_of(const nt_call *call, const nt_array *x,
                        const nt_array *const parameters[4]) {
    stages s = {.parameter_dtype = x->dtype};
    nt_prepare_prologue(&s.prologue, &call->prologue, call->in);
    nt_prepare_epilogue(&s.epilogue, &call->epilogue, nt_array_present(call->out) ? call->out : x);
    s.vector =
        (int)nt_min64(nt_packet_elements(x->dtype), nt_min64(s.prologue.vector, s.epilogue.vector));
    if (nt_misalignment(x->data)) s.vector = 1;
    for (int i = 0; i < 4 && parameters[i]; i++) {
        if (nt_array_present(parameters[i])) s.parameter_dtype = parameters[i]->dtype;
        if (nt_misalignment(parameters[i]->data)) s.vector = 1;
    }
    return s;
}

static nt_fit fit_of(const stages *s, const nt_array *x) {
    const int vector = nt_packet_elements(x->dtype);
    return nt_worse_fit(nt_fit_of_stage(&s->prologue, vector, MOST_ARRAYS),
                        nt_fit_of_stage(&s->epilogue, vector, MOST_ARRAYS));
}

static stages forward_stages(const nt_call *call) {
    const nt_array *in = call->in;
    return stages_of(call, in, (const nt_array *[4]){&in[NT_NORM_WEIGHT], &in[NT_NORM_BIAS]});
}

static nt_fit norm_fit(const nt_call *call) {
    const stages s = forward_stages(call);
    return fit_of(&s, call->in);
}

static void norm(const nt_call *call) {
    const nt_norm_attrs *attrs = call->attrs;
    const nt_array *x = &call->in[NT_NORM_X];
    const stages s = forward_stages(call);
    nt_norm_arguments args = {.shape = nt_row_shape_of(x),
                              .x = x->data,
                              .weight = call->in[NT_NORM_WEIGHT].data,
                              .bias = call->in[NT_NORM_BIAS].data,
                              .mean = call->out[NT_NORM_MEAN].data,
                              .rstd = call->out[NT_NORM_RSTD].data,
                              .eps = attrs->eps,
                              .prologue = s.prologue.args,
                              .epilogue = s.epilogue.args};
    const bool aligned = s.vector == nt_packet_elements(x->dtype),
               whole = args.shape.width % s.vector == 0;
    const bool ragged = aligned && !whole && args.shape.width >= LEAST_RAGGED_NORM;
    nt_row_reader how = nt_reader_for(x, aligned && (whole || ragged), 1);
    how.ragged = ragged;
    const nt_cuda_grid grid = nt_reader_grid(call, how, &args.shape);
    const nt_defines defines = NT_DEFINES(
        {"DTYPE", x->dtype}, {"PARAMETER_DTYPE", s.parameter_dtype}, {"VECTOR", how.vector},
        {"BATCH", how.batch}, {"RMS", attrs->rms}, {"RAGGED_ROWS", ragged});
    nt_cuda_launch_dependent(
        call,
        nt_cuda_staged_kernel(call, "norm/norm.cu", "normalize", defines, &s.prologue, &s.epilogue),
        grid, &args, sizeof args);
}

/* ---- The backward pass ---- */

typedef struct {
    stages stages;
    nt_row_shape shape;
    int vector, held, team, teams, groups, resident_threads;
    int64_t tiles; /* blocks that share a row */
    size_t partial_bytes, row_sum_bytes;
} norm_backward_plan;

static bool plan_norm_backward(const nt_call *call, norm_backward_plan *plan) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return false;
    const nt_array *x = &call->in[NT_SAVED_X], *out = call->out;
    const stages s =
        stages_of(call, x,
                  (const nt_array *[]){&call->in[NT_SAVED_WEIGHT],
                                       nt_optional(call->in, call->in_count, NT_SAVED_BIAS),
                                       &out[NT_DWEIGHT], &out[NT_DBIAS]});
    const size_t wide_bytes = nt_dtype_size(nt_compute_dtype(x->dtype));
    const nt_row_shape shape = nt_row_shape_of(x);
    int vector = s.vector;
    while (shape.width % vector != 0) vector /= 2;
    /* The stages' operands need more registers than a full block leaves a thread. */
    const int arrays = s.prologue.arrays_read + s.epilogue.arrays_read;
    const int resident_threads = arrays > 2 ? NT_ROW_MAX_THREADS / 2
                                 : call->prologue.expr || call->epilogue.expr
                                     ? NT_ROW_MAX_THREADS * 3 / 4
                                     : NT_ROW_MAX_THREADS;
    const int64_t packets = shape.width / vector;
    const int64_t most_held = nt_min64(8, NORM_BACKWARD_BYTES / (int64_t)wide_bytes / vector);
    const int64_t tiles = nt_max64(1, nt_ceil_div(packets, most_held * resident_threads));
    const int team = nt_team_for(nt_ceil_div(packets, most_held * tiles));
    const int teams = (int)nt_max64(1, resident_threads / 2 / team);
    const int64_t resident = (int64_t)device->processors * (resident_threads / (team * teams));
    const int64_t groups = nt_max64(1, nt_min64(resident / tiles, nt_ceil_div(shape.rows, teams)));
    *plan = (norm_backward_plan){
        .stages = s,
        .shape = shape,
        .vector = vector,
        .held = (int)(vector > 1 ? nt_ceil_div(packets, team * tiles) : most_held),
        .team = team,
        .teams = teams,
        .groups = (int)groups,
        .resident_threads = resident_threads,
        .tiles = tiles,
        .partial_bytes = (size_t)nt_round_up(NORM_SUMS * groups * shape.width, 2) * wide_bytes,
        .row_sum_bytes = tiles > 1 ? (size_t)(2 * shape.rows) * wide_bytes : 0};
    return true;
}

static size_t norm_backward_workspace(const nt_call *call) {
    norm_backward_plan plan;
    return plan_norm_backward(call, &plan) ? plan.partial_bytes + plan.row_sum_bytes : 0;
}

static void launch_backward(const nt_call *call, const norm_backward_plan *plan, const char *entry,
                            nt_cuda_grid grid, const nt_norm_backward_arguments *args) {
    const stages *s = &plan->stages;
    const nt_defines defines =
        NT_DEFINES({"DTYPE", call->in->dtype}, {"PARAMETER_DTYPE", s->parameter_dtype},
                   {"SUM_DTYPE", s->epilogue.summed ? s->epilogue.summed->dtype : 0},
                   {"VECTOR", plan->vector}, {"HELD", plan->held}, {"TILED", plan->tiles > 1},
                   {"RESIDENT_THREADS", plan->resident_threads});
    nt_cuda_launch_dependent(call,
                             nt_cuda_staged_kernel(call, "norm/norm_backward.cu", entry, defines,
                                                   &s->prologue, &s->epilogue),
                             grid, args, sizeof *args);
}

static void norm_backward(const nt_call *call) {
    norm_backward_plan plan;
    if (!plan_norm_backward(call, &plan)) return;
    const nt_array *in = call->in, *out = call->out, *summed = plan.stages.epilogue.summed;
    const nt_norm_backward_arguments args = {
        .rows = plan.shape.rows,
        .width = plan.shape.width,
        .x = in[NT_SAVED_X].data,
        .weight = in[NT_SAVED_WEIGHT].data,
        .bias = nt_optional(in, call->in_count, NT_SAVED_BIAS)->data,
        .mean = in[NT_SAVED_MEAN].data,
        .rstd = in[NT_SAVED_RSTD].data,
        .dweight = out[NT_DWEIGHT].data,
        .dbias = out[NT_DBIAS].data,
        .column_sums = summed ? summed->data : NULL,
        .partials = call->workspace,
        .row_sums = (char *)call->workspace + plan.partial_bytes,
        .groups = plan.groups,
        .wants_dx = nt_array_present(&out[NT_DX]),
        .prologue = plan.stages.prologue.args,
        .epilogue = plan.stages.epilogue.args};
    if (plan.tiles > 1 && args.rows > 0 && args.wants_dx)
        launch_backward(call, &plan, "norm_row_sums",
                        (nt_cuda_grid){.blocks = {args.rows}, .threads = {NT_ROW_MAX_THREADS}},
                        &args);
    launch_backward(
        call, &plan, "norm_backward",
        (nt_cuda_grid){.blocks = {plan.tiles, plan.groups}, .threads = {plan.team, plan.teams}},
        &args);
    if (!args.dweight && !args.dbias && !args.column_sums) return;
    const int lanes = nt_power_of_two_for(plan.groups / 4, 64),
              columns = NT_NORM_FINISH_THREADS / lanes;
    launch_backward(call, &plan, "norm_finish",
                    (nt_cuda_grid){.blocks = {nt_ceil_div(args.width, columns), NORM_SUMS},
                                   .threads = {columns, lanes}},
                    &args);
}

/* The kernel keeps sums of columns anyway, so it can keep the epilogue's too. */
static nt_fit norm_backward_fit(const nt_call *call) {
    norm_backward_plan plan;
    if (!plan_norm_backward(call, &plan)) return NT_CANNOT_RUN;
    const nt_array *summed = plan.stages.epilogue.summed;
    bool of_columns = summed != NULL;
    for (int d = 0; summed && d < summed->ndim; d++)
        of_columns &= summed->shape[d] == 1 || summed->strides[d] == (d == summed->ndim - 1);
    if (of_columns) plan.stages.epilogue.summed = NULL;
    return fit_of(&plan.stages, call->in);
}

const nt_kernel nt_cuda_norm = {.run = norm, .fit = norm_fit};
const nt_kernel nt_cuda_norm_backward = {
    .run = norm_backward, .workspace_bytes = norm_backward_workspace, .fit = norm_backward_fit};

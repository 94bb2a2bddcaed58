/* Launches LayerNorm and RMSNorm. */
#include "dispatch/attrs/norm.h"
#include "cuda/runtime/dependent_launch.h"
#include "cuda/runtime/row_reader.h"

enum {
    LEAST_RAGGED_NORM = 64,   /* a narrower row would be mostly strays */
    NORM_SUMS = 3,            /* over rows: dweight, dbias and narrow_sum */
    NORM_BACKWARD_BYTES = 64, /* of wide values that a thread holds of each operand */
};

static bool operands_are_aligned(const nt_call *call) {
    for (int i = 0; i < call->in_count + call->out_count; i++) {
        const nt_array *array = i < call->in_count ? &call->in[i] : &call->out[i - call->in_count];
        if (nt_misalignment(nt_optional_data(array))) return false;
    }
    return true;
}

/* The elements of the widest packets that start on a boundary in every row. */
static int aligned_vector(const nt_call *call, const nt_array *x) {
    int vector = operands_are_aligned(call) ? nt_packet_elements(x->dtype) : 1;
    while (nt_row_shape_of(x).width % vector != 0) vector /= 2;
    return vector;
}

/* The plain norms lack the last operands of those with an addend. */
static const nt_array *operand_at(const nt_array *arrays, int count, int index) {
    static const nt_array absent;
    return index < count ? &arrays[index] : &absent;
}

/* That of the first array that is present. */
static nt_dtype first_dtype(const nt_array *const *arrays) {
    while (!nt_array_present(*arrays)) arrays++;
    return (*arrays)->dtype;
}

static void norm(const nt_call *call) {
    const nt_norm_attrs *attrs = call->attrs;
    const nt_array *x = &call->in[0], *weight = &call->in[1], *bias = &call->in[2],
                   *y = &call->out[0];
    const nt_array *addend = operand_at(call->in, call->in_count, 3),
                   *sum = operand_at(call->out, call->out_count, 3);
    const bool whole = aligned_vector(call, x) == nt_packet_elements(x->dtype);
    const bool ragged = !whole && operands_are_aligned(call) && !nt_array_present(addend) &&
                        nt_row_shape_of(x).width >= LEAST_RAGGED_NORM;
    nt_row_reader how = nt_reader_for(x, whole || ragged, 1);
    how.ragged = ragged;
    nt_norm_arguments args = {.shape = nt_row_shape_of(x),
                              .x = x->data,
                              .weight = nt_optional_data(weight),
                              .bias = nt_optional_data(bias),
                              .addend = nt_optional_data(addend),
                              .y = y->data,
                              .mean = nt_optional_data(&call->out[1]),
                              .rstd = call->out[2].data,
                              .sum = nt_optional_data(sum),
                              .eps = attrs->eps};
    const nt_cuda_grid grid = nt_reader_grid(call, how, &args.shape);
    const nt_dtype parameters = first_dtype((const nt_array *[]){weight, bias, x});
    nt_cuda_function *kernel = nt_cuda_kernel(
        call, "norm/norm.cu", "normalize",
        NT_DEFINES({"DTYPE", x->dtype}, {"PARAMETER_DTYPE", parameters}, {"OUT_DTYPE", y->dtype},
                   {"ADDEND_DTYPE", addend->dtype}, {"STORES_SUM", nt_array_present(sum)},
                   {"VECTOR", how.vector}, {"BATCH", how.batch}, {"RMS", attrs->rms},
                   {"RAGGED_ROWS", ragged}));
    nt_cuda_launch_early(call, kernel, grid, &args, sizeof args);
}

/* ---- The backward pass ---- */

typedef struct {
    nt_row_shape shape;
    int vector, held, team, teams, groups, resident_threads;
    int64_t tiles; /* blocks that share a row */
    size_t partial_bytes, row_sum_bytes;
} norm_backward_plan;

static bool plan_norm_backward(const nt_call *call, norm_backward_plan *plan) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return false;
    const nt_array *x = &call->in[1];
    const size_t wide_bytes = nt_dtype_size(nt_compute_dtype(x->dtype));
    const nt_row_shape shape = nt_row_shape_of(x);
    const int vector = aligned_vector(call, x);
    /* An addend and a third sum need more registers than a full block leaves a thread. */
    const int resident_threads =
        call->out_count > 3 ? NT_ROW_MAX_THREADS * 3 / 4 : NT_ROW_MAX_THREADS;
    const int64_t packets = shape.width / vector;
    const int64_t most_held = nt_min64(8, NORM_BACKWARD_BYTES / (int64_t)wide_bytes / vector);
    const int64_t tiles = nt_max64(1, nt_ceil_div(packets, most_held * resident_threads));
    const int team = nt_team_for(nt_ceil_div(packets, most_held * tiles));
    const int teams = (int)nt_max64(1, resident_threads / 2 / team);
    const int64_t resident = (int64_t)device->processors * (resident_threads / (team * teams));
    const int64_t groups = nt_max64(1, nt_min64(resident / tiles, nt_ceil_div(shape.rows, teams)));
    *plan = (norm_backward_plan){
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

static void launch_norm_backward(const nt_call *call, const norm_backward_plan *plan,
                                 const nt_norm_backward_arguments *args, nt_defines defines) {
    const char *file = "norm/norm_backward.cu";
    if (plan->tiles > 1 && args->rows > 0 && (args->dx || args->narrow || args->narrow_sum))
        nt_cuda_launch_early(
            call, nt_cuda_kernel(call, file, "norm_row_sums", defines),
            (nt_cuda_grid){.blocks = {args->rows}, .threads = {NT_ROW_MAX_THREADS}}, args,
            sizeof *args);
    nt_cuda_launch_early(
        call, nt_cuda_kernel(call, file, "norm_backward", defines),
        (nt_cuda_grid){.blocks = {plan->tiles, plan->groups}, .threads = {plan->team, plan->teams}},
        args, sizeof *args);
    if (!args->dweight && !args->dbias && !args->narrow_sum) return;
    const int lanes = nt_power_of_two_for(plan->groups / 4, 64);
    const int columns = NT_NORM_FINISH_THREADS / lanes;
    nt_cuda_launch_early(call, nt_cuda_kernel(call, file, "norm_finish", defines),
                         (nt_cuda_grid){.blocks = {nt_ceil_div(args->width, columns), NORM_SUMS},
                                        .threads = {columns, lanes}},
                         args, sizeof *args);
}

static void norm_backward(const nt_call *call) {
    norm_backward_plan plan;
    if (!plan_norm_backward(call, &plan)) return;
    const nt_array *dy = &call->in[0], *x = &call->in[1], *weight = &call->in[2];
    const nt_array *dweight = &call->out[1], *dbias = &call->out[2];
    const nt_array *addend = operand_at(call->in, call->in_count, 5);
    const nt_array *narrow = operand_at(call->out, call->out_count, 3);
    const nt_array *narrow_sum = operand_at(call->out, call->out_count, 4);
    const nt_norm_backward_arguments args = {.rows = plan.shape.rows,
                                             .width = plan.shape.width,
                                             .dy = dy->data,
                                             .x = x->data,
                                             .weight = nt_optional_data(weight),
                                             .mean = nt_optional_data(&call->in[3]),
                                             .rstd = call->in[4].data,
                                             .addend = nt_optional_data(addend),
                                             .dx = nt_optional_data(&call->out[0]),
                                             .dweight = nt_optional_data(dweight),
                                             .dbias = nt_optional_data(dbias),
                                             .narrow = nt_optional_data(narrow),
                                             .narrow_sum = nt_optional_data(narrow_sum),
                                             .partials = call->workspace,
                                             .row_sums =
                                                 (char *)call->workspace + plan.partial_bytes,
                                             .groups = plan.groups};
    const nt_dtype parameters = first_dtype((const nt_array *[]){weight, dweight, dbias, x});
    launch_norm_backward(
        call, &plan, &args,
        NT_DEFINES(
            {"DTYPE", x->dtype}, {"PARAMETER_DTYPE", parameters}, {"GRADIENT_DTYPE", dy->dtype},
            {"NARROW_DTYPE", narrow->dtype}, {"NARROW_SUM_DTYPE", narrow_sum->dtype},
            {"HAS_ADDEND", nt_array_present(addend)}, {"VECTOR", plan.vector}, {"HELD", plan.held},
            {"TILED", plan.tiles > 1}, {"RESIDENT_THREADS", plan.resident_threads}));
}

const nt_kernel nt_cuda_norm = {.run = norm};
const nt_kernel nt_cuda_norm_backward = {.run = norm_backward,
                                         .workspace_bytes = norm_backward_workspace};
const nt_kernel nt_cuda_add_norm = {.run = norm};
const nt_kernel nt_cuda_add_norm_backward = {.run = norm_backward,
                                             .workspace_bytes = norm_backward_workspace};

/* Launches softmax, cross-entropy and the norms. */
#include "cuda/kernels/rows.h"
#include "cuda/launch/families.h"
#include "cuda/launch/overlap.h"
#include "cuda/launch/teams.h"
#include "dispatch/attrs/rows.h"

enum {
    SMALL_BLOCK = 128,       /* teams smaller than this share a block */
    RESERVED_BYTES = 2048,   /* of an SM's shared memory, for each block, beside its cache */
    LEAST_RAGGED_NORM = 64,  /* a narrower row would be mostly strays */
    NORM_SUMS = 3,           /* over rows: dweight, dbias and narrow_sum */
    NORM_BACKWARD_BYTES = 64 /* of wide values that a thread holds of each operand */
};

static nt_row_shape shape_of(const nt_array *x) {
    nt_row_shape shape = {.rows = 1, .width = x->ndim ? x->shape[x->ndim - 1] : 1};
    for (int d = 0; d < x->ndim - 1; d++) shape.rows *= x->shape[d];
    return shape;
}

/* ---- Kernels built on row_reader.cuh ---- */

typedef struct {
    int vector, batch, operands;
    bool ragged;   /* rows may have strays */
    bool revisits; /* the kernel goes over a row more than once */
} reader;

/* Single elements need a longer batch to keep as many loads in flight. */
static reader reader_for(const nt_array *x, bool packets, int operands) {
    return (reader){.vector = packets ? nt_packet_elements(x->dtype) : 1,
                    .batch = (packets ? 4 : 8) / operands,
                    .operands = operands,
                    .ragged = packets,
                    .revisits = true};
}

static bool aligned_alike(const nt_array *a, const nt_array *b) {
    return nt_misalignment(a->data) == nt_misalignment(b->data);
}

/* Also sets how many batches `shape` caches. */
static nt_cuda_grid reader_grid(const nt_call *call, reader how, nt_row_shape *shape) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return (nt_cuda_grid){0};
    const int64_t packets = nt_max64(1, shape->width / how.vector);
    const int64_t batches = nt_ceil_div(packets, (int64_t)how.batch * NT_ROW_MAX_THREADS);
    const int strays = how.ragged ? 2 * (how.vector - 1) : 0;
    const int team = nt_team_for(nt_max64(strays, nt_ceil_div(packets, how.batch * batches)));
    const int teams = team < SMALL_BLOCK ? SMALL_BLOCK / team : 1;

    /* Two blocks an SM, so that one loads while the other stores. */
    const size_t budget = device->shared_bytes / 2 - RESERVED_BYTES;
    const size_t batch_bytes = (size_t)team * (size_t)(how.batch * how.operands * how.vector) *
                               nt_dtype_size(call->in[0].dtype);
    shape->cached_batches =
        how.revisits ? (int)nt_min64(batches - 1, (int64_t)(budget / batch_bytes)) : 0;
    return (nt_cuda_grid){.blocks = {nt_ceil_div(shape->rows, teams)},
                          .threads = {team, teams},
                          .shared_bytes = (size_t)shape->cached_batches * batch_bytes};
}

static void launch_softmax(const nt_call *call, int operands) {
    const nt_softmax_attrs *attrs = call->attrs;
    const nt_array *first = &call->in[0], *last = &call->in[operands - 1], *out = &call->out[0];
    const reader how =
        reader_for(out, aligned_alike(first, out) && aligned_alike(last, out), operands);
    nt_softmax_arguments args = {shape_of(out), {first->data, last->data}, out->data};
    const nt_cuda_grid grid = reader_grid(call, how, &args.shape);
    nt_cuda_function *kernel = nt_cuda_kernel(
        call, "softmax.cu", "softmax",
        NT_DEFINES({"DTYPE", out->dtype}, {"VECTOR", how.vector}, {"BATCH", how.batch},
                   {"LOG", attrs->log}, {"BACKWARD", operands == 2}));
    nt_cuda_launch_early(call, kernel, grid, &args, sizeof args);
}

static void softmax(const nt_call *call) { launch_softmax(call, 1); }
static void softmax_backward(const nt_call *call) { launch_softmax(call, 2); }

/* The operands of any of the three ops. Those that it lacks are NULL. */
typedef struct {
    const nt_array *x, *targets, *dloss, *loss, *logsumexp, *dx;
} loss_operands;

static void launch_cross_entropy(const nt_call *call, const char *entry, loss_operands given) {
    const nt_cross_entropy_attrs *attrs = call->attrs;
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_array *x = given.x, *dx = given.dx;
    nt_cross_entropy_arguments args = {.shape = shape_of(x),
                                       .x = x->data,
                                       .targets = given.targets->data,
                                       .ignore_index = attrs->ignore_index,
                                       .smoothing = attrs->label_smoothing,
                                       .loss = given.loss ? given.loss->data : NULL,
                                       .logsumexp = given.logsumexp ? given.logsumexp->data : NULL,
                                       .sink = {device->fault, call->name}};
    const bool both = given.loss && dx;
    if (dx) {
        args.dx = dx->data;
        args.dx_pitch = both ? dx->strides[0] : args.shape.width;
        args.dloss = given.dloss->data;
        args.dloss_stride = given.dloss->ndim ? given.dloss->strides[given.dloss->ndim - 1] : 0;
    }
    const bool shifted = both && args.dx_pitch != args.shape.width;
    reader how = reader_for(x, !dx || shifted || aligned_alike(x, dx), 1);
    how.revisits = both && !shifted;
    const nt_cuda_grid grid = reader_grid(call, how, &args.shape);
    nt_cuda_function *kernel =
        nt_cuda_kernel(call, "cross_entropy.cu", entry,
                       NT_DEFINES({"DTYPE", x->dtype}, {"VECTOR", how.vector}, {"BATCH", how.batch},
                                  {"SMOOTHING", attrs->label_smoothing != 0}, {"BOTH", both},
                                  {"SHIFTED", shifted}));
    nt_cuda_launch_early(call, kernel, grid, &args, sizeof args);
}

static void cross_entropy(const nt_call *call) {
    const nt_array *in = call->in, *out = call->out;
    launch_cross_entropy(
        call, "cross_entropy",
        (loss_operands){.x = &in[0], .targets = &in[1], .loss = &out[0], .logsumexp = &out[1]});
}

static void cross_entropy_backward(const nt_call *call) {
    const nt_array *in = call->in;
    launch_cross_entropy(call, "cross_entropy_backward",
                         (loss_operands){&in[1], &in[2], &in[0], NULL, &in[3], &call->out[0]});
}

static void cross_entropy_both(const nt_call *call) {
    const nt_array *in = call->in, *out = call->out;
    launch_cross_entropy(call, "cross_entropy_both",
                         (loss_operands){&in[1], &in[2], &in[0], &out[1], NULL, &out[0]});
}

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
    while (shape_of(x).width % vector != 0) vector /= 2;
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
                        shape_of(x).width >= LEAST_RAGGED_NORM;
    reader how = reader_for(x, whole || ragged, 1);
    how.ragged = ragged;
    nt_norm_arguments args = {.shape = shape_of(x),
                              .x = x->data,
                              .weight = nt_optional_data(weight),
                              .bias = nt_optional_data(bias),
                              .addend = nt_optional_data(addend),
                              .y = y->data,
                              .mean = nt_optional_data(&call->out[1]),
                              .rstd = call->out[2].data,
                              .sum = nt_optional_data(sum),
                              .eps = attrs->eps};
    const nt_cuda_grid grid = reader_grid(call, how, &args.shape);
    const nt_dtype parameters = first_dtype((const nt_array *[]){weight, bias, x});
    nt_cuda_function *kernel = nt_cuda_kernel(
        call, "norm.cu", "normalize",
        NT_DEFINES({"DTYPE", x->dtype}, {"PARAMETER_DTYPE", parameters}, {"OUT_DTYPE", y->dtype},
                   {"ADDEND_DTYPE", addend->dtype}, {"STORES_SUM", nt_array_present(sum)},
                   {"VECTOR", how.vector}, {"BATCH", how.batch}, {"RMS", attrs->rms},
                   {"RAGGED_ROWS", ragged}));
    nt_cuda_launch_early(call, kernel, grid, &args, sizeof args);
}

/* ---- The backward pass of a norm ---- */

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
    const nt_row_shape shape = shape_of(x);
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
    const char *file = "norm_backward.cu";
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

void nt_cuda_register_rows(void) {
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_SOFTMAX, (nt_kernel){.run = softmax});
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_SOFTMAX_BACKWARD,
                       (nt_kernel){.run = softmax_backward});
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_CROSS_ENTROPY, (nt_kernel){.run = cross_entropy});
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_CROSS_ENTROPY_BACKWARD,
                       (nt_kernel){.run = cross_entropy_backward});
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_CROSS_ENTROPY_BOTH,
                       (nt_kernel){.run = cross_entropy_both});
    const nt_kernel forward = {.run = norm}, backward = {norm_backward, norm_backward_workspace};
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_NORM, forward);
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_NORM_BACKWARD, backward);
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_ADD_NORM, forward);
    nt_register_kernel(NT_DEVICE_CUDA, NT_OP_ADD_NORM_BACKWARD, backward);
}

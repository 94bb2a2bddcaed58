/* Launches reductions. */
#include "cuda/reduce/reduce.h"

#include "cuda/pointwise/stage.h"
#include "cuda/reduce/reduce.cu"
#include "cuda/runtime/teams.h"
#include "dispatch/attrs/reduce.h"
#include "dispatch/loop.h"

_Static_assert(NT_REDUCE_MAX_DIMS == NT_MAX_DIMS, "a reduction takes any tensor");

enum { LOADS_IN_FLIGHT = 8, MOST_ARRAYS = 4 };

typedef struct {
    nt_reduce_arguments args;
    nt_cuda_stage prologue, epilogue;
    bool across;
    int vector, batch;
    nt_cuda_grid grid;
} reduce_plan;

static void take_loops(nt_reduce_loops *loops, const nt_loop *loop) {
    loops->count = loop->count;
    loops->ndim = loop->ndim;
    for (int d = 0; d < loop->ndim; d++) {
        loops->shape[d] = loop->shape[d];
        loops->strides[d] = loop->strides[0][d];
    }
}

/* Sorts the kept and the reduced dimensions into the fewest loops each. */
static void plan_loops(const nt_call *call, nt_reduce_arguments *args) {
    const nt_reduce_attrs *attrs = call->attrs;
    nt_array part = call->in[0];
    nt_loop loop;
    part.shape = call->out[0].shape;
    nt_loop_plan(&loop, &part, 1, call->out, 1);
    take_loops(&args->kept, &loop);
    for (int d = 0; d < loop.ndim; d++) args->out_strides[d] = loop.strides[1][d];

    int64_t shape[NT_MAX_DIMS];
    for (int d = 0; d < part.ndim; d++) shape[d] = attrs->dims >> d & 1U ? call->in[0].shape[d] : 1;
    part.shape = shape;
    args->reduced = (nt_reduce_loops){.ndim = 1};
    if (nt_array_count(&part) == 0) return;
    nt_loop_plan(&loop, &part, 1, NULL, 0);
    take_loops(&args->reduced, &loop);
}

/* How far apart the neighbours in the innermost loop are; a loop that does not move is farthest. */
static int64_t spacing(const nt_reduce_loops *loops) {
    return loops->count > 1 && loops->strides[0] > 0 ? loops->strides[0] : INT64_MAX;
}

static bool strides_divide(const nt_reduce_loops *loops, int first, int vector) {
    for (int d = first; d < loops->ndim; d++)
        if (loops->shape[d] > 1 && loops->strides[d] % vector != 0) return false;
    return true;
}

static bool can_use_packets(const reduce_plan *plan, int vector) {
    const nt_reduce_loops *inner = plan->across ? &plan->args.kept : &plan->args.reduced;
    const nt_reduce_loops *outer = plan->across ? &plan->args.reduced : &plan->args.kept;
    if (spacing(inner) != 1) return false;
    if (plan->prologue.variant.expr && plan->prologue.vector < vector) return false;
    /* A single run may be ragged, if it is long enough for strays to be the lesser part. */
    if (!plan->across && inner->ndim == 1) return inner->count >= 4 * (int64_t)vector;
    return plan->args.misalignment == 0 && inner->shape[0] % vector == 0 &&
           strides_divide(inner, 1, vector) && strides_divide(outer, 0, vector);
}

/* Across: 8 to 32 threads along memory, the most that leave few idle. Where the SMs outnumber the
 * blocks, narrow ones also leave fewer partial results. */
static int threads_across(int64_t slots, int processors) {
    int threads = nt_power_of_two_for(slots, NT_WARP_THREADS);
    while (threads > 8 &&
           (nt_round_up(slots, threads) > slots + slots / 8 || 16 * slots / threads < processors))
        threads /= 2;
    return threads;
}

/* A block has "slots", each a packet of outputs or one output, times "lanes" that share a slot. */
static void plan_grid(reduce_plan *plan, const nt_cuda_device *device) {
    const int64_t slots = plan->args.kept.count / (plan->across ? plan->vector : 1);
    const int64_t loads = plan->args.reduced.count / (plan->across ? 1 : plan->vector);
    const int64_t batches = nt_ceil_div(loads, plan->batch);
    const int lanes = nt_power_of_two_for(
        batches, plan->across ? NT_REDUCE_THREADS / threads_across(slots, device->processors)
                              : NT_REDUCE_THREADS);
    const int block_slots = NT_REDUCE_THREADS / lanes;
    const int64_t blocks = nt_ceil_div(slots, block_slots);
    const int64_t resident = (int64_t)device->processors * NT_REDUCE_BLOCKS_PER_PROCESSOR;
    const int64_t trips = nt_ceil_div(batches, lanes);
    /* A few trips take less time than a second launch. */
    plan->args.splits = trips <= 4 ? 1 : (int)nt_max64(1, nt_min64(trips, resident / blocks));
    plan->grid = (nt_cuda_grid){
        .blocks = {blocks, plan->args.splits},
        .threads = {plan->across ? block_slots : lanes, plan->across ? lanes : block_slots}};
}

static bool plan_reduce(const nt_call *call, reduce_plan *plan) {
    const nt_reduce_attrs *attrs = call->attrs;
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return false;
    nt_prepare_prologue(&plan->prologue, &call->prologue, call->in);
    nt_prepare_epilogue(&plan->epilogue, &call->epilogue, call->out);
    plan->args = (nt_reduce_arguments){.prologue = plan->prologue.args,
                                       .epilogue = plan->epilogue.args,
                                       .misalignment = nt_misalignment(call->in->data) /
                                                       (int)nt_dtype_size(call->in->dtype),
                                       .divisor = attrs->divisor};
    plan->batch = LOADS_IN_FLIGHT / nt_power_of_two_for(plan->prologue.arrays_read, MOST_ARRAYS);
    plan_loops(call, &plan->args);
    plan->across = spacing(&plan->args.kept) < spacing(&plan->args.reduced);
    const int vector = nt_packet_elements(call->in[0].dtype);
    plan->vector = can_use_packets(plan, vector) ? vector : 1;
    plan_grid(plan, device);
    return true;
}

static size_t reduce_workspace(const nt_call *call) {
    reduce_plan plan;
    if (!plan_reduce(call, &plan) || plan.args.splits == 1) return 0;
    return (size_t)(plan.args.splits * plan.args.kept.count) * NT_REDUCE_PARTIAL_BYTES;
}

static void launch_reduce(const nt_call *call, const reduce_plan *plan, const char *entry,
                          nt_cuda_grid grid) {
    const nt_reduce_attrs *attrs = call->attrs;
    const nt_dtype dtype = call->in[0].dtype;
    const bool in_double = call->out[0].dtype == NT_FLOAT64 || attrs->kind == NT_REDUCE_NORM;
    const nt_dtype total = in_double ? NT_FLOAT64 : nt_compute_dtype(dtype);
    nt_cuda_function *kernel = nt_cuda_staged_kernel(
        call, "reduce/reduce.cu", entry,
        NT_DEFINES({"DTYPE", dtype}, {"TOTAL_DTYPE", total}, {"KIND", attrs->kind},
                   {"VECTOR", plan->vector}, {"ACROSS", plan->across},
                   {"NESTED", plan->args.reduced.ndim > 1}, {"BATCH", plan->batch}),
        &plan->prologue, &plan->epilogue);
    nt_cuda_launch_dependent(call, kernel, grid, &plan->args, sizeof plan->args);
}

static void reduce(const nt_call *call) {
    reduce_plan plan;
    if (!plan_reduce(call, &plan)) return;
    plan.args.partials = call->workspace;
    launch_reduce(call, &plan, "reduce", plan.grid);
    if (plan.args.splits == 1) return;

    const int64_t outputs = plan.args.kept.count;
    const int lanes = nt_power_of_two_for(nt_ceil_div(plan.args.splits, 4),
                                          NT_REDUCE_THREADS / nt_power_of_two_for(outputs, 8));
    const int columns = NT_REDUCE_THREADS / lanes;
    launch_reduce(
        call, &plan, "reduce_partials",
        (nt_cuda_grid){.blocks = {nt_ceil_div(outputs, columns)}, .threads = {columns, lanes}});
}

void nt_cuda_sum_workspace(const nt_call *call, int64_t rows, nt_dtype dtype) {
    const int64_t columns = nt_array_count(call->out);
    const int64_t strides[] = {columns, 1};
    nt_call sum = *call;
    sum.attrs = &(nt_reduce_attrs){.kind = NT_REDUCE_SUM, .dims = 1, .divisor = 1};
    sum.in = &(nt_array){call->workspace, (int64_t[]){rows, columns}, strides, 2, dtype, false};
    sum.out =
        &(nt_array){call->out->data, (int64_t[]){1, columns}, strides, 2, call->out->dtype, false};
    reduce_plan plan;
    if (!plan_reduce(&sum, &plan)) return;
    plan.grid.blocks[1] = plan.args.splits = 1;
    launch_reduce(&sum, &plan, "reduce", plan.grid);
}

/* A prologue must not cost the reduction the packets that it would have had. */
static nt_fit fit(const nt_call *call) {
    reduce_plan plan;
    if (!plan_reduce(call, &plan)) return NT_CANNOT_RUN;
    const int vector = nt_packet_elements(call->in->dtype);
    return nt_worse_fit(nt_fit_of_stage(&plan.prologue, vector, MOST_ARRAYS),
                        nt_fit_of_stage(&plan.epilogue, 1, MOST_ARRAYS));
}

const nt_kernel nt_cuda_reduce = {.run = reduce, .workspace_bytes = reduce_workspace, .fit = fit};

/* Attention: the arguments of its kernels, and the tiling of the portable ones. */
#include "cuda/attention/attention.h"
#include "dispatch/capture.h"

#include <math.h>

#include "base/compiler.h"
#include "dispatch/attrs/attention.h"

enum { IN_Q, IN_K, IN_V, IN_MASK, IN_O, IN_STATISTICS, IN_D_O };
enum { MASK_THREADS = 128 };

/* Kernels count rows in 32 bits, with room for a tile past the end. */
#define MOST_ROWS (INT32_MAX / 2)

/* The defines of attention_tiles.cuh. */
typedef struct {
    int depth, row_warps, strips, slices, columns, stages;
    bool backward;
} tiling;

static int rows_of(const tiling *tiles) { return 16 * tiles->strips * tiles->row_warps; }

static size_t shared_bytes_of(const tiling *tiles, nt_dtype dtype) {
    const size_t pitch_bytes = (size_t)tiles->depth * nt_dtype_size(dtype) + 16;
    const size_t own = (size_t)rows_of(tiles), streamed = (size_t)tiles->stages * tiles->columns;
    if (!tiles->backward) return (own + 2 * streamed) * pitch_bytes;
    return 2 * (own + streamed) * pitch_bytes + 2 * streamed * sizeof(float);
}

/* The largest tiles whose accumulators fit in registers. */
static tiling widest_tiling(const nt_attention_job *job, bool backward) {
    const int depth = (int)nt_round_up(job->args.depth, 32);
    const bool native =
        job->dtype == NT_FLOAT16 || (job->dtype == NT_BFLOAT16 && job->device->sm >= 80);
    tiling tiles = {depth, 4, 1, backward && depth > 128 ? 2 : 1, 32, 2, backward};
    if (!native) {
        if (depth > 64) tiles.columns = 16;
    } else if (backward) {
        if (depth <= 64 && !job->mask) tiles.columns = 64;
    } else {
        if (depth <= 128) tiles.columns = 64;
        if (depth <= 64 && !job->mask && job->args.queries > 64) tiles.strips = 2;
    }
    return tiles;
}

/* Gives up what costs least speed first. The smallest tiles fit in 64 KB at any head size. */
static tiling choose_tiling(const nt_attention_job *job, bool backward) {
    tiling tiles = widest_tiling(job, backward);
    while (shared_bytes_of(&tiles, job->dtype) > job->device->shared_bytes) {
        if (tiles.columns > 32) tiles.columns /= 2;
        else if (tiles.stages > 1) tiles.stages = 1;
        else if (tiles.columns > 16) tiles.columns /= 2;
        else if (tiles.row_warps > 1) tiles.row_warps /= 2;
        else {
            tiles.columns = 8; /* only float32 comes this far */
            break;
        }
    }
    return tiles;
}

/* Launches a block for each tile of `length` rows in each of `heads` heads. */
static void launch_portable(const nt_attention_job *job, const tiling *tiles, const char *entry,
                            int64_t heads, int64_t length) {
    const char *file =
        tiles->backward ? "attention/attention_backward.cu" : "attention/attention_forward.cu";
    nt_cuda_function *kernel = nt_cuda_kernel(
        job->call, file, entry,
        NT_DEFINES(NT_SCORE_DEFINES(job), {"DEPTH", tiles->depth}, {"ROW_WARPS", tiles->row_warps},
                   {"STRIPS", tiles->strips}, {"SLICES", tiles->slices},
                   {"COLUMNS", tiles->columns}, {"STAGES", tiles->stages},
                   {"MAKES_DMASK", job->args.d_mask.data != NULL}));
    const nt_cuda_grid grid = {.blocks = {job->batch * heads * nt_ceil_div(length, rows_of(tiles))},
                               .threads = {32 * tiles->row_warps * tiles->slices},
                               .shared_bytes = shared_bytes_of(tiles, job->dtype)};
    nt_cuda_launch(job->call, kernel, grid, &job->args, sizeof job->args);
}

static nt_head_array head_array(const nt_array *array) {
    return (nt_head_array){array->data, array->strides[0], array->strides[1], array->strides[2]};
}

static int64_t padded_queries(const nt_array *q) {
    return nt_round_up(q->shape[2], NT_STATISTICS_PADDING);
}

/* Past 2^28 bits, neighbouring floats are at least 16 bits apart. */
static void fold_scale(nt_attention_args *args) {
    const double log2_e = 1.4426950408889634;
    args->slope = (float)((double)args->scale * log2_e);
    args->exact_slope = exp2f(ceilf(log2f(args->slope)));
    args->top_limit = 0x1p28F / args->slope;
}

/* ---- The packed mask ---- */

static int64_t count_of_blocks(const nt_mask_blocks *blocks) {
    return (int64_t)blocks->batch * blocks->heads * blocks->strips[0] * blocks->strips[1];
}

/* Few queries read the mask once anyway. Kernels count the words of the blocks in 32 bits. */
static void describe_mask(nt_attention_job *job, const nt_array *mask) {
    nt_attention_args *args = &job->args;
    job->mask = mask->dtype;
    args->mask = head_array(mask);
    args->mask_key_stride = mask->strides[3];
    args->blocks = (nt_mask_blocks){
        .batch = mask->strides[0] ? (int32_t)job->batch : 1,
        .heads = mask->strides[1] ? args->heads : 1,
        .strips = {mask->strides[2] ? (int32_t)nt_ceil_div(args->queries, NT_MASK_BLOCK) : 1,
                   (int32_t)nt_ceil_div(args->keys, NT_MASK_BLOCK)}};
    job->packed =
        args->queries > NT_MASK_BLOCK && count_of_blocks(&args->blocks) <= INT32_MAX / MASK_THREADS;
}

static size_t fragment_bytes(const nt_attention_job *job) {
    const size_t values = (size_t)NT_MASK_BLOCK * NT_MASK_BLOCK;
    return job->mask == NT_BOOL ? values / 8 : values * nt_dtype_size(job->mask);
}

/* Each side has its fragments and at most one span for each block. */
static size_t packed_mask_bytes(const nt_attention_job *job, int sides) {
    if (!job->packed) return 0;
    return (size_t)count_of_blocks(&job->args.blocks) *
           (sides * (fragment_bytes(job) + sizeof(nt_row_span)) + 1);
}

static void pack_mask(nt_attention_job *job, int sides, char *memory) {
    nt_mask_blocks *blocks = &job->args.blocks;
    const int64_t count = count_of_blocks(blocks);
    for (int side = 0; side < sides; side++, memory += count * fragment_bytes(job))
        blocks->fragments[side] = memory;
    for (int side = 0; side < sides; side++, memory += count * sizeof(nt_row_span))
        blocks->spans[side] = (nt_row_span *)memory;
    blocks->kinds = (uint8_t *)memory;
    const int64_t strips = count / nt_min64(blocks->strips[0], blocks->strips[1]);
    const nt_defines defines =
        NT_DEFINES({"ELEMENT", NT_FLOAT32}, {"DEPTH", 32}, {"MASK", job->mask}, {"PACKED", 1},
                   {"FOLD_SCALE", 0}, {"DROPOUT", 0});
    nt_cuda_launch_dependent(
        job->call, nt_cuda_kernel(job->call, "attention/attention_mask.cu", "pack_mask", defines),
        (nt_cuda_grid){.blocks = {count}, .threads = {MASK_THREADS}}, &job->args, sizeof job->args);
    nt_cuda_launch_dependent(
        job->call, nt_cuda_kernel(job->call, "attention/attention_mask.cu", "find_spans", defines),
        (nt_cuda_grid){.blocks = {nt_ceil_div(strips, MASK_THREADS), sides},
                       .threads = {MASK_THREADS}},
        &job->args, sizeof job->args);
}

/* ---- The two ops ---- */

/* Fills in what both ops have in common. False after an error. */
static bool describe(const nt_call *call, nt_attention_job *job) {
    const nt_attention_attrs *attrs = call->attrs;
    const nt_array *q = &call->in[IN_Q], *k = &call->in[IN_K], *mask = &call->in[IN_MASK];
    if (q->shape[2] > MOST_ROWS || k->shape[2] > MOST_ROWS) {
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: got %lld queries and %lld keys; pass at most %d of each",
                call->name, (long long)q->shape[2], (long long)k->shape[2], MOST_ROWS);
        return false;
    }
    const nt_random_state random = nt_absolute_state(attrs->random);
    *job = (nt_attention_job){
        .call = call, .device = nt_cuda_device_of(call), .batch = q->shape[0], .dtype = q->dtype};
    job->args = (nt_attention_args){
        .q = head_array(q),
        .k = head_array(k),
        .v = head_array(&call->in[IN_V]),
        .seed = random.seed,
        .offset = random.offset,
        .heads = (int32_t)q->shape[1],
        .group = (int32_t)(q->shape[1] / k->shape[1]),
        .queries = (int32_t)q->shape[2],
        .padded_queries = (int32_t)padded_queries(q),
        .keys = (int32_t)k->shape[2],
        .depth = (int32_t)q->shape[3],
        .causal = attrs->causal,
        .dropout_threshold = attrs->dropout_threshold,
        .scale = (float)attrs->scale,
        .dropout_scale = attrs->dropout_threshold ? (float)attrs->dropout_scale : 1.0F,
    };
    if (call->in_count > IN_MASK && nt_array_present(mask)) describe_mask(job, mask);
    job->fold_scale =
        job->args.scale > 0 && (!job->mask || job->mask == NT_BOOL) && q->dtype != NT_FLOAT32;
    if (job->fold_scale) fold_scale(&job->args);
    return job->device != NULL;
}

static size_t forward_workspace_bytes(const nt_call *call) {
    nt_attention_job job;
    return describe(call, &job) ? packed_mask_bytes(&job, 1) : 0;
}

static void run_forward(const nt_call *call) {
    nt_attention_job job;
    if (!describe(call, &job)) return;
    job.args.o = head_array(&call->out[0]);
    job.args.statistics = call->out[1].data;
    if (job.packed) pack_mask(&job, 1, call->workspace);
    if (nt_hopper_attention_takes(&job)) {
        nt_hopper_attention_forward(&job);
        return;
    }
    const tiling tiles = choose_tiling(&job, false);
    launch_portable(&job, &tiles, "attention_forward", job.args.heads, job.args.queries);
}

static bool describe_backward(const nt_call *call, nt_attention_job *job) {
    if (!describe(call, job)) return false;
    job->args.o = head_array(&call->in[IN_O]);
    job->args.d_o = head_array(&call->in[IN_D_O]);
    job->args.dq = head_array(&call->out[0]);
    job->args.dk = head_array(&call->out[1]);
    job->args.dv = head_array(&call->out[2]);
    if (nt_array_present(nt_optional(call->out, call->out_count, 3)))
        job->args.d_mask = head_array(&call->out[3]);
    job->args.statistics = call->in[IN_STATISTICS].data;
    return true;
}

static size_t statistics_count(const nt_attention_job *job) {
    return (size_t)job->batch * (size_t)job->args.heads * (size_t)job->args.padded_queries;
}

static size_t backward_workspace_bytes(const nt_call *call) {
    nt_attention_job job;
    if (!describe_backward(call, &job)) return 0;
    const size_t sums = nt_hopper_attention_takes(&job) ? nt_hopper_attention_sum_count(&job) : 0;
    return (3 * statistics_count(&job) + sums) * sizeof(float) + packed_mask_bytes(&job, 2);
}

static void run_backward(const nt_call *call) {
    nt_attention_job job;
    if (!describe_backward(call, &job)) return;
    nt_attention_args *args = &job.args;
    args->offsets = call->workspace;
    args->shifts = args->offsets + statistics_count(&job);
    args->deltas = args->shifts + statistics_count(&job);
    args->dq_sums = args->deltas + statistics_count(&job);
    if (job.packed) pack_mask(&job, 2, (char *)args->dq_sums); /* no job has both */
    if (nt_hopper_attention_takes(&job)) {
        nt_hopper_attention_backward(&job);
        return;
    }
    const tiling tiles = choose_tiling(&job, true);
    launch_portable(&job, &tiles, "attention_backward_queries", args->heads, args->padded_queries);
    launch_portable(&job, &tiles, "attention_backward_keys", args->heads / args->group, args->keys);
}

const nt_kernel nt_cuda_attention = {.run = run_forward,
                                     .workspace_bytes = forward_workspace_bytes};
const nt_kernel nt_cuda_attention_backward = {.run = run_backward,
                                              .workspace_bytes = backward_workspace_bytes};

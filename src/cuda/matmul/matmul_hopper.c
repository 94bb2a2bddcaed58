/* The candidates that run matmul_hopper.cu. */
#include "base/compiler.h"
#include "cuda/matmul/matmul_tiles.h"
#include "cuda/reduce/reduce.h"
#include "cuda/runtime/tensor_map.h"

/* Coordinates are 32-bit, and a tile may reach past the end. */
#define MAX_SIZE (INT32_MAX - 1024)
/* What the blocks of a cluster lose by starting and ending together. */
#define CLUSTER_CLOCKS 2000

typedef struct {
    int rows, columns, cluster, stages, slots;
    /* As measured with every SM at work. The second is with promotion, or 0 if that lacks room;
     * for 64 rows it is an estimate. */
    double step_clocks, promoting_step_clocks;
} hopper_variant;

static nt_packing packing_of(const nt_matmul_shape *shape, nt_operand_form form) {
    if (nt_dtype_size(shape->dtype) != 2 && !form.k_major) return NT_PACK_K_MAJOR;
    return form.aligned ? NT_PACK_NONE : NT_PACK_ALIGNED;
}

/* With `sums_a` the workspace ends with a share of a's sums for each split and column of tiles. */
static int64_t share_count(const nt_matmul_job *job, const nt_matmul_config *config) {
    return config->splits * nt_ceil_div(job->shape.n, config->tiling.columns);
}

static size_t share_bytes(const nt_matmul_job *job, const nt_matmul_config *config) {
    return (size_t)(share_count(job, config) * job->shape.m) * sizeof(float);
}

static float *shares_of(const nt_matmul_job *job, const nt_matmul_config *config) {
    return (float *)((char *)job->call->workspace + config->workspace_bytes -
                     share_bytes(job, config));
}

static bool configure_hopper(const nt_matmul_job *job, nt_matmul_config *config) {
    const nt_matmul_shape *shape = &job->shape;
    const hopper_variant *variant = config->candidate->variant;
    const int item_bytes = (int)nt_dtype_size(shape->dtype);
    const double step_clocks =
        shape->promotes ? variant->promoting_step_clocks : variant->step_clocks;
    if (step_clocks == 0 || !job->device->has_wgmma || !nt_cuda_has_tensor_maps() ||
        (item_bytes > 2 && !shape->tf32) || (shape->groups && !shape->aligned_out) ||
        nt_max64(nt_max64(shape->m, shape->n), shape->k) > MAX_SIZE)
        return false;
    config->tiling = (nt_tiling){.rows = variant->rows * variant->cluster,
                                 .columns = variant->columns,
                                 .depth = NT_LINE_BYTES / item_bytes,
                                 .cluster = variant->cluster,
                                 .resident = 1,
                                 .persistent = true,
                                 .step_clocks = step_clocks,
                                 .item_clocks = 300 + variant->rows * variant->columns / 64.0,
                                 .pack_a = packing_of(shape, shape->a),
                                 .pack_b = packing_of(shape, shape->b)};
    if (!nt_configure_tiles(job, config)) return false;
    if (variant->cluster > 1) config->clocks += CLUSTER_CLOCKS;
    if (shape->sums_a)
        config->workspace_bytes =
            (size_t)nt_round_up((int64_t)config->workspace_bytes, 256) + share_bytes(job, config);
    return true;
}

/* Boxes that end with a group, wherever that is. Dimensions 1 and 2 both step through the lines,
 * from `reach` lines before the first, and dimension 1 is only `reach` long. So a box that starts
 * further along it runs out of bounds sooner, where loads give zeros and stores write nothing. */
static nt_tensor_layout ragged(nt_tensor_layout plain, int reach) {
    const int64_t before = reach * plain.strides[1] * (int64_t)nt_dtype_size(plain.dtype);
    plain.data = (const void *)((uintptr_t)plain.data - (uintptr_t)before);
    plain.sizes[2] = plain.sizes[1] + 1;
    plain.sizes[1] = reach;
    plain.strides[2] = plain.strides[1];
    return plain;
}

/* A box is one block's share of the lines of a tile, or of one panel of it. */
static void map_operand(nt_tensor_map *map, const nt_tile_work *work,
                        const nt_matmul_operand *operand, bool k_major, int64_t extent, int64_t k,
                        int tile_extent, int sharers) {
    const nt_matmul_shape *shape = &work->job->shape;
    const int depth = work->config->tiling.depth;
    nt_tensor_layout layout = {.data = operand->data,
                               .dtype = shape->dtype,
                               .tf32 = shape->tf32,
                               .sizes = {k_major ? k : extent, k_major ? extent : k,
                                         operand->batch_stride ? shape->batch : 1},
                               .strides = {1, operand->pitch, operand->batch_stride},
                               .box = {depth, (k_major ? tile_extent : depth) / sharers}};
    if (shape->groups == NT_GROUPS_OF_K) layout = ragged(layout, depth);
    nt_cuda_tensor_map(map, &layout);
}

static void map_pair(nt_tensor_map *left, nt_tensor_map *right, const nt_tile_work *work,
                     const nt_matmul_operand *a, const nt_matmul_operand *b, int64_t k) {
    const hopper_variant *variant = work->config->candidate->variant;
    map_operand(left, work, a, work->a_k_major, work->args.m, k, variant->rows, 1);
    map_operand(right, work, b, work->b_k_major, work->args.n, k, variant->columns,
                variant->cluster);
}

/* Of a matrix with the result's shape and size of element. */
static void map_result(nt_tensor_map *map, const nt_tile_work *work, nt_matmul_operand matrix,
                       int box_bytes) {
    const nt_matmul_args *args = &work->args;
    nt_tensor_layout layout = {
        .data = matrix.data,
        .dtype = work->result_dtype,
        .sizes = {args->n, args->m, (int64_t)args->batch * args->splits},
        .strides = {1, matrix.pitch, matrix.batch_stride},
        .box = {NT_LINE_BYTES / (int)nt_dtype_size(work->result_dtype), box_bytes / NT_LINE_BYTES}};
    if (work->job->shape.groups == NT_GROUPS_OF_ROWS) layout = ragged(layout, layout.box[1]);
    nt_cuda_tensor_map(map, &layout);
}

typedef struct {
    int inputs, results;
} boxed_counts;

/* Maps those of the arrays that are in memory, and returns their number. It is -1 unless there is
 * room for them, and each is a whole matrix of 16-bit floats. */
static int map_boxed(nt_tensor_map *maps, int room, const nt_tile_work *work,
                     const nt_array *arrays, int count) {
    int mapped = 0;
    for (const nt_array *array = arrays; array < arrays + count; array++) {
        if (array->on_host || !array->data) continue;
        const int64_t *last = &array->strides[array->ndim - 1];
        const nt_matmul_operand matrix = {array->data, last[-1], array->ndim == 3 ? last[-2] : 0};
        if (mapped == room || !nt_dtype_is_half(array->dtype) || *last != 1 ||
            matrix.pitch < work->args.n || (work->args.batch > 1 && matrix.batch_stride == 0))
            return -1;
        map_result(&maps[mapped++], work, matrix, NT_BOX_BYTES);
    }
    return mapped;
}

/* Maps an epilogue's matrices, if each warp has room for two rounds of their boxes. Else zeros. */
static boxed_counts map_epilogue(nt_matmul_hopper_args *args, const nt_tile_work *work, int slots) {
    const nt_stage *stage = &work->job->call->epilogue;
    const int room = (int)nt_min64(slots, NT_MAX_BOXED);
    if (!work->has_epilogue || !work->aligned_out || !nt_dtype_is_half(work->result_dtype))
        return (boxed_counts){0, 0};
    const boxed_counts counts = {
        map_boxed(args->inputs, room, work, stage->in, stage->expr->input_count),
        map_boxed(args->results, room, work, stage->out, stage->expr->result_count)};
    return counts.inputs < 0 || counts.results < 0 ? (boxed_counts){0, 0} : counts;
}

void nt_launch_hopper(nt_tile_work *work, const char *file, int64_t out_pitch) {
    const hopper_variant *variant = work->config->candidate->variant;
    const nt_matmul_job *job = work->job;
    const bool store_by_tma = work->aligned_out && !work->has_epilogue;
    const bool sums_a = work->job->shape.sums_a;
    nt_matmul_hopper_args args = {.single_item_clusters = work->config->single_item_clusters,
                                  .second_from = UINT32_MAX};
    const boxed_counts boxed = map_epilogue(&args, work, variant->slots);
    nt_cuda_function *kernel =
        nt_tile_kernel(work, file, "matmul_hopper",
                       NT_DEFINES({"CLUSTER", variant->cluster}, {"STAGES", variant->stages},
                                  {"SLOTS", variant->slots}, {"STORE_BY_TMA", store_by_tma},
                                  {"BOXED_INPUTS", boxed.inputs}, {"BOXED_RESULTS", boxed.results},
                                  {"SUMS_A", sums_a}));
    if (sums_a) args.a_sums = shares_of(work->job, work->config);
    args.common = work->args;
    map_pair(&args.a, &args.b, work, &work->args.a, &work->args.b, work->args.k);
    if (job->shape.second_k) {
        map_pair(&args.c, &args.d, work, &job->c, &job->d, job->shape.second_k);
        args.second_from = (uint32_t)nt_round_up(work->args.k, work->config->tiling.depth);
        args.added_depth = (uint32_t)(args.second_from - work->args.k + job->shape.second_k);
    }
    if (store_by_tma)
        map_result(args.results, work,
                   (nt_matmul_operand){work->args.out, out_pitch, work->args.m * out_pitch},
                   NT_CHUNK_BYTES);
    const int consumer_warps = variant->rows / 16;
    const int stage_bytes =
        (variant->rows + variant->columns) * NT_LINE_BYTES + 16; /* two barriers */
    const int slot_bytes = NT_CHUNK_BYTES + 16;                  /* the barriers of two boxes */
    const int64_t clusters =
        nt_min64(work->items, work->job->device->processors / variant->cluster);
    const nt_cuda_grid grid = {
        .blocks = {clusters * variant->cluster},
        .threads = {128 + 32 * consumer_warps},
        .shared_bytes =
            (size_t)(variant->stages * stage_bytes + consumer_warps * variant->slots * slot_bytes),
        .cluster = variant->cluster,
        .is_dependent = true};
    nt_cuda_launch(work->job->call, kernel, grid, &args, sizeof args);
}

static void launch_hopper(nt_tile_work *work) {
    nt_launch_hopper(work, "matmul/matmul_hopper.cu", work->args.n);
}

static bool run_hopper(const nt_matmul_job *job, const nt_matmul_config *config) {
    nt_run_tiles(job, config, launch_hopper);
    if (job->shape.sums_a) {
        nt_call sum = *job->call;
        sum.workspace = shares_of(job, config);
        nt_array column = sum.prologue.out[1]; /* it has the shape of a, and repeats along k */
        column.ndim = 1;
        sum.out = &column;
        sum.prologue = (nt_stage){0};
        nt_cuda_sum_workspace(&sum, share_count(job, config), NT_FLOAT32);
    }
    return true;
}

#define HOPPER(name, ...)                                                                 \
    {                                                                                     \
        name, configure_hopper, run_hopper, NULL, &(const hopper_variant) { __VA_ARGS__ } \
    }

/* The rows, columns, cluster, stages, slots and both step_clocks of a hopper_variant. */
const nt_matmul_candidate nt_hopper_candidates[] = {
    HOPPER("hopper_128x256_paired", 128, 256, 2, 4, 2, 1024, 1200),
    HOPPER("hopper_128x256", 128, 256, 1, 4, 2, 1055, 1230),
    HOPPER("hopper_192x192_paired", 192, 192, 2, 4, 1, 1175, 0),
    HOPPER("hopper_128x192_paired", 128, 192, 2, 5, 1, 810, 870),
    HOPPER("hopper_128x128", 128, 128, 1, 6, 2, 590, 720),
    HOPPER("hopper_64x128", 64, 128, 1, 8, 2, 450, 600),
    HOPPER("hopper_64x64", 64, 64, 1, 8, 2, 300, 400),
    {0},
};

#include "cuda/matmul/matmul_tiles.h"

#include <math.h>
#include <string.h>

#include "base/compiler.h"
#include "dispatch/attrs/matmul.h"

/* Rough figures that hold across recent GPUs. They only have to rank configurations. */
#define LAUNCH_CLOCKS 4000.0
#define MEMORY_BYTES_A_CLOCK 16.0 /* for each SM */

#define MAX_DEFINES 18
#define MAX_SPLITS 256
#define MAX_SPLIT_DEPTH (1 << 30) /* kernels count through a split in 32 bits */
#define BAND_ROWS 2048

static int64_t run_of(nt_dtype dtype) { return 16 / (int64_t)nt_dtype_size(dtype); }

bool nt_a_is_whole_runs(const nt_matmul_shape *shape) {
    return shape->a.aligned && (shape->a.k_major ? shape->k : shape->m) % run_of(shape->dtype) == 0;
}

bool nt_b_is_whole_runs(const nt_matmul_shape *shape) {
    return shape->b.aligned && (shape->b.k_major ? shape->k : shape->n) % run_of(shape->dtype) == 0;
}

/* ---- The workspace: the copy of a, that of b, then the partial sums or the parts of groups ----
 */

typedef struct {
    bool k_major, turned;
    int64_t matrices, lines, length, pitch;
    size_t bytes; /* 0 if there is no copy */
} operand_copy;

static operand_copy copy_of(const nt_matmul_shape *shape, nt_operand_form form, int64_t extent,
                            nt_packing packing) {
    operand_copy copy = {.k_major = form.k_major || packing == NT_PACK_K_MAJOR};
    if (packing == NT_PACK_NONE) return copy;
    copy.turned = copy.k_major != form.k_major;
    copy.matrices = form.same_matrix ? 1 : shape->batch;
    copy.lines = copy.k_major ? extent : shape->k;
    copy.length = copy.k_major ? shape->k : extent;
    /* Long lines start on whole cache lines, which loads of tiles are faster for. */
    copy.pitch = nt_round_up(copy.length, run_of(shape->dtype) * (copy.length > 256 ? 8 : 1));
    copy.bytes = (size_t)nt_round_up(
        copy.matrices * copy.lines * copy.pitch * (int64_t)nt_dtype_size(shape->dtype), 256);
    return copy;
}

static int64_t result_count(const nt_matmul_shape *shape) {
    return (shape->groups == NT_GROUPS_OF_ROWS ? 1 : shape->batch) * shape->m * shape->n;
}

static nt_dtype partial_dtype(const nt_matmul_shape *shape) {
    return shape->result_dtype == NT_INT32 ? NT_INT32 : nt_compute_dtype(shape->result_dtype);
}

static size_t partial_bytes(const nt_matmul_shape *shape, int64_t splits) {
    if (splits == 1) return 0;
    return (size_t)(splits * result_count(shape)) * nt_dtype_size(partial_dtype(shape));
}

/* ---- Configuring ---- */

/* For groups of rows, the most that there can be in all. */
static int64_t row_tiles_of(const nt_matmul_shape *shape, const nt_tiling *tiling) {
    if (shape->groups != NT_GROUPS_OF_ROWS) return nt_ceil_div(shape->m, tiling->rows);
    return nt_min64(shape->m / tiling->rows + shape->batch, shape->m);
}

static int64_t tile_count(const nt_matmul_shape *shape, const nt_tiling *tiling) {
    return (shape->groups == NT_GROUPS_OF_ROWS ? 1 : shape->batch) * row_tiles_of(shape, tiling) *
           nt_ceil_div(shape->n, tiling->columns);
}

static int64_t room_for_parts(const nt_matmul_shape *shape, const nt_tiling *tiling) {
    return shape->groups == NT_GROUPS_OF_ROWS ? row_tiles_of(shape, tiling) : shape->batch;
}

static double memory_clocks(const nt_matmul_job *job, double bytes) {
    return bytes / (MEMORY_BYTES_A_CLOCK * job->device->processors);
}

/* A further kernel, for which these bytes are written and read once more. */
static double pass_clocks(const nt_matmul_job *job, size_t bytes) {
    return bytes ? LAUNCH_CLOCKS + memory_clocks(job, 2.0 * (double)bytes) : 0;
}

/* Takes this split, in which the busiest SM works for `busy_clocks`, if it is the best so far. */
static void offer(const nt_matmul_job *job, nt_matmul_config *config, int64_t split_steps,
                  double busy_clocks, int64_t single_item_clusters) {
    const nt_matmul_shape *shape = &job->shape;
    const int64_t split_depth = split_steps * config->tiling.depth,
                  splits = nt_ceil_div(shape->k, split_depth);
    if (split_depth > MAX_SPLIT_DEPTH || (splits > 1 && result_count(shape) > INT32_MAX)) return;
    const int64_t a_count = (shape->a.same_matrix ? 1 : shape->batch) * shape->m * shape->k;
    const int64_t b_count = (shape->b.same_matrix ? 1 : shape->batch) * shape->n * shape->k;
    const double bytes = (double)(a_count + b_count) * (double)nt_dtype_size(shape->dtype) +
                         (double)result_count(shape) * (double)nt_dtype_size(shape->result_dtype);
    /* The longer of arithmetic and traffic counts most, but they never overlap perfectly. */
    const double clocks = hypot(busy_clocks, memory_clocks(job, bytes)) +
                          pass_clocks(job, partial_bytes(shape, splits));
    if (clocks >= config->clocks) return;
    config->clocks = clocks;
    config->split_depth = split_depth;
    config->splits = (uint32_t)splits;
    config->single_item_clusters = (uint32_t)single_item_clusters;
}

static double item_clocks(const nt_tiling *tiling, int64_t steps) {
    return (double)steps * tiling->step_clocks + tiling->item_clocks;
}

static void offer_even_splits(const nt_matmul_job *job, nt_matmul_config *config, int64_t workers) {
    const nt_tiling *tiling = &config->tiling;
    const int64_t tiles = tile_count(&job->shape, tiling),
                  steps = nt_ceil_div(job->shape.k, tiling->depth);
    const int64_t fewest = nt_ceil_div(job->shape.k, MAX_SPLIT_DEPTH / 2);
    const int64_t useful =
        nt_min64(nt_min64(steps, MAX_SPLITS), 4 * workers * tiling->resident / tiles);
    for (int64_t splits = fewest; splits <= nt_max64(fewest, useful); splits++) {
        const int64_t split_steps = nt_ceil_div(steps, splits);
        const double rounds = (double)nt_ceil_div(tiles * nt_ceil_div(steps, split_steps), workers);
        const double slowed = fmax(rounds, (2 * rounds + tiling->resident) / 3); /* by idle slots */
        offer(job, config, split_steps, slowed * item_clocks(tiling, split_steps), 0);
    }
}

/* As many long splits as give each worker one item, and a short one that the rest share. Unlike an
 * equal share of all steps for each worker, it keeps them at the same k, and so in L2 together. */
static void offer_uneven_split(const nt_matmul_job *job, nt_matmul_config *config,
                               int64_t workers) {
    const nt_tiling *tiling = &config->tiling;
    const int64_t tiles = tile_count(&job->shape, tiling),
                  steps = nt_ceil_div(job->shape.k, tiling->depth);
    const int64_t long_splits = workers / tiles, spare_workers = workers % tiles;
    if (long_splits == 0 || spare_workers == 0) return;
    const int64_t short_items = nt_ceil_div(tiles, spare_workers); /* for each spare worker */
    const double share = ((double)short_items * item_clocks(tiling, steps) - tiling->item_clocks) /
                         (tiling->step_clocks * (double)(1 + long_splits * short_items));
    const int64_t long_steps = (int64_t)ceil(share);
    if (long_splits * long_steps < steps)
        offer(job, config, long_steps, item_clocks(tiling, long_steps), long_splits * tiles);
}

/* Neither groups nor a sum of two matmuls are split. Groups are taken to be about equal, and to end
 * in the middle of a tile. A group's k starts anywhere, so its lines must not run along k. */
static void offer_whole(const nt_matmul_job *job, nt_matmul_config *config, int64_t workers) {
    const nt_matmul_shape *shape = &job->shape;
    const nt_tiling *tiling = &config->tiling;
    int64_t tiles = tile_count(shape, tiling), steps = nt_ceil_div(shape->k, tiling->depth);
    const int64_t all_steps = steps;
    if (shape->groups == NT_GROUPS_OF_K) {
        if (tiling->pack_a == NT_PACK_K_MAJOR || tiling->pack_b == NT_PACK_K_MAJOR) return;
        steps = steps / shape->batch + 1;
    } else if (shape->second_k) {
        steps += nt_ceil_div(shape->second_k, tiling->depth);
    } else if (shape->m > shape->batch * tiling->rows) {
        tiles -= shape->batch / 2 * nt_ceil_div(shape->n, tiling->columns);
    }
    offer(job, config, all_steps, (double)nt_ceil_div(tiles, workers) * item_clocks(tiling, steps),
          0);
}

bool nt_configure_tiles(const nt_matmul_job *job, nt_matmul_config *config) {
    const nt_matmul_shape *shape = &job->shape;
    const nt_tiling *tiling = &config->tiling;
    const int64_t workers = job->device->processors / tiling->cluster;
    if (workers == 0 || tile_count(shape, tiling) > INT32_MAX) return false;
    config->clocks = INFINITY;
    const bool may_split = !shape->groups && !shape->second_k;
    if (!may_split) offer_whole(job, config, workers);
    else offer_even_splits(job, config, workers);
    if (tiling->persistent && may_split) offer_uneven_split(job, config, workers);
    if (isinf(config->clocks)) return false;
    const size_t a_bytes = copy_of(shape, shape->a, shape->m, tiling->pack_a).bytes;
    const size_t b_bytes = copy_of(shape, shape->b, shape->n, tiling->pack_b).bytes;
    config->clocks += LAUNCH_CLOCKS + pass_clocks(job, a_bytes) + pass_clocks(job, b_bytes);
    config->workspace_bytes = a_bytes + b_bytes + partial_bytes(shape, config->splits);
    if (shape->groups)
        config->workspace_bytes +=
            (size_t)(room_for_parts(shape, tiling) + 1) * sizeof(nt_group_part);
    /* If all SMs together span many whole rows of tiles, a is best read once, row after row. */
    const bool few_columns = nt_ceil_div(shape->n, tiling->columns) * 5 <= workers;
    config->band = few_columns ? 1
                               : (uint32_t)nt_min64(nt_ceil_div(BAND_ROWS, tiling->rows),
                                                    nt_ceil_div(shape->m, tiling->rows));
    return true;
}

/* ---- Running ---- */

static nt_matmul_operand pack(const nt_matmul_job *job, nt_matmul_operand from,
                              const operand_copy *copy, void *to) {
    if (copy->bytes == 0) return from;
    const nt_matmul_pack_args args = {from,
                                      to,
                                      copy->lines,
                                      copy->length,
                                      copy->pitch,
                                      (uint32_t)nt_ceil_div(copy->lines, NT_PACK_TILE),
                                      (uint32_t)nt_ceil_div(copy->pitch, NT_PACK_TILE)};
    nt_cuda_function *kernel = nt_cuda_kernel(
        job->call, "matmul/matmul_pack.cu", "matmul_pack",
        NT_DEFINES({"BYTES", (int64_t)nt_dtype_size(job->shape.dtype)}, {"TURN", copy->turned}));
    const nt_cuda_grid grid = {.blocks = {copy->matrices * args.line_tiles * args.length_tiles},
                               .threads = {256}};
    nt_cuda_launch(job->call, kernel, grid, &args, sizeof args);
    return (nt_matmul_operand){to, copy->pitch, copy->matrices > 1 ? copy->lines * copy->pitch : 0};
}

static nt_cuda_function *kernel_with_result(nt_tile_work *work, const char *file, const char *entry,
                                            nt_defines own) {
    nt_define defines[MAX_DEFINES] = {{"DTYPE", work->job->shape.dtype},
                                      {"RESULT_DTYPE", work->result_dtype},
                                      {"ALIGNED_OUT", work->aligned_out}};
    memcpy(defines + 3, own.items, (size_t)own.count * sizeof *defines);
    const nt_defines all = {defines, 3 + own.count};
    const nt_matmul_job *job = work->job;
    if (!work->has_epilogue) return nt_cuda_kernel(job->call, file, entry, all);
    work->args.epilogue = job->epilogue.args;
    return nt_cuda_staged_kernel(job->call, file, entry, all, NULL, &job->epilogue);
}

nt_cuda_function *nt_tile_kernel(nt_tile_work *work, const char *file, const char *entry,
                                 nt_defines defines) {
    const nt_matmul_shape *shape = &work->job->shape;
    const nt_tiling *tiling = &work->config->tiling;
    nt_define all[MAX_DEFINES] = {
        {"B_DTYPE", shape->b_dtype},       {"SCALING", shape->scaling},
        {"PROMOTES", shape->promotes},     {"A_K_MAJOR", work->a_k_major},
        {"B_K_MAJOR", work->b_k_major},    {"TILE_ROWS", tiling->rows / tiling->cluster},
        {"TILE_COLUMNS", tiling->columns}, {"GROUPING", shape->groups}};
    memcpy(all + 8, defines.items, (size_t)defines.count * sizeof *all);
    return kernel_with_result(work, file, entry, (nt_defines){all, 8 + defines.count});
}

/* `whole` is the work as if there were no splits. */
static void sum_splits(nt_tile_work whole, const void *partials) {
    const nt_matmul_job *job = whole.job;
    const int64_t count = whole.aligned_out ? run_of(partial_dtype(&job->shape)) : 1;
    whole.args.a.data = partials;
    nt_cuda_function *kernel =
        kernel_with_result(&whole, "matmul/matmul_sum_splits.cu", "matmul_sum_splits",
                           NT_DEFINES({"NEIGHBOURS", count}));
    const nt_cuda_grid grid = {.blocks = {nt_ceil_div(result_count(&job->shape), 256 * count)},
                               .threads = {256},
                               .is_dependent = true};
    nt_cuda_launch(job->call, kernel, grid, &whole.args, sizeof whole.args);
}

static nt_group_part *plan_groups(const nt_matmul_job *job, const nt_tiling *tiling, void *parts) {
    const nt_matmul_shape *shape = &job->shape;
    const nt_array *ends = &job->call->in[NT_MATMUL_ENDS];
    const bool of_rows = shape->groups == NT_GROUPS_OF_ROWS;
    const nt_group_plan_args args = {
        .sink = {job->device->fault, NT_BAD_GROUP_ENDS},
        .ends = ends->data,
        .parts = parts,
        .room = (int32_t)room_for_parts(shape, tiling),
        .part_rows = of_rows ? tiling->rows : 0,
        .total = of_rows ? shape->m : shape->k,
        .out = job->out,
        .row_words = of_rows ? shape->n * (int64_t)nt_dtype_size(shape->result_dtype) / 2 : 0};
    nt_cuda_launch(job->call,
                   nt_cuda_kernel(job->call, "matmul/matmul_groups.cu", "plan_groups",
                                  NT_DEFINES({"DTYPE", ends->dtype})),
                   (nt_cuda_grid){.blocks = {shape->batch}, .threads = {NT_GROUP_PLAN_THREADS}},
                   &args, sizeof args);
    return parts;
}

bool nt_run_tiles(const nt_matmul_job *job, const nt_matmul_config *config,
                  void (*launch)(nt_tile_work *work)) {
    const nt_matmul_shape *shape = &job->shape;
    const nt_tiling *tiling = &config->tiling;
    const operand_copy a = copy_of(shape, shape->a, shape->m, tiling->pack_a);
    const operand_copy b = copy_of(shape, shape->b, shape->n, tiling->pack_b);
    char *workspace = job->call->workspace;
    nt_tile_work work = {job,
                         config,
                         {.a_scale = job->a_scale,
                          .b_scale = job->b_scale,
                          .bias = job->bias,
                          .out = job->out,
                          .m = shape->m,
                          .n = shape->n,
                          .k = shape->k,
                          .split_depth = config->split_depth,
                          .batch = (uint32_t)shape->batch,
                          .splits = config->splits,
                          .row_tiles = (uint32_t)row_tiles_of(shape, tiling),
                          .column_tiles = (uint32_t)nt_ceil_div(shape->n, tiling->columns),
                          .band = config->band},
                         a.k_major,
                         b.k_major,
                         shape->aligned_out,
                         shape->has_epilogue,
                         shape->result_dtype,
                         tile_count(shape, tiling) * config->splits};
    work.args.a = pack(job, job->a, &a, workspace);
    work.args.b = pack(job, job->b, &b, a.bytes ? workspace + a.bytes : workspace);
    if (shape->groups) work.args.parts = plan_groups(job, tiling, workspace + a.bytes + b.bytes);
    if (config->splits == 1) {
        launch(&work);
        return true;
    }
    nt_tile_work partial = work;
    partial.has_epilogue = false;
    partial.args.bias = NULL;
    partial.args.out = workspace + a.bytes + b.bytes;
    partial.result_dtype = partial_dtype(shape);
    partial.aligned_out = shape->n % run_of(partial.result_dtype) == 0;
    launch(&partial);
    sum_splits(work, partial.args.out);
    return true;
}

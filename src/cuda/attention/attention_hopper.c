/* Attention on Hopper: which jobs its kernels take, their tilings and their launches. */
#include "cuda/attention/attention_hopper_args.h"

#include "base/compiler.h"

#include "cuda/attention/attention.h"
#include "cuda/runtime/autotune.h"
#include "cuda/runtime/tensor_map.h"

enum { BOX = NT_ATTENTION_BOX, WARPGROUP = 128 };

/* A kernel, with the defines of attention_pipeline.cuh. */
typedef struct {
    const char *file, *entry;
    int owned; /* tiles that a strip holds */
    int consumers, columns, own_stages;
    bool hold; /* the exponentials come before the wait for the matmuls that run beside them */
    int makes; /* NT_MAKES_DK and its like */
} hopper_kernel;

#define KERNEL(pass, owned_tiles)                                                          \
    .file = "attention/attention_hopper_" #pass ".cu", .entry = "attention_hopper_" #pass, \
    .owned = (owned_tiles)

enum { WIDEST = 4 * BOX };

static int depth_of(const nt_attention_job *job) {
    return job->args.depth > 2 * BOX ? WIDEST : (int)nt_round_up(job->args.depth, BOX);
}

/* The tilings are the fastest of those measured on an H100. At head size 64 the exponentials take
 * as long as the matmuls, and a third consumer keeps both busy. At 256 only the least tiling fits.
 */
static hopper_kernel forward_kernel(const nt_attention_job *job) {
    const bool small = depth_of(job) == BOX, widest = depth_of(job) == WIDEST;
    return (hopper_kernel){KERNEL(forward, 1), .consumers = small ? 3 : 2,
                           .columns = widest ? 64 : 128, .own_stages = widest ? 1 : 2,
                           .hold = !small};
}

static hopper_kernel queries_kernel(const nt_attention_job *job) {
    const bool small = depth_of(job) == BOX;
    return (hopper_kernel){KERNEL(queries, 2),
                           .consumers = small ? 3 : 2,
                           .columns = depth_of(job) == 2 * BOX ? 128 : 64,
                           .own_stages = small ? 2 : 1,
                           .hold = !small,
                           .makes = job->args.d_mask.data ? NT_MAKES_DMASK : 0};
}

static hopper_kernel keys_kernel(const nt_attention_job *job, int makes) {
    return (hopper_kernel){KERNEL(keys, makes & NT_MAKES_DK ? 2 : 1),
                           .consumers = 2,
                           .columns = depth_of(job) == BOX ? 128 : 64,
                           .own_stages = makes & NT_MAKES_DQ || depth_of(job) == WIDEST ? 1 : 2,
                           .hold = true,
                           .makes = makes};
}

/* Summing dq in the pass over keys saves two matmuls a score, and costs passes over memory. It pays
 * from about the first number of scores a query, and clearly from the second. */
enum { LEAST_SCORES_FOR_SUMS = 1280, MOST_TUNED_SCORES = 2000 };

static int64_t scores_a_query(const nt_attention_job *job) {
    return nt_min64(job->args.queries, job->args.keys) / (job->args.causal ? 2 : 1);
}

/* The ptxas of NVRTC 12 can crash on that form of the kernel. */
static bool may_sum_dq(const nt_attention_job *job) {
    return job->device->has_nvrtc_13 && depth_of(job) == 2 * BOX && !job->mask &&
           scores_a_query(job) >= LEAST_SCORES_FOR_SUMS;
}

static bool mappable(const nt_head_array *array, int64_t rows) {
    return !array->data || rows == 1 || array->row_stride;
}

bool nt_hopper_attention_takes(const nt_attention_job *job) {
    const nt_attention_args *args = &job->args;
    if (!job->device->has_wgmma || job->dtype == NT_FLOAT32 || (job->mask && !job->packed))
        return false;
    if (!nt_cuda_has_tensor_maps()) return false;
    const int64_t strips = nt_ceil_div(nt_max64(args->padded_queries, args->keys), BOX);
    if (job->batch * args->heads * strips > INT32_MAX) return false;
    return mappable(&args->q, args->queries) && mappable(&args->k, args->keys) &&
           mappable(&args->v, args->keys) && mappable(&args->o, args->queries) &&
           mappable(&args->d_o, args->queries);
}

size_t nt_hopper_attention_sum_count(const nt_attention_job *job) {
    if (!may_sum_dq(job)) return 0;
    return (size_t)(job->batch * job->args.heads * job->args.padded_queries * depth_of(job));
}

static void map_array(nt_head_map *map, const nt_attention_job *job, const nt_head_array *array,
                      bool of_keys) {
    const nt_attention_args *args = &job->args;
    const int heads = of_keys ? args->heads / args->group : args->heads;
    map->batch_step = array->batch_stride != 0;
    map->head_step = array->head_stride != 0;
    const nt_tensor_layout layout = {
        .data = array->data,
        .dtype = job->dtype,
        .sizes = {args->depth, of_keys ? args->keys : args->queries, map->head_step ? heads : 1,
                  map->batch_step ? job->batch : 1},
        .strides = {1, array->row_stride, array->head_stride, array->batch_stride},
        .box = {BOX, BOX},
    };
    nt_cuda_tensor_map(&map->map, &layout);
}

static void map_inputs(nt_hopper_attention_args *args, const nt_attention_job *job) {
    args->common = job->args;
    map_array(&args->q, job, &job->args.q, false);
    map_array(&args->k, job, &job->args.k, true);
    map_array(&args->v, job, &job->args.v, true);
}

static nt_attention_schedule schedule_tiles(const nt_attention_job *job, int consumers, int heads,
                                            int rows) {
    const int strips = (int)nt_ceil_div(rows, BOX), tiles = (int)nt_ceil_div(strips, consumers);
    const bool paired =
        (job->args.causal || job->mask) && job->batch * heads * tiles > job->device->processors;
    const int per_head = paired ? (tiles + 1) / 2 : tiles;
    return (nt_attention_schedule){heads, strips, tiles, per_head,
                                   (int32_t)(job->batch * heads * per_head)};
}

/* The ring gets as many slots as fit, up to MOST_SLOTS, whose barriers fit in BARRIER_BYTES. */
enum { MOST_SLOTS = 12, BARRIER_BYTES = 256, TILE_ALIGNMENT = 1024, ITEM_BYTES = 2 };

/* What `pipeline` and `dq_exchange` take. */
static size_t shared_bytes_of(const hopper_kernel *kernel, int depth, int slots) {
    const int own_rows = kernel->own_stages * kernel->consumers * kernel->owned * BOX;
    const int slot_rows = slots * kernel->columns;
    const int bytes = (own_rows + slot_rows) * depth * ITEM_BYTES + slot_rows * (int)sizeof(float) +
                      BARRIER_BYTES;
    if (!(kernel->makes & NT_MAKES_DQ)) return (size_t)bytes;
    const int gradient_tile_bytes = kernel->consumers * BOX * kernel->columns * ITEM_BYTES;
    return (size_t)nt_round_up(bytes, TILE_ALIGNMENT) + 2 * (size_t)gradient_tile_bytes;
}

static nt_cuda_function *compile(const nt_attention_job *job, const hopper_kernel *kernel,
                                 int slots) {
    return nt_cuda_kernel(job->call, kernel->file, kernel->entry,
                          NT_DEFINES(NT_SCORE_DEFINES(job), {"DEPTH", depth_of(job)},
                                     {"CONSUMERS", kernel->consumers}, {"COLUMNS", kernel->columns},
                                     {"SLOTS", slots}, {"OWN_STAGES", kernel->own_stages},
                                     {"HOLD", kernel->hold}, {"MAKES", kernel->makes}));
}

/* Runs a kernel that owns `rows` rows of each of `heads` heads. */
static void launch_persistent(const nt_attention_job *job, hopper_kernel kernel,
                              nt_hopper_attention_args *args, int heads, int rows) {
    int slots = MOST_SLOTS;
    while (shared_bytes_of(&kernel, depth_of(job), slots) > job->device->shared_bytes) slots--;
    args->schedule = schedule_tiles(job, kernel.consumers, heads, rows);
    const nt_cuda_grid grid = {.blocks = {nt_min64(args->schedule.units, job->device->processors)},
                               .threads = {WARPGROUP * (kernel.consumers + 1)},
                               .shared_bytes = shared_bytes_of(&kernel, depth_of(job), slots),
                               .is_dependent = true};
    nt_cuda_launch(job->call, compile(job, &kernel, slots), grid, args, sizeof *args);
}

static void launch_on_sums(const nt_attention_job *job, const char *entry, size_t shared_bytes) {
    const hopper_kernel kernel = {.file = "attention/attention_hopper_sums.cu",
                                  .entry = entry,
                                  .consumers = 2,
                                  .columns = 64,
                                  .own_stages = 1};
    const nt_cuda_grid grid = {
        .blocks = {job->batch * job->args.heads * (job->args.padded_queries / BOX)},
        .threads = {WARPGROUP},
        .shared_bytes = shared_bytes};
    nt_cuda_launch(job->call, compile(job, &kernel, 2), grid, &job->args, sizeof job->args);
}

void nt_hopper_attention_forward(const nt_attention_job *job) {
    nt_hopper_attention_args args = {0};
    map_inputs(&args, job);
    launch_persistent(job, forward_kernel(job), &args, job->args.heads, job->args.queries);
}

enum { SUMMED_DQ, TWO_PASSES };

static bool run_backward(const void *context, int candidate) {
    const nt_attention_job *job = context;
    const nt_attention_args *common = &job->args;
    nt_hopper_attention_args args = {0};
    map_inputs(&args, job);
    map_array(&args.d_o, job, &common->d_o, false);
    if (candidate == SUMMED_DQ) {
        launch_on_sums(job, "attention_prepare_sums", 0);
    } else {
        map_array(&args.o, job, &common->o, false);
        launch_persistent(job, queries_kernel(job), &args, common->heads, common->padded_queries);
    }
    const int heads = common->heads / common->group;
    int makes = NT_MAKES_DK | NT_MAKES_DV | (candidate == SUMMED_DQ ? NT_MAKES_DQ : 0);
    if (depth_of(job) == WIDEST) {
        launch_persistent(job, keys_kernel(job, NT_MAKES_DV), &args, heads, common->keys);
        makes = NT_MAKES_DK;
    }
    launch_persistent(job, keys_kernel(job, makes), &args, heads, common->keys);
    if (candidate == SUMMED_DQ)
        launch_on_sums(job, "attention_finish_sums", (size_t)ITEM_BYTES * BOX * depth_of(job));
    return true;
}

void nt_hopper_attention_backward(const nt_attention_job *job) {
    if (!may_sum_dq(job) || nt_flag_get(NT_FLAG_DETERMINISTIC)) {
        run_backward(job, TWO_PASSES);
        return;
    }
    const nt_attention_args *args = &job->args;
    const int64_t heads = job->batch * args->heads, scores = scores_a_query(job);
    const int64_t key[] = {job->dtype,
                           heads,
                           args->group,
                           args->padded_queries,
                           scores / BOX,
                           args->causal,
                           args->dropout_threshold != 0};
    const double clocks_a_score = 0.6; /* of one SM */
    /* Compiling the other two kernels repays itself after about 3 s, with 0.1 s in this class. */
    nt_autotune_run(&(nt_tunable){
        .call = job->call,
        .key = key,
        .key_bytes = sizeof key,
        .candidates = {[SUMMED_DQ] = {"summed_dq", NULL}, [TWO_PASSES] = {"two_passes", NULL}},
        .count = scores <= MOST_TUNED_SCORES ? 2 : 1,
        .clocks =
            clocks_a_score * (double)(heads * args->queries * scores) / job->device->processors,
        .process_clocks = 5e9,
        .class_clocks = 1.6e8,
        .run = run_backward,
        .context = job});
}

/* Attention on Hopper: which jobs its kernels take, their tilings and their launches. */
#include "cuda/attention/attention_hopper_args.h"

#include "base/compiler.h"

#include "cuda/attention/attention.h"
#include "cuda/runtime/nvrtc.h"
#include "cuda/runtime/tensor_map.h"

enum { BOX = NT_ATTENTION_BOX, WARPGROUP = 128 };

/* A kernel, with the defines of attention_pipeline.cuh. */
typedef struct {
    const char *file, *entry;
    int owned; /* tiles that a strip holds */
    int consumers, columns, own_stages;
    bool hold; /* the exponentials come before the wait for the products that run beside them */
    bool makes_dq;
} hopper_kernel;

#define FORWARD "attention/attention_hopper_forward.cu", "attention_hopper_forward", 1
#define QUERIES "attention/attention_hopper_queries.cu", "attention_hopper_queries", 2
#define KEYS "attention/attention_hopper_keys.cu", "attention_hopper_keys", 2

static int depth_of(const nt_attention_job *job) { return (int)nt_round_up(job->args.depth, BOX); }

/* The tilings are the fastest of those measured on an H100. At head size 64 the exponentials take
 * as long as the products, and a third consumer keeps both busy. */
static hopper_kernel forward_kernel(const nt_attention_job *job) {
    if (depth_of(job) == BOX) return (hopper_kernel){FORWARD, 3, 128, 2, false, false};
    return (hopper_kernel){FORWARD, 2, 128, 2, true, false};
}

static hopper_kernel queries_kernel(const nt_attention_job *job) {
    if (depth_of(job) == BOX) return (hopper_kernel){QUERIES, 3, 64, 2, false, false};
    return (hopper_kernel){QUERIES, 2, 128, 1, true, false};
}

static hopper_kernel keys_kernel(const nt_attention_job *job, bool makes_dq) {
    if (depth_of(job) == BOX) return (hopper_kernel){KEYS, 2, 128, 2, true, makes_dq};
    return (hopper_kernel){KEYS, 2, 64, makes_dq ? 1 : 2, true, makes_dq};
}

/* Summing dq in the pass over keys saves two products a score, and costs passes over memory. It
 * pays from about this many scores a row. */
enum { LEAST_SCORES_FOR_SUMS = 1280 };

static bool sums_pay(const nt_attention_job *job) {
    /* NVRTC 12.9 crashes on that form of the kernel. */
    if (nt_nvrtc_version() / 1000 == 12) return false;
    const int64_t length = nt_min64(job->args.queries, job->args.keys);
    return depth_of(job) > BOX && length / (job->args.causal ? 2 : 1) >= LEAST_SCORES_FOR_SUMS;
}

/* A map cannot repeat the same memory along a dimension. */
static bool mappable(const nt_head_array *array, int64_t batch, int64_t heads, int64_t rows) {
    return !array->data || ((batch == 1 || array->batch_stride) &&
                            (heads == 1 || array->head_stride) && (rows == 1 || array->row_stride));
}

bool nt_hopper_attention_takes(const nt_attention_job *job) {
    const nt_attention_args *args = &job->args;
    const int kv_heads = args->heads / args->group;
    if (!job->device->has_wgmma || !job->fold_scale || job->mask) return false;
    if (args->depth > 2 * BOX || !nt_cuda_has_tensor_maps()) return false;
    const int64_t strips = nt_ceil_div(nt_max64(args->padded_queries, args->keys), BOX);
    if (job->batch * args->heads * strips > INT32_MAX) return false;
    return mappable(&args->q, job->batch, args->heads, args->queries) &&
           mappable(&args->k, job->batch, kv_heads, args->keys) &&
           mappable(&args->v, job->batch, kv_heads, args->keys) &&
           mappable(&args->o, job->batch, args->heads, args->queries) &&
           mappable(&args->d_o, job->batch, args->heads, args->queries);
}

size_t nt_hopper_attention_sum_count(const nt_attention_job *job) {
    if (!sums_pay(job)) return 0;
    return (size_t)(job->batch * job->args.heads * job->args.padded_queries * depth_of(job));
}

static void map_array(nt_tensor_map *map, const nt_attention_job *job, const nt_head_array *array,
                      bool of_keys) {
    const nt_attention_args *args = &job->args;
    const nt_tensor_layout layout = {
        .data = array->data,
        .dtype = job->dtype,
        .sizes = {args->depth, of_keys ? args->keys : args->queries,
                  of_keys ? args->heads / args->group : args->heads, job->batch},
        .strides = {1, array->row_stride, array->head_stride, array->batch_stride},
        .box = {BOX, BOX},
    };
    nt_cuda_tensor_map(map, &layout);
}

static void map_inputs(nt_hopper_attention_args *args, const nt_attention_job *job) {
    args->common = job->args;
    map_array(&args->q, job, &job->args.q, false);
    map_array(&args->k, job, &job->args.k, true);
    map_array(&args->v, job, &job->args.v, true);
}

static nt_attention_plan plan_tiles(const nt_attention_job *job, int consumers, int heads,
                                    int rows) {
    const int strips = (int)nt_ceil_div(rows, BOX), tiles = (int)nt_ceil_div(strips, consumers);
    const bool paired = job->args.causal && job->batch * heads * tiles > job->device->processors;
    const int per_head = paired ? (tiles + 1) / 2 : tiles;
    return (nt_attention_plan){heads, strips, tiles, per_head,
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
    if (!kernel->makes_dq) return (size_t)bytes;
    const int gradient_tile_bytes = kernel->consumers * BOX * kernel->columns * ITEM_BYTES;
    return (size_t)nt_round_up(bytes, TILE_ALIGNMENT) + 2 * (size_t)gradient_tile_bytes;
}

static nt_cuda_function *compile(const nt_attention_job *job, const hopper_kernel *kernel,
                                 int slots) {
    return nt_cuda_kernel(job->call, kernel->file, kernel->entry,
                          NT_DEFINES(NT_SCORE_DEFINES(job), {"DEPTH", depth_of(job)},
                                     {"CONSUMERS", kernel->consumers}, {"COLUMNS", kernel->columns},
                                     {"SLOTS", slots}, {"OWN_STAGES", kernel->own_stages},
                                     {"HOLD", kernel->hold}, {"MAKES_DQ", kernel->makes_dq}));
}

/* Runs a kernel that owns `rows` rows of each of `heads` heads. */
static void launch_persistent(const nt_attention_job *job, hopper_kernel kernel,
                              nt_hopper_attention_args *args, int heads, int rows) {
    int slots = MOST_SLOTS;
    while (shared_bytes_of(&kernel, depth_of(job), slots) > job->device->shared_bytes) slots--;
    args->plan = plan_tiles(job, kernel.consumers, heads, rows);
    const nt_cuda_grid grid = {.blocks = {nt_min64(args->plan.units, job->device->processors)},
                               .threads = {WARPGROUP * (kernel.consumers + 1)},
                               .shared_bytes = shared_bytes_of(&kernel, depth_of(job), slots),
                               .overlaps = true};
    nt_cuda_launch(job->call, compile(job, &kernel, slots), grid, args, sizeof *args);
}

static void launch_on_sums(const nt_attention_job *job, const char *entry, size_t shared_bytes) {
    const hopper_kernel kernel = {
        "attention/attention_hopper_sums.cu", entry, 2, 2, 64, 1, false, false};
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

void nt_hopper_attention_backward(const nt_attention_job *job) {
    const nt_attention_args *common = &job->args;
    const hopper_kernel keys =
        keys_kernel(job, sums_pay(job) && !nt_flag_get(NT_FLAG_DETERMINISTIC));
    nt_hopper_attention_args args = {0};
    map_inputs(&args, job);
    map_array(&args.d_o, job, &common->d_o, false);
    if (keys.makes_dq) {
        launch_on_sums(job, "attention_prepare_sums", 0);
    } else {
        map_array(&args.o, job, &common->o, false);
        launch_persistent(job, queries_kernel(job), &args, common->heads, common->padded_queries);
    }
    launch_persistent(job, keys, &args, common->heads / common->group, common->keys);
    if (keys.makes_dq)
        launch_on_sums(job, "attention_finish_sums", (size_t)ITEM_BYTES * BOX * depth_of(job));
}

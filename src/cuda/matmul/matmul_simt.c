/* The candidates that use no tensor cores: matmul_simt.cu and matmul_skinny.cu. */
#include "base/compiler.h"
#include "cuda/matmul/matmul_tiles.h"

#define THREADS 256

/* Of an SM, by the makers' figures. Only cards for computing centres are fast in float64. */
static double multiply_adds_a_clock(const nt_matmul_job *job) {
    const int sm = job->device->sm;
    if (job->shape.dtype != NT_FLOAT64) return sm <= 80 ? 64 : 128;
    if (sm == 90 || sm == 100) return 64;
    return sm == 80 ? 32 : 2;
}

/* ---- Tiles in registers ---- */

typedef struct {
    int rows, columns, depth, resident;
    double efficiency;
} simt_variant;

static int sum_bytes(const nt_matmul_job *job) {
    return (int)nt_dtype_size(nt_compute_dtype(job->shape.dtype));
}

static size_t shared_bytes_of(const nt_matmul_job *job, const simt_variant *variant) {
    const int stage_sums =
        variant->depth * (variant->rows + variant->columns + 2 * NT_SIMT_PADDING);
    return 2 * (size_t)stage_sums * (size_t)sum_bytes(job);
}

static bool configure_simt(const nt_matmul_job *job, nt_matmul_config *config) {
    const simt_variant *variant = config->candidate->variant;
    const int area = variant->rows * variant->columns;
    if (nt_dtype_size(job->shape.dtype) == 1) return false;
    if (area * sum_bytes(job) > THREADS * 128 * 4) return false; /* half of all registers */
    if (shared_bytes_of(job, variant) > job->device->shared_bytes) return false;
    config->tiling = (nt_tiling){
        .rows = variant->rows,
        .columns = variant->columns,
        .depth = variant->depth,
        .cluster = 1,
        .resident = sum_bytes(job) == 8 ? nt_max64(variant->resident / 2, 1) : variant->resident,
        .step_clocks = area * variant->depth / (multiply_adds_a_clock(job) * variant->efficiency),
        .item_clocks = 800 + area / 8.0};
    return nt_configure_tiles(job, config);
}

static void launch_simt(nt_tile_work *work) {
    const nt_matmul_job *job = work->job;
    const nt_tiling *tiling = &work->config->tiling;
    const bool aligned = nt_a_is_whole_runs(&job->shape) && nt_b_is_whole_runs(&job->shape);
    nt_cuda_function *kernel = nt_tile_kernel(
        work, "matmul/matmul_simt.cu", "matmul_simt",
        NT_DEFINES({"DEPTH", tiling->depth}, {"RESIDENT", tiling->resident}, {"ALIGNED", aligned}));
    const nt_cuda_grid grid = {.blocks = {work->items},
                               .threads = {THREADS},
                               .shared_bytes =
                                   shared_bytes_of(job, work->config->candidate->variant)};
    nt_cuda_launch(job->call, kernel, grid, &work->args, sizeof work->args);
}

static bool run_simt(const nt_matmul_job *job, const nt_matmul_config *config) {
    return nt_run_tiles(job, config, launch_simt);
}

/* ---- One thin operand ---- */

static bool thin_is_a(const nt_matmul_shape *shape) { return shape->m <= shape->n; }

static bool broad_is_whole_runs(const nt_matmul_shape *shape) {
    return thin_is_a(shape) ? nt_b_is_whole_runs(shape) : nt_a_is_whole_runs(shape);
}

static bool configure_skinny(const nt_matmul_job *job, nt_matmul_config *config) {
    const nt_matmul_shape *shape = &job->shape;
    const int thin = *(const int *)config->candidate->variant,
              item_bytes = (int)nt_dtype_size(shape->dtype);
    if (item_bytes == 1 || shape->groups) return false;
    const bool is_a = thin_is_a(shape), along_k = (is_a ? shape->b : shape->a).k_major;
    const int run = broad_is_whole_runs(shape) ? 16 / item_bytes : 1;
    const int broad = along_k ? 16 : 32 * run, depth = along_k ? 32 * run : 8;
    const bool thin_fits =
        (is_a ? shape->a : shape->b).k_major &&
        (!along_k || run == 1 || (is_a ? nt_a_is_whole_runs(shape) : nt_b_is_whole_runs(shape)));
    const nt_packing packing = thin_fits ? NT_PACK_NONE : NT_PACK_K_MAJOR;
    /* A step is bound by its loads, at some 32 bytes a clock, or by its arithmetic. */
    const double values = broad * depth;
    const double step_clocks =
        values * (item_bytes / 32.0 + 2 * thin / multiply_adds_a_clock(job) + 0.1 / run);
    config->tiling = (nt_tiling){.rows = is_a ? thin : broad,
                                 .columns = is_a ? broad : thin,
                                 .depth = depth,
                                 .cluster = 1,
                                 .resident = 4,
                                 .step_clocks = step_clocks,
                                 .item_clocks = 200 + 60 * thin,
                                 .pack_a = is_a ? packing : NT_PACK_NONE,
                                 .pack_b = is_a ? NT_PACK_NONE : packing};
    return nt_configure_tiles(job, config);
}

static void launch_skinny(nt_tile_work *work) {
    const nt_matmul_job *job = work->job;
    nt_cuda_function *kernel =
        nt_tile_kernel(work, "matmul/matmul_skinny.cu", "matmul_skinny",
                       NT_DEFINES({"THIN_IS_A", thin_is_a(&job->shape)},
                                  {"ALIGNED", broad_is_whole_runs(&job->shape)}));
    nt_cuda_launch(job->call, kernel, (nt_cuda_grid){.blocks = {work->items}, .threads = {THREADS}},
                   &work->args, sizeof work->args);
}

static bool run_skinny(const nt_matmul_job *job, const nt_matmul_config *config) {
    return nt_run_tiles(job, config, launch_skinny);
}

#define SIMT(name, ...)                                                             \
    {                                                                               \
        name, configure_simt, run_simt, NULL, &(const simt_variant) { __VA_ARGS__ } \
    }
#define SKINNY(name, thin)                                              \
    {                                                                   \
        name, configure_skinny, run_skinny, NULL, &(const int) { thin } \
    }

const nt_matmul_candidate nt_simt_candidates[] = {SIMT("simt_128x128", 128, 128, 16, 2, 0.8),
                                                  SIMT("simt_64x64", 64, 64, 16, 4, 0.58),
                                                  SKINNY("skinny_1", 1),
                                                  SKINNY("skinny_4", 4),
                                                  {0}};

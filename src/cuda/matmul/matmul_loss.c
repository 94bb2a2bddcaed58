/* nt_op_linear_cross_entropy, on Hopper. matmul_loss_args.h has the method. */
#include "cuda/matmul/matmul_loss_args.h"

#include <string.h>

#include "base/compiler.h"
#include "cuda/matmul/matmul_tiles.h"
#include "dispatch/attrs/softmax.h"

enum { A, B, BIAS, TARGETS };
enum { EXCESS, LOSS, SCALE };

/* The workspace has the matmul's part, the shares, two floats a row, and the word `repeat`. */
typedef struct {
    nt_call operands; /* as nt_op_matmul has them */
    nt_matmul_job job;
    nt_matmul_config config;
} projection;

static bool configure_projection(const nt_call *call, projection *p) {
    p->operands = *call;
    p->operands.in_count = TARGETS;
    p->config = (nt_matmul_config){.candidate = nt_hopper_candidates};
    if (!nt_matmul_job_of(&p->operands, &p->job)) return false;
    p->job.call = call;
    p->job.shape.aligned_out = true;
    if (!p->config.candidate->configure(&p->job, &p->config)) return false;
    p->config.splits = 1;
    p->config.split_depth = p->job.shape.k;
    p->config.single_item_clusters = 0;
    p->config.workspace_bytes = (size_t)nt_round_up((int64_t)p->config.workspace_bytes, 256);
    return true;
}

static size_t workspace_bytes(const nt_call *call) {
    projection p;
    if (!configure_projection(call, &p)) return 0;
    const size_t tiles = (size_t)nt_ceil_div(p.job.shape.n, p.config.tiling.columns);
    const size_t row_bytes = tiles * sizeof(nt_loss_share) + 2 * sizeof(float);
    return p.config.workspace_bytes + (size_t)p.job.shape.m * row_bytes + sizeof(int);
}

static nt_matmul_loss_args row_arguments(const nt_tile_work *work) {
    const nt_call *call = work->job->call;
    nt_matmul_loss_args args = {
        .rows = work->args.m,
        .width = work->args.n,
        .depth = work->args.k,
        .a = call->in[A].data,
        .b = call->in[B].data,
        .bias = call->in[BIAS].data,
        .targets = call->in[TARGETS].data,
        .ignore_index = ((const nt_cross_entropy_attrs *)call->attrs)->ignore_index,
        .excess = call->out[EXCESS].data,
        .pitch = call->out[EXCESS].strides[0],
        .loss = call->out[LOSS].data,
        .scale = call->out[SCALE].data,
        .shares = (nt_loss_share *)((char *)call->workspace + work->config->workspace_bytes),
        .tiles = (int)work->args.column_tiles,
        .sink = {work->job->device->fault, call->name}};
    memcpy(args.a_strides, call->in[A].strides, sizeof args.a_strides);
    memcpy(args.b_strides, call->in[B].strides, sizeof args.b_strides);
    args.shifts = (float *)(args.shares + args.tiles * args.rows);
    args.target_logits = args.shifts + args.rows;
    args.repeat = (int *)(args.target_logits + args.rows);
    return args;
}

static void launch_on_rows(const nt_call *call, const char *entry, int threads_a_row,
                           const nt_matmul_loss_args *args) {
    const nt_cuda_grid grid = {.blocks = {nt_ceil_div(args->rows * threads_a_row, NT_LOSS_THREADS)},
                               .threads = {NT_LOSS_THREADS}};
    nt_cuda_launch(call,
                   nt_cuda_kernel(call, "matmul/matmul_hopper_loss_rows.cu", entry, NT_NO_DEFINES),
                   grid, args, sizeof *args);
}

static void launch(nt_tile_work *work) {
    const nt_call *call = work->job->call;
    nt_matmul_loss_args args = row_arguments(work);
    uint64_t *words = work->args.epilogue.words;
    words[NT_LOSS_SHIFTS] = (uintptr_t)args.shifts;
    words[NT_LOSS_SHARES] = (uintptr_t)args.shares;
    launch_on_rows(call, "target_logits", 32, &args);
    for (args.is_repeat = 0; args.is_repeat < 2; args.is_repeat++) {
        words[NT_LOSS_REPEAT] = args.is_repeat ? (uintptr_t)args.repeat : 0;
        nt_launch_hopper(work, "matmul/matmul_hopper_loss.cu", args.pitch);
        launch_on_rows(call, "finish_losses", 1, &args);
    }
}

static void linear_cross_entropy(const nt_call *call) {
    projection p;
    if (configure_projection(call, &p)) nt_run_tiles(&p.job, &p.config, launch);
    else nt_fail(NT_ERROR_RUNTIME, "%s: got too many rows or classes; split the batch", call->name);
}

static nt_fit fit(const nt_call *call) {
    projection p;
    const nt_array *bias = &call->in[BIAS];
    const bool has_pairs =
        !bias->data || ((uintptr_t)bias->data % 4 == 0 && bias->shape[0] % 2 == 0);
    const bool runs =
        call->in[A].dtype == NT_BFLOAT16 && has_pairs && configure_projection(call, &p);
    return runs ? nt_fit_of_sparing(&call->out[EXCESS]) : NT_CANNOT_RUN;
}

const nt_kernel nt_cuda_linear_cross_entropy = {
    .run = linear_cross_entropy, .workspace_bytes = workspace_bytes, .fit = fit};

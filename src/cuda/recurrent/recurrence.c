/* Launches all steps of a recurrent layer at once, or one by one if the GPU cannot hold the blocks
 * that must wait for one another. */
#include "dispatch/attrs/recurrence.h"

#include "cuda/recurrent/recurrence.cu"
#include "cuda/runtime/cooperative.h"
#include "cuda/runtime/teams.h"

enum { MOST_THREADS = 384 /* each then has 168 registers */, MOST_BLOCKS_Y = 65535 };

typedef struct {
    int64_t units, threads, blocks; /* the last of one slice */
    int64_t rows, slices, groups;   /* the last are the slices that run at once */
    size_t shared_bytes, exchange_bytes;
} plan;

static plan plan_for(const nt_call *call, const nt_recurrence_job *job) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return (plan){0};
    const int64_t bytes = (int64_t)nt_dtype_size(call->in->dtype), gates = NT_GATES_OF(job->kind);
    const int64_t parts =
        nt_ceil_div(job->hidden * (job->is_backward ? gates : 1) * bytes, NT_RECURRENCE_TILE_BYTES);
    const int64_t tiles_of_four = parts * (job->is_backward ? 1 : gates);
    const int64_t most_units =
        nt_min64(MOST_THREADS / tiles_of_four * NT_RECURRENCE_TILE_OUTPUTS, MOST_THREADS);
    plan p = {.blocks = nt_ceil_div(job->hidden, most_units)};
    p.units = nt_round_up(nt_ceil_div(job->hidden, p.blocks), NT_RECURRENCE_TILE_OUTPUTS);
    p.blocks = nt_ceil_div(job->hidden, p.units);
    const int64_t tiles = p.units / NT_RECURRENCE_TILE_OUTPUTS * tiles_of_four;
    p.threads = nt_round_up(nt_max64(tiles, p.units), NT_WARP_THREADS);

    const int64_t vector_bytes = parts * NT_RECURRENCE_TILE_BYTES,
                  row_bytes = vector_bytes + tiles * NT_RECURRENCE_TILE_OUTPUTS * bytes;
    const int64_t most_rows =
        nt_min64(p.threads / p.units, ((int64_t)device->shared_bytes - 1024) / row_bytes);
    p.groups = nt_max64(1, device->processors / p.blocks);
    const int64_t rounds = nt_ceil_div(job->batch, p.groups * most_rows);
    p.rows = nt_ceil_div(job->batch, p.groups * rounds);
    p.slices = nt_ceil_div(job->batch, p.rows);
    p.groups = nt_min64(p.slices, p.blocks > 1 ? p.groups : MOST_BLOCKS_Y);
    p.shared_bytes = (size_t)(p.rows * row_bytes);
    p.exchange_bytes = p.blocks > 1 ? (size_t)(2 * p.slices * p.rows * vector_bytes) : 0;
    return p;
}

static size_t bytes_of(const plan *p) {
    return p->blocks > 1 ? p->exchange_bytes + (size_t)p->slices * sizeof(uint32_t) : 0;
}

static size_t workspace_bytes(const nt_call *call, bool is_backward) {
    const nt_recurrence_job job = nt_recurrence_job_of(call, is_backward);
    const plan p = plan_for(call, &job);
    return bytes_of(&p);
}

static void run(const nt_call *call, bool is_backward) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_recurrence_job job = nt_recurrence_job_of(call, is_backward);
    const plan p = plan_for(call, &job);
    nt_recurrence_arguments args = {
        .job = job,
        .end_phase = job.steps + 1,
        .slices = p.slices,
        .rows = (int)p.rows,
        .sink = {device->fault, "recurrent: a block of the GPU waited too long for another"}};
    nt_cuda_function *kernel = nt_cuda_kernel(
        call, "recurrent/recurrence.cu", "recurrence",
        NT_DEFINES({"DTYPE", call->in->dtype}, {"KIND", job.kind}, {"BACKWARD", is_backward},
                   {"HIDDEN", job.hidden}, {"UNITS", p.units}, {"THREADS", p.threads}));
    const nt_cuda_grid grid = {.blocks = {p.blocks, p.groups},
                               .threads = {(int)p.threads},
                               .shared_bytes = p.shared_bytes};
    if (p.blocks == 1) {
        nt_cuda_launch(call, kernel, grid, &args, sizeof args);
        return;
    }
    args.exchange = call->workspace;
    args.signals = (uint32_t *)((char *)call->workspace + p.exchange_bytes);
    nt_cuda_zero(call, call->workspace, bytes_of(&p));
    if (p.blocks <= device->processors && nt_cuda_launch_cooperative(call, kernel, grid, &args))
        return;
    for (; args.first_phase <= job.steps; args.first_phase++) {
        args.end_phase = args.first_phase + 1;
        nt_cuda_launch(call, kernel, grid, &args, sizeof args);
    }
}

static void forward(const nt_call *call) { run(call, false); }
static void backward(const nt_call *call) { run(call, true); }
static size_t forward_bytes(const nt_call *call) { return workspace_bytes(call, false); }
static size_t backward_bytes(const nt_call *call) { return workspace_bytes(call, true); }

const nt_kernel nt_cuda_recurrence = {.run = forward, .workspace_bytes = forward_bytes};
const nt_kernel nt_cuda_recurrence_backward = {.run = backward, .workspace_bytes = backward_bytes};

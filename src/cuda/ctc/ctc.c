/* Launches the CTC loss and its gradient. */
#include "dispatch/attrs/ctc.h"

#include "cuda/ctc/ctc.cu"
#include "cuda/runtime/teams.h"

static void launch(const nt_call *call, const char *entry, nt_cuda_grid grid) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_ctc_arguments args = {nt_ctc_job_of(call), {device->fault, call->name}};
    nt_cuda_launch(
        call, nt_cuda_kernel(call, "ctc/ctc.cu", entry, NT_DEFINES({"DTYPE", call->in->dtype})),
        grid, &args, sizeof args);
}

static void forward(const nt_call *call) {
    const nt_ctc_job job = nt_ctc_job_of(call);
    const int64_t states = job.table_size / nt_max64(job.steps, 1);
    const int threads =
        (int)nt_min64(nt_round_up(states + 1, NT_WARP_THREADS), NT_CTC_MOST_THREADS);
    launch(call, "ctc",
           (nt_cuda_grid){.blocks = {job.batch, job.directions}, .threads = {threads}});
}

static void backward(const nt_call *call) {
    const nt_array *out = call->out;
    nt_cuda_zero(call, out->data, (size_t)nt_array_count(out) * nt_dtype_size(out->dtype));
    launch(call, "ctc_backward",
           (nt_cuda_grid){
               .blocks = {nt_ceil_div(out->shape[0] * out->shape[1], NT_CTC_BACKWARD_THREADS)},
               .threads = {NT_CTC_BACKWARD_THREADS}});
}

const nt_kernel nt_cuda_ctc = {.run = forward};
const nt_kernel nt_cuda_ctc_backward = {.run = backward};

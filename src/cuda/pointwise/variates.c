/* Launches gamma, Poisson and binomial draws. */
#include "dispatch/attrs/variates.h"

#include "base/compiler.h"
#include "cuda/pointwise/variates.cu"
#include "cuda/runtime/launch.h"

static void run(const nt_call *call) {
    const nt_variates_arguments args = {.first = call->in[NT_VARIATE_FIRST].data,
                                        .second = call->in[NT_VARIATE_SECOND].data,
                                        .keys = call->in[NT_VARIATE_KEYS].data,
                                        .out = call->out->data,
                                        .count = nt_array_count(call->out)};
    const nt_defines defines = NT_DEFINES({"KIND", ((const nt_variates_attrs *)call->attrs)->kind});
    nt_cuda_launch(call, nt_cuda_kernel(call, "pointwise/variates.cu", "variates", defines),
                   (nt_cuda_grid){.blocks = {nt_ceil_div(args.count, NT_VARIATE_THREADS)},
                                  .threads = {NT_VARIATE_THREADS}},
                   &args, sizeof args);
}

const nt_kernel nt_cuda_variates = {.run = run};

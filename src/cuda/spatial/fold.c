/* Launches im2col and col2im. */
#include "dispatch/attrs/fold.h"

#include "base/compiler.h"
#include "cuda/runtime/launch.h"
#include "cuda/spatial/fold.cu"

static void launch(const nt_call *call, bool sums) {
    const nt_fold_attrs *attrs = call->attrs;
    nt_fold_arguments args = {.images = (sums ? call->out : call->in)->data,
                              .columns = (sums ? call->in : call->out)->data,
                              .threads = nt_array_count(call->out)};
    for (int a = 0; a < 2; a++) {
        args.sides[a] = nt_divisor_of(attrs->sides[a]);
        args.windows[a] = nt_divisor_of(attrs->windows[a]);
        args.stride[a] = nt_divisor_of(attrs->stride[a]);
        args.kernel[a] = attrs->kernel[a];
        args.padding[a] = attrs->padding[a];
        args.dilation[a] = attrs->dilation[a];
        if (!sums) args.threads /= attrs->kernel[a];
    }
    const nt_defines defines =
        NT_DEFINES({"DTYPE", call->in->dtype}, {"WIDE_OFFSETS", args.threads > INT32_MAX});
    nt_cuda_launch(call,
                   nt_cuda_kernel(call, "spatial/fold.cu", sums ? "col2im" : "im2col", defines),
                   (nt_cuda_grid){.blocks = {nt_ceil_div(args.threads, NT_FOLD_THREADS)},
                                  .threads = {NT_FOLD_THREADS}},
                   &args, sizeof args);
}

static void im2col(const nt_call *call) { launch(call, false); }
static void col2im(const nt_call *call) { launch(call, true); }

const nt_kernel nt_cuda_im2col = {.run = im2col};
const nt_kernel nt_cuda_col2im = {.run = col2im};

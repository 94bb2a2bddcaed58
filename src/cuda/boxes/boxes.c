/* Non-maximum suppression, and the pooling of regions. */
#include "dispatch/attrs/boxes.h"

#include "base/compiler.h"
#include "cuda/boxes/boxes_args.h"
#include "cuda/runtime/launch.h"

static nt_cuda_grid grid_of(int64_t threads) {
    return (nt_cuda_grid){.blocks = {nt_ceil_div(threads, NT_BOX_THREADS)},
                          .threads = {NT_BOX_THREADS}};
}

static nt_cuda_function *kernel_of(const nt_call *call, const char *file, const char *entry) {
    return nt_cuda_kernel(call, file, entry, NT_DEFINES({"DTYPE", call->in->dtype}));
}

static size_t nms_workspace_bytes(const nt_call *call) { return (size_t)call->out->shape[0]; }

static void nms(const nt_call *call) {
    nt_nms_arguments arguments = {.boxes = call->in[0].data,
                                  .groups = call->in[1].data,
                                  .suppressed = call->workspace,
                                  .kept = call->out->data,
                                  .count = call->out->shape[0],
                                  .threshold = ((const nt_nms_attrs *)call->attrs)->threshold};
    nt_cuda_function *kernel = kernel_of(call, "boxes/nms.cu", "nms");
    nt_cuda_zero(call, call->workspace, nms_workspace_bytes(call));
    for (; arguments.first < arguments.count; arguments.first += NT_BOX_THREADS)
        nt_cuda_launch(call, kernel, grid_of(arguments.count - arguments.first), &arguments,
                       sizeof arguments);
}

static void launch_regions(const nt_call *call, const char *entry, int64_t threads) {
    const nt_regions_arguments arguments = nt_regions_arguments_of(call);
    nt_cuda_launch(call, kernel_of(call, "boxes/regions.cu", entry), grid_of(threads), &arguments,
                   sizeof arguments);
}

static void roi_align(const nt_call *call) {
    launch_regions(call, "roi_align", nt_array_count(call->out));
}

static void roi_align_backward(const nt_call *call) {
    const int64_t count = nt_array_count(call->out);
    nt_cuda_zero(call, call->out->data, (size_t)count * nt_dtype_size(call->out->dtype));
    launch_regions(call, "roi_align_backward", count / call->out->shape[2]);
}

static void roi_argmax(const nt_call *call) {
    launch_regions(call, "roi_argmax", nt_array_count(call->out));
}

const nt_kernel nt_cuda_nms = {.run = nms, .workspace_bytes = nms_workspace_bytes};
const nt_kernel nt_cuda_roi_align = {.run = roi_align};
const nt_kernel nt_cuda_roi_align_backward = {.run = roi_align_backward};
const nt_kernel nt_cuda_roi_argmax = {.run = roi_argmax};

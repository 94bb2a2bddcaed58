/* Launches the compaction of masks, and histograms. */
#include "dispatch/attrs/counting.h"

#include <assert.h>

#include "base/compiler.h"
#include "cuda/counting/histogram.cu"
#include "cuda/counting/mask.cu"
#include "cuda/runtime/launch.h"

static_assert(NT_MASK_MAX_DIMS >= NT_MAX_DIMS, "a mask's shape must fit in the arguments");

enum { HISTOGRAM_BLOCKS_PER_PROCESSOR = 4 };

static void launch_on_mask(const nt_call *call, const char *entry) {
    const nt_array *mask = call->in;
    nt_mask_arguments args = {.mask = mask->data,
                              .ends = nt_optional(call->in, call->in_count, 1)->data,
                              .out = call->out->data,
                              .length = 1,
                              .rank = nt_divisor_of(nt_max64(mask->ndim, 1))};
    for (int d = mask->ndim - 1; d >= 0; args.length *= mask->shape[d--]) {
        args.sizes[d] = nt_divisor_of(mask->shape[d]);
        args.strides[d] = nt_divisor_of(args.length);
    }
    const nt_defines defines = NT_DEFINES({"WIDE_OFFSETS", args.length > INT32_MAX});
    nt_cuda_launch(call, nt_cuda_kernel(call, "counting/mask.cu", entry, defines),
                   (nt_cuda_grid){.blocks = {nt_ceil_div(args.length, NT_MASK_TILE)},
                                  .threads = {NT_MASK_THREADS}},
                   &args, sizeof args);
}

static void count_true(const nt_call *call) { launch_on_mask(call, "count_true"); }
static void list_true(const nt_call *call) { launch_on_mask(call, "list_true"); }

static void histogram(const nt_call *call) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    const nt_histogram_arguments args = {.in = call->in->data,
                                         .out = call->out->data,
                                         .length = nt_array_count(call->in),
                                         .count = call->out->shape[0],
                                         .bins = *(const nt_bins *)call->attrs};
    nt_cuda_zero(call, args.out, (size_t)args.count * sizeof *args.out);
    if (!device || args.length == 0) return;
    const int64_t trips =
        nt_ceil_div(args.length, (int64_t)NT_HISTOGRAM_THREADS * NT_HISTOGRAM_BATCH);
    const int64_t blocks =
        nt_min64(trips, (int64_t)device->processors * HISTOGRAM_BLOCKS_PER_PROCESSOR);
    const nt_defines defines = NT_DEFINES({"DTYPE", call->in->dtype}, {"KIND", args.bins.kind});
    nt_cuda_launch(call, nt_cuda_kernel(call, "counting/histogram.cu", "histogram", defines),
                   (nt_cuda_grid){.blocks = {blocks}, .threads = {NT_HISTOGRAM_THREADS}}, &args,
                   sizeof args);
}

const nt_kernel nt_cuda_count_true = {.run = count_true};
const nt_kernel nt_cuda_list_true = {.run = list_true};
const nt_kernel nt_cuda_histogram = {.run = histogram};

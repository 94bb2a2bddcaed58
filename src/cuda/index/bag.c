/* Launches the reduction of bags of rows. */
#include "dispatch/attrs/bag.h"

#include "base/compiler.h"
#include "cuda/index/bag.cu"
#include "cuda/runtime/launch.h"

static void run(const nt_call *call) {
    const nt_bag_attrs *attrs = call->attrs;
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_array *table = &call->in[NT_BAG_TABLE];
    const nt_bag_arguments args = {.table = table->data,
                                   .factors = call->in[NT_BAG_FACTORS].data,
                                   .ids = call->in[NT_BAG_IDS].data,
                                   .bounds = call->in[NT_BAG_BOUNDS].data,
                                   .out = call->out->data,
                                   .rows = table->shape[0],
                                   .width = table->shape[1],
                                   .count = call->in[NT_BAG_IDS].shape[0],
                                   .bags = call->out->shape[0],
                                   .padding_index = attrs->padding_index,
                                   .sink = {device->fault, call->name}};
    const nt_defines defines = NT_DEFINES({"DTYPE", table->dtype}, {"MAXIMA", attrs->finds_maxima});
    nt_cuda_launch(call, nt_cuda_kernel(call, "index/bag.cu", "bag", defines),
                   (nt_cuda_grid){.blocks = {nt_ceil_div(args.bags * args.width, NT_BAG_THREADS)},
                                  .threads = {NT_BAG_THREADS}},
                   &args, sizeof args);
}

const nt_kernel nt_cuda_bag = {.run = run};

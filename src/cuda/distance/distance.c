/* Launches the distances between rows, and their gradient. */
#include "dispatch/attrs/distance.h"

#include "base/compiler.h"
#include "cuda/distance/distance.cu"
#include "cuda/runtime/launch.h"

static nt_pair_array pairs_of(const nt_array *array) {
    nt_pair_array pairs = {.data = array->data};
    for (int d = 0; d < array->ndim; d++) pairs.strides[d] = array->strides[d];
    return pairs;
}

static nt_distance_arguments arguments_of(const nt_call *call, const nt_array *distances) {
    const nt_distance_attrs *attrs = call->attrs;
    const nt_array *a = &call->in[0], *b = &call->in[1];
    return (nt_distance_arguments){.a = a->data,
                                   .b = b->data,
                                   .distances = pairs_of(distances),
                                   .batch = a->shape[0],
                                   .m = a->shape[1],
                                   .n = b->shape[1],
                                   .width = a->shape[2],
                                   .order = attrs->order,
                                   .triangle = attrs->triangle};
}

static void launch(const nt_call *call, const char *entry, int64_t blocks,
                   const nt_distance_arguments *args) {
    const nt_defines defines =
        NT_DEFINES({"DTYPE", call->in->dtype}, {"KIND", nt_order_kind_of(args->order)});
    nt_cuda_launch(call, nt_cuda_kernel(call, "distance/distance.cu", entry, defines),
                   (nt_cuda_grid){.blocks = {blocks}, .threads = {NT_DISTANCE_THREADS}}, args,
                   sizeof *args);
}

static void forward(const nt_call *call) {
    const nt_distance_arguments args = arguments_of(call, call->out);
    launch(call, "distances",
           args.batch * nt_ceil_div(args.m, NT_DISTANCE_TILE) *
               nt_ceil_div(args.n, NT_DISTANCE_TILE),
           &args);
}

static void backward(const nt_call *call) {
    nt_distance_arguments args = arguments_of(call, &call->in[2]);
    args.gradient = pairs_of(&call->in[3]);
    args.a_gradient = call->out->data;
    launch(call, "distance_gradient", nt_ceil_div(nt_array_count(call->out), NT_DISTANCE_THREADS),
           &args);
}

const nt_kernel nt_cuda_distance = {.run = forward};
const nt_kernel nt_cuda_distance_backward = {.run = backward};

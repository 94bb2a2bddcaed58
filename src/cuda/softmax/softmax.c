/* Launches softmax and cross-entropy. */
#include "dispatch/attrs/softmax.h"
#include "cuda/runtime/row_reader.h"
#include "cuda/softmax/softmax_columns.cu"

enum { SHORT_ROW = 128 };

static bool aligned_alike(const nt_array *a, const nt_array *b) {
    return nt_misalignment(a->data) == nt_misalignment(b->data);
}

static void launch_softmax(const nt_call *call, int operands) {
    const nt_softmax_attrs *attrs = call->attrs;
    const nt_array *first = &call->in[0], *last = &call->in[operands - 1], *out = &call->out[0];
    /* Most of a short row that is not made of whole packets would be strays. */
    const int64_t width = nt_row_shape_of(out).width;
    const bool suits_packets = width > SHORT_ROW || width % nt_packet_elements(out->dtype) == 0;
    const nt_row_reader how = nt_reader_for(
        out, suits_packets && aligned_alike(first, out) && aligned_alike(last, out), operands);
    nt_softmax_arguments args = {nt_row_shape_of(out), {first->data, last->data}, out->data};
    const nt_cuda_grid grid = nt_reader_grid(call, how, &args.shape);
    nt_cuda_function *kernel = nt_cuda_kernel(
        call, "softmax/softmax.cu", "softmax",
        NT_DEFINES({"DTYPE", out->dtype}, {"VECTOR", how.vector}, {"BATCH", how.batch},
                   {"LOG", attrs->log}, {"BACKWARD", operands == 2}));
    nt_cuda_launch_dependent(call, kernel, grid, &args, sizeof args);
}

static void softmax(const nt_call *call) { launch_softmax(call, 1); }
static void softmax_backward(const nt_call *call) { launch_softmax(call, 2); }

static void softmax_columns(const nt_call *call) {
    const int64_t *shape = call->in->shape;
    const nt_softmax_columns_arguments args = {
        .in = {call->in->data, call->in[call->in_count - 1].data},
        .out = call->out->data,
        .lines = shape[0] * shape[2],
        .length = shape[1],
        .inner = shape[2]};
    const int along = nt_power_of_two_for(nt_ceil_div(args.length, 3 * NT_COLUMNS_BATCH),
                                          NT_COLUMNS_MOST_THREADS / NT_WARP_THREADS);
    const int across = (int)nt_max64(NT_WARP_THREADS, NT_COLUMNS_MOST_THREADS / 2 / along);
    const nt_defines defines = NT_DEFINES({"DTYPE", call->in->dtype},
                                          {"LOG", ((const nt_softmax_attrs *)call->attrs)->log},
                                          {"BACKWARD", call->in_count == 2});
    nt_cuda_launch(
        call, nt_cuda_kernel(call, "softmax/softmax_columns.cu", "softmax_columns", defines),
        (nt_cuda_grid){.blocks = {nt_ceil_div(args.lines, across)}, .threads = {across, along}},
        &args, sizeof args);
}

/* The operands of either op. Those that it lacks are NULL. */
typedef struct {
    const nt_array *x, *targets, *dloss, *loss, *statistics, *dx;
} loss_operands;

static void launch_cross_entropy(const nt_call *call, const char *entry, loss_operands given) {
    const nt_cross_entropy_attrs *attrs = call->attrs;
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_array *x = given.x, *dx = given.dx;
    nt_cross_entropy_arguments args = {.shape = nt_row_shape_of(x),
                                       .x = x->data,
                                       .targets = given.targets->data,
                                       .ignore_index = attrs->ignore_index,
                                       .smoothing = attrs->label_smoothing,
                                       .loss = given.loss ? given.loss->data : NULL,
                                       .statistics =
                                           given.statistics ? given.statistics->data : NULL,
                                       .sink = {device->fault, call->name}};
    const bool both = given.loss && dx;
    if (dx) {
        args.dx = dx->data;
        args.dx_pitch = both ? dx->strides[0] : args.shape.width;
        args.dloss = given.dloss->data;
        args.dloss_stride = given.dloss->ndim ? given.dloss->strides[given.dloss->ndim - 1] : 0;
    }
    const bool shifted = both && args.dx_pitch != args.shape.width;
    nt_row_reader how = nt_reader_for(x, !dx || shifted || aligned_alike(x, dx), 1);
    how.revisits = both && !shifted;
    const nt_cuda_grid grid = nt_reader_grid(call, how, &args.shape);
    nt_cuda_function *kernel =
        nt_cuda_kernel(call, "softmax/cross_entropy.cu", entry,
                       NT_DEFINES({"DTYPE", x->dtype}, {"VECTOR", how.vector}, {"BATCH", how.batch},
                                  {"SMOOTHING", attrs->label_smoothing != 0}, {"BOTH", both},
                                  {"SHIFTED", shifted}));
    nt_cuda_launch_dependent(call, kernel, grid, &args, sizeof args);
}

static void cross_entropy(const nt_call *call) {
    const nt_array *in = call->in, *out = call->out;
    launch_cross_entropy(
        call, "cross_entropy",
        (loss_operands){.x = &in[0], .targets = &in[1], .loss = &out[0], .statistics = &out[1]});
}

static void cross_entropy_backward(const nt_call *call) {
    const nt_array *in = call->in, *out = call->out;
    const bool both = call->out_count > 1;
    launch_cross_entropy(call, both ? "cross_entropy_both" : "cross_entropy_backward",
                         (loss_operands){.x = &in[NT_LOSS_SAVED_X],
                                         .targets = &in[NT_LOSS_SAVED_TARGETS],
                                         .dloss = &in[NT_LOSS_DLOSS],
                                         .loss = both ? &out[1] : NULL,
                                         .statistics = both ? NULL : &in[NT_LOSS_SAVED_STATISTICS],
                                         .dx = &out[0]});
}

const nt_kernel nt_cuda_softmax = {.run = softmax};
const nt_kernel nt_cuda_softmax_backward = {.run = softmax_backward};
const nt_kernel nt_cuda_softmax_columns = {.run = softmax_columns};
const nt_kernel nt_cuda_softmax_columns_backward = {.run = softmax_columns};
const nt_kernel nt_cuda_cross_entropy = {.run = cross_entropy};
const nt_kernel nt_cuda_cross_entropy_backward = {.run = cross_entropy_backward};

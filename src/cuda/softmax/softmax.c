/* Launches softmax and cross-entropy. */
#include "dispatch/attrs/softmax.h"
#include "cuda/pointwise/stage.h"
#include "cuda/runtime/row_reader.h"
#include "cuda/softmax/softmax.cu"
#include "cuda/softmax/softmax_columns.cu"

enum { SHORT_ROW = 128, MOST_ARRAYS = 3 };

static bool aligned_alike(const nt_array *a, const nt_array *b) {
    return nt_misalignment(a->data) == nt_misalignment(b->data);
}

typedef struct {
    nt_cuda_stage prologue, epilogue;
    int vector; /* that rows of this width are best read in */
} stages;

/* Most of a short row that is not made of whole packets would be strays. */
static stages stages_of(const nt_call *call) {
    const int64_t width = nt_row_shape_of(call->out).width;
    stages s = {.vector = nt_packet_elements(call->out->dtype)};
    if (width <= SHORT_ROW && width % s.vector != 0) s.vector = 1;
    nt_prepare_prologue(&s.prologue, &call->prologue, call->in);
    nt_prepare_epilogue(&s.epilogue, &call->epilogue, call->out);
    return s;
}

static nt_fit softmax_fit(const nt_call *call) {
    const stages s = stages_of(call);
    return nt_worse_fit(nt_fit_of_stage(&s.prologue, s.vector, MOST_ARRAYS - call->in_count + 1),
                        nt_fit_of_stage(&s.epilogue, s.vector, MOST_ARRAYS));
}

static void softmax(const nt_call *call) {
    const nt_softmax_attrs *attrs = call->attrs;
    const nt_array *last = &call->in[call->in_count - 1], *out = call->out;
    const stages s = stages_of(call);
    const bool has_packets = s.vector > 1 &&
                             nt_min64(s.prologue.vector, s.epilogue.vector) >= s.vector &&
                             !nt_misalignment(last->data);
    const nt_row_reader how = nt_reader_for(out, has_packets, call->in_count);
    nt_softmax_arguments args = {
        nt_row_shape_of(out), {call->in->data, last->data}, s.prologue.args, s.epilogue.args};
    const nt_cuda_grid grid = nt_reader_grid(call, how, &args.shape);
    const nt_defines defines =
        NT_DEFINES({"DTYPE", out->dtype}, {"VECTOR", how.vector}, {"BATCH", how.batch},
                   {"LOG", attrs->log}, {"BACKWARD", call->in_count == 2});
    nt_cuda_launch_dependent(call,
                             nt_cuda_staged_kernel(call, "softmax/softmax.cu", "softmax", defines,
                                                   &s.prologue, &s.epilogue),
                             grid, &args, sizeof args);
}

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

const nt_kernel nt_cuda_softmax = {.run = softmax, .fit = softmax_fit};
const nt_kernel nt_cuda_softmax_backward = {.run = softmax, .fit = softmax_fit};
const nt_kernel nt_cuda_softmax_columns = {.run = softmax_columns};
const nt_kernel nt_cuda_softmax_columns_backward = {.run = softmax_columns};
const nt_kernel nt_cuda_cross_entropy = {.run = cross_entropy};
const nt_kernel nt_cuda_cross_entropy_backward = {.run = cross_entropy_backward};

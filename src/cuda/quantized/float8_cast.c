/* Launches float8_cast.cu. */
#include "base/compiler.h"
#include "cuda/runtime/launch.h"
#include "dispatch/attrs/matmul.h"

#include "cuda/quantized/float8_cast.cu"

#define MAX_PEAKS 1024
#define VALUES_A_BLOCK (32 * NT_FLOAT8_PEAK_THREADS) /* or more, when the peaks are found */

static size_t peak_bytes(const nt_call *call) {
    (void)call;
    return MAX_PEAKS * sizeof(uint32_t);
}

static void float8_cast(const nt_call *call) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_array *x = call->in, *straight = &call->out[NT_FLOAT8_STRAIGHT],
                   *turned = &call->out[NT_FLOAT8_TURNED];
    const nt_dtype dtype = nt_array_present(straight) ? straight->dtype : turned->dtype;
    const int64_t rows = x->shape[0], columns = x->shape[1];
    const int64_t peaks = nt_min64(nt_ceil_div(rows * columns, VALUES_A_BLOCK),
                                   nt_min64(2 * device->processors, MAX_PEAKS));
    const nt_float8_cast_args args = {.x = x->data,
                                      .rows = rows,
                                      .columns = columns,
                                      .straight = straight->data,
                                      .turned = turned->data,
                                      .straight_pitch = nt_round_up(columns, NT_FLOAT8_RUN),
                                      .turned_pitch = nt_round_up(rows, NT_FLOAT8_RUN),
                                      .scale = call->out[NT_FLOAT8_SCALE].data,
                                      .peaks = call->workspace,
                                      .peak_count = (uint32_t)peaks,
                                      .column_tiles =
                                          (uint32_t)nt_ceil_div(columns, NT_FLOAT8_CAST_TILE),
                                      .largest = nt_float8_largest(dtype)};
    const nt_defines defines =
        NT_DEFINES({"DTYPE", x->dtype}, {"RESULT_DTYPE", dtype},
                   {"ALIGNED", (uintptr_t)x->data % 16 == 0 && columns % 8 == 0});
    nt_cuda_launch(call, nt_cuda_kernel(call, "quantized/float8_cast.cu", "float8_peaks", defines),
                   (nt_cuda_grid){.blocks = {peaks},
                                  .threads = {NT_FLOAT8_PEAK_THREADS},
                                  .is_dependent = true},
                   &args, sizeof args);
    const int64_t tiles = nt_ceil_div(rows, NT_FLOAT8_CAST_TILE) * args.column_tiles;
    nt_cuda_launch(call, nt_cuda_kernel(call, "quantized/float8_cast.cu", "float8_cast", defines),
                   (nt_cuda_grid){.blocks = {tiles}, .threads = {256}, .is_dependent = true}, &args,
                   sizeof args);
}

const nt_kernel nt_cuda_float8_cast = {.run = float8_cast, .workspace_bytes = peak_bytes};

/* Launches the passes of a Fourier transform. */
#include "dispatch/attrs/fft.h"

#include "base/compiler.h"
#include "cuda/fft/fft.cu"
#include "cuda/runtime/launch.h"

static int64_t length_of(const nt_call *call) {
    return ((const nt_fft_attrs *)call->attrs)->length;
}

static int64_t values_of(const nt_call *call) {
    return call->out->shape[0] * length_of(call) * call->out->shape[2];
}

/* Passes alternate between two buffers, and the last writes to neither. */
static size_t workspace_bytes(const nt_call *call) {
    int passes = 0;
    for (int64_t left = length_of(call); left > 1; passes++)
        left /= nt_fft_radix(left, NT_FFT_LARGEST_RADIX);
    return (size_t)(nt_min64(nt_max64(passes - 1, 0), 2) * values_of(call)) * 2 * sizeof(float);
}

static nt_fft_side side_of(const nt_call *call, bool is_result) {
    const nt_fft_attrs *attrs = call->attrs;
    const nt_array *array = is_result ? call->out : call->in;
    return (nt_fft_side){.data = array->data,
                         .count = array->shape[1],
                         .scale = is_result ? (float)attrs->scale : 1.0F,
                         .is_complex = array->dtype == NT_COMPLEX64,
                         .swapped = attrs->inverse,
                         .doubles = attrs->doubles && is_result != attrs->inverse};
}

static nt_fft_side buffer_after(const nt_call *call, int64_t pass) {
    return (nt_fft_side){.data = (float *)call->workspace + pass % 2 * 2 * values_of(call),
                         .count = length_of(call),
                         .scale = 1.0F,
                         .is_complex = true};
}

static void run(const nt_call *call) {
    const int64_t length = length_of(call);
    nt_fft_arguments args = {
        .to = side_of(call, false), .length = length, .inner = nt_divisor_of(call->out->shape[2])};
    for (int64_t pass = 0, done = 1; pass == 0 || done < length; pass++) {
        const int radix = nt_fft_radix(length / done, NT_FFT_LARGEST_RADIX);
        args.from = args.to;
        args.to = done * radix == length ? side_of(call, true) : buffer_after(call, pass);
        args.threads = values_of(call) / radix;
        args.butterflies = nt_divisor_of(length / radix);
        args.done = nt_divisor_of(done);
        const nt_cuda_grid grid = {.blocks = {nt_ceil_div(args.threads, NT_FFT_THREADS)},
                                   .threads = {NT_FFT_THREADS}};
        nt_cuda_launch(call,
                       nt_cuda_kernel(call, "fft/fft.cu", "fft_pass",
                                      NT_DEFINES({"RADIX", radix},
                                                 {"WIDE_OFFSETS", args.threads > INT32_MAX})),
                       grid, &args, sizeof args);
        done *= radix;
    }
}

const nt_kernel nt_cuda_fft = {.run = run, .workspace_bytes = workspace_bytes};

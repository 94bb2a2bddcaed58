/* Launches the passes of a Fourier transform, or cuFFT where autotuning finds that faster. */
#include "dispatch/attrs/fft.h"

#include <math.h>

#include "base/compiler.h"
#include "cuda/fft/cufft.h"
#include "cuda/fft/fft.cu"
#include "cuda/runtime/autotune.h"

enum { LEAST_BUTTERFLIES = 4 }; /* of a block whose accesses run across them: a sector of memory */

/* How much work the process, and a class of shapes, must have done to repay loading cuFFT. */
#define PROCESS_CLOCKS 1e9
#define CLASS_CLOCKS 2e7
#define CLOCKS_PER_VALUE 0.01

static int64_t length_of(const nt_call *call) {
    return ((const nt_fft_attrs *)call->attrs)->length;
}

static int64_t values_of(const nt_call *call) {
    return call->out->shape[0] * length_of(call) * call->out->shape[2];
}

static nt_dtype part_dtype(const nt_call *call) { return nt_real_dtype(call->out->dtype); }
static int tile_of(const nt_call *call) { return NT_FFT_TILE(nt_dtype_size(part_dtype(call))); }

static size_t buffer_bytes(const nt_call *call) {
    return (size_t)values_of(call) * 2 * nt_dtype_size(part_dtype(call));
}

/* Whether the call is the forward transform of whole real lines, each of which fits in a tile as
 * pairs. Those take half the work. */
static bool is_paired(const nt_call *call) {
    const nt_array *in = call->in, *out = call->out;
    const int64_t length = length_of(call);
    return in->dtype == part_dtype(call) && out->dtype != in->dtype &&
           !((const nt_fft_attrs *)call->attrs)->inverse && in->shape[2] == 1 &&
           in->shape[1] == length && out->shape[1] == length / 2 + 1 && length % 2 == 0 &&
           length / 2 <= tile_of(call) && (uintptr_t)in->data % nt_dtype_size(out->dtype) == 0;
}

/* The factor of `left` that the next pass takes. */
static int radix_for(const nt_call *call, int64_t left) {
    if (call->out->shape[2] == 1 && length_of(call) <= tile_of(call)) return (int)left;
    int radix = 1;
    for (int factor = NT_FFT_LARGEST_PRIME; factor > 1; factor--)
        while (left / radix % factor == 0 && radix * factor <= tile_of(call) / LEAST_BUTTERFLIES)
            radix *= factor;
    return radix;
}

/* Passes alternate between two buffers, and the last writes to neither. */
static size_t workspace_bytes(const nt_call *call) {
    int passes = 0;
    for (int64_t left = length_of(call); left > 1; passes++) left /= radix_for(call, left);
    return (size_t)nt_min64(nt_max64(passes - 1, 0), 2) * buffer_bytes(call);
}

static nt_fft_side side_of(const nt_call *call, bool is_result) {
    const nt_fft_attrs *attrs = call->attrs;
    const nt_array *array = is_result ? call->out : call->in;
    return (nt_fft_side){.data = array->data,
                         .count = array->shape[1],
                         .scale = is_result ? attrs->scale : 1,
                         .is_complex = array->dtype != part_dtype(call),
                         .swapped = attrs->inverse,
                         .doubles = attrs->doubles && is_result != attrs->inverse};
}

static nt_fft_side buffer_after(const nt_call *call, int64_t pass) {
    return (nt_fft_side){.data = (char *)call->workspace + (size_t)(pass % 2) * buffer_bytes(call),
                         .count = length_of(call),
                         .scale = 1,
                         .is_complex = true};
}

static void launch(const nt_call *call, const char *entry, int radix, int64_t blocks,
                   const void *args, size_t bytes) {
    const nt_defines defines =
        NT_DEFINES({"DTYPE", part_dtype(call)}, {"RADIX", radix}, {"PAIRED", is_paired(call)},
                   {"WIDE_OFFSETS", values_of(call) / radix > INT32_MAX - NT_FFT_THREADS});
    nt_cuda_launch(call, nt_cuda_kernel(call, "fft/fft.cu", entry, defines),
                   (nt_cuda_grid){.blocks = {blocks}, .threads = {NT_FFT_THREADS}}, args, bytes);
}

static void run_passes(const nt_call *call) {
    const int64_t parts = is_paired(call) ? 2 : 1, length = length_of(call) / parts;
    nt_fft_arguments args = {
        .to = side_of(call, false), .length = length, .inner = nt_divisor_of(call->out->shape[2])};
    if (parts == 2) args.to.is_complex = true, args.to.count = length;
    for (int64_t pass = 0, done = 1; pass == 0 || done < length; pass++) {
        const int radix = parts == 2 ? (int)length : radix_for(call, length / done);
        args.from = args.to;
        args.to = done * radix == length ? side_of(call, true) : buffer_after(call, pass);
        args.all_butterflies = values_of(call) / parts / radix;
        args.butterflies = nt_divisor_of(length / radix);
        args.done = nt_divisor_of(done);
        launch(call, "fft_pass", radix,
               nt_ceil_div(args.all_butterflies, NT_FFT_BUTTERFLIES(tile_of(call), radix)), &args,
               sizeof args);
        done *= radix;
    }
}

static bool run_candidate(const void *context, int candidate) {
    const nt_call *call = context;
    if (candidate == 0) {
        run_passes(call);
        return true;
    }
    if (!nt_cufft_run(call, workspace_bytes(call))) return false;
    const nt_fft_side all = {.data = call->out->data,
                             .count = nt_array_count(call->out),
                             .scale = ((const nt_fft_attrs *)call->attrs)->scale};
    if (all.scale != 1)
        launch(call, "fft_scale", 1, nt_ceil_div(all.count, NT_FFT_THREADS), &all, sizeof all);
    return true;
}

static void run(const nt_call *call) {
    if (!nt_cufft_takes(call)) {
        run_passes(call);
        return;
    }
    const int64_t key[] = {length_of(call), ilogb((double)call->out->shape[0]), call->in->dtype,
                           ((const nt_fft_attrs *)call->attrs)->scale == 1};
    const nt_tunable tunable = {.call = call,
                                .key = key,
                                .key_bytes = sizeof key,
                                .candidates = {{"stockham", NULL}, {"cufft", nt_cufft_load}},
                                .count = 2,
                                .clocks = CLOCKS_PER_VALUE * (double)values_of(call),
                                .process_clocks = PROCESS_CLOCKS,
                                .class_clocks = CLASS_CLOCKS,
                                .run = run_candidate,
                                .context = call};
    if (!nt_autotune_run(&tunable)) run_passes(call);
}

const nt_kernel nt_cuda_fft = {.run = run, .workspace_bytes = workspace_bytes};

/* What the launchers of convolutions share. */
#include "base/compiler.h"
#include "cuda/conv/conv.h"
#include "cuda/reduce/reduce.h"

/* Beyond this many waves, more splits no longer even out the last. */
#define MOST_WAVES 4

nt_cuda_function *nt_conv_kernel(const nt_conv_job *job, const char *file, const char *entry,
                                 nt_defines defines) {
    return nt_cuda_staged_kernel(job->call, file, entry, defines, NULL, &job->epilogue);
}

int nt_conv_splits(int64_t tiles, int64_t steps, int64_t resident, int overhead) {
    int64_t best = 1, least = nt_ceil_div(tiles, resident) * (steps + overhead);
    for (int waves = 1; waves <= MOST_WAVES; waves++) {
        /* A split is at least as long as its overhead. */
        const int64_t splits = nt_min64(waves * resident / tiles, steps / overhead);
        if (splits < 2) continue;
        const int64_t time = waves * (nt_ceil_div(steps, splits) + overhead);
        if (time < least) best = splits;
        least = nt_min64(least, time);
    }
    return (int)best;
}

static int64_t weight_count(const nt_conv *conv) {
    return (int64_t)conv->shape.groups * conv->shape.filters * conv->taps * conv->shape.channels;
}

size_t nt_conv_partial_bytes(const nt_conv *conv, int splits) {
    return (size_t)(splits * weight_count(conv)) *
           nt_dtype_size(nt_compute_dtype(conv->shape.dtype));
}

void nt_conv_sum_partials(const nt_conv_job *job, int splits) {
    nt_cuda_sum_workspace(job->call, splits, nt_compute_dtype(job->conv.shape.dtype));
}

int nt_conv_tap_period(const nt_conv_axis *axis) {
    int divisor = axis->stride;
    for (int rest = axis->dilation; rest != 0;) {
        const int next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return axis->stride / divisor;
}

nt_conv_reach nt_conv_reach_of(const nt_conv_axis *axis, int tap) {
    const int offset = tap * axis->dilation - axis->padding;
    const int remainder = (offset % axis->stride + axis->stride) % axis->stride;
    return (nt_conv_reach){(offset - remainder) / axis->stride, remainder};
}

/* The arguments of conv_gather.cu, conv_thin.cu and conv_depthwise.cu. This file is C and CUDA.
 *
 * The forward pass reads a window of x for each pixel of y. The transposed pass does the same with
 * the roles exchanged, one "phase" at a time: the pixels of x with one remainder by the stride,
 * which all meet the same taps. So no kernel multiplies by the zeros that a stride would insert. */
#ifndef NT_CUDA_CONV_CONV_ARGS_H
#define NT_CUDA_CONV_CONV_ARGS_H

#include "cuda/device/stage_args.h"

enum {
    NT_CONV_PHASES = 4, /* of one launch */
    NT_THIN_TERMS = 32,
    NT_THIN_THREADS = 256,
    NT_THIN_BLOCKS = 2, /* of an SM */
    NT_DEPTHWISE_THREADS = 256,
    NT_DEPTHWISE_BLOCKS = 4, /* of an SM, in the weight's gradient */
    NT_DEPTHWISE_PIXELS = 4, /* of a thread */
    NT_DEPTHWISE_TAPS = 3    /* of a thread, in the weight's gradient */
};

/* The positions first, first + step, ... along an axis of `size`. */
typedef struct {
    int first, step, size;
} nt_conv_progression;

/* A phase along one axis. Its pixel j and tap u read the source at position
 * source.first + j source.step + u source_tap_step. */
typedef struct {
    nt_divisor pixels, taps;
    nt_conv_progression out, source, weight;
    int source_tap_step;
} nt_conv_walk;

typedef struct {
    nt_conv_walk axes[3]; /* the fastest first */
    int pixels, taps;     /* in all, with the batch; `taps` may be 0 */
} nt_conv_phase;

/* For the weight's gradient, the phase is the forward one, `other` is y, and `out` takes wide
 * partial sums, [splits, groups * filters, taps, channels]. Otherwise `other` is w, and the result
 * leaves through the epilogue. */
typedef struct {
    const void *source, *other, *bias;
    void *out;
    nt_divisor source_channels; /* of a group, like the next */
    int out_channels, groups, taps;
    int split_pixels;
    nt_divisor column_tiles, row_tiles;
    nt_conv_phase phases[NT_CONV_PHASES];
    nt_stage_args epilogue;
} nt_conv_arguments;

#endif

/* How the CPU cuts a convolution into blocks. The cut depends on the shape alone. */
#ifndef NT_CPU_CONV_H
#define NT_CPU_CONV_H

#include "cpu/variant.h"
#include "dispatch/attrs/conv.h"

typedef struct {
    bool depthwise;                /* with one filter a group; it then counts as one wide group */
    int groups, channels, filters; /* the last two of a group */
    int64_t terms, weights;        /* of a window, and of all of w */
    int pixels;                    /* of a block */
    int images;                    /* that the transposed pass takes together */
    int splits;                    /* of the pixels, in the weight's gradient */
} nt_conv_blocks;

nt_conv_blocks nt_conv_blocks_of(const nt_conv *conv);

typedef void nt_conv_function(const nt_conv *conv, void *workspace);
NT_DECLARE_VARIANTS(nt_conv_function, nt_cpu_convolve);
/* The depthwise forward pass, for groups that fill a vector. The workspace has the weights, as
 * [taps, groups]. */
NT_DECLARE_VARIANTS(nt_conv_function, nt_cpu_depthwise);

#endif

#include "cpu/conv.h"

#include "base/compiler.h"

enum {
    CACHED_TERMS = 1 << 16,    /* of a block, so that it stays in the second-level cache */
    DEPTHWISE_TERMS = 1 << 12, /* the same for the first level */
    LEAST_PIXELS = 192,        /* a product packs its weights for each block, which these repay */
    MOST_PIXELS = 768,
    MOST_TERMS = 1 << 22,
    MOST_SPLITS = 32,
    LEAST_SPLITS = 8, /* fewer would leave threads idle, which one split's large products do not */
    MOST_PARTIAL_WEIGHTS = 1 << 23
};

static int pixels_of_block(const nt_conv_blocks *blocks) {
    if (blocks->depthwise) return (int)nt_ceil_div(DEPTHWISE_TERMS, blocks->terms);
    const int64_t pixels =
        nt_min64(MOST_PIXELS, nt_max64(LEAST_PIXELS, CACHED_TERMS / blocks->terms));
    return (int)nt_min64(pixels, nt_ceil_div(MOST_TERMS, blocks->terms));
}

/* A last block of a few pixels would pack all the weights again, so the others share them. */
static int evened(int pixels, int total) {
    return (int)nt_ceil_div(total, nt_max64(1, ((int64_t)total + pixels / 2) / pixels));
}

nt_conv_blocks nt_conv_blocks_of(const nt_conv *conv) {
    const nt_conv_shape *shape = &conv->shape;
    nt_conv_blocks blocks = {
        .groups = shape->groups, .channels = shape->channels, .filters = shape->filters};
    if (nt_conv_is_depthwise(shape) && shape->filters == 1)
        blocks = (nt_conv_blocks){
            .depthwise = true, .groups = 1, .channels = shape->groups, .filters = shape->groups};
    blocks.terms = (int64_t)conv->taps * blocks.channels;
    blocks.weights = (int64_t)shape->groups * shape->filters * conv->taps * shape->channels;
    blocks.pixels = evened(pixels_of_block(&blocks), conv->y_pixels);
    blocks.images = (int)nt_max64(1, blocks.pixels / (conv->y_pixels / shape->batch));
    const int64_t affordable = MOST_PARTIAL_WEIGHTS / blocks.weights;
    blocks.splits = affordable < LEAST_SPLITS ? 1
                                              : (int)nt_min64(nt_min64(MOST_SPLITS, affordable),
                                                              conv->y_pixels / blocks.pixels);
    return blocks;
}

static void convolve(const nt_call *call) {
    const nt_conv conv = nt_conv_of(call);
    NT_FLOAT_VARIANT(nt_cpu_convolve, conv.shape.dtype)(&conv, call->workspace);
}

/* The partial sums of a gradient, or transposed depthwise weights. */
static size_t workspace_bytes(const nt_call *call) {
    const nt_conv conv = nt_conv_of(call);
    const nt_conv_blocks blocks = nt_conv_blocks_of(&conv);
    const int copies = conv.shape.pass == NT_CONV_WEIGHT ? blocks.splits : blocks.depthwise;
    return (size_t)(copies * blocks.weights) * nt_dtype_size(conv.shape.dtype);
}

const nt_kernel nt_cpu_conv = {.run = convolve, .workspace_bytes = workspace_bytes};

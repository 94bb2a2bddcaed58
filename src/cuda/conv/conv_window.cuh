// Where a pixel and a tap of a phase lie in the source, the output and the weight.
// Defines: PASS, an nt_conv_pass; AXES, how many of a phase's axes are in use.
#pragma once

#include "cuda/conv/conv_args.h"
#include "cuda/conv/conv_epilogue.cuh"
#include "cuda/device/ptx_dependent_launch.cuh"

// Macros, so that the preprocessor can choose a kernel.
#define IS_TRANSPOSED (PASS == 1)
#define IS_WEIGHT_GRADIENT (PASS == 2)

// A position in the source, or a distance, both as coordinates and as a count of pixels. The count
// wraps, and means something only for a position inside.
struct window_offset {
    int along[AXES];
    uint32_t pixels = 0;

    // Sizes are at most 2^30, so nothing that this is added to comes back inside.
    NT_DEVICE void move_outside() { along[0] = -(1 << 30); }

    NT_DEVICE window_offset operator+(const window_offset &other) const {
        window_offset sum;
        sum.pixels = pixels + other.pixels;
#pragma unroll
        for (int a = 0; a < AXES; a++) sum.along[a] = (uint32_t)along[a] + (uint32_t)other.along[a];
        return sum;
    }

    NT_DEVICE bool is_inside(const nt_conv_phase &phase) const {
        bool inside = true;
#pragma unroll
        for (int a = 0; a < AXES; a++)
            inside &= (uint32_t)along[a] < (uint32_t)phase.axes[a].source.size;
        return inside;
    }
};

// The flat position in an array of the index'th pixel or tap of a phase, as its members `count` and
// `positions` describe them. What is left of the index is the image.
template <nt_divisor nt_conv_walk::*count, nt_conv_progression nt_conv_walk::*positions>
NT_DEVICE window_offset locate(const nt_conv_phase &phase, uint32_t index) {
    window_offset at;
    uint32_t stride = 1;
#pragma unroll
    for (int a = 0; a < AXES; a++) {
        const nt_conv_progression &line = phase.axes[a].*positions;
        at.along[a] = line.first + take_coordinate(index, phase.axes[a].*count) * line.step;
        at.pixels += at.along[a] * stride;
        stride *= line.size;
    }
    at.pixels += index * stride;
    return at;
}

NT_DEVICE window_offset window_of_pixel(const nt_conv_phase &phase, uint32_t pixel) {
    window_offset at = locate<&nt_conv_walk::pixels, &nt_conv_walk::source>(phase, pixel);
    if (pixel >= (uint32_t)phase.pixels) at.move_outside();
    return at;
}

NT_DEVICE window_offset offset_of_tap(const nt_conv_phase &phase, uint32_t tap) {
    window_offset offset;
    uint32_t stride = 1, index = tap;
#pragma unroll
    for (int a = 0; a < AXES; a++) {
        offset.along[a] =
            take_coordinate(index, phase.axes[a].taps) * phase.axes[a].source_tap_step;
        offset.pixels += offset.along[a] * stride;
        stride *= phase.axes[a].source.size;
    }
    if (tap >= (uint32_t)phase.taps) offset.move_outside();
    return offset;
}

NT_DEVICE uint32_t pixel_in_output(const nt_conv_phase &phase, uint32_t pixel) {
    return IS_TRANSPOSED ? locate<&nt_conv_walk::pixels, &nt_conv_walk::out>(phase, pixel).pixels
                         : pixel;
}

NT_DEVICE uint32_t tap_in_weight(const nt_conv_phase &phase, uint32_t tap) {
    return IS_TRANSPOSED ? locate<&nt_conv_walk::taps, &nt_conv_walk::weight>(phase, tap).pixels
                         : tap;
}

NT_DEVICE const nt_conv_phase &phase_of_block(const nt_conv_arguments &args) {
    return args.phases[IS_TRANSPOSED ? blockIdx.y : 0];
}

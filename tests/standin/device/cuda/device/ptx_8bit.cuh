// The host's twin of src/cuda/device/ptx_8bit.cuh, for a GPU with no float8 products.
#pragma once

// Every int8 is a float16, and a sum of 32 of their products is exact in a float.
inline void mma_int8(uint32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    float sums[4] = {};
    for (int shift = 0; shift < 32; shift += 16) {
        const auto pair = [shift](uint32_t word) {
            return pack_float16((int8_t)(word >> shift), (int8_t)(word >> shift >> 8));
        };
        mma_float16(sums, {pair(a[0]), pair(a[1]), pair(a[2]), pair(a[3])}, pair(b0), pair(b1));
    }
    for (int i = 0; i < 4; i++) c[i] += (uint32_t)(int32_t)sums[i];
}

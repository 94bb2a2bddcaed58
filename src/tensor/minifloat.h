/* Floats of 8 and 6 bits, as codes. This file is C and CUDA, so both devices give the same bits.
 * Rounding is to nearest even. The code has no branches that keep a loop from vectorising. */
#ifndef NT_TENSOR_MINIFLOAT_H
#define NT_TENSOR_MINIFLOAT_H

#ifdef __CUDA_ARCH__
#define NT_MINIFLOAT NT_DEVICE
#define nt_bits_of_float __float_as_uint
#define nt_float_of_bits __uint_as_float
#else
#define NT_MINIFLOAT static inline
#include "tensor/half.h"
#endif

/* The value of a code with no sign, in a format that has subnormals and no special codes. */
NT_MINIFLOAT float nt_minifloat_magnitude(uint32_t code, int exponent_bits, int fraction_bits) {
    const uint32_t rebias = (128U - (1U << (exponent_bits - 1))) << 23;
    const float normal = nt_float_of_bits((code << (23 - fraction_bits)) + rebias);
    const float least = nt_float_of_bits(rebias + (1U << 23) - ((uint32_t)fraction_bits << 23));
    return code >> fraction_bits ? normal : (float)(int32_t)code * least;
}

/* The code nearest to |value|, and at most `limit`, which NaN gets too. */
NT_MINIFLOAT uint32_t nt_minifloat_code(float value, int exponent_bits, int fraction_bits,
                                        uint32_t limit) {
    const uint32_t magnitude = nt_bits_of_float(value) & 0x7fffffffU;
    const uint32_t rebias = (128U - (1U << (exponent_bits - 1))) << 23;
    const int dropped = 23 - fraction_bits;
    /* The last place of this float is the least subnormal, so adding it rounds as one must. */
    const uint32_t anchor = rebias + ((uint32_t)(dropped + 1) << 23);
    const uint32_t subnormal =
        nt_bits_of_float(nt_float_of_bits(magnitude) + nt_float_of_bits(anchor)) - anchor;
    const uint32_t half = (1U << (dropped - 1)) - 1U + (magnitude >> dropped & 1U);
    const uint32_t code =
        magnitude < rebias + (1U << 23) ? subnormal : (magnitude - rebias + half) >> dropped;
    return code < limit ? code : limit;
}

NT_MINIFLOAT float nt_with_sign_bit(float magnitude, uint32_t sign) {
    return nt_float_of_bits(nt_bits_of_float(magnitude) | sign << 31);
}

NT_MINIFLOAT float nt_widen_float8_e4m3fn(uint8_t bits) {
    const uint32_t code = bits & 0x7fU;
    const float finite = nt_minifloat_magnitude(code, 4, 3);
    return nt_with_sign_bit(code == 0x7fU ? nt_float_of_bits(0x7fc00000U) : finite, bits >> 7);
}

NT_MINIFLOAT float nt_widen_float8_e5m2(uint8_t bits) {
    const uint32_t code = bits & 0x7fU;
    const float special = nt_float_of_bits(code == 0x7cU ? 0x7f800000U : 0x7fc00000U);
    return nt_with_sign_bit(code >= 0x7cU ? special : nt_minifloat_magnitude(code, 5, 2),
                            bits >> 7);
}

/* There is no infinity: what lies beyond 448 becomes 448. */
NT_MINIFLOAT uint8_t nt_round_to_float8_e4m3fn(float value) {
    const uint32_t sign = nt_bits_of_float(value) >> 24 & 0x80U;
    return (uint8_t)(value != value ? 0x7fU : sign | nt_minifloat_code(value, 4, 3, 0x7eU));
}

NT_MINIFLOAT uint8_t nt_round_to_float8_e5m2(float value) {
    const uint32_t sign = nt_bits_of_float(value) >> 24 & 0x80U;
    return (uint8_t)(value != value ? 0x7fU : sign | nt_minifloat_code(value, 5, 2, 0x7cU));
}

/* FP6 has 3 or 2 bits of exponent, and neither infinity nor NaN. */
NT_MINIFLOAT float nt_widen_float6(uint32_t bits, int exponent_bits) {
    return nt_with_sign_bit(nt_minifloat_magnitude(bits & 0x1fU, exponent_bits, 5 - exponent_bits),
                            bits >> 5 & 1U);
}

NT_MINIFLOAT uint32_t nt_round_to_float6(float value, int exponent_bits) {
    return (nt_bits_of_float(value) >> 26 & 0x20U) |
           nt_minifloat_code(value, exponent_bits, 5 - exponent_bits, 0x1fU);
}

#endif

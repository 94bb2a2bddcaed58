/* float16 and bfloat16 as bits, on the host. Rounding is to nearest even. The code has no branches
 * that keep a loop from vectorising. */
#ifndef NT_TENSOR_HALF_H
#define NT_TENSOR_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t nt_bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float nt_float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float nt_widen_bfloat16(uint16_t bits) {
    return nt_float_of_bits((uint32_t)bits << 16);
}

static inline uint16_t nt_round_to_bfloat16(float value) {
    const uint32_t bits = nt_bits_of_float(value);
    const uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    return (uint16_t)((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded);
}

static inline float nt_widen_float16(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7fffU, sign = (uint32_t)(bits & 0x8000U) << 16;
    const uint32_t normal = (magnitude << 13) + (112U << 23); /* the biases are 15 and 127 */
    const uint32_t subnormal = nt_bits_of_float((float)(int32_t)magnitude * 0x1p-24F);
    const uint32_t finite = magnitude < 0x400U ? subnormal : normal;
    return nt_float_of_bits(sign | (magnitude >= 0x7c00U ? normal | 0x7f800000U : finite));
}

static inline uint16_t nt_round_to_float16(float value) {
    const uint32_t bits = nt_bits_of_float(value), magnitude = bits & 0x7fffffffU;
    /* Beside 0.5, a float's last place is 2^-24, so the addition rounds as a subnormal must. */
    const uint32_t subnormal = nt_bits_of_float(nt_float_of_bits(magnitude) + 0.5F) - 0x3f000000U;
    const uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    const uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;
    const uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    return (uint16_t)(((bits >> 16) & 0x8000U) | (magnitude >= (143U << 23) ? special : finite));
}

#endif

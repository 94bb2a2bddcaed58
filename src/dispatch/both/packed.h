/* Runs of 32 packed codes, which fill as many 32-bit words as a code has bits. Code i starts at bit
 * i * bits. This file is C and CUDA. Call its functions with a constant format. */
#ifndef NT_DISPATCH_BOTH_PACKED_H
#define NT_DISPATCH_BOTH_PACKED_H

#include "tensor/minifloat.h"

#define NT_RUN_CODES 32
#define NT_MAX_RUN_WORDS 8

/* nt_packed_format, which kernels cannot include. */
enum { NT_CODES_INT8 = 1, NT_CODES_INT4, NT_CODES_FP6_E3M2, NT_CODES_FP6_E2M3, NT_CODES_FP8 };

#define NT_CODE_BITS(format) \
    ((format) == NT_CODES_INT8 || (format) == NT_CODES_FP8 ? 8 : (format) == NT_CODES_INT4 ? 4 : 6)
#define NT_CODE_EXPONENT_BITS(format) \
    ((format) == NT_CODES_FP8 ? 4 : (format) == NT_CODES_FP6_E3M2 ? 3 : 2)

/* Bits above the code's own are ignored. */
NT_MINIFLOAT float nt_value_of_code(int format, uint32_t code) {
    const int bits = NT_CODE_BITS(format);
    if (format == NT_CODES_FP8)
        return nt_with_sign_bit(nt_minifloat_magnitude(code & 0x7fU, 4, 3), code >> 7 & 1U);
    if (bits == 6) return nt_widen_float6(code, NT_CODE_EXPONENT_BITS(format));
    return (float)((int32_t)(code << (32 - bits)) >> (32 - bits));
}

/* The nearest code, and 0 for NaN. */
NT_MINIFLOAT uint32_t nt_code_of_value(int format, float value) {
    const int bits = NT_CODE_BITS(format);
    const float number = value == value ? value : 0.0F, high = (float)((1 << (bits - 1)) - 1);
    if (format == NT_CODES_FP8) return nt_round_to_float8_e4m3fn(number);
    if (bits == 6) return nt_round_to_float6(number, NT_CODE_EXPONENT_BITS(format));
    const float within = number > high ? high : number < -high - 1 ? -high - 1 : number;
    /* Beside 1.5 * 2^23, a float's last place is 1. */
    return nt_bits_of_float(within + 12582912.0F) & ((1U << bits) - 1);
}

/* The value of code i of a run, before its scale. */
NT_MINIFLOAT float nt_value_in_run(int format, const uint32_t *words, int i) {
    const int bits = NT_CODE_BITS(format), word = i * bits / 32, shift = i * bits % 32;
    const uint32_t rest = shift + bits > 32 ? words[word + 1] << (32 - shift) : 0;
    return nt_value_of_code(format, words[word] >> shift | rest);
}

/* The words start as zeros. */
NT_MINIFLOAT void nt_put_in_run(int format, uint32_t *words, int i, uint32_t code) {
    const int bits = NT_CODE_BITS(format), word = i * bits / 32, shift = i * bits % 32;
    words[word] |= code << shift;
    if (shift + bits > 32) words[word + 1] |= code >> (32 - shift);
}

/* Run r of a row has scale r >> nt_group_shift. */
NT_MINIFLOAT int nt_group_shift(int64_t runs, int64_t groups) {
    int shift = 0;
    while ((runs - 1) >> shift >= groups) shift++;
    return shift;
}

#endif

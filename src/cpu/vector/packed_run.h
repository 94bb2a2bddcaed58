/* The values of a run of 32 codes, as vectors of float32. Call it with a constant format. */
#ifndef NT_CPU_VECTOR_PACKED_RUN_H
#define NT_CPU_VECTOR_PACKED_RUN_H

#include "cpu/vector/real.h"
#include "dispatch/both/packed.h"

enum { NT_RUN_VECTORS = NT_RUN_CODES / NT_LANES };

#if defined(NT_BUILDING_AVX512) || defined(NT_BUILDING_AVX2)
#include <immintrin.h>

typedef int32_t nt_int_vector NT_VECTOR_OF(NT_VECTOR_BYTES);

#ifdef NT_BUILDING_AVX512
#define NT_WIDEN_BYTES(from) _mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)(from)))
#define NT_PICK_BYTES(from, picks)                                                     \
    _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)(from))), \
                        (__m512i)(picks))
#define NT_LESSER _mm512_min_ps
#else
#define NT_WIDEN_BYTES(from) _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)(from)))
#define NT_PICK_BYTES(from, picks)                                                          \
    _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(from))), \
                        (__m256i)(picks))
#define NT_LESSER _mm256_min_ps
#endif

/* Codes from `first` on, each in the top bits of its lane. They lie in the run's first 16 bytes,
 * or in its last 16. */
static NT_ALWAYS_INLINE nt_int_vector nt_codes_on_top(int bits, const uint8_t *run, int first) {
    const int skipped = first < 16 ? 0 : 4 * bits - 16;
    nt_int_vector lanes = {0};
    NT_UNROLLED
    for (int i = 0; i < NT_LANES; i++) lanes[i] = i;
    const nt_int_vector start = (lanes + first) * bits - 8 * skipped, byte = start >> 3;
    const nt_int_vector picks = byte << 16 | (byte + 1) << 24;
    return (nt_int_vector)NT_PICK_BYTES(run + skipped, picks) << (16 - bits - (start & 7));
}

static NT_ALWAYS_INLINE real_vector nt_run_vector(int format, const uint8_t *run, int first) {
    const int bits = NT_CODE_BITS(format);
    if (format == NT_CODES_INT8)
        return NT_CONVERT_VECTOR((nt_int_vector)NT_WIDEN_BYTES(run + first), real_vector);
    const nt_int_vector top = bits == 8 ? (nt_int_vector)NT_WIDEN_BYTES(run + first) << 24
                                        : nt_codes_on_top(bits, run, first);
    if (bits == 4) return NT_CONVERT_VECTOR(top >> 28, real_vector);
    const int exponent = NT_CODE_EXPONENT_BITS(format), fraction = bits - 1 - exponent;
    const int32_t rebias = (128 - (1 << (exponent - 1))) << 23;
    const real_vector normal =
        (real_vector)((top >> (8 - exponent) & ((1 << (bits - 1)) - 1) << (23 - fraction)) +
                      rebias);
    /* For an exponent of 0 the second is the subnormal's value, and otherwise it is no less. */
    const real_vector magnitude =
        NT_LESSER(normal, normal * 2 - nt_float_of_bits((uint32_t)rebias + (1U << 23)));
    return (real_vector)((nt_int_vector)magnitude | (top & INT32_MIN));
}

static NT_ALWAYS_INLINE void nt_unpack_run(int format, const uint8_t *run, real_vector *values) {
    NT_UNROLLED
    for (int j = 0; j < NT_RUN_VECTORS; j++)
        values[j] = nt_run_vector(format, run, j * (int)NT_LANES);
}
#else
static NT_ALWAYS_INLINE void nt_unpack_run(int format, const uint8_t *run, real_vector *values) {
    const int bits = NT_CODE_BITS(format);
    uint8_t codes[NT_RUN_CODES];
    if (bits == 8) memcpy(codes, run, sizeof codes);
    for (int i = 0; bits == 4 && i < NT_RUN_CODES / 2; i++)
        codes[2 * i] = run[i], codes[2 * i + 1] = run[i] >> 4;
    for (int i = 0; bits == 6 && i < NT_RUN_CODES / 4; i++) {
        const int four = run[3 * i] | run[3 * i + 1] << 8 | run[3 * i + 2] << 16;
        for (int j = 0; j < 4; j++) codes[4 * i + j] = (uint8_t)(four >> 6 * j);
    }
    float floats[NT_RUN_CODES];
    NT_VECTOR_LOOP
    for (int i = 0; i < NT_RUN_CODES; i++) floats[i] = nt_value_of_code(format, codes[i]);
    memcpy(values, floats, sizeof floats);
}
#endif

#endif

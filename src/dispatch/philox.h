/* Random bits for both back ends: this file is C and CUDA. The generator is Philox4x32-10 (Salmon
 * and others, "Parallel random numbers: as easy as 1, 2, 3"). An op's seed is the key, and its
 * offset the upper half of the counter, so each op has 2^64 blocks of its own. */
#ifndef NT_DISPATCH_PHILOX_H
#define NT_DISPATCH_PHILOX_H

#ifdef __CUDACC_RTC__
#define NT_BOTH static __device__ __forceinline__
#else
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#define NT_BOTH static inline
#endif

typedef struct {
    uint32_t word[4];
} nt_philox_block;

NT_BOTH nt_philox_block nt_philox(uint64_t seed, uint64_t offset, uint64_t block) {
    uint32_t a = (uint32_t)block, b = (uint32_t)(block >> 32);
    uint32_t c = (uint32_t)offset, d = (uint32_t)(offset >> 32);
    uint32_t key_low = (uint32_t)seed, key_high = (uint32_t)(seed >> 32);
    for (int round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)a * 0xD2511F53U, second = (uint64_t)c * 0xCD9E8D57U;
        a = (uint32_t)(second >> 32) ^ b ^ key_low;
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ key_high;
        d = (uint32_t)first;
        key_low += 0x9E3779B9U;
        key_high += 0xBB67AE85U;
    }
    const nt_philox_block result = {{a, b, c, d}};
    return result;
}

/* Element i of a float32 or narrower tensor is lane i % 4 of block i / 4. Float64 and integer draws
 * take 64 bits: lane i % 2 of block i / 2. */
NT_BOTH uint64_t nt_philox_wide(nt_philox_block block, int lane) {
    return lane ? (uint64_t)block.word[3] << 32 | block.word[2]
                : (uint64_t)block.word[1] << 32 | block.word[0];
}

/* In [0, 1). A uniform value that rounds up to shift + scale in its dtype becomes shift. */
NT_BOTH float nt_unit_float(uint32_t bits) { return (float)(int32_t)(bits >> 8) * 0x1p-24F; }
NT_BOTH double nt_unit_double(uint64_t bits) { return (double)(int64_t)(bits >> 11) * 0x1p-53; }

/* Box and Muller: lanes 2j and 2j + 1 share their bits, and give the cosine and the sine. */
NT_BOTH void nt_normal_floats(uint32_t first, uint32_t second, float *pair) {
    const float radius = sqrtf(-2.0F * logf(1.0F - nt_unit_float(first)));
    const float angle = 6.2831853F * nt_unit_float(second) - 3.14159265F;
#ifdef __CUDACC_RTC__
    __sincosf(angle, &pair[1], &pair[0]); /* within 2^-21 for such an angle */
#else
    pair[0] = cosf(angle);
    pair[1] = sinf(angle);
#endif
    pair[0] *= radius;
    pair[1] *= radius;
}

NT_BOTH void nt_normal_doubles(nt_philox_block block, double *pair) {
    const double radius = sqrt(-2.0 * log(1.0 - nt_unit_double(nt_philox_wide(block, 0))));
    const double angle = 3.141592653589793 * (2.0 * nt_unit_double(nt_philox_wide(block, 1)) - 1.0);
    pair[0] = radius * cos(angle);
    pair[1] = radius * sin(angle);
}

/* Dropout takes 16 bits: element i is lane i % 8 of block i / 8. */
NT_BOTH bool nt_dropout_keeps(nt_philox_block block, int lane, uint32_t threshold) {
    return (block.word[lane / 2] >> (lane % 2 * 16) & 0xffffU) >= threshold;
}

/* Attention visits its scores in several layouts, where a Philox block for each few would cost more
 * than the softmax. So block `batch * heads + head` only keys a hash of query and key. */
NT_BOTH uint32_t nt_scramble(uint32_t x) {
    x = (x ^ x >> 16) * 0x85EBCA6BU;
    return (x ^ x >> 13) * 0xC2B2AE35U; /* the upper bits are the good ones */
}

NT_BOTH uint32_t nt_attention_query_key(nt_philox_block head, uint32_t query) {
    return nt_scramble(head.word[0] + query * 0x9E3779B9U) ^ head.word[1];
}

NT_BOTH bool nt_attention_keeps(uint32_t query_key, uint32_t key, uint32_t threshold) {
    return nt_scramble(query_key + key * 0x27D4EB2FU) >> 16 >= threshold;
}

#endif

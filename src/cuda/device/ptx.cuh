// Named wrappers for the inline PTX that every GPU from sm_75 on can run in some form. Only files
// named ptx*.cuh contain `asm`. A shared-memory address is the 32-bit form of shared_address().
#pragma once

NT_DEVICE float float_of_float16(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

NT_DEVICE uint16_t float16_of_float(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

NT_DEVICE uint32_t pack_float16(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return (uint32_t)float16_of_float(high) << 16 | float16_of_float(low);
#endif
}

NT_DEVICE uint32_t pack_bfloat16(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    const auto rounded = [](float value) {
        const uint32_t bits = __float_as_uint(value);
        return value != value ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
    };
    return rounded(high) << 16 | rounded(low);
#endif
}

#if __CUDA_ARCH__ >= 890
// These saturate to the largest finite value. NaN becomes 0x7f.
NT_DEVICE uint16_t pack_e4m3(float low, float high) {
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

NT_DEVICE uint16_t pack_e5m2(float low, float high) {
    uint16_t pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif

// a * b + c in each half, rounded once. Subnormals count.
NT_DEVICE uint32_t fma_float16_pairs(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

#if __CUDA_ARCH__ >= 800
NT_DEVICE uint32_t fma_bfloat16_pairs(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}
#endif

// (a & b) | c and (a & b) ^ c. Given two constants, the compiler would take two instructions.
NT_DEVICE uint32_t and_or(uint32_t a, uint32_t b, uint32_t c) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

NT_DEVICE uint32_t and_xor(uint32_t a, uint32_t b, uint32_t c) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// One instruction each, good to about 2^-22; subnormals count as zero.
NT_DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

NT_DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

NT_DEVICE void store_global_words(void *to, const uint32_t *words) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3]));
}

NT_DEVICE void store_global_pair(void *to, const uint32_t *words) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(words[0]), "r"(words[1]));
}

// The block's dynamic shared memory. Kernels never declare `extern __shared__` themselves.
NT_DEVICE char *dynamic_shared() {
    extern __shared__ __align__(1024) char dynamic_shared_bytes[];
    return dynamic_shared_bytes;
}

NT_DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

// Copies 16 aligned bytes to shared memory, or writes zeros and reads nothing unless `valid`. The
// data is there after copy_commit, copy_wait and a barrier. Before sm_80 it is a plain copy.
NT_DEVICE void copy_async(uint32_t to, const void *from, bool valid) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(valid ? 16 : 0)
                 : "memory");
#else
    const uint4 data = valid ? *(const uint4 *)from : make_uint4(0, 0, 0, 0);
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(data.x), "r"(data.y),
                 "r"(data.z), "r"(data.w)
                 : "memory");
#endif
}

NT_DEVICE void copy_commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING> NT_DEVICE void copy_wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Four 8x8 blocks of 16-bit values. Lanes 8j..8j+7 give the addresses of the rows of block j. Lane
// l gets, in r[j], row l / 4 and columns 2 (l % 4) and the next, of block j or of its transpose.
template <bool TRANSPOSE> NT_DEVICE void load_matrices(uint32_t (&r)[4], uint32_t row_address) {
    if constexpr (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(row_address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(row_address)
                     : "memory");
}

// The matmuls below are c[16 x 8] += a b. With g = lane / 4 and t = lane % 4, c holds rows g, g,
// g + 8, g + 8 and columns 2t, 2t + 1, 2t, 2t + 1.
#define NT_MMA(INSTRUCTION)                                                            \
    asm(INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// k = 16, in pairs. a holds rows g, g + 8, g, g + 8 at k = 2t, 2t, 2t + 8, 2t + 8; b0 and b1 hold
// column g at k = 2t and 2t + 8.
NT_DEVICE void mma_float16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    NT_MMA("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32");
#else
#pragma unroll
    for (int half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
            "{%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

#if __CUDA_ARCH__ >= 800
NT_DEVICE void mma_bfloat16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    NT_MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32");
}

// k = 8. a holds rows g, g + 8, g, g + 8 at k = t, t, t + 4, t + 4; b0 and b1 hold column g at
// k = t and t + 4. The low 13 bits of each operand are ignored.
NT_DEVICE void mma_tf32(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    NT_MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32");
}

NT_DEVICE uint32_t round_tf32(float value) {
    uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
}
#endif

// 16 aligned bytes that are read once, and should be the first to leave the caches.
NT_DEVICE void load_streaming_words(uint32_t *words, const void *from) {
    asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from));
}

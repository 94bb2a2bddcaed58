// mma.sync on operands of one byte: c[16 x 8] += a b over 32 of k, with c as in mma_float16.
// A register has four neighbours in k. a holds rows g, g + 8, g, g + 8 at k = 4t, 4t, 4t + 16,
// 4t + 16; b0 and b1 hold column g at k = 4t and 4t + 16.
#pragma once

// The sums wrap around.
NT_DEVICE void mma_int8(uint32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(i < 2 ? b0 : b1));
#endif
}

#if __CUDA_ARCH__ >= 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
#define NT_HAS_FLOAT8_MMA

#define NT_MMA_FLOAT8(TYPES) NT_MMA("mma.sync.aligned.m16n8k32.row.col.f32." TYPES ".f32")

// Some GPUs keep fewer bits of the sums than a float has.
template <class A, class B>
NT_DEVICE void mma_float8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    constexpr bool A_E4M3 = same_type<A, float8_e4m3fn>, B_E4M3 = same_type<B, float8_e4m3fn>;
    if constexpr (A_E4M3 && B_E4M3) NT_MMA_FLOAT8("e4m3.e4m3");
    else if constexpr (A_E4M3) NT_MMA_FLOAT8("e4m3.e5m2");
    else if constexpr (B_E4M3) NT_MMA_FLOAT8("e5m2.e4m3");
    else NT_MMA_FLOAT8("e5m2.e5m2");
}
#endif

// Hopper's warpgroup matmuls (sm_90a). A warpgroup is four warps, the first of which has an
// index divisible by four; all its threads make each call here together.
//
// The order is: wgmma_begin, wgmmas, wgmma_commit, other work, wgmma_wait, pin_registers. Code
// that touches sums or register operands in between makes ptxas run the wgmmas one at a time.
#pragma once

// Names a tile in shared memory, in the 128-byte swizzle: lines of 128 bytes, where 16-byte chunk c
// of line r lies at chunk c ^ (r % 8). The tile starts on 1024 bytes.
//   Lines run along k:      the next wgmma's 32 bytes of k are 32 bytes on, within the line.
//   Lines run along m or n: (TRANSPOSE) its 16 values of k are 2048 bytes on, and `panel_bytes` is
//                           the distance to the next 64 values of m or n.
struct wgmma_tile {
    uint32_t low;

    NT_DEVICE explicit wgmma_tile(uint32_t address, uint32_t panel_bytes = 16)
        : low((address & 0x3ffffu) >> 4 | panel_bytes >> 4 << 16) {}

    NT_DEVICE wgmma_tile operator+(uint32_t bytes) const {
        wgmma_tile moved = *this;
        moved.low += bytes >> 4;
        return moved;
    }

    NT_DEVICE uint64_t descriptor() const {
        constexpr uint64_t EIGHT_LINES = 1024 >> 4, SWIZZLE_128 = 1;
        return SWIZZLE_128 << 62 | EIGHT_LINES << 32 | low;
    }
};

NT_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
NT_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most PENDING committed groups are unfinished.
template <int PENDING> NT_DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// No instruction: it keeps the compiler from moving uses of these registers across this point.
template <int N> NT_DEVICE void pin_registers(float (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) asm volatile("" : "+f"(values[i])::"memory");
}

template <int N> NT_DEVICE void pin_registers(uint32_t (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) asm volatile("" : "+r"(values[i])::"memory");
}

// ptxas moves a wgmma_wait to the top of its basic block, ahead of the work that was to run under
// the wgmmas. This ends the block, with a branch that is never taken.
NT_DEVICE void hold_order(int nonzero) {
    asm volatile("{ .reg .pred p; setp.eq.s32 p, %0, 0;\n"
                 "AGAIN: @p nanosleep.u32 1; @p bra.uni AGAIN; }" ::"r"(nonzero)
                 : "memory");
}

// An `asm` operand cannot be an array, so each width lists its sums, under the constraint C.
#define NT_FOUR_SUMS(C, i) C(d[i]), C(d[i + 1]), C(d[i + 2]), C(d[i + 3])
#define NT_EIGHT_SUMS(C, i) NT_FOUR_SUMS(C, i), NT_FOUR_SUMS(C, i + 4)
#define NT_SIXTEEN_SUMS(C, i) NT_EIGHT_SUMS(C, i), NT_EIGHT_SUMS(C, i + 8)
#define NT_32_SUMS(C, i) NT_SIXTEEN_SUMS(C, i), NT_SIXTEEN_SUMS(C, i + 16)
#define NT_SUMS_64(C) NT_32_SUMS(C, 0)
#define NT_SUMS_128(C) NT_SUMS_64(C), NT_32_SUMS(C, 32)
#define NT_SUMS_192(C) NT_SUMS_128(C), NT_32_SUMS(C, 64)
#define NT_SUMS_256(C) NT_SUMS_192(C), NT_32_SUMS(C, 96)

#define NT_SUMS_TEXT_64                                                    \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
    ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NT_SUMS_TEXT_128                                                               \
    NT_SUMS_TEXT_64                                                                    \
    ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NT_SUMS_TEXT_192                                                               \
    NT_SUMS_TEXT_128                                                                   \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NT_SUMS_TEXT_256                                                                           \
    NT_SUMS_TEXT_192                                                                               \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, " \
    "%127"

#define NT_WGMMA_INTO(C, N, TYPES, ADD, OPERANDS, ...)                                             \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " ADD ", 0; "                                 \
                 "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" NT_SUMS_TEXT_##N "}, " OPERANDS \
                                                                                    "; }"          \
                 : NT_SUMS_##N(C)                                                                  \
                 : __VA_ARGS__)
#define NT_WGMMA(...) NT_WGMMA_INTO("+f", __VA_ARGS__)

// TF32 has no transposed forms.
#define NT_WGMMA_OF_TYPE(N, ADD, A_AND_B, TRANSPOSES, ...)                                      \
    if constexpr (same_type<T, float16>)                                                        \
        NT_WGMMA(N, "k16.f32.f16.f16", ADD, A_AND_B ", add, 1, 1, " TRANSPOSES, __VA_ARGS__);   \
    else if constexpr (same_type<T, bfloat16>)                                                  \
        NT_WGMMA(N, "k16.f32.bf16.bf16", ADD, A_AND_B ", add, 1, 1, " TRANSPOSES, __VA_ARGS__); \
    else NT_WGMMA(N, "k8.f32.tf32.tf32", ADD, A_AND_B ", add, 1, 1", __VA_ARGS__)

// d[64 x N] = a b, or with `add` d += a b, over 32 bytes of k. T is float16, bfloat16, or float for
// TF32; the size of d gives N. In warp w, lane l, d[i] is row 16 w + l / 4 + 8 (i / 2 % 2) and
// column 8 (i / 4) + 2 (l % 4) + i % 2. An `a` in registers is the warp's 16 rows as mma_float16
// takes them, which is eight consecutive sums packed in pairs. P0 to P6 follow the sums.
#define NT_WGMMA_WIDTH(N, P0, P1, P2, P3, P4, P5, P6)                                        \
    template <class T, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false>                   \
    NT_DEVICE void wgmma(float(&d)[N / 2], wgmma_tile a, wgmma_tile b, bool add) {           \
        static_assert(sizeof(T) == 2 || !(TRANSPOSE_A || TRANSPOSE_B));                      \
        NT_WGMMA_OF_TYPE(N, P0, P1 ", " P2, P3 ", " P4, "r"((int)add), "l"(a.descriptor()),  \
                         "l"(b.descriptor()), "n"((int)TRANSPOSE_A), "n"((int)TRANSPOSE_B)); \
    }                                                                                        \
    template <class T, bool TRANSPOSE_B = false>                                             \
    NT_DEVICE void wgmma_from_registers(float(&d)[N / 2], const uint32_t *a, wgmma_tile b,   \
                                        bool add) {                                          \
        static_assert(sizeof(T) == 2 || !TRANSPOSE_B);                                       \
        NT_WGMMA_OF_TYPE(N, P0, "{" P1 ", " P2 ", " P3 ", " P4 "}, " P5, P6, "r"((int)add),  \
                         "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()),    \
                         "n"((int)TRANSPOSE_B));                                             \
    }

NT_WGMMA_WIDTH(64, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
NT_WGMMA_WIDTH(128, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
NT_WGMMA_WIDTH(192, "%96", "%97", "%98", "%99", "%100", "%101", "%102")
NT_WGMMA_WIDTH(256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

#define NT_WGMMA_FLOAT8(N, TYPES, P0, P1, P2)                                             \
    NT_WGMMA_INTO("+f", N, "k32.f32." TYPES, P0, P1 ", " P2 ", add, 1, 1", "r"((int)add), \
                  "l"(a.descriptor()), "l"(b.descriptor()))

// The same for operands of one byte, which lie along k. With int8 the sums are 32-bit integers.
// With float8 they are floats, but the tensor cores keep only some 14 bits of them while they add.
#define NT_WGMMA_8BIT_WIDTH(N, P0, P1, P2)                                                         \
    template <class A, class B>                                                                    \
    NT_DEVICE void wgmma_8bit(float(&d)[N / 2], wgmma_tile a, wgmma_tile b, bool add) {            \
        constexpr bool A_E4M3 = same_type<A, float8_e4m3fn>, B_E4M3 = same_type<B, float8_e4m3fn>; \
        if constexpr (A_E4M3 && B_E4M3) NT_WGMMA_FLOAT8(N, "e4m3.e4m3", P0, P1, P2);               \
        else if constexpr (A_E4M3) NT_WGMMA_FLOAT8(N, "e4m3.e5m2", P0, P1, P2);                    \
        else if constexpr (B_E4M3) NT_WGMMA_FLOAT8(N, "e5m2.e4m3", P0, P1, P2);                    \
        else NT_WGMMA_FLOAT8(N, "e5m2.e5m2", P0, P1, P2);                                          \
    }                                                                                              \
    template <class A, class B>                                                                    \
    NT_DEVICE void wgmma_8bit(uint32_t(&d)[N / 2], wgmma_tile a, wgmma_tile b, bool add) {         \
        NT_WGMMA_INTO("+r", N, "k32.s32.s8.s8", P0, P1 ", " P2 ", add", "r"((int)add),             \
                      "l"(a.descriptor()), "l"(b.descriptor()));                                   \
    }

NT_WGMMA_8BIT_WIDTH(64, "%32", "%33", "%34")
NT_WGMMA_8BIT_WIDTH(128, "%64", "%65", "%66")
NT_WGMMA_8BIT_WIDTH(192, "%96", "%97", "%98")
NT_WGMMA_8BIT_WIDTH(256, "%128", "%129", "%130")

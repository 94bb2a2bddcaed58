/* Chooses the instruction set. */
#include "cpu/variant.h"

#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "base/system.h"

nt_isa nt_cpu_isa;

#if defined(NT_X86_VARIANTS) && defined(_MSC_VER)
#include <intrin.h>

static bool has_all(uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; }

/* clang-cl does not link the library behind NT_CPU_HAS. The bits are those of Intel's manual, and
 * XCR0 tells which registers the system saves. */
static nt_isa supported_isa(void) {
    const uint32_t fma_and_xcr0 = 1U << 12 | 1U << 27, avx2 = 1U << 5;
    const uint32_t avx512_f_dq_bw_vl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
    int basic[4], extended[4];
    __cpuid(basic, 1);
    if (!has_all((uint32_t)basic[2], fma_and_xcr0)) return NT_ISA_BASELINE;
    __cpuidex(extended, 7, 0);
    const uint32_t features = (uint32_t)extended[1];
    if (!has_all(features, avx2) || !has_all(_xgetbv(0), 0x6)) return NT_ISA_BASELINE;
    const bool wide = has_all(features, avx512_f_dq_bw_vl) && has_all(_xgetbv(0), 0xE6);
    return wide ? NT_ISA_AVX512 : NT_ISA_AVX2;
}
#elif defined(NT_X86_VARIANTS)
static nt_isa supported_isa(void) {
    if (!NT_CPU_HAS("avx2") || !NT_CPU_HAS("fma")) return NT_ISA_BASELINE;
    const bool wide = NT_CPU_HAS("avx512f") && NT_CPU_HAS("avx512vl") && NT_CPU_HAS("avx512bw") &&
                      NT_CPU_HAS("avx512dq");
    return wide ? NT_ISA_AVX512 : NT_ISA_AVX2;
}
#else
static nt_isa supported_isa(void) { return NT_ISA_BASELINE; }
#endif

nt_isa nt_cpu_best_isa(void) {
    static const char *const names[NT_ISA_COUNT] = {"baseline", "avx2", "avx512"};
    const nt_isa supported = supported_isa();
    const char *limit = nt_env("NOVATORCH_CPU_ISA");
    if (!limit) return supported;
    for (nt_isa isa = NT_ISA_BASELINE; isa < NT_ISA_COUNT; isa++)
        if (strcmp(limit, names[isa]) == 0) return isa < supported ? isa : supported;
    (void)fprintf(
        stderr, "novatorch: ignoring NOVATORCH_CPU_ISA=%s; use baseline, avx2 or avx512\n", limit);
    return supported;
}

/* Chooses the instruction set. */
#include "cpu/variant.h"

#include <stdio.h>
#include <string.h>

#include "base/system.h"

nt_isa nt_cpu_isa;

static nt_isa supported_isa(void) {
#ifdef NT_X86_VARIANTS
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return NT_ISA_BASELINE;
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return wide ? NT_ISA_AVX512 : NT_ISA_AVX2;
#else
    return NT_ISA_BASELINE;
#endif
}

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

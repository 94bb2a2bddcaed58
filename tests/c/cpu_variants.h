/* What the tests of the CPU's kernels share. */
#ifndef NT_TESTS_CPU_VARIANTS_H
#define NT_TESTS_CPU_VARIANTS_H

#include "base/compiler.h"
#include "check.h"
#include "cpu/variant.h"
#include "tensor/backend.h"

static inline nt_options on_cpu(nt_dtype dtype) { return (nt_options){dtype, NT_CPU}; }

static inline nt_tensor *normal(nt_ints shape, nt_dtype dtype) {
    return nt_randn(shape, on_cpu(dtype), NULL);
}

static inline bool same_bytes(nt_tensor *a, nt_tensor *b) {
    if (!a || !b || !nt_same_shape(a, b) || nt_dtype_of(a) != nt_dtype_of(b)) return false;
    const size_t bytes = (size_t)nt_numel(a) * nt_dtype_size(nt_dtype_of(a));
    const void *first = nt_data(nt_contiguous(a)), *second = nt_data(nt_contiguous(b));
    return first && second && memcmp(first, second, bytes) == 0;
}

/* Three threads, so that work is cut unevenly. */
static inline void with_every_isa(void (*tests)(void)) {
    nt_startup();
    nt_set_num_threads(3);
    for (nt_isa isa = NT_ISA_BASELINE; isa <= nt_cpu_best_isa(); isa++) {
        printf("instruction set %d\n", isa);
        nt_cpu_isa = isa;
        nt_manual_seed(isa);
        tests();
    }
}

#endif

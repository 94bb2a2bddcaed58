/* One source, several builds. Every file in vector/ is written for the type `real` (vector/real.h)
 * and compiled for float64, for plain float32 and, on x86, for float32 with AVX2 and with AVX-512.
 * Those that cpu.cmake lists are compiled for int64 too. 16-bit floats use a float32 variant.
 *
 *     in a header:    NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_softmax);
 *     in vector/:     void NT_VARIANT(nt_cpu_softmax)(const nt_call *call) { ... }
 *     anywhere else:  NT_FLOAT_VARIANT(nt_cpu_softmax, dtype)(call);
 *
 * Code in vector/ calls its own variant of another file, as NT_VARIANT(name). */
#ifndef NT_CPU_VARIANT_H
#define NT_CPU_VARIANT_H

#include "tensor/dtype.h"

typedef enum { NT_ISA_BASELINE, NT_ISA_AVX2, NT_ISA_AVX512, NT_ISA_COUNT } nt_isa;

/* The instruction set in use. Set at start-up. */
extern nt_isa nt_cpu_isa;

/* The best that this processor has, but none above the one that NOVATORCH_CPU_ISA names. */
nt_isa nt_cpu_best_isa(void);

#define NT_DECLARE_VARIANTS(type, name) \
    extern type name##_baseline, name##_avx2, name##_avx512, name##_float64, name##_int64

#ifdef NT_X86_VARIANTS
#define NT_FLOAT32_VARIANT(name)                  \
    (nt_cpu_isa == NT_ISA_AVX512 ? &name##_avx512 \
     : nt_cpu_isa == NT_ISA_AVX2 ? &name##_avx2   \
                                 : &name##_baseline)
#else
#define NT_FLOAT32_VARIANT(name) (&name##_baseline)
#endif

/* The address of the variant that computes for a float dtype, or for any real dtype. */
#define NT_FLOAT_VARIANT(name, dtype) \
    ((dtype) == NT_FLOAT64 ? &name##_float64 : NT_FLOAT32_VARIANT(name))
#define NT_ANY_VARIANT(name, dtype) \
    (nt_compute_dtype(dtype) == NT_INT64 ? &name##_int64 : NT_FLOAT_VARIANT(name, dtype))

#endif

/* One source, several builds. Every file in vector/ is written for the type `real` (vector/real.h)
 * and compiled for float64, for plain float32 and, on x86, for float32 with AVX2 and with AVX-512.
 * One whose first line says "also for int64" is compiled for all three types with each instruction
 * set, and NT_ANY_VARIANT chooses among those. 16-bit floats use a float32 variant.
 *
 *     in a header:    NT_DECLARE_VARIANTS(function_type, name);
 *     in vector/:     void NT_VARIANT(name)(...) { ... }
 *     anywhere else:  NT_FLOAT_VARIANT(name, dtype)(...);
 *
 * Code in vector/ calls its own variant of another file, as NT_VARIANT(name). An op's kernel needs
 * no header: NT_CPU_KERNEL follows its function. */
#ifndef NT_CPU_VARIANT_H
#define NT_CPU_VARIANT_H

#include "dispatch/kernel.h"

typedef enum { NT_ISA_BASELINE, NT_ISA_AVX2, NT_ISA_AVX512, NT_ISA_COUNT } nt_isa;

/* The instruction set in use. Set at start-up. */
extern nt_isa nt_cpu_isa;

/* The best that this processor has, but none above the one that NOVATORCH_CPU_ISA names. */
nt_isa nt_cpu_best_isa(void);

#define NT_EACH_ISA(name) name##_baseline, name##_avx2, name##_avx512
#define NT_DECLARE_VARIANTS(type, name) \
    extern type NT_EACH_ISA(name), NT_EACH_ISA(name##_float64), NT_EACH_ISA(name##_int64)

#ifdef NT_X86_VARIANTS
#define NT_FOR_THIS_ISA(name)                     \
    (nt_cpu_isa == NT_ISA_AVX512 ? &name##_avx512 \
     : nt_cpu_isa == NT_ISA_AVX2 ? &name##_avx2   \
                                 : &name##_baseline)
#else
#define NT_FOR_THIS_ISA(name) (&name##_baseline)
#endif

/* The address of the variant that computes for float32, a float dtype, or any real dtype. */
#define NT_FLOAT32_VARIANT(name) NT_FOR_THIS_ISA(name)
#define NT_FLOAT_VARIANT(name, dtype) \
    ((dtype) == NT_FLOAT64 ? &name##_float64_baseline : NT_FOR_THIS_ISA(name))
#define NT_ANY_VARIANT(name, dtype)                                        \
    (nt_compute_dtype(dtype) == NT_INT64 ? NT_FOR_THIS_ISA(name##_int64)   \
     : (dtype) == NT_FLOAT64             ? NT_FOR_THIS_ISA(name##_float64) \
                                         : NT_FOR_THIS_ISA(name))

/* Defines the kernel nt_cpu_NAME, which runs NT_VARIANT(nt_cpu_NAME) in the variant that
 * `variant_for` gives for a dtype. That may use `call`, and more members of nt_kernel may follow.
 */
#ifdef NT_BUILDING_BASELINE
typedef void nt_kernel_function(const nt_call *call);
#define NT_CPU_KERNEL(name, variant_for, ...) NT_CPU_KERNEL_OF(name, variant_for, __VA_ARGS__, )
#define NT_CPU_KERNEL_OF(name, variant_for, dtype, ...)                                         \
    NT_DECLARE_VARIANTS(nt_kernel_function, nt_cpu_##name);                                     \
    static void choose_##name(const nt_call *call) { variant_for(nt_cpu_##name, dtype)(call); } \
    const nt_kernel nt_cpu_##name = {.run = choose_##name, __VA_ARGS__};
#else
#define NT_CPU_KERNEL(...)
#endif
#define NT_FLOAT32_ONLY(name, dtype) NT_FLOAT32_VARIANT(name)
#define NT_CPU_FLOAT32_KERNEL(name) NT_CPU_KERNEL(name, NT_FLOAT32_ONLY, NT_FLOAT32)

#endif

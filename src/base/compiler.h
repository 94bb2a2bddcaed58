/* Compiler extensions, each behind a macro, and small arithmetic that every layer uses. */
#ifndef NT_BASE_COMPILER_H
#define NT_BASE_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* clang-cl has GCC's extensions, but does not define __GNUC__. Defining NT_GNU_C as 0 builds the
 * plain C that MSVC gets. */
#if !defined(NT_GNU_C) && (defined(__GNUC__) || defined(__clang__))
#define NT_GNU_C 1
#endif

/* NT_VECTOR_LOOP promises that the next loop's iterations are independent, and NT_VECTOR_FOLD that
 * they may be added in any order, as in NT_VECTOR_FOLD(reduction(+ : sum)). Without the extensions,
 * a vector has one lane. */
#if NT_GNU_C
#define NT_ALWAYS_INLINE inline __attribute__((always_inline))
#define NT_NO_INLINE __attribute__((noinline))
#define NT_PREFETCH(address) __builtin_prefetch(address)
#define NT_CPU_HAS(feature) __builtin_cpu_supports(feature)
#define NT_VECTOR_OF(bytes) __attribute__((vector_size(bytes)))
#define NT_CONVERT_VECTOR(vector, type) __builtin_convertvector(vector, type)
#define NT_PRAGMA(text) _Pragma(#text)
#define NT_VECTOR_LOOP NT_PRAGMA(omp simd)
#define NT_VECTOR_FOLD(how) NT_PRAGMA(omp simd how)
#ifdef __clang__ /* given a count, it unrolls before inlining has made the bounds constant */
#define NT_UNROLLED NT_PRAGMA(clang loop unroll(full))
#define NT_INDEPENDENT_LOOP NT_VECTOR_LOOP
#else
#define NT_UNROLLED NT_PRAGMA(GCC unroll 16)
/* For a body with arrays, which omp simd spills. */
#define NT_INDEPENDENT_LOOP NT_PRAGMA(GCC ivdep)
#define NT_SHUFFLE(a, b, picks) __builtin_shuffle(a, b, picks)
#endif
#else
#define NT_ALWAYS_INLINE inline
#define NT_NO_INLINE
#define NT_PREFETCH(address) (void)(address)
#define NT_VECTOR_OF(bytes)
#define NT_VECTOR_LOOP
#define NT_VECTOR_FOLD(how)
#define NT_UNROLLED
#define NT_INDEPENDENT_LOOP
#endif

/* Room for one element of any dtype. Microsoft's C has no max_align_t, and clang-cl's is too small
 * for a complex number. */
#ifdef _MSC_VER
typedef struct {
    _Alignas(16) double parts[2];
} nt_max_align;
#else
typedef max_align_t nt_max_align;
#endif

#define NT_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t nt_min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t nt_max64(int64_t a, int64_t b) { return a > b ? a : b; }
/* For a >= 0 and b > 0. */
static inline int64_t nt_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t nt_round_up(int64_t a, int64_t b) { return nt_ceil_div(a, b) * b; }

/* For a, b >= 0. False if the product does not fit. */
static inline bool nt_multiply_checked(int64_t a, int64_t b, int64_t *product) {
    if ((a | b) > INT32_MAX && b != 0 && a > INT64_MAX / b) return false;
    *product = a * b;
    return true;
}

#endif

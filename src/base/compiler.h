/* Compiler extensions, each behind a macro, and small arithmetic that every layer uses. */
#ifndef NT_BASE_COMPILER_H
#define NT_BASE_COMPILER_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__GNUC__)
#define NT_ALWAYS_INLINE inline __attribute__((always_inline))
#define NT_NO_INLINE __attribute__((noinline))
#define NT_PREFETCH(address) __builtin_prefetch(address)
#else
#define NT_ALWAYS_INLINE inline
#define NT_NO_INLINE
#define NT_PREFETCH(address) (void)(address)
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

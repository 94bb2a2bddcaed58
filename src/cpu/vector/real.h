/* What every file in this folder is written in: the type `real`, a register full of it, and runs of
 * it taken from arrays of any dtype. variant.h tells how the files are built and called. */
#ifndef NT_CPU_VECTOR_REAL_H
#define NT_CPU_VECTOR_REAL_H

#include <string.h>

#include "base/compiler.h"
#include "cpu/convert.h"

/* `real_total` is what long sums are kept in, and `real_bits` is the integer as wide as `real`. */
#if defined(NT_BUILDING_INT64)
typedef int64_t real, real_total, real_bits;
#define NT_REAL NT_INT64
#elif defined(NT_BUILDING_FLOAT64)
typedef double real, real_total;
typedef int64_t real_bits;
#define NT_REAL NT_FLOAT64
#else
typedef float real;
typedef double real_total;
typedef int32_t real_bits;
#define NT_REAL NT_FLOAT32
#define NT_BUILDING_FLOAT32
#endif

#if defined(NT_BUILDING_AVX512)
#define NT_WITH_ISA(name) name##_avx512
#define NT_VECTOR_BYTES 64
#elif defined(NT_BUILDING_AVX2)
#define NT_WITH_ISA(name) name##_avx2
#define NT_VECTOR_BYTES 32
#else
#define NT_WITH_ISA(name) name##_baseline
#define NT_VECTOR_BYTES 16
#endif

#if defined(NT_BUILDING_INT64)
#define NT_VARIANT(name) NT_WITH_ISA(name##_int64)
#elif defined(NT_BUILDING_FLOAT64)
#define NT_VARIANT(name) NT_WITH_ISA(name##_float64)
#else
#define NT_VARIANT(name) NT_WITH_ISA(name)
#endif

/* It takes + - * / with another, or with a `real`. */
typedef real real_vector NT_VECTOR_OF(NT_VECTOR_BYTES);

#define NT_LANES ((int64_t)(sizeof(real_vector) / sizeof(real)))

static inline real_vector nt_load_vector(const real *from) {
    real_vector vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

static inline void nt_store_vector(real *to, real_vector vector) {
    memcpy(to, &vector, sizeof vector);
}

static inline real nt_sum_lanes(real_vector vector) {
    real lanes[NT_LANES];
    nt_store_vector(lanes, vector);
    NT_UNROLLED
    for (int64_t half = NT_LANES / 2; half > 0; half /= 2)
        for (int64_t i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
}

/* a[start], b[start], a[start + 1], b[start + 1] and so on. */
static NT_ALWAYS_INLINE real_vector nt_interleave(real_vector a, real_vector b, int64_t start) {
#ifdef NT_SHUFFLE /* Clang finds the shuffle by itself */
    real_bits picks NT_VECTOR_OF(NT_VECTOR_BYTES) = {0};
    NT_UNROLLED
    for (int i = 0; i < NT_LANES; i++) picks[i] = (int)(i % 2 * NT_LANES + start + i / 2);
    return NT_SHUFFLE(a, b, picks);
#else
    real both[2][NT_LANES], mixed[NT_LANES];
    nt_store_vector(both[0], a);
    nt_store_vector(both[1], b);
    NT_UNROLLED
    for (int i = 0; i < NT_LANES; i++) mixed[i] = both[i % 2][start + i / 2];
    return nt_load_vector(mixed);
#endif
}

/* `count` values of an array, from element `start`: where they lie if they are `real` already, and
 * otherwise converted into `buffer`. */
static inline const real *nt_read_run(const void *data, nt_dtype dtype, int64_t start,
                                      int64_t count, real *buffer) {
    if (dtype == NT_REAL) return (const real *)data + start;
    NT_VARIANT(nt_cpu_load)(buffer, nt_element(data, dtype, start), dtype, count);
    return buffer;
}

/* Where to compute the values that nt_write_run will put at element `start`. */
static inline real *nt_run_target(void *data, nt_dtype dtype, int64_t start, real *buffer) {
    return dtype == NT_REAL ? (real *)data + start : buffer;
}

static inline void nt_write_run(void *data, nt_dtype dtype, int64_t start, int64_t count,
                                const real *values) {
    void *to = dtype == NT_REAL ? (real *)data + start : nt_element(data, dtype, start);
    if (to != values) NT_VARIANT(nt_cpu_store)(to, dtype, values, count);
}

#endif

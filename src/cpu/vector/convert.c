/* This file is built also for int64. */
/* Conversions to and from `real`. */
#include "cpu/vector/real.h"
#include "tensor/half.h"
#include "tensor/minifloat.h"

#ifdef NT_BUILDING_INT64
static inline int64_t int64_of(real x) { return x; }
static inline uint64_t uint64_of(real x) { return (uint64_t)x; }
static inline int32_t int32_of(real x) { return (int32_t)x; }
static inline real real_of_float(float x) {
    return x > -0x1p63F && x < 0x1p63F ? (real)x : INT64_MIN;
}
static inline real real_of_double(double x) {
    return x > -0x1p63 && x < 0x1p63 ? (real)x : INT64_MIN;
}
#else
static inline int64_t int64_of(real x) {
    return (int64_t)(x > (real)-0x1p63 && x < (real)0x1p63 ? x : (real)-0x1p63);
}
static inline uint64_t uint64_of(real x) {
    return x >= 0 && x < (real)0x1p64 ? (uint64_t)x : (uint64_t)int64_of(x);
}
static inline int32_t int32_of(real x) {
    return (int32_t)(x > (real)-0x1p31 && x < (real)0x1p31 ? x : (real)-0x1p31);
}
static inline real real_of_float(float x) { return (real)x; }
static inline real real_of_double(double x) { return (real)x; }
#endif

#define CONVERT(to_type, from_type, formula)              \
    NT_VECTOR_LOOP for (int64_t i = 0; i < count; i++) {  \
        const from_type x = ((const from_type *)from)[i]; \
        ((to_type *)to)[i] = (to_type)(formula);          \
    }                                                     \
    break

void NT_VARIANT(nt_cpu_load)(void *to, const void *from, nt_dtype from_dtype, int64_t count) {
    switch (from_dtype) {
    case NT_BOOL: CONVERT(real, uint8_t, x != 0);
    case NT_UINT8: CONVERT(real, uint8_t, x);
    case NT_INT8: CONVERT(real, int8_t, x);
    case NT_INT16: CONVERT(real, int16_t, x);
    case NT_UINT16: CONVERT(real, uint16_t, x);
    case NT_INT32: CONVERT(real, int32_t, x);
    case NT_UINT32: CONVERT(real, uint32_t, x);
    case NT_INT64: CONVERT(real, int64_t, x);
    case NT_UINT64: CONVERT(real, uint64_t, x);
    case NT_FLOAT8_E4M3FN: CONVERT(real, uint8_t, real_of_float(nt_widen_float8_e4m3fn(x)));
    case NT_FLOAT8_E5M2: CONVERT(real, uint8_t, real_of_float(nt_widen_float8_e5m2(x)));
    case NT_FLOAT16: CONVERT(real, uint16_t, real_of_float(nt_widen_float16(x)));
    case NT_BFLOAT16: CONVERT(real, uint16_t, real_of_float(nt_widen_bfloat16(x)));
    case NT_FLOAT32: CONVERT(real, float, real_of_float(x));
    default: CONVERT(real, double, real_of_double(x));
    }
}

void NT_VARIANT(nt_cpu_store)(void *to, nt_dtype to_dtype, const void *from, int64_t count) {
    switch (to_dtype) {
    case NT_BOOL: CONVERT(uint8_t, real, x != 0);
    case NT_UINT8: CONVERT(uint8_t, real, int64_of(x));
    case NT_INT8: CONVERT(uint8_t, real, int32_of(x));
    case NT_INT16: CONVERT(uint16_t, real, int32_of(x));
    case NT_UINT16: CONVERT(uint16_t, real, int64_of(x));
    case NT_INT32: CONVERT(int32_t, real, int32_of(x));
    case NT_UINT32: CONVERT(uint32_t, real, int64_of(x));
    case NT_INT64: CONVERT(int64_t, real, int64_of(x));
    case NT_UINT64: CONVERT(uint64_t, real, uint64_of(x));
    case NT_FLOAT8_E4M3FN: CONVERT(uint8_t, real, nt_round_to_float8_e4m3fn((float)x));
    case NT_FLOAT8_E5M2: CONVERT(uint8_t, real, nt_round_to_float8_e5m2((float)x));
    case NT_FLOAT16: CONVERT(uint16_t, real, nt_round_to_float16((float)x));
    case NT_BFLOAT16: CONVERT(uint16_t, real, nt_round_to_bfloat16((float)x));
    case NT_FLOAT32: CONVERT(float, real, x);
    default: CONVERT(double, real, x);
    }
}

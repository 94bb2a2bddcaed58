/* Quantized values with scales: packed weights, and MXFP8. docs/quant.md has the stored layouts.
 * Rounding is to nearest even, with the same bits on every device. */
#ifndef NOVATORCH_QUANT_H
#define NOVATORCH_QUANT_H

#include "novatorch/tensor.h"

/* New formats go last: the numbers are part of the ABI. */
typedef enum {
    NT_PACKED_NONE, /* for settings that leave weights as they are */
    NT_PACKED_INT8,
    NT_PACKED_INT4,
    NT_PACKED_FP6_E3M2,
    NT_PACKED_FP6_E2M3,
    NT_PACKED_FP8,
    NT_PACKED_FORMAT_COUNT
} nt_packed_format;

/* "int8", "int4", "fp6_e3m2", "fp6_e2m3" or "fp8"; NULL for anything else. */
NT_API const char *nt_packed_format_name(nt_packed_format format);
/* The reverse. "fp6" stands for "fp6_e2m3". An unknown name is an error. */
NT_API nt_packed_format nt_packed_format_named(const char *name);

/* Values [..., columns], each of which is its code times the scale of its group. A group is a
 * power of two of neighbours in a row, from 32 up, or the whole row; the last may be short. */
typedef struct {
    nt_packed_format format;
    int64_t columns;
    nt_tensor *codes;  /* uint8 [..., bytes]: a little-endian stream, padded to 32 codes */
    nt_tensor *scales; /* [..., groups], of a float dtype */
} nt_packed;

#define NT_DEFAULT_GROUP 0 /* 32 for INT4, and otherwise the whole row */
#define NT_WHOLE_ROW (-1)

/* Packs x with scales of its own dtype that fit each group to the format's range. A group that
 * holds a NaN or an infinity unpacks as NaN. The tensors belong to the current scope, and carry no
 * gradient. */
NT_API nt_packed nt_pack(nt_tensor *x, nt_packed_format format, int64_t group_size);
/* The same with given scales. What lies beyond the range gets the nearest code, and NaN gets 0. */
NT_API nt_packed nt_pack_scaled(nt_tensor *x, nt_packed_format format, nt_tensor *scales);
/* The default dtype is that of the scales. Products are taken in float32. */
NT_API nt_tensor *nt_unpack(const nt_packed *packed, nt_dtype dtype);
/* nt_linear with a packed weight [out, in], which small batches unpack in registers. x, the scales
 * and `bias` (or NULL) have one dtype. x and `bias` get gradients. */
NT_API nt_tensor *nt_packed_linear(nt_tensor *x, const nt_packed *weight, nt_tensor *bias);

/* The MXFP8 of the OCP Microscaling specification, with blocks of 32 along the last dimension. */
typedef struct {
    nt_tensor *values; /* [..., columns], of a float8 dtype */
    nt_tensor *scales; /* uint8 [..., ceil(columns / 32)]: s stands for 2^(s - 127), 255 for NaN */
} nt_mxfp8;

/* The default dtype is NT_FLOAT8_E4M3FN. A block with a NaN or an infinity gets the scale NaN. */
NT_API nt_mxfp8 nt_pack_mxfp8(nt_tensor *x, nt_dtype dtype);
/* The default dtype is float32. */
NT_API nt_tensor *nt_unpack_mxfp8(nt_mxfp8 packed, nt_dtype dtype);
/* nt_linear of x [..., in] and weight [out, in], with no gradient. It is exact for values within
 * bfloat16's range, and sums in float32, which is the default dtype. `bias` may be NULL. */
NT_API nt_tensor *nt_mxfp8_linear(nt_mxfp8 x, nt_mxfp8 weight, nt_tensor *bias, nt_dtype dtype);

#endif

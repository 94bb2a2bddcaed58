/* Packed matrices. both/packed.h has the codes. */
#ifndef NT_DISPATCH_ATTRS_PACKED_H
#define NT_DISPATCH_ATTRS_PACKED_H

#include "dispatch/both/packed.h"
#include "dispatch/kernel.h"
#include "novatorch/quant.h"

NT_DECLARE_OP(pack);
NT_DECLARE_OP(unpack);
NT_DECLARE_OP(packed_linear);

/* nt_op_pack           in: values, scales                     out: codes
 * nt_op_unpack         in: codes, scales                      out: values
 * nt_op_packed_linear  in: codes, scales, x, bias? [rows]     out: [batch, rows]
 * values are [rows, 32 * runs], codes uint8 [rows, 4 * bits * runs], scales [rows, groups] and x
 * [batch, 32 * runs]. No size is 0. All are contiguous, and on a GPU all but the scales and the
 * bias start on 16 bytes. The floats are float32, float16 or bfloat16; those of the linear op have
 * one dtype on a GPU. It sums in float32 in a fixed order, and may round weights to x's. */
typedef struct {
    nt_packed_format format;
} nt_packed_attrs;

_Static_assert(NT_PACKED_INT8 - NT_CODES_INT8 == 0 && NT_PACKED_INT4 - NT_CODES_INT4 == 0 &&
                   NT_PACKED_FP6_E3M2 - NT_CODES_FP6_E3M2 == 0 &&
                   NT_PACKED_FP6_E2M3 - NT_CODES_FP6_E2M3 == 0 && NT_PACKED_FP8 - NT_CODES_FP8 == 0,
               "kernels number the formats as the API does");

#endif

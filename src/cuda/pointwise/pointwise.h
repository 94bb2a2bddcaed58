/* The pointwise generator: a variant says all that a kernel's source depends on. */
#ifndef NT_CUDA_POINTWISE_POINTWISE_H
#define NT_CUDA_POINTWISE_POINTWISE_H

#include "cuda/pointwise/pointwise_args.h"
#include "cuda/runtime/launch.h"
#include "expr/expr.h"

/* It is compared as bytes, and has no padding. */
typedef struct {
    const nt_expr *expr;
    uint8_t layout; /* NT_LAYOUT_* */
    uint8_t vector, unroll;
    uint8_t wide_offsets;
    uint32_t shared; /* NT_LAYOUT_GROUPS: the inputs that all groups share */
    uint8_t output_dtypes[NT_EXPR_MAX_RESULTS];
    uint8_t accesses[NT_EXPR_MAX_INPUTS]; /* nt_access */
} nt_pointwise_variant;

/* What pointwise_operands.cuh needs before it. The first `stored` results are its outputs. */
void nt_cuda_write_operands(nt_text *source, const nt_pointwise_variant *variant, int stored);

/* NULL on failure. */
nt_cuda_function *nt_cuda_pointwise_kernel(const nt_call *call,
                                           const nt_pointwise_variant *variant);

/* The elements of a packet, and the packets of a thread, that suit the call's first group. */
int nt_cuda_pointwise_vector(const nt_call *call, const nt_expr *expr);
int nt_cuda_pointwise_unroll(const nt_pointwise_variant *variant);

/* Sets the vector and the accesses for a call over [rows, width] that stores these outputs. */
void nt_cuda_choose_row_accesses(nt_pointwise_variant *variant, const nt_call *call,
                                 const nt_array *stored, int stored_count, int64_t width);

/* The blocks of NT_LAYOUT_FLAT for `count` elements. */
int64_t nt_cuda_flat_blocks(const nt_pointwise_variant *variant, int64_t count);

#endif

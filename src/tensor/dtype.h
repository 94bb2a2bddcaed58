/* What the library knows of each dtype beyond the public API. */
#ifndef NT_TENSOR_DTYPE_H
#define NT_TENSOR_DTYPE_H

#include "novatorch/tensor.h"

/* In the order of promotion. */
typedef enum { NT_KIND_BOOL, NT_KIND_INTEGER, NT_KIND_FLOAT, NT_KIND_COMPLEX } nt_dtype_kind;

nt_dtype_kind nt_kind_of(nt_dtype dtype);

static inline bool nt_dtype_is_half(nt_dtype dtype) {
    return dtype == NT_FLOAT16 || dtype == NT_BFLOAT16;
}

static inline bool nt_dtype_is_float8(nt_dtype dtype) {
    return dtype == NT_FLOAT8_E4M3FN || dtype == NT_FLOAT8_E5M2;
}

/* The error for an op that would compute in a float8 dtype. Returns false. */
bool nt_refuse_float8(const char *op, nt_dtype dtype);
/* The same for an op that depends on the sign, since uint64 is computed as the int64 of its bits.
 */
bool nt_refuse_uint64(const char *op);

/* What arithmetic on a dtype is done in: NT_FLOAT32, NT_FLOAT64 or NT_INT64. */
static inline nt_dtype nt_compute_dtype(nt_dtype dtype) {
    if (nt_dtype_is_half(dtype) || dtype == NT_FLOAT32) return NT_FLOAT32;
    if (nt_dtype_is_float8(dtype)) return NT_FLOAT32;
    return dtype == NT_FLOAT64 ? NT_FLOAT64 : NT_INT64;
}

/* One host value of any real dtype. */
double nt_load_double(const void *element, nt_dtype dtype);
int64_t nt_load_integer(const void *element, nt_dtype dtype);

/* How much say an operand has in the dtype of a result. */
typedef enum { NT_RANK_NUMBER, NT_RANK_ZERO_DIM, NT_RANK_TENSOR, NT_RANK_COUNT } nt_operand_rank;

/* PyTorch's promotion: start from {0}, add each operand, and ask for the result. */
typedef struct {
    nt_dtype by_rank[NT_RANK_COUNT];
} nt_promotion;

void nt_promotion_add(nt_promotion *promotion, nt_dtype dtype, nt_operand_rank rank);
nt_dtype nt_promotion_result(const nt_promotion *promotion);

#endif

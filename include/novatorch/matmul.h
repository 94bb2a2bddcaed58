/* Matmul and the ops that are built on it, quantized matmuls, and the choice of a GPU's kernel.
 * Names and meanings are PyTorch's. */
#ifndef NOVATORCH_MATMUL_H
#define NOVATORCH_MATMUL_H

#include "novatorch/tensor.h"

/* PyTorch's matmul: vectors, matrices and broadcast batches of them, of one dtype. */
NT_API nt_tensor *nt_matmul(nt_tensor *a, nt_tensor *b);
/* x [..., in], weight [out, in], bias [out] or NULL -> [..., out]. */
NT_API nt_tensor *nt_linear(nt_tensor *x, nt_tensor *weight, nt_tensor *bias);
/* x1 [..., in1], x2 [..., in2], weight [out, in1, in2], bias [out] or NULL -> [..., out]. */
NT_API nt_tensor *nt_bilinear(nt_tensor *x1, nt_tensor *x2, nt_tensor *weight, nt_tensor *bias);

/* nt_matmul for operands of exactly these ranks, with no broadcasting. */
NT_API nt_tensor *nt_dot(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_mv(nt_tensor *matrix, nt_tensor *vector);
NT_API nt_tensor *nt_mm(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_bmm(nt_tensor *a, nt_tensor *b);
/* beta * x + alpha * (nt_mm, nt_bmm, nt_mv or nt_outer of the two operands), rounded once. x
 * broadcasts to the product, and its values are ignored if beta is 0. */
NT_API nt_tensor *nt_addmm(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha);
NT_API nt_tensor *nt_baddbmm(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha);
NT_API nt_tensor *nt_addmv(nt_tensor *x, nt_tensor *matrix, nt_tensor *vector, double beta,
                           double alpha);
NT_API nt_tensor *nt_addr(nt_tensor *x, nt_tensor *a, nt_tensor *b, double beta, double alpha);
/* The same for a product that has been made already, in its dtype. */
NT_API nt_tensor *nt_add_product(nt_tensor *x, nt_tensor *product, double beta, double alpha);

NT_API nt_tensor *nt_outer(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_inner(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_tensordot(nt_tensor *a, nt_tensor *b, nt_ints a_dims, nt_ints b_dims);
NT_API nt_tensor *nt_kron(nt_tensor *a, nt_tensor *b);
NT_API nt_tensor *nt_cross(nt_tensor *a, nt_tensor *b, int64_t dim);
NT_API nt_tensor *nt_trace(nt_tensor *matrix);

/* Einstein summation, such as "bij,bjk->bik", with `...` and broadcasting. It contracts the
 * operands pair by pair, in an order that keeps the results between small. */
NT_API nt_tensor *nt_einsum(const char *text, nt_tensors operands);

/* nt_evaluate on nt_linear(x, weight, bias) and `operands`. The first of `names` is the matmul's:
 * nt_linear_evaluate(x, w, b, "gelu(y) + skip", "y skip", NT_LIST(skip)). On a GPU it is one kernel
 * if no gradient is needed, there are at most 8 operands, and none is larger than the result. */
NT_API nt_tensor *nt_linear_evaluate(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                                     const char *text, const char *names, nt_tensors operands);

/* a [m, k] times b [k, n], both int8, summed in int32, which wraps. On a GPU the 8-bit matmuls
 * are fastest when b is the transpose of a contiguous [n, k], as a layer's weight is. */
NT_API nt_tensor *nt_int_mm(nt_tensor *a, nt_tensor *b);

typedef struct {
    nt_tensor *bias;        /* [n], or NULL */
    nt_dtype dtype;         /* of the result; by default a's, or float32 for int8 */
    bool fast_accumulation; /* a GPU may keep only some 14 bits of the sums of float8 */
} nt_scaled_mm_options;

/* (a b) * a_scale * b_scale + bias, with no gradient. a [m, k] and b [k, n] are both int8, or of
 * either float8. The scales are float32: one value, or [m, 1] and [1, n]. */
NT_API nt_tensor *nt_scaled_mm(nt_tensor *a, nt_tensor *b, nt_tensor *a_scale, nt_tensor *b_scale,
                               nt_scaled_mm_options options);

/* nt_linear, with x and the weight scaled and rounded to float8_e4m3fn, and the result's gradient
 * to float8_e5m2. Each is float32, bfloat16 or float16; the result is like x, or as autocast says.
 * `bias` may be NULL. It has no second gradient. */
NT_API nt_tensor *nt_float8_linear(nt_tensor *x, nt_tensor *weight, nt_tensor *bias);

/* The name of each kernel, such as "mma_128x128"; NULL past the last. */
NT_API const char *nt_matmul_kernel_name(int index);

/* Makes every thread use one kernel, the best of a family such as "mma", or the best of our "own",
 * for the matmuls that it can do; others run as usual. NULL or "" ends that. NOVATORCH_MATMUL
 * gives the first value. Call it while no other thread multiplies. */
NT_API void nt_force_matmul_kernel(const char *name);

/* The kernel of this thread's latest matmul on a GPU; "" if there was none. */
NT_API const char *nt_last_matmul_kernel(void);

/* A matmul for each group. A 3-d operand has a matrix for each. `ends` has where each group ends:
 * along the rows of a 2-d `a`, the columns of a 2-d `b`, or the shared dimension if both are 2-d,
 * which gives a 3-d result. It is NULL for two 3-d operands. Beyond the last group the result is
 * zero. `bias` is [groups, n] or NULL, and `dtype` is by default a's. On a GPU all groups are one
 * kernel, but with a bias, or rows of the result that are not whole runs of 16 bytes, the host
 * waits for `ends` and launches a matmul for each. */
NT_API nt_tensor *nt_grouped_mm(nt_tensor *a, nt_tensor *b, nt_tensor *ends, nt_tensor *bias,
                                nt_dtype dtype);

#endif

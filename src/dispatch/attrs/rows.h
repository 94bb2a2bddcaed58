/* Ops on each row of a contiguous float [rows, width] array; the leading dimensions of an operand
 * all count as rows. Every operand is contiguous unless said otherwise. "Wide" is x's compute
 * dtype, float32 or float64. Results repeat bit for bit. */
#ifndef NT_DISPATCH_ATTRS_ROWS_H
#define NT_DISPATCH_ATTRS_ROWS_H

#include <stdbool.h>
#include <stdint.h>

/* NT_OP_SOFTMAX           in: x      out: y      A row of -inf alone gives NaN, as in PyTorch.
 * NT_OP_SOFTMAX_BACKWARD  in: dy, y  out: dx     All of one dtype. */
typedef struct {
    bool log;
} nt_softmax_attrs;

/* LayerNorm, or with `rms` RMSNorm. The variance is biased, and taken about the computed mean.
 * NT_OP_NORM           in: x, weight?, bias?           out: y, mean?, rstd
 * NT_OP_NORM_BACKWARD  in: dy, x, weight?, mean?, rstd out: dx?, dweight?, dbias?
 * mean (absent with `rms`) and rstd are wide, one a row. x, y, dy and dx have one dtype. weight,
 * bias and their gradients are [width], of one dtype: x's or wide. rows may be 0 in the backward.
 *
 * On a GPU, two more ops do the work around a norm in the same pass. No output overlaps an input.
 * NT_OP_ADD_NORM           in: those above, addend?    out: those above, sum?
 * NT_OP_ADD_NORM_BACKWARD  in: those above, addend?    out: those above, narrow?, narrow_sum?
 * In the first, the row is x + addend rounded to x's dtype, which is also `sum`; addend and y have
 * any float dtype. In the second, addend is like x and is added to dx. `narrow` is that dx again
 * and narrow_sum [width] its sum over the rows; they and dy have any float dtype. */
typedef struct {
    bool rms;
    double eps;
} nt_norm_attrs;

/* With s = label_smoothing and z = x - logsumexp(x): loss = -(1 - s) z[target] - s mean(z), where
 * the second term is left out if s is 0. An ignored row has zero loss and gradient. Any other
 * target outside [0, width) is reported as a bad index and counts as ignored.
 * NT_OP_CROSS_ENTROPY           in: x, targets (int64)            out: loss, logsumexp
 * NT_OP_CROSS_ENTROPY_BACKWARD  in: dloss, x, targets, logsumexp  out: dx (like x)
 * loss, logsumexp and dloss are wide [rows], dloss with any stride. On a GPU, dx may be x itself.
 *
 * On a GPU, one op does both in one pass. Its dx may also have rows of whole, aligned 16 bytes.
 * NT_OP_CROSS_ENTROPY_BOTH      in: dloss, x, targets             out: dx, loss
 * Where nt_gpu->has_hopper_products, another stands for a bfloat16 x = a b with s = 0. Row r of dx
 * is dloss[r] * scale[r] * excess[r], where `excess` has rows of whole, aligned 16 bytes.
 * NT_OP_MATMUL_CROSS_ENTROPY    in: a, b as in products.h, targets  out: excess, loss, scale */
typedef struct {
    int64_t ignore_index;
    double label_smoothing;
} nt_cross_entropy_attrs;

#endif

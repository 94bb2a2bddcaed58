/* Softmax and cross-entropy, over each row of a float [rows, width] array; the leading dimensions
 * of an operand all count as rows. Every operand is contiguous unless said otherwise. "Wide" is x's
 * compute dtype, float32 or float64. Results repeat bit for bit. */
#ifndef NT_DISPATCH_ATTRS_SOFTMAX_H
#define NT_DISPATCH_ATTRS_SOFTMAX_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(softmax);
NT_DECLARE_OP(softmax_backward);
NT_DECLARE_OP(softmax_columns);
NT_DECLARE_OP(softmax_columns_backward);
NT_DECLARE_OP(cross_entropy);
NT_DECLARE_OP(cross_entropy_backward);
NT_DECLARE_OP(linear_cross_entropy);

/* nt_op_softmax           in: x      out: y      A row of -inf alone gives NaN, as in PyTorch.
 * nt_op_softmax_backward  in: dy, y  out: dx     All of one dtype.
 * Both take a prologue and an epilogue.
 * The _columns ops do the same along the middle of [outer, length, inner], for a length below 2^31.
 */
typedef struct {
    bool log;
} nt_softmax_attrs;

/* With s = label_smoothing and z = x - logsumexp(x): loss = -(1 - s) z[target] - s mean(z), where
 * the second term is left out if s is 0. An ignored row has zero loss and gradient. Any other
 * target outside [0, width) is reported as a bad index and counts as ignored.
 * nt_op_cross_entropy           in: x, targets (int64)              out: loss, statistics
 * nt_op_cross_entropy_backward  in: dloss, x, targets, statistics?  out: dx (like x), loss?
 * loss and dloss are wide [rows], dloss with any stride. statistics is wide [rows, 2]: the greatest
 * logit, and the logarithm of the sum under it. dx may be x itself. Without the statistics, the
 * backward op gives the loss too, and its dx may have rows of whole, aligned 16 bytes.
 *
 * nt_op_linear_cross_entropy    in: a, b, bias? as in matmul.h, targets  out: excess, loss, scale
 * It stands for both with x = a b + bias and s = 0. Row r of dx is dloss[r] * scale[r] * excess[r],
 * where `excess` has rows of whole, aligned 16 bytes. */
typedef struct {
    int64_t ignore_index;
    double label_smoothing;
} nt_cross_entropy_attrs;

enum { NT_LOSS_X, NT_LOSS_TARGETS };
enum { NT_LOSS_VALUES, NT_LOSS_STATISTICS };
enum { NT_LOSS_DLOSS, NT_LOSS_SAVED_X, NT_LOSS_SAVED_TARGETS, NT_LOSS_SAVED_STATISTICS };

#endif

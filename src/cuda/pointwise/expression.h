/* Writes a pointwise expression as device code, for any kernel that wants to evaluate one. */
#ifndef NT_CUDA_POINTWISE_EXPRESSION_H
#define NT_CUDA_POINTWISE_EXPRESSION_H

#include "base/text.h"
#include "expr/expr.h"

/* Appends, at file scope,
 *
 *     struct NAME { float input0; double input1; ...; float result0; ...; void evaluate(); };
 *
 * Each member has the wide type (prelude.cuh) of its node's dtype. The kernel sets the inputs,
 * calls evaluate() and narrows the results. A source may hold several expressions, under different
 * names. */
void nt_cuda_write_expression(nt_text *source, const nt_expr *expr, const char *name);

#endif

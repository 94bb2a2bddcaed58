/* What the rules for cross-entropy share. */
#ifndef NT_GRAPH_REWRITES_CROSS_ENTROPY_H
#define NT_GRAPH_REWRITES_CROSS_ENTROPY_H

#include "dispatch/attrs/softmax.h"
#include "graph/rewrite.h"

/* The forward step, if `backward` is its gradient and the one reader of its statistics. */
nt_step *nt_cross_entropy_behind(const nt_step *backward);
/* Which dimension of `operand` is the rows of the matrix `whole`, if it is all of that. Else -1. */
int nt_row_dimension(const nt_operand *operand, const nt_operand *whole);
/* Whether only matmuls read this gradient, and with `or_sums` sums, each of them whole. */
bool nt_feeds_matmuls(const nt_operand *dx, bool or_sums);
/* Moves such a gradient to aligned rows. The matmuls then need no copy of an odd width. */
void nt_pad_rows(const nt_operand *dx);

#endif

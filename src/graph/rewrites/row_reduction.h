/* What the rewrites that make nt_op_row_reduction share. */
#ifndef NT_GRAPH_REWRITES_ROW_REDUCTION_H
#define NT_GRAPH_REWRITES_ROW_REDUCTION_H

#include "dispatch/attrs/row_reduction.h"
#include "graph/bound.h"

/* A pointwise step or a sum in the shape [rows, width], if the op's contract allows it. */
bool nt_bind_rows(nt_bound *bound, const nt_step *step, const int64_t *shape);

#endif

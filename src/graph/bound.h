/* Expressions that are bound to operands, and joining two of them into one. A pointwise step is
 * one, and so are a prologue, an epilogue and a sum. */
#ifndef NT_GRAPH_BOUND_H
#define NT_GRAPH_BOUND_H

#include "graph/rewrite.h"

typedef struct {
    const nt_expr *expr;
    nt_operand in[NT_EXPR_MAX_INPUTS], out[NT_EXPR_MAX_RESULTS];
    nt_pointwise_attrs attrs; /* for nt_as_pointwise */
} nt_bound;

/* All of these are false if there is no such expression, and NULL is no step or operand. */

bool nt_bind(nt_bound *bound, const nt_expr *expr, const nt_operand *in, const nt_operand *out);
/* The expression of the pointwise step that has this operand, in the shape of `like`, which is the
 * same elements as another step sees them. */
bool nt_bind_pointwise(nt_bound *bound, const nt_operand *operand, const nt_layout *like);
/* The same for a sum: it passes its input to an output that is expanded to the input's shape. */
bool nt_bind_sum(nt_bound *bound, const nt_operand *input, const nt_layout *like);
/* A step's stage. Where it has none but may take one, it is the expression that passes input 0, or
 * output 0, on unchanged. */
bool nt_bind_prologue(nt_bound *bound, const nt_step *step);
bool nt_bind_epilogue(nt_bound *bound, const nt_step *step);

/* The one expression that does `first` and then `second`. The inputs of `first` and its results
 * come first, but a result in registers before all. A temporary that only `second` read is no
 * longer stored. */
bool nt_join(nt_bound *joined, const nt_bound *first, const nt_bound *second);
/* Keeps the results whose bits are set, and the inputs that those need. */
bool nt_keep_results(nt_bound *bound, uint32_t results);

static inline nt_step_stage nt_as_stage(nt_bound *bound) {
    return (nt_step_stage){bound->expr, bound->in, bound->out};
}

/* A copy between operands of one shape, before the step `next` or, with NULL, at the end. */
void nt_insert_copy(nt_graph *graph, nt_step *next, const nt_operand *from, const nt_operand *to);
/* The step becomes a copy of this input of its own, into its first output. */
void nt_make_copy(nt_step *step, const nt_operand *input);

/* Drafts, which point into the bound expression. */
nt_step nt_as_step(nt_bound *bound, const nt_op *op, const char *name, const void *attrs);
nt_step nt_as_pointwise(nt_bound *bound, const char *name);

#endif

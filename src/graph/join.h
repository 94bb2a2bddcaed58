/* Making one step of two that evaluate expressions. */
#ifndef NT_GRAPH_JOIN_H
#define NT_GRAPH_JOIN_H

#include "graph/program.h"

/* A step's work, with its operands in a shape that it may share with another. */
typedef struct {
    nt_step *step;
    const nt_expr *expr;
    nt_operand operands[NT_POINTWISE_OPERANDS]; /* inputs, then outputs */
} nt_formula;

/* From a step with an expression, whose layout `from` becomes `to`. See nt_carry_layout. */
bool nt_formula_of(nt_step *step, const nt_layout *from, const nt_layout *to, nt_formula *formula);

/* The step that now does both, where one of them was. Its id is the caller's to set. NULL, with
 * nothing changed, if they cannot be one kernel. `first` is the earlier. */
nt_step *nt_join(nt_program *program, const nt_formula *first, const nt_formula *second);

#endif

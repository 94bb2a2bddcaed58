/* Turns strided, broadcast operands into the fewest nested loops. */
#ifndef NT_DISPATCH_LOOP_H
#define NT_DISPATCH_LOOP_H

#include "dispatch/kernel.h"
#include "expr/expr.h"

#define NT_LOOP_MAX_OPERANDS (NT_EXPR_MAX_INPUTS + NT_EXPR_MAX_RESULTS)

/* Dimension 0 is the innermost. There is at least one, and none has size 1 unless it is alone. */
typedef struct {
    int ndim, operand_count;
    int64_t count;
    int64_t shape[NT_MAX_DIMS];
    int64_t strides[NT_LOOP_MAX_OPERANDS][NT_MAX_DIMS]; /* in elements; 0 where broadcast */
} nt_loop;

/* Operands are numbered `first` and then `rest`. All broadcast to the shape of first[0], which has
 * elements, and whose memory order the loops follow. */
void nt_loop_plan(nt_loop *loop, const nt_array *first, int first_count, const nt_array *rest,
                  int rest_count);

#endif

/* Gamma, Poisson and binomial draws. */
#ifndef NT_DISPATCH_ATTRS_VARIATES_H
#define NT_DISPATCH_ATTRS_VARIATES_H

#include "dispatch/both/variates.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(variates);

/* nt_op_variates: nt_draw_variate of each element. All operands are contiguous, and of one shape.
 * in:  the float64 first parameters, int64 keys, and for a binomial the float64 chances.
 * out: float64. */
typedef struct {
    nt_variate_kind kind;
} nt_variates_attrs;

enum { NT_VARIATE_FIRST, NT_VARIATE_KEYS, NT_VARIATE_SECOND };

#endif

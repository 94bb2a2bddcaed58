/* Running totals. They accumulate in the compute dtype or wider, in a fixed order. */
#ifndef NT_DISPATCH_ATTRS_SCAN_H
#define NT_DISPATCH_ATTRS_SCAN_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(scan);

typedef enum {
    NT_SCAN_SUM,
    NT_SCAN_PRODUCT,
    NT_SCAN_ARGMAX, /* the last position of the extreme so far; NaN wins */
    NT_SCAN_ARGMIN,
    NT_SCAN_LOGSUMEXP,
    /* y[i] = x[i] + factors[i] y[i - 1]. In reverse it is the transpose of that map,
     * y[i] = x[i] + factors[i + 1] y[i + 1]. Neither reads factors[0]. */
    NT_SCAN_RECURRENCE
} nt_scan_kind;

/* nt_op_scan: an inclusive scan along the middle of [outer, length, inner].
 * in:  x, and for RECURRENCE factors like it. The last two kinds take floats, and the others any
 *      real dtype.
 * out: int64 for the ARG kinds and for integers, and otherwise of x's dtype. All are contiguous. */
typedef struct {
    nt_scan_kind kind;
    bool reverse; /* from the end */
} nt_scan_attrs;

#endif

/* Counting and listing elements. All operands are contiguous. */
#ifndef NT_DISPATCH_ATTRS_COUNTING_H
#define NT_DISPATCH_ATTRS_COUNTING_H

#include "dispatch/both/counting.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(count_true);
NT_DECLARE_OP(list_true);
NT_DECLARE_OP(histogram);

/* nt_op_count_true: how many elements are true in each tile of NT_MASK_TILE.
 * in:  a bool mask of any shape.    out: int64 [tiles].
 *
 * nt_op_list_true: the coordinates of those elements, in row-major order.
 * in:  the mask; the running sums of those counts.    out: int64 [found, the mask's rank].
 *
 * nt_op_histogram: how many elements fall in each bin. Others, and NaN, are left out.
 * in:  x, of any real dtype and shape.    out: int64 [bins].
 * Its attributes are an nt_bins. */

#endif

/* Reducing bags of rows of a table, with no copy of those rows. */
#ifndef NT_DISPATCH_ATTRS_BAG_H
#define NT_DISPATCH_ATTRS_BAG_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(bag);

/* nt_op_bag: bag b has the rows that `ids` names from bounds[b] up to bounds[b + 1].
 * in:  a float table [rows, width]; int64 ids [count] and bounds [bags + 1]; factors? [count], in
 *      the table's compute dtype. All are contiguous. Bounds outside [0, count] are clamped.
 * out: [bags, width]: the sums of the rows times their factors, in the compute dtype and a fixed
 *      order. With `finds_maxima`, the int64 row that first has the maximum or NaN, or -1 for none.
 * A bad id is reported, and left out. */
typedef struct {
    bool finds_maxima;
    int64_t padding_index; /* that id is left out too; -1 for none */
} nt_bag_attrs;

enum { NT_BAG_TABLE, NT_BAG_IDS, NT_BAG_BOUNDS, NT_BAG_FACTORS };

#endif

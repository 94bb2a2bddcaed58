/* Ordering values, and searching ordered ones. NaN is greatest, and -0 equals 0. */
#ifndef NT_DISPATCH_ATTRS_SORT_H
#define NT_DISPATCH_ATTRS_SORT_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(sort);
NT_DECLARE_OP(search);

/* nt_op_sort: where the values lie that a stable sort of each row puts at `first` and after it.
 * in:  [rows, length], contiguous, of any real dtype.
 * out: int64 [rows, count], contiguous. `first` is 0, or `count` is 1. With the former, it may also
 *      give the values. */
typedef struct {
    bool descending;
    int64_t first;
} nt_sort_attrs;

/* nt_op_search: for each value, how many of its row of `sorted` are less, or with `right` are no
 * greater. For NaN that is all.
 * in:  sorted [rows, length] in the compute dtype of values [rows, count]; both are contiguous.
 * out: int64 [rows, count], contiguous. */
typedef struct {
    bool right;
} nt_search_attrs;

#endif

/* The terms of a p-norm and of its gradient. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_DISTANCE_H
#define NT_DISPATCH_BOTH_DISTANCE_H

#include "dispatch/philox.h" /* NT_BOTH */

typedef enum {
    NT_ORDER_ZERO,
    NT_ORDER_ONE,
    NT_ORDER_TWO,
    NT_ORDER_INFINITE,
    NT_ORDER_OTHER
} nt_order_kind;

NT_BOTH nt_order_kind nt_order_kind_of(double order) {
    if (order == 0 || order == 1 || order == 2) return (nt_order_kind)(int)order;
    return order > 1e308 ? NT_ORDER_INFINITE : NT_ORDER_OTHER;
}

/* The place of the pair of rows i and j, which differ, in the upper triangle of `rows` rows. */
NT_BOTH int64_t nt_pair_index(int64_t i, int64_t j, int64_t rows) {
    const int64_t first = i < j ? i : j, second = i < j ? j : i;
    return first * (2 * rows - first - 1) / 2 + second - first - 1;
}

/* Macros, since each back end has its own types and its own `power`. `size` is that of a
 * difference. NaN stays in a total. */
#define NT_DISTANCE_TERM(kind, size, order, power)          \
    ((kind) == NT_ORDER_ZERO    ? ((size) > 0 ? 1 : (size)) \
     : (kind) == NT_ORDER_TWO   ? (size) * (size)           \
     : (kind) == NT_ORDER_OTHER ? power(size, order)        \
                                : (size))
#define NT_DISTANCE_JOIN(kind, total, term)                    \
    ((kind) != NT_ORDER_INFINITE            ? (total) + (term) \
     : (term) > (total) || (term) != (term) ? (term)           \
                                            : (total))
/* The derivative of a distance by a size that is not 0. */
#define NT_DISTANCE_SLOPE(kind, size, distance, order, power)                    \
    ((kind) == NT_ORDER_ZERO || (distance) == 0 ? 0                              \
     : (kind) == NT_ORDER_ONE                   ? 1                              \
     : (kind) == NT_ORDER_TWO                   ? (size) / (distance)            \
     : (kind) == NT_ORDER_INFINITE              ? ((size) == (distance) ? 1 : 0) \
                                                : power((size) / (distance), (order)-1))

#endif

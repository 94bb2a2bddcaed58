/* Distances between all pairs of rows, without a tensor of their differences. */
#ifndef NT_DISPATCH_ATTRS_DISTANCE_H
#define NT_DISPATCH_ATTRS_DISTANCE_H

#include "dispatch/both/distance.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(distance);
NT_DECLARE_OP(distance_backward);

/* nt_op_distance           in: a, b                       out: distances
 * nt_op_distance_backward  in: a, b, distances, gradient  out: the gradient of a
 * a is [batch, m, width] and b [batch, n, width], both contiguous. The distances and their gradient
 * are [batch, m, n], with any strides as inputs. With `triangle` there is one batch, b is a, and
 * they are a contiguous vector of the pairs above the diagonal. All are float32, or float64. */
typedef struct {
    double order; /* 0 or more */
    bool triangle;
} nt_distance_attrs;

#endif

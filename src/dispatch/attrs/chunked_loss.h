/* The output projection with cross-entropy and its gradients, a few rows at a time. */
#ifndef NT_DISPATCH_ATTRS_CHUNKED_LOSS_H
#define NT_DISPATCH_ATTRS_CHUNKED_LOSS_H

#include "dispatch/attrs/softmax.h"

/* With x = a b + bias as in matmul.h, and dx its gradient as in softmax.h:
 * in:  a [rows, k], b [k, classes], bias?, targets, dloss?, right? [classes, m], left? [rows, n]
 * out: loss, product? = dx right, sum? = transpose(dx) left
 * The last two of each may have any strides. Only `chunk_rows` rows of x exist at a time. */
extern const nt_op nt_op_chunked_loss;

typedef struct {
    nt_cross_entropy_attrs loss;
    int64_t chunk_rows;
} nt_chunked_loss_attrs;

enum {
    NT_CHUNKED_A,
    NT_CHUNKED_B,
    NT_CHUNKED_BIAS,
    NT_CHUNKED_TARGETS,
    NT_CHUNKED_DLOSS,
    NT_CHUNKED_RIGHT,
    NT_CHUNKED_LEFT,
    NT_CHUNKED_INPUTS
};
enum { NT_CHUNKED_LOSS, NT_CHUNKED_PRODUCT, NT_CHUNKED_SUM, NT_CHUNKED_OUTPUTS };

#endif

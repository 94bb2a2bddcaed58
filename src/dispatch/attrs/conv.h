/* nt_op_conv. Three passes relate the same three arrays, and each one's gradients are the others:
 *
 *     y[n, f, o] = sum over c and t of x[n, c, o * stride - padding + t * dilation] * w[f, c, t]
 *
 * o and t run over one to three spatial dimensions, and c over the channels of f's group. x is zero
 * outside its bounds. y may have any size, so the padding at the far end is whatever that implies.
 *
 * NT_CONV_FORWARD     in: x, w, bias?   out: y
 * NT_CONV_TRANSPOSED  in: y, w, bias?   out: x, the gradient for a gradient y, plus bias
 * NT_CONV_WEIGHT      in: x, y          out: w, likewise
 *
 * x is [batch, groups * channels, ...], y [batch, groups * filters, ...], w [groups * filters,
 * channels, ...]. All three are dense, with dimension 1 varying fastest. bias is contiguous, one a
 * channel of the output. All have one float dtype, on the CPU float32 or float64. No size is 0, and
 * every member of nt_conv, the padded length of an axis, a group's filters or channels times the
 * taps, and the pixels of x and of y are at most NT_CONV_LIMIT.
 *
 * On a GPU, the gradient of w may also be float32 beside 16-bit operands. A fourth input is only
 * for autograd, and kernels ignore it. Results repeat bit for bit. The forward and transposed
 * passes may take an epilogue. */
#ifndef NT_DISPATCH_ATTRS_CONV_H
#define NT_DISPATCH_ATTRS_CONV_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(conv);

#define NT_CONV_AXES 3
#define NT_CONV_LIMIT (1 << 30)

typedef enum { NT_CONV_FORWARD, NT_CONV_TRANSPOSED, NT_CONV_WEIGHT } nt_conv_pass;

typedef struct {
    nt_conv_pass pass;
    /* One item for each spatial dimension of the operands. */
    int stride[NT_CONV_AXES], padding[NT_CONV_AXES], dilation[NT_CONV_AXES];
    int groups;
    bool tf32; /* float32 operands may be rounded to TF32 */
} nt_conv_attrs;

typedef struct {
    int x, y, taps; /* the sizes of x, y and w */
    int stride, padding, dilation;
} nt_conv_axis;

/* It has no padding, so that it can be compared as bytes. */
typedef struct {
    nt_conv_pass pass;
    nt_dtype dtype;
    int tf32;
    int batch, groups, channels, filters;
    nt_conv_axis axes[NT_CONV_AXES]; /* depth, height, width; those that are missing have size 1 */
} nt_conv_shape;

/* A call, as kernels see it. */
typedef struct {
    nt_conv_shape shape;
    int taps, x_pixels, y_pixels; /* the pixels of the whole batch */
    nt_dtype out_dtype;
    void *x, *w, *y;
    const void *bias; /* may be NULL */
} nt_conv;

nt_conv nt_conv_of(const nt_call *call);

/* Each group has one channel, and there are several groups. */
static inline bool nt_conv_is_depthwise(const nt_conv_shape *shape) {
    return shape->channels == 1 && shape->groups > 1;
}

#endif

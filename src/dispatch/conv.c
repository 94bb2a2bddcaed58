#include "dispatch/attrs/conv.h"

nt_conv nt_conv_of(const nt_call *call) {
    const nt_conv_attrs *attrs = call->attrs;
    const nt_conv_pass pass = attrs->pass;
    const nt_array *x = pass == NT_CONV_TRANSPOSED ? &call->out[0] : &call->in[0];
    const nt_array *w = pass == NT_CONV_WEIGHT ? &call->out[0] : &call->in[1];
    const nt_array *y = pass == NT_CONV_FORWARD ? &call->out[0] : &call->in[pass == NT_CONV_WEIGHT];
    const bool biased = pass != NT_CONV_WEIGHT && nt_array_present(&call->in[2]);
    const int batch = (int)x->shape[0], missing = NT_CONV_AXES + 2 - x->ndim;
    nt_conv conv = {.shape = {.pass = pass,
                              .dtype = x->dtype,
                              .tf32 = attrs->tf32 && x->dtype == NT_FLOAT32,
                              .batch = batch,
                              .groups = attrs->groups,
                              .channels = (int)w->shape[1],
                              .filters = (int)(w->shape[0] / attrs->groups)},
                    .taps = 1,
                    .x_pixels = batch,
                    .y_pixels = batch,
                    .out_dtype = call->out[0].dtype,
                    .x = x->data,
                    .w = w->data,
                    .y = y->data,
                    .bias = biased ? call->in[2].data : NULL};
    for (int a = 0; a < NT_CONV_AXES; a++) {
        const int d = a - missing;
        nt_conv_axis *axis = &conv.shape.axes[a];
        *axis =
            d < 0 ? (nt_conv_axis){1, 1, 1, 1, 0, 1}
                  : (nt_conv_axis){(int)x->shape[2 + d], (int)y->shape[2 + d], (int)w->shape[2 + d],
                                   attrs->stride[d],     attrs->padding[d],    attrs->dilation[d]};
        conv.taps *= axis->taps;
        conv.x_pixels *= axis->x;
        conv.y_pixels *= axis->y;
    }
    return conv;
}

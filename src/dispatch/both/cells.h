/* One hidden unit of a recurrent cell, for one step. This file is C and CUDA. The file that
 * includes it defines the type `real`, with real_sigmoid and real_tanh. */
#ifndef NT_DISPATCH_BOTH_CELLS_H
#define NT_DISPATCH_BOTH_CELLS_H

#include "dispatch/both/recurrence_job.h"

/* `x` and `s` have each gate's terms from the input and from the hidden state. It updates h and an
 * LSTM's c, and fills `saved`. */
NT_BOTH void nt_cell_forward(int kind, const real *x, const real *s, real *h, real *c,
                             real *saved) {
    saved[0] = *h;
    if (kind == NT_RECUR_LSTM) {
        const real i = saved[1] = real_sigmoid(x[0] + s[0]),
                   f = saved[2] = real_sigmoid(x[1] + s[1]), g = saved[3] = real_tanh(x[2] + s[2]),
                   o = saved[4] = real_sigmoid(x[3] + s[3]);
        saved[5] = *c;
        *c = f * *c + i * g;
        *h = o * real_tanh(*c);
    } else if (kind == NT_RECUR_GRU) {
        const real r = saved[1] = real_sigmoid(x[0] + s[0]),
                   z = saved[2] = real_sigmoid(x[1] + s[1]),
                   n = saved[3] = real_tanh(x[2] + r * s[2]);
        saved[4] = s[2];
        *h = n + z * (*h - n);
    } else {
        const real sum = x[0] + s[0];
        *h = saved[1] = kind == NT_RECUR_TANH ? real_tanh(sum) : sum < 0 ? 0 : sum;
    }
}

/* Gives the gradients of both terms of each gate. dh and dc become those of the state before the
 * step, but for what reaches h through `ds`. */
NT_BOTH void nt_cell_backward(int kind, const real *saved, real *dh, real *dc, real *dx, real *ds) {
    const real g = *dh;
    *dh = 0;
    if (kind == NT_RECUR_LSTM) {
        const real i = saved[1], f = saved[2], n = saved[3], o = saved[4];
        const real squashed = real_tanh(f * saved[5] + i * n),
                   total = *dc + g * o * (1 - squashed * squashed);
        dx[0] = ds[0] = total * n * i * (1 - i);
        dx[1] = ds[1] = total * saved[5] * f * (1 - f);
        dx[2] = ds[2] = total * i * (1 - n * n);
        dx[3] = ds[3] = g * squashed * o * (1 - o);
        *dc = total * f;
    } else if (kind == NT_RECUR_GRU) {
        const real r = saved[1], z = saved[2], n = saved[3];
        dx[2] = g * (1 - z) * (1 - n * n);
        ds[2] = dx[2] * r;
        dx[0] = ds[0] = dx[2] * saved[4] * r * (1 - r);
        dx[1] = ds[1] = g * (saved[0] - n) * z * (1 - z);
        *dh = g * z;
    } else {
        dx[0] = ds[0] = kind == NT_RECUR_TANH ? g * (1 - saved[1] * saved[1])
                        : saved[1] <= 0       ? 0
                                              : g;
    }
}

#endif

/* Recurrent layers, as functions of their weights. */
#ifndef NOVATORCH_RECURRENT_H
#define NOVATORCH_RECURRENT_H

#include "novatorch/tensor.h"

typedef enum { NT_CELL_TANH, NT_CELL_RELU, NT_CELL_GRU, NT_CELL_LSTM } nt_cell_kind;

/* One direction of one recurrent layer, with PyTorch's order of gates. A GRU has 3, an LSTM 4. */
typedef struct {
    nt_cell_kind kind;
    nt_tensor *weight_ih, *weight_hh; /* [gates * hidden, in] and [gates * hidden, out] */
    nt_tensor *bias_ih, *bias_hh;     /* [gates * hidden], or NULL */
    nt_tensor *weight_hr; /* an LSTM's projection [out, hidden]; NULL if out is hidden */
} nt_cell;

/* x [rows, in] holds step after step. Step t has the first batch_sizes[t] sequences, and the sizes
 * never grow. `state` is the hidden state [batch, out] and, for an LSTM, also the cell's
 * [batch, hidden]. Returns the outputs [rows, out], then the last state of each sequence in the
 * same form. */
NT_API nt_tensors nt_recurrent(const nt_cell *cell, nt_tensor *x, nt_ints batch_sizes,
                               nt_tensors state, bool reverse);

#endif

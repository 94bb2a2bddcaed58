/* Configures the launch of a kernel that is built on device/row_reader.cuh. */
#ifndef NT_CUDA_RUNTIME_ROW_READER_H
#define NT_CUDA_RUNTIME_ROW_READER_H

#include "cuda/device/row_args.h"
#include "cuda/runtime/teams.h"

typedef struct {
    int vector, batch, operands;
    bool ragged;   /* rows may have strays */
    bool revisits; /* the kernel goes over a row more than once */
} nt_row_reader;

nt_row_shape nt_row_shape_of(const nt_array *x);
nt_row_reader nt_reader_for(const nt_array *x, bool packets, int operands);
/* Also sets how many batches `shape` caches. */
nt_cuda_grid nt_reader_grid(const nt_call *call, nt_row_reader how, nt_row_shape *shape);

#endif

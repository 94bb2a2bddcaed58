/* The arguments of the pointwise kernels. This file is C and CUDA.
 *
 * Operands are numbered outputs first. Their array comes last, and a kernel declares only as many
 * as it has, so that a launch copies no more. */
#ifndef NT_CUDA_POINTWISE_POINTWISE_ARGS_H
#define NT_CUDA_POINTWISE_POINTWISE_ARGS_H

#include "cuda/device/group_table.h"
#include "cuda/device/walk.h"

#ifndef __CUDACC_RTC__
#define NT_OPERANDS 32
#endif

#define NT_POINTWISE_THREADS 256
#define NT_TILE_SIDE 16 /* the threads along each side of a tile */

/* Macros, because they choose the kernel in `#if`. */
#define NT_LAYOUT_FLAT 0    /* every operand is one run, or one value */
#define NT_LAYOUT_STRIDED 1 /* any strides */
#define NT_LAYOUT_TILED 2   /* some inputs run along dimension 1, and the rest along dimension 0 */
#define NT_LAYOUT_GROUPS 3  /* many flat problems */

/* How a thread comes by an input's values at neighbouring positions of dimension 0. */
typedef enum {
    NT_ACCESS_RUN,    /* they are neighbours in memory, and aligned as a packet */
    NT_ACCESS_REPEAT, /* they are all one element */
    NT_ACCESS_ACROSS, /* they belong to several packets, which run along dimension 1 */
    NT_ACCESS_HOST    /* the operand's word is the value */
} nt_access;

typedef struct {
    int64_t count;
    uint64_t words[NT_OPERANDS];
} nt_flat_arguments;

/* Dimension 0 counts packets. */
typedef struct {
    nt_walk walk;
    nt_walker operands[NT_OPERANDS];
} nt_strided_arguments;

/* Dimensions 0 and 1 of the walk count tiles, and their strides are still those of elements. There
 * are at least three dimensions. */
typedef struct {
    int64_t extents[2];   /* of dimensions 0 and 1, in elements */
    int32_t across_first; /* consecutive blocks go along dimension 1 */
    nt_strided_arguments strided;
} nt_tiled_arguments;

#define NT_MAX_SHARED_OPERANDS 24

/* A group's addresses are those of its outputs and its own inputs. */
typedef struct {
    uint64_t shared[NT_MAX_SHARED_OPERANDS];
    nt_group_table table;
} nt_groups_arguments;

#endif

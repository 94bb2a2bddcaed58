/* A call of an op of attrs/grid.h, as both back ends take it. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_GRID_JOB_H
#define NT_DISPATCH_BOTH_GRID_JOB_H

#include "dispatch/philox.h" /* NT_BOTH */

#ifdef __CUDACC_RTC__
#define NT_GRID_UNROLLED _Pragma("unroll")
#else
#define NT_GRID_UNROLLED
#endif

#define NT_GRID_CORNERS(rank, taps) ((taps) * ((rank) > 1 ? (taps) : 1) * ((rank) > 2 ? (taps) : 1))

enum { NT_OUTSIDE_ZEROS, NT_OUTSIDE_BORDER, NT_OUTSIDE_REFLECTION }; /* nt_grid_padding */

typedef struct {
    int taps; /* along each axis: 1 for the nearest pixel, 2 for linear and 4 for cubic weights */
    int padding, align_corners;
    int orders[3]; /* how often the weights are derived by each of a point's coordinates */
} nt_grid_attrs;

/* What the call does not have is NULL. */
typedef struct {
    nt_grid_attrs attrs;
    const void *x, *grid;
    void *y; /* or dy */
    void *dx, *dgrid;
    int64_t batch, channels, points, pixels; /* the last two of one plane */
    int rank;
    int32_t sides[3]; /* in the order of a point's coordinates, so the width first */
} nt_grid_job;

#endif

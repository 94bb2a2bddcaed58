/* Reading images at the points of a grid. All operands are contiguous, and float32 or float64. */
#ifndef NT_DISPATCH_ATTRS_GRID_H
#define NT_DISPATCH_ATTRS_GRID_H

#include "dispatch/both/grid_job.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(grid_sample);
NT_DECLARE_OP(grid_sample_backward);

/* nt_op_grid_sample           in: x, grid      out: y
 * nt_op_grid_sample_backward  in: x, grid, dy  out: dx?, dgrid?
 * x is [batch, channels, ...] with `rank` axes and 1 to 2^31 - 1 pixels, grid [batch, ..., rank],
 * and y [batch, channels, ...] with the grid's points. Their attributes are an nt_grid_attrs. The
 * values of x matter only for dgrid. dx repeats bit for bit under NT_FLAG_DETERMINISTIC. */
enum { NT_GRID_X, NT_GRID_POINTS, NT_GRID_DY };

static inline nt_grid_job nt_grid_job_of(const nt_call *call) {
    const nt_array *x = &call->in[NT_GRID_X], *grid = &call->in[NT_GRID_POINTS];
    const bool backward = call->in_count > NT_GRID_DY;
    nt_grid_job job = {.attrs = *(const nt_grid_attrs *)call->attrs,
                       .x = x->data,
                       .grid = grid->data,
                       .y = backward ? call->in[NT_GRID_DY].data : call->out->data,
                       .dx = backward ? call->out[0].data : NULL,
                       .dgrid = backward ? call->out[1].data : NULL,
                       .batch = x->shape[0],
                       .channels = x->shape[1],
                       .points = 1,
                       .pixels = 1,
                       .rank = x->ndim - 2};
    for (int a = 0; a < job.rank; a++) {
        job.sides[a] = (int32_t)x->shape[x->ndim - 1 - a];
        job.pixels *= job.sides[a];
        job.points *= grid->shape[1 + a];
    }
    return job;
}

#endif

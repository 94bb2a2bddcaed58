/* A flip is a copy that starts from the far end of the input, with negative strides. */
#include "base/compiler.h"
#include "cpu/convert.h"
#include "cpu/cursor.h"
#include "cpu/parallel.h"
#include "dispatch/attrs/indexing.h"

#define TILE_ELEMENTS 4096

typedef struct {
    nt_array to, from;
    nt_loop loop;
} reversal;

static nt_tile tile_of(const nt_array *array, const nt_cursor *cursor, int operand) {
    const int64_t *strides = cursor->loop->strides[operand];
    return (nt_tile){nt_element(array->data, array->dtype, cursor->offsets[operand]),
                     cursor->loop->ndim > 1 ? strides[1] : 0, strides[0]};
}

static void copy_share(const void *context, nt_share share) {
    const reversal *r = context;
    const int64_t width = r->loop.shape[0];
    for (int64_t at = share.begin, rows, columns; at < share.end; at += rows * columns) {
        nt_cursor cursor;
        nt_cursor_seek(&cursor, &r->loop, at);
        const int64_t left = nt_min64(share.end - at, TILE_ELEMENTS);
        columns = nt_cursor_run(&cursor, left);
        rows = columns < width || r->loop.ndim == 1
                   ? 1
                   : nt_min64(left / width, r->loop.shape[1] - cursor.position[1]);
        nt_copy_tile(tile_of(&r->to, &cursor, 0), tile_of(&r->from, &cursor, 1), rows, columns,
                     nt_dtype_size(r->to.dtype));
    }
}

static void run_flip(const nt_call *call) {
    const uint32_t dims = ((const nt_flip_attrs *)call->attrs)->dims;
    int64_t strides[NT_MAX_DIMS], start = 0;
    for (int d = 0; d < call->in->ndim; d++) {
        strides[d] = dims >> d & 1 ? -call->in->strides[d] : call->in->strides[d];
        if (dims >> d & 1) start -= (call->in->shape[d] - 1) * strides[d];
    }
    reversal r = {.to = *call->out, .from = *call->in};
    r.from.data = nt_element(r.from.data, r.from.dtype, start);
    r.from.strides = strides;
    nt_loop_plan(&r.loop, &r.to, 1, &r.from, 1);
    nt_parallel_for((nt_work){r.loop.count, 1, 0}, copy_share, &r);
}

const nt_kernel nt_cpu_flip = {.run = run_flip};

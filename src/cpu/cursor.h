/* Walks the outer dimensions of an nt_loop, keeping each operand's offset. */
#ifndef NT_CPU_CURSOR_H
#define NT_CPU_CURSOR_H

#include "dispatch/loop.h"

typedef struct {
    const nt_loop *loop;
    int64_t position[NT_MAX_DIMS];
    int64_t offsets[NT_LOOP_MAX_OPERANDS]; /* in elements */
} nt_cursor;

/* Puts the cursor on element `index` of the loop. */
static inline void nt_cursor_seek(nt_cursor *cursor, const nt_loop *loop, int64_t index) {
    cursor->loop = loop;
    for (int i = 0; i < loop->operand_count; i++) cursor->offsets[i] = 0;
    for (int d = 0; d < loop->ndim; d++) {
        cursor->position[d] = index ? index % loop->shape[d] : 0;
        index = index ? index / loop->shape[d] : 0;
        for (int i = 0; i < loop->operand_count; i++)
            cursor->offsets[i] += cursor->position[d] * loop->strides[i][d];
    }
}

/* How many elements lie ahead in the innermost dimension, up to `limit`. */
static inline int64_t nt_cursor_run(const nt_cursor *cursor, int64_t limit) {
    const int64_t ahead = cursor->loop->shape[0] - cursor->position[0];
    return ahead < limit ? ahead : limit;
}

/* Moves on by `count` elements, which is at most what nt_cursor_run gives. */
static inline void nt_cursor_advance(nt_cursor *cursor, int64_t count) {
    const nt_loop *loop = cursor->loop;
    for (int d = 0; d < loop->ndim; d++, count = 1) {
        const bool wraps = cursor->position[d] + count == loop->shape[d];
        const int64_t move = wraps ? -cursor->position[d] : count;
        cursor->position[d] += move;
        for (int i = 0; i < loop->operand_count; i++)
            cursor->offsets[i] += move * loop->strides[i][d];
        if (!wraps) return;
    }
}

#endif

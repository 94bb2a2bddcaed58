/* How the threads of a parallel loop report an index that is out of range. */
#ifndef NT_CPU_BAD_INDEX_H
#define NT_CPU_BAD_INDEX_H

#include "base/system.h"
#include "dispatch/kernel.h"

/* Start from {0}. It keeps the one that a single thread would have met first. */
typedef struct {
    nt_mutex mutex;
    bool found;
    int64_t position, index, size;
} nt_bad_index;

static inline void nt_bad_index_note(nt_bad_index *bad, int64_t position, int64_t index,
                                     int64_t size) {
    nt_lock(&bad->mutex);
    if (!bad->found || position < bad->position) {
        bad->found = true;
        bad->position = position;
        bad->index = index;
        bad->size = size;
    }
    nt_unlock(&bad->mutex);
}

/* After the loop: sets the error, if there was one. */
static inline void nt_bad_index_report(const nt_bad_index *bad, const nt_call *call) {
    if (bad->found) nt_fail_index(call->name, bad->index, bad->size);
}

#endif

#include "cuda/runtime/backlog.h"

#include <stdlib.h>
#include <string.h>

/* Beyond this the program waits, rather than run whole epochs ahead of the GPU. */
#define MAX_LENGTH 16384

typedef struct item {
    nt_stream_work work;
    struct item *next;
    char arguments[];
} item;

static struct {
    nt_mutex lock;
    item *first, *last;
    atomic_int length; /* falls only after an item has reached its stream */
    atomic_bool is_closed;
} backlog;

static bool perform(const nt_stream_work *work) {
    if (!nt_card_enter(work->stream->device.index)) return false;
    if (!work->function)
        return nt_driver_ok(
            nt_cu.cuMemsetD8Async(work->memory, 0, work->bytes, work->stream->handle), work->op);
    if (!nt_function_load(work->function)) return false;
    if (work->bytes < work->function->argument_bytes)
        return nt_fail(NT_ERROR_RUNTIME, "%s: the kernel takes %zu bytes of arguments, but got %zu",
                       work->op, work->function->argument_bytes, work->bytes);
    void *addresses[] = {work->memory};
    return nt_function_launch(work->op, work->function, work->grid, work->stream, addresses);
}

static bool is_ready(const nt_stream_work *work) {
    return !work->function || nt_function_is_compiled(work->function);
}

/* Issues what is ready, and more until at most `length` items are left. Needs the lock. */
static void advance(int length) {
    while (backlog.first && (backlog.length > length || is_ready(&backlog.first->work)) &&
           perform(&backlog.first->work)) {
        item *done = backlog.first;
        backlog.first = done->next;
        backlog.length--;
        free(done);
    }
}

static void put_off(const nt_stream_work *work) {
    if (work->function && !nt_grid_fits(work->op, work->function, work->grid)) return;
    item *fresh = nt_allocate(1, sizeof *fresh + (work->function ? work->bytes : 0));
    if (!fresh) return;
    fresh->work = *work;
    if (work->function) fresh->work.memory = memcpy(fresh->arguments, work->memory, work->bytes);
    nt_blocking_begin();
    nt_lock(&backlog.lock);
    *(backlog.first ? &backlog.last->next : &backlog.first) = fresh;
    backlog.last = fresh;
    backlog.length++;
    advance(backlog.is_closed ? 0 : MAX_LENGTH);
    nt_unlock(&backlog.lock);
    nt_blocking_end();
}

void nt_backlog_issue(const nt_stream_work *work) {
    if (nt_failed()) return;
    if (backlog.length == 0 && (!work->function || work->function->is_loaded)) perform(work);
    else put_off(work);
}

bool nt_backlog_drain(void) {
    if (backlog.length > 0) {
        nt_lock(&backlog.lock);
        advance(0);
        nt_unlock(&backlog.lock);
    }
    return !nt_failed();
}

bool nt_cuda_flush(const nt_call *call) {
    if (backlog.length > 0) {
        nt_blocking_begin();
        nt_backlog_drain();
        nt_blocking_end();
    }
    return nt_card_enter(call->device.index) != NULL;
}

bool nt_backlog_is_open(void) { return !backlog.is_closed; }

void nt_backlog_close(void) {
    backlog.is_closed = true;
    nt_backlog_drain();
}

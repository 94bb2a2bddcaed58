#include "cuda/runtime/backlog.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/runtime/chain.h"
#include "cuda/runtime/replay.h"
#include "cuda/runtime/waiting.h"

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
    _Atomic(nt_replay *) batch; /* what it has collected comes before all items */
} backlog;

static bool is_ready(const nt_stream_work *work) {
    return !work->function || nt_function_is_compiled(work->function);
}

static void issue_what_is_ready(void) {
    nt_lock(&backlog.lock);
    if (backlog.batch) nt_replay_submit(backlog.batch);
    while (backlog.first && is_ready(&backlog.first->work) &&
           nt_work_perform(&backlog.first->work)) {
        item *done = backlog.first;
        backlog.first = done->next;
        backlog.length--;
        free(done);
    }
    nt_unlock(&backlog.lock);
}

/* Issues what is ready, and waits for more until at most `length` items are left. */
static void shorten(int length, nt_wait wait) {
    do issue_what_is_ready();
    while (backlog.length > length && !nt_failed() && nt_wait_for_compiler(&wait));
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
    nt_unlock(&backlog.lock);
    shorten(backlog.is_closed ? 0 : MAX_LENGTH, (nt_wait){0});
    nt_blocking_end();
}

static bool can_go_now(const nt_stream_work *work) {
    return backlog.length == 0 && (!work->function || work->function->is_loaded);
}

/* Other threads come this way too: they may have got memory that the batch has yet to use. */
static bool joins_batch(const nt_stream_work *work) {
    nt_lock(&backlog.lock);
    const bool joins = backlog.batch && can_go_now(work);
    if (joins) nt_replay_add(backlog.batch, work);
    else if (backlog.batch) nt_replay_submit(backlog.batch);
    nt_unlock(&backlog.lock);
    return joins;
}

void nt_backlog_issue(const nt_stream_work *work) {
    if (nt_failed() || (backlog.batch && joins_batch(work))) return;
    if (can_go_now(work)) nt_work_perform(work);
    else put_off(work);
}

bool nt_backlog_drain(void) {
    if (backlog.length > 0 || backlog.batch) shorten(0, (nt_wait){.is_deaf = true});
    return !nt_failed();
}

void nt_backlog_await(void) {
    if (backlog.length == 0 || nt_failed()) return;
    nt_blocking_begin();
    shorten(0, (nt_wait){0});
    nt_blocking_end();
}

bool nt_cuda_flush(const nt_call *call) {
    nt_backlog_await();
    nt_backlog_drain();
    return nt_card_enter(call->device.index) != NULL;
}

bool nt_backlog_is_open(void) { return !backlog.is_closed; }

void nt_backlog_close(void) {
    backlog.is_closed = true;
    nt_backlog_await();
    nt_backlog_drain();
}

bool nt_batch_begin(void **memory) {
    if (nt_failed() || backlog.batch || !nt_graphs_are_allowed()) return false;
    nt_lock(&backlog.lock);
    if (!*memory) *memory = nt_replay_new();
    const bool begins = *memory && !backlog.batch;
    if (begins) {
        nt_replay_rewind(*memory);
        backlog.batch = *memory;
    }
    nt_unlock(&backlog.lock);
    return begins;
}

bool nt_batch_end(void) {
    nt_lock(&backlog.lock);
    const bool sound = nt_replay_submit(backlog.batch);
    backlog.batch = NULL;
    nt_unlock(&backlog.lock);
    return sound;
}

/* The recorder: which ops join the thread's list, and when the list runs. */
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "dispatch/attrs/elementwise.h"
#include "dispatch/attrs/reduce.h"
#include "dispatch/attrs/softmax.h"
#include "graph/plan.h"
#include "novatorch/compile.h"

enum { MAX_OPS = 16384, MAX_CALLS = 64 };
/* While keys keep changing, recording only costs time. Two calls in a row, out of this many, are
 * enough to see that they have settled; the others run eagerly. */
enum { CALLS_A_PROBE = 8 };

/* Storages point to it, so it is never freed: a thread that ends leaves it to the next. */
typedef struct recorder {
    nt_list list;
    nt_mutex mutex;      /* another thread may run the list */
    atomic_bool has_ops; /* the one thing that is read without the lock */
    bool has_gradients, touches_exposed;
    const void *calls[MAX_CALLS]; /* the identities of the calls in the list */
    int call_count;
    struct recorder *next_spare;
} recorder;

static _Thread_local recorder *own;
static _Thread_local int call_depth, backward_depth;
static _Thread_local unsigned unsettled_calls; /* since keys began to change */

static bool in_recorded_call(void) { return call_depth > 0 && unsettled_calls % CALLS_A_PROBE < 2; }

static struct {
    nt_mutex mutex;
    recorder *first;
} spares;

/* A run may wait, and then needs the host's lock back, so no one waits for it holding that lock. */
static void lock(recorder *r) {
    if (nt_try_lock(&r->mutex)) return;
    nt_blocking_begin();
    nt_lock(&r->mutex);
    nt_blocking_end();
}

static void update_recording(void) {
    nt_recording = in_recorded_call() || backward_depth > 0 || (own && own->has_ops);
}

static void run_list(recorder *r, const char *reason) {
    nt_list *list = &r->list;
    lock(r);
    nt_saved_error earlier; /* it is no reason to lose ops that were recorded before it */
    nt_error_set_aside(&earlier);
    if (list->op_count) nt_list_run(list, reason);
    if (earlier.kind) nt_error_put_back(&earlier);
    nt_storage **buffers = list->buffers;
    const size_t count = list->buffer_count;
    for (size_t i = 0; i < count; i++) {
        buffers[i]->list_writes = false;
        buffers[i]->list_makes = false;
        buffers[i]->list = NULL;
    }
    nt_release(list->stream);
    list->stream = NULL;
    list->buffers = NULL;
    list->buffer_count = list->buffer_capacity = list->key_length = list->attrs_length = 0;
    list->op_count = r->call_count = 0;
    r->has_gradients = r->touches_exposed = false;
    r->has_ops = false;
    nt_unlock(&r->mutex);
    update_recording();
    for (size_t i = 0; i < count; i++) nt_release(buffers[i]); /* which may call the host */
    free(buffers);
}

static void run_recorded(nt_storage *storage, const char *reason) {
    recorder *r = storage ? (recorder *)storage->list : own;
    if (r) run_list(r, reason);
}

static void end_thread(void) {
    run_list(own, "its thread ended");
    nt_lock(&spares.mutex);
    own->next_spare = spares.first;
    spares.first = own;
    nt_unlock(&spares.mutex);
    own = NULL;
}

static recorder *own_recorder(void) {
    if (own) return own;
    nt_lock(&spares.mutex);
    own = spares.first;
    if (own) spares.first = own->next_spare;
    nt_unlock(&spares.mutex);
    if (!own) own = nt_allocate(1, sizeof *own);
    if (own) nt_at_thread_exit(end_thread);
    return own;
}

static int operand_count(const nt_invocation *call) { return call->in.count + call->out_count; }

static const nt_tensor *operand_at(const nt_invocation *call, int i) {
    return i < call->in.count ? call->in.items[i] : call->out[i - call->in.count];
}

static bool can_wait(const nt_invocation *call) {
    if (call->op->crosses_devices || (call->attrs && !call->op->attrs_bytes)) return false;
    for (int i = 0; i < operand_count(call); i++) {
        const nt_storage *storage = operand_at(call, i) ? operand_at(call, i)->storage : NULL;
        /* The very next line of the caller may read, write or free host memory that it shares. */
        if (storage && (storage->failure || storage->pinned ||
                        (storage->exposed && storage->device.type == NT_DEVICE_CPU)))
            return false;
    }
    return true;
}

static bool depends_on(const nt_list *list, const nt_invocation *call) {
    for (int i = 0; i < operand_count(call); i++) {
        const nt_tensor *x = operand_at(call, i);
        if (x && x->storage->list == list && (x->storage->list_writes || i >= call->in.count))
            return true;
    }
    return false;
}

/* Makes room for the op, so that appending cannot fail half way. */
static bool reserve(nt_list *list, const nt_invocation *call) {
    const size_t operands = (size_t)operand_count(call);
    return nt_reserve(&list->key, &list->key_capacity,
                      list->key_length + 5 + operands * (5 + 2 * NT_MAX_DIMS), sizeof *list->key) &&
           nt_reserve(&list->buffers, &list->buffer_capacity, list->buffer_count + operands,
                      sizeof(nt_storage *)) &&
           nt_reserve(&list->attrs_at, &list->attrs_at_capacity, (size_t)list->op_count + 1,
                      sizeof *list->attrs_at) &&
           nt_reserve(&list->attrs, &list->attrs_capacity,
                      list->attrs_length + call->op->attrs_bytes / sizeof *list->attrs + 1,
                      sizeof *list->attrs);
}

/* False if the list of another thread has one of the storages. */
static bool claim_storages(recorder *r, const nt_invocation *call) {
    nt_list *list = &r->list;
    for (int i = 0; i < operand_count(call); i++) {
        nt_storage *storage = operand_at(call, i) ? operand_at(call, i)->storage : NULL;
        if (!storage || storage->list == list) continue;
        nt_list *nobody = NULL;
        if (!atomic_compare_exchange_strong(&storage->list, &nobody, list)) return false;
        storage->list_index = (int)list->buffer_count;
        list->buffers[list->buffer_count++] = nt_retain(storage);
        r->touches_exposed |= storage->exposed;
    }
    return true;
}

static int64_t detail_of(const nt_invocation *call) {
    if (call->op == &nt_op_pointwise)
        return (intptr_t)((const nt_pointwise_attrs *)call->attrs)->expr;
    if (call->op == &nt_op_cross_entropy)
        return ((const nt_cross_entropy_attrs *)call->attrs)->label_smoothing != 0;
    const nt_reduce_attrs *reduce = call->attrs;
    if (call->op != &nt_op_reduce || reduce->kind != NT_REDUCE_SUM) return NT_NOT_A_SUM;
    return reduce->divisor == 1 ? NT_PLAIN_SUM : NT_DIVIDED_SUM;
}

static int64_t *put_operand(int64_t *word, const nt_tensor *x, int64_t flags) {
    *word++ = x ? x->storage->list_index : -1;
    if (!x) return word;
    *word++ = x->layout.dtype;
    *word++ = flags;
    *word++ = x->layout.ndim;
    *word++ = x->layout.offset;
    for (int d = 0; d < x->layout.ndim; d++) *word++ = x->layout.shape[d];
    for (int d = 0; d < x->layout.ndim; d++) *word++ = x->layout.strides[d];
    return word;
}

static void append(recorder *r, const nt_invocation *call, const bool *in_place) {
    nt_list *list = &r->list;
    int64_t *word = list->key + list->key_length;
    *word++ = (intptr_t)call->op;
    *word++ = (intptr_t)call->name;
    *word++ = detail_of(call);
    *word++ = call->in.count;
    *word++ = call->out_count;
    for (int i = 0; i < call->in.count; i++) {
        const nt_tensor *x = call->in.items[i];
        const bool on_host = x && call->device.type == NT_DEVICE_CUDA && nt_is_host_scalar(x);
        word = put_operand(word, x, on_host ? NT_OPERAND_ON_HOST : 0);
        r->has_gradients |= nt_grad_enabled() && nt_needs_grad(x);
    }
    for (int i = 0; i < call->out_count; i++) {
        const nt_tensor *x = call->out[i];
        const bool also_read =
            in_place[i] && call->op != &nt_op_pointwise && !nt_overwrites(call, x);
        word = put_operand(word, x, also_read ? NT_OPERAND_ALSO_READ : 0);
        if (x) x->storage->list_writes = true;
        if (x && !in_place[i]) x->storage->list_makes = true;
    }
    list->key_length = (size_t)(word - list->key);
    list->attrs_at[list->op_count++] = list->attrs_length;
    if (call->attrs) memcpy(list->attrs + list->attrs_length, call->attrs, call->op->attrs_bytes);
    list->attrs_length += (call->op->attrs_bytes + sizeof *list->attrs - 1) / sizeof *list->attrs;
}

static bool should_join(const nt_list *list, const nt_invocation *call) {
    if (nt_failed() || !can_wait(call)) return false;
    if (!in_recorded_call() && backward_depth == 0 && !depends_on(list, call)) return false;
    /* Work on the host beside a GPU's list is small, such as arithmetic on a step count. */
    return call->device.type != NT_DEVICE_CPU || !list->op_count ||
           list->stream->device.type == NT_DEVICE_CPU;
}

/* Why the list must run before an op on that stream can join it, or NULL. */
static const char *reason_to_cut(const nt_list *list, const nt_stream *stream) {
    if (list->op_count >= MAX_OPS) return "it reached its greatest length";
    return list->op_count && list->stream != stream ? "the stream or the device changed" : NULL;
}

/* An op on a storage that another thread's list has is run at once. That runs the other list only
 * if one of the two writes it, so threads that share a model leave each other's lists alone. */
static bool record(const nt_invocation *call, const bool *in_place) {
    recorder *r = own_recorder();
    if (!r) return false;
    nt_list *list = &r->list;
    nt_stream *stream = nt_stream_for(call->device);
    lock(r);
    bool joins = should_join(list, call);
    const char *reason = joins ? reason_to_cut(list, stream) : NULL;
    if (reason) {
        nt_unlock(&r->mutex);
        run_list(r, reason);
        lock(r);
        joins = !nt_failed() && can_wait(call);
    }
    joins = joins && reserve(list, call) && claim_storages(r, call);
    if (joins) {
        if (!list->stream) list->stream = nt_retain(stream);
        append(r, call, in_place);
        atomic_store_explicit(&r->has_ops, true, memory_order_relaxed);
    }
    nt_unlock(&r->mutex);
    update_recording();
    return joins;
}

static void record_backward(bool begin) {
    backward_depth += begin ? 1 : -1;
    if (backward_depth == 0) run_recorded(NULL, "the backward pass ended");
    update_recording();
}

void nt_graph_register(void) {
    nt_run_recorded = run_recorded;
    nt_hooks.record = record;
    nt_hooks.record_backward = record_backward;
}

void nt_compile_begin(const void *identity) {
    nt_startup();
    recorder *r = own_recorder();
    if (r && call_depth == 0 && backward_depth == 0) {
        lock(r);
        bool again = r->call_count == MAX_CALLS;
        for (int i = 0; i < r->call_count; i++) again |= r->calls[i] == identity;
        nt_unlock(&r->mutex);
        if (again) run_list(r, "the compiled code was called again");
        lock(r);
        r->calls[r->call_count++] = identity;
        nt_unlock(&r->mutex);
        unsettled_calls = nt_keys_keep_changing() ? unsettled_calls + 1 : 0;
    }
    call_depth++;
    update_recording();
}

void nt_compile_end(void) {
    if (call_depth > 0 && --call_depth == 0 && backward_depth == 0 && own) {
        lock(own);
        const char *reason = !own->has_gradients ? "a call without gradients ended"
                             : own->touches_exposed
                                 ? "it touches memory that another library shares"
                                 : NULL;
        nt_unlock(&own->mutex);
        if (reason) run_list(own, reason);
    }
    update_recording();
}

bool nt_is_compiling(void) { return call_depth > 0; }

void nt_compile_reset(void) {
    nt_finish_recorded("the plans were reset");
    nt_plans_clear();
}

/* The recorder: which ops join the thread's graph, and when the graph runs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "graph/plan.h"
#include "novatorch/compile.h"

enum { MAX_OPS = 16384, MAX_CALLS = 64 };
/* While keys keep changing, recording only costs time. Two calls in a row, out of this many, are
 * enough to see that they have settled; the others run eagerly. */
enum { CALLS_A_PROBE = 8 };

/* On the CPU, planning an op on so few elements takes longer than fusion can save. A graph that is
 * long and mostly made of them runs, and the call's other such ops are not recorded. */
enum { TINY_ELEMENTS = 1024, MOST_TINY_OPS = 512 };

/* Storages point to it, so it is never freed: a thread that ends leaves it to the next. */
typedef struct recorder {
    nt_recorded ops;
    nt_mutex mutex;      /* another thread may run the graph */
    atomic_bool has_ops; /* the one thing that is read without the lock */
    bool has_gradients, touches_exposed;
    int tiny_ops;
    const void *calls[MAX_CALLS]; /* the identities of the calls in the graph */
    int call_count;
    struct recorder *next_spare;
} recorder;

static _Thread_local recorder *own;
static _Thread_local int call_depth, backward_depth;
static _Thread_local bool skips_tiny_ops;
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

static void run_graph(recorder *r, const char *reason) {
    nt_recorded *ops = &r->ops;
    lock(r);
    nt_saved_error earlier; /* it is no reason to lose ops that were recorded before it */
    nt_error_set_aside(&earlier);
    if (ops->op_count) nt_recorded_run(ops, reason);
    if (earlier.kind) nt_error_put_back(&earlier);
    nt_storage **storages = ops->storages;
    const size_t count = ops->storage_count;
    for (size_t i = 0; i < count; i++) {
        storages[i]->has_recorded_write = false;
        storages[i]->is_recorded_result = false;
        storages[i]->recorded = NULL;
    }
    for (int i = 0; i < ops->op_count; i++) nt_release(ops->exprs[i]);
    nt_release(ops->stream);
    ops->stream = NULL;
    ops->storages = NULL;
    ops->storage_count = ops->storage_capacity = ops->key_length = ops->attrs_length = 0;
    ops->op_count = r->call_count = r->tiny_ops = 0;
    r->has_gradients = r->touches_exposed = false;
    r->has_ops = false;
    nt_unlock(&r->mutex);
    update_recording();
    for (size_t i = 0; i < count; i++) nt_release(storages[i]); /* which may call the host */
    free(storages);
}

static void run_recorded(nt_storage *storage, const char *reason) {
    recorder *r = storage ? (recorder *)storage->recorded : own;
    if (r) run_graph(r, reason);
}

static void end_thread(void) {
    run_graph(own, "its thread ended");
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

bool nt_fusion_is_forced(void) { return nt_env_integer("NOVATORCH_FORCE_FUSION", 0) != 0; }

static bool can_wait(const nt_invocation *call) {
    /* On the CPU a bad index raises at its op, so that a program can skip the batch. */
    if (call->op->checks_values && call->device.type == NT_DEVICE_CPU && backward_depth == 0 &&
        !nt_fusion_is_forced())
        return false;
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

static bool depends_on(const nt_recorded *ops, const nt_invocation *call) {
    for (int i = 0; i < operand_count(call); i++) {
        const nt_tensor *x = operand_at(call, i);
        if (x && x->storage->recorded == ops &&
            (x->storage->has_recorded_write || i >= call->in.count))
            return true;
    }
    return false;
}

/* Makes room for the op, so that appending cannot fail half way. */
static bool reserve(nt_recorded *ops, const nt_invocation *call) {
    const size_t operands = (size_t)operand_count(call);
    return nt_reserve(&ops->key, &ops->key_capacity, ops->key_length + nt_key_most_words(call),
                      sizeof *ops->key) &&
           nt_reserve(&ops->storages, &ops->storage_capacity, ops->storage_count + operands,
                      sizeof(nt_storage *)) &&
           nt_reserve(&ops->attrs_at, &ops->attrs_at_capacity, (size_t)ops->op_count + 1,
                      sizeof *ops->attrs_at) &&
           nt_reserve(&ops->exprs, &ops->exprs_capacity, (size_t)ops->op_count + 1,
                      sizeof(nt_expr *)) &&
           nt_reserve(&ops->attrs, &ops->attrs_capacity,
                      ops->attrs_length + call->op->attrs_bytes / sizeof *ops->attrs + 1,
                      sizeof *ops->attrs);
}

/* False if the graph of another thread has one of the storages. */
static bool claim_storages(recorder *r, const nt_invocation *call) {
    nt_recorded *ops = &r->ops;
    for (int i = 0; i < operand_count(call); i++) {
        nt_storage *storage = operand_at(call, i) ? operand_at(call, i)->storage : NULL;
        if (!storage || storage->recorded == ops) continue;
        nt_recorded *nobody = NULL;
        if (!atomic_compare_exchange_strong(&storage->recorded, &nobody, ops)) return false;
        storage->recorded_index = (int)ops->storage_count;
        ops->storages[ops->storage_count++] = nt_retain(storage);
        r->touches_exposed |= storage->exposed;
    }
    return true;
}

static void append(recorder *r, const nt_invocation *call, const bool *in_place) {
    nt_recorded *ops = &r->ops;
    nt_key_add_op(ops, call, in_place);
    for (int i = 0; i < call->in.count; i++)
        r->has_gradients |= nt_grad_enabled() && nt_needs_grad(call->in.items[i]);
    for (int i = 0; i < call->out_count; i++) {
        const nt_tensor *x = call->out[i];
        if (x) x->storage->has_recorded_write = true;
        if (x && !in_place[i]) x->storage->is_recorded_result = true;
    }
    ops->exprs[ops->op_count] = nt_retain(nt_expr_among(call->op, call->attrs));
    ops->attrs_at[ops->op_count++] = ops->attrs_length;
    if (call->attrs) memcpy(ops->attrs + ops->attrs_length, call->attrs, call->op->attrs_bytes);
    ops->attrs_length += (call->op->attrs_bytes + sizeof *ops->attrs - 1) / sizeof *ops->attrs;
}

static bool is_tiny(const nt_invocation *call) {
    bool tiny = call->device.type == NT_DEVICE_CPU;
    for (int i = 0; tiny && i < call->out_count; i++)
        tiny = !call->out[i] || nt_numel(call->out[i]) <= TINY_ELEMENTS;
    return tiny;
}

static bool should_join(const nt_recorded *ops, const nt_invocation *call) {
    if (nt_failed() || !can_wait(call) || (skips_tiny_ops && is_tiny(call))) return false;
    if (!in_recorded_call() && backward_depth == 0 && !depends_on(ops, call)) return false;
    /* Work on the host beside a GPU's graph is small, such as arithmetic on a step count. */
    return call->device.type != NT_DEVICE_CPU || !ops->op_count ||
           ops->stream->device.type == NT_DEVICE_CPU;
}

/* Why the graph must run before an op on that stream can join it, or NULL. */
static const char *reason_to_cut(const recorder *r, const nt_stream *stream) {
    const nt_recorded *ops = &r->ops;
    if (r->tiny_ops == MOST_TINY_OPS && ops->op_count < 2 * MOST_TINY_OPS &&
        !nt_fusion_is_forced()) {
        skips_tiny_ops = true;
        return "its ops are too small to gain from fusion";
    }
    if (ops->op_count >= MAX_OPS) return "it reached its greatest length";
    return ops->op_count && ops->stream != stream ? "the stream or the device changed" : NULL;
}

/* An op on a storage that another thread's graph has is run at once. That runs the other graph only
 * if one of the two writes it, so threads that share a model leave each other's graphs alone. */
static bool record(const nt_invocation *call, const bool *in_place) {
    recorder *r = own_recorder();
    if (!r) return false;
    nt_recorded *ops = &r->ops;
    nt_stream *stream = nt_stream_for(call->device);
    lock(r);
    bool joins = should_join(ops, call);
    const char *reason = joins ? reason_to_cut(r, stream) : NULL;
    if (reason) {
        nt_unlock(&r->mutex);
        run_graph(r, reason);
        lock(r);
        joins = !nt_failed() && can_wait(call) && !(skips_tiny_ops && is_tiny(call));
    }
    joins = joins && reserve(ops, call) && claim_storages(r, call);
    if (joins) {
        if (!ops->stream) ops->stream = nt_retain(stream);
        append(r, call, in_place);
        r->tiny_ops += is_tiny(call);
        atomic_store_explicit(&r->has_ops, true, memory_order_relaxed);
    }
    nt_unlock(&r->mutex);
    update_recording();
    return joins;
}

/* Inside a compiled call the graph goes on, to take in the optimizer, and runs when the call ends.
 */
static void record_backward(bool begin) {
    backward_depth += begin ? 1 : -1;
    if (backward_depth == 0 && !in_recorded_call()) {
        run_recorded(NULL, "the backward pass ended");
    } else if (backward_depth == 0 && own) {
        lock(own);
        own->has_gradients = false;
        nt_unlock(&own->mutex);
    }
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
        if (again) run_graph(r, "the compiled code was called again");
        lock(r);
        r->calls[r->call_count++] = identity;
        nt_unlock(&r->mutex);
        skips_tiny_ops = false;
        unsettled_calls = nt_keys_keep_changing() ? unsettled_calls + 1 : 0;
    }
    call_depth++;
    update_recording();
}

void nt_compile_end(void) {
    if (call_depth > 0 && --call_depth == 0 && backward_depth == 0 && own) {
        lock(own);
        const char *reason = !own->has_gradients ? "a call ended with no gradient due"
                             : own->touches_exposed
                                 ? "it touches memory that another library shares"
                                 : NULL;
        nt_unlock(&own->mutex);
        if (reason) run_graph(own, reason);
    }
    update_recording();
}

bool nt_is_compiling(void) { return call_depth > 0; }

bool nt_compile_resume(void) {
    call_depth += nt_recording;
    return nt_recording;
}

/* A storage that nothing holds takes this one's memory, and its place in the thread's graph. */
static void leave_heir(nt_storage *storage) {
    nt_storage *heir = nt_object_new(sizeof *heir, storage->object.destroy);
    if (!heir) return;
    lock(own);
    if (storage->recorded == &own->ops) {
        heir->data = storage->data;
        heir->bytes = storage->bytes;
        heir->device = storage->device;
        heir->block = storage->block;
        heir->deferred = storage->deferred;
        storage->block = NULL;
        storage->has_recorded_write = storage->is_recorded_result = false;
        storage->recorded = NULL;
        own->ops.storages[storage->recorded_index] = heir;
        heir = storage;
    }
    nt_unlock(&own->mutex);
    nt_release(heir);
}

void nt_discard(nt_tensor *x, const char *why) {
    nt_storage *storage = x && !nt_failed() ? x->storage : NULL;
    if (!storage) return;
    nt_release(storage->failure);
    storage->failure = NULL;
    /* Memory that is not the allocator's, or whose address is known outside, has to stay. */
    if (!why || storage->exposed || storage->pinned || !(storage->block || storage->deferred))
        return;
    if (own && storage->recorded == &own->ops) leave_heir(storage);
    if (storage->recorded) run_recorded(storage, "a tensor was discarded");
    if (nt_failed()) return;
    nt_block_free(storage->block);
    storage->block = NULL;
    storage->data = NULL;
    storage->deferred = true;
    nt_release(storage->failure);
    if (!(storage->failure = nt_object_new(sizeof *storage->failure, free))) return;
    storage->failure->error.kind = NT_ERROR_RUNTIME;
    snprintf(storage->failure->error.message, NT_MESSAGE_BYTES, "%s", why);
}

void nt_compile_reset(void) {
    nt_finish_recorded("the plans were reset");
    nt_plans_clear();
}

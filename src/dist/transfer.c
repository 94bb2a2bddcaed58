#include "dist/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/runtime/launch.h"
#include "ops/ops.h"

/* ---- The two ops, whose attribute is the transfer ---- */

static nt_transfer *transfer_of(const nt_call *call) { return *(nt_transfer *const *)call->attrs; }

static void announce(const nt_transfer *t) {
    if (t->involves_all) nt_watch_note(t->group->watch, t->text);
}

static void begin_on_mpi(const nt_call *call) {
    nt_transfer *t = transfer_of(call);
    announce(t);
    nt_mpi_begin(&t->collective, call);
}

/* The watch over the ranks counts only what all of them call, so it cannot time a message. */
static void await_mpi(const nt_call *call) {
    nt_transfer *t = transfer_of(call);
    const nt_place *place = &t->group->place;
    const double limit = t->involves_all ? 0 : place->timeout_seconds;
    for (int i = 0; i < nt_request_count(&t->collective); i++)
        if (!nt_mpi_wait(&t->collective.requests[i], limit) && !nt_failed())
            nt_end_job(place, "rank %d has kept it waiting in %s for the timeout of %g seconds",
                       nt_rank_in_world(place, t->collective.messages[i].peer), t->text, limit);
}

/* On the group's own stream, so that the caller's goes on computing. */
static void begin_on_nccl(const nt_call *call) {
    nt_transfer *t = transfer_of(call);
    nt_group *group = t->group;
    announce(t);
    if (!group->gpu_watch) group->gpu_watch = nt_gpu_watch_start(&group->place);
    const nt_scope scope = nt_scope_begin();
    nt_event *reached = nt_event_new(false);
    nt_event_record(reached, call->stream);
    nt_stream_wait_event(group->stream, reached);
    nt_call beside = *call;
    beside.stream = group->stream;
    if (!nt_failed()) nt_nccl_begin(&t->collective, &beside);
    t->event = nt_retain(nt_event_new(false));
    nt_event_record(t->event, group->stream);
    nt_gpu_watch_add(group->gpu_watch, t->text, reached, t->event);
    nt_scope_end(scope);
}

/* Launches that were put off go first, since it is they that overlap the transfer. */
static void await_nccl(const nt_call *call) {
    nt_event *event = transfer_of(call)->event;
    if (event && nt_cuda_flush(call)) nt_stream_wait_event(call->stream, event);
}

static void cost_of_waiting(const nt_call *call, nt_cost *cost) {
    (void)call;
    *cost = (nt_cost){.off_chip = true};
}

static const nt_kernel nt_cpu_begin = {.run = begin_on_mpi}, nt_cuda_begin = {.run = begin_on_nccl},
                       nt_cpu_await = {.run = await_mpi}, nt_cuda_await = {.run = await_nccl};

/* Awaiting has the same operands, which keeps their memory from being reused before it. */
#define TRANSFER_OP(kind)                                                               \
    .inputs = "sent", .outputs = "received turn", .attrs_bytes = sizeof(nt_transfer *), \
    .takes_float8 = true, NT_KERNELS(kind)
static const nt_op begin_op = {"collective", TRANSFER_OP(begin), .cost = nt_cost_of_transfer},
                   await_op = {"wait", TRANSFER_OP(await), .cost = cost_of_waiting};

static void apply(const nt_op *op, const char *name, nt_transfer *t) {
    nt_tensor *out[] = {t->received, nt_group_turn(t->group, nt_device_of(t->received))};
    nt_apply((nt_invocation){
        .op = op, .name = name, .attrs = &t, .in = NT_LIST(t->sent), .out = out, .out_count = 2});
}

/* ---- The object ---- */

static void let_go(nt_transfer *t) {
    nt_release(t->sent);
    nt_release(t->received);
    nt_release(t->result);
    t->sent = t->received = t->result = NULL;
}

static void destroy(void *object) {
    nt_transfer *t = object;
    let_go(t);
    nt_release(t->event);
    nt_release(t->stream);
    free(t);
}

nt_transfer *nt_transfer_new(const char *name, nt_collective collective) {
    const size_t request_bytes = (size_t)nt_request_count(&collective) * sizeof(nt_mpi_handle),
                 message_bytes = (size_t)collective.message_count * sizeof(nt_message);
    nt_transfer *t =
        nt_scope_adopt(nt_object_new(sizeof *t + request_bytes + message_bytes, destroy));
    if (!t) return NULL;
    t->name = name;
    t->collective = collective;
    t->collective.requests = (nt_mpi_handle *)(t + 1);
    if (message_bytes)
        t->collective.messages =
            memcpy((char *)(t + 1) + request_bytes, collective.messages, message_bytes);
    return t;
}

void nt_transfer_begin(nt_transfer *transfer, nt_group *group) {
    nt_group_progress(group, false);
    if (nt_failed()) return;
    nt_collective *c = &transfer->collective;
    c->place = &group->place;
    c->nccl_id = group->nccl_id;
    c->nccl_communicator = &group->nccl_communicator;
    c->mpi_communicator = group->mpi_communicator;
    if (group->backend == NT_BACKEND_NCCL)
        transfer->stream = nt_retain(nt_current_stream(nt_device_of(transfer->sent)));
    transfer->group = group;
    transfer->next = group->unfinished;
    group->unfinished = nt_retain(transfer);
    apply(&begin_op, transfer->name, transfer);
    if (nt_failed()) let_go(transfer);
}

static void finish(nt_transfer *t) {
    const nt_scope scope = nt_scope_begin();
    if (t->result && t->divisor > 1) nt_div_(t->received, nt_integer(t->divisor));
    if (t->result && t->result != t->received)
        nt_copy_(t->result, nt_reshape(t->received, nt_shape(t->result)), false);
    if (!nt_failed()) let_go(t);
    nt_scope_end(scope);
}

static bool is_recorded(const nt_group *group) {
    return group && group->turn && group->turn->storage->recorded;
}

static void run_recorded(const nt_group *group) {
    if (is_recorded(group))
        nt_storage_settle(group->turn->storage, true, "a collective was awaited");
}

/* A graph that failed has left its error on the result, which repeats it if it is ever read. */
static void forget_if_failed(nt_transfer *t) {
    if (t->sent && t->result == t->received && t->received->storage->failure) let_go(t);
}

void nt_transfer_join(nt_transfer *transfer) {
    if (!transfer || nt_failed()) return;
    forget_if_failed(transfer);
    nt_stream *current =
        transfer->stream ? nt_current_stream(nt_stream_device(transfer->stream)) : NULL;
    if (current != transfer->stream) {
        /* The stream that the memory goes back to has not waited, so the allocator must. */
        run_recorded(transfer->group);
        if (transfer->sent) nt_record_stream(transfer->sent, transfer->group->stream);
        if (transfer->sent) nt_record_stream(transfer->received, transfer->group->stream);
        if (transfer->sent) nt_record_stream(transfer->received, current);
    }
    if (transfer->sent) apply(&await_op, await_op.name, transfer);
    else if (transfer->event && !is_recorded(transfer->group))
        nt_stream_wait_event(current, transfer->event);
    if (!nt_failed()) finish(transfer);
}

void nt_transfer_wait(nt_transfer *transfer) {
    nt_transfer_join(transfer);
    if (transfer && !nt_is_compiling()) run_recorded(transfer->group);
}

/* Of a transfer whose ops have run. */
static bool has_ended(nt_transfer *t) {
    bool ended = !t->event || nt_event_done(t->event);
    for (int i = 0; i < nt_request_count(&t->collective); i++)
        ended &= nt_mpi_done(&t->collective.requests[i]);
    return ended && !nt_failed();
}

bool nt_transfer_done(nt_transfer *transfer) {
    if (!transfer || nt_failed()) return false;
    run_recorded(transfer->group);
    if (!has_ended(transfer)) return false;
    finish(transfer);
    return !nt_failed();
}

static void strike_off(nt_transfer **link) {
    nt_transfer *t = *link;
    *link = t->next;
    t->group = NULL;
    let_go(t);
    nt_release(t);
}

void nt_group_abandon(nt_group *group) {
    run_recorded(group);
    while (group->unfinished) strike_off(&group->unfinished);
}

void nt_group_progress(nt_group *group, bool wait) {
    for (nt_transfer *t = group->unfinished; wait && t; t = t->next) nt_transfer_join(t);
    if (wait) run_recorded(group);
    for (nt_transfer **link = &group->unfinished; *link && !is_recorded(group) && !nt_failed();) {
        nt_transfer *t = *link;
        forget_if_failed(t);
        /* When a transfer ends is a matter of chance, which must not shape a graph. */
        if (t->sent && has_ended(t) && !nt_recording) finish(t);
        if (t->sent) link = &t->next;
        else strike_off(link);
    }
}

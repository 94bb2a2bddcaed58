/* The collectives: their checks, and the copies that bring a tensor to what the transport takes. */
#include <stdio.h>

#include "dist/transfer.h"
#include "ops/ops.h"

/* NCCL stays on the GPU of the first collective. For a host tensor that is the current GPU or, if
 * the program has chosen none yet, that of the local rank. */
static nt_device wire_device(nt_group *group, const nt_tensor *x) {
    if (group->backend == NT_BACKEND_MPI) return NT_CPU;
    if (!group->stream) {
        nt_device device = nt_device_of(x);
        const int index = nt_cuda_current_device();
        const nt_place *place = &group->place;
        const int local_rank =
            place->one_machine ? nt_rank_in_world(place, place->rank) : nt_local_rank();
        if (device.type != NT_DEVICE_CUDA)
            device = NT_CUDA(index ? index : local_rank % nt_cuda_device_count());
        group->stream = nt_retain(nt_private_stream_new(device, -1));
    }
    return group->stream ? nt_stream_device(group->stream) : NT_CPU;
}

static bool combines(nt_collective_kind kind) {
    return kind == NT_ALL_REDUCE || kind == NT_REDUCE || kind == NT_REDUCE_SCATTER;
}

static nt_dtype wire_dtype(const nt_group *group, nt_collective_kind kind, nt_dtype dtype) {
    if (!combines(kind) || dtype == NT_UINT8 || dtype == NT_INT32) return dtype;
    return nt_dtype_is_float(dtype) && group->backend == NT_BACKEND_NCCL ? dtype
                                                                         : nt_compute_dtype(dtype);
}

static bool messages_ok(const char *op, const nt_group *group, const nt_collective *a,
                        const nt_tensor *out, const nt_tensor *in) {
    int64_t left[] = {nt_numel(out), nt_numel(in)};
    bool fits = true;
    for (const nt_message *m = a->messages; m < a->messages + a->message_count; m++) {
        if (m->peer < 0 || m->peer >= group->place.size)
            return nt_fail(NT_ERROR_VALUE, "%s: there is no rank %d; the last is %d", op, m->peer,
                           group->place.size - 1);
        fits = fits && m->count >= 0 && (left[m->is_sent] -= m->count) >= 0;
    }
    return (fits && !left[0] && !left[1] && nt_dtype_of(in) == nt_dtype_of(out)) ||
           nt_fail(NT_ERROR_VALUE,
                   "%s: got an input %s %s and an output %s %s; they must have one dtype, and the "
                   "sizes of their parts must add up",
                   op, nt_dtype_name(nt_dtype_of(in)), nt_shape_text(in).str,
                   nt_dtype_name(nt_dtype_of(out)), nt_shape_text(out).str);
}

static bool request_ok(const char *op, const nt_group *group, const nt_collective *a,
                       nt_tensor *out, nt_tensor *in) {
    if (!nt_inputs_ok(op, out, in) || !nt_group_ok(op, group)) return false;
    if (a->kind == NT_EXCHANGE) return messages_ok(op, group, a, out, in);
    const int size = group->place.size;
    if (a->root < 0 || a->root >= size)
        return nt_fail(NT_ERROR_VALUE, "%s: there is no rank %d; the last is %d", op, a->root,
                       size - 1);
    if ((unsigned)a->how > NT_RANKS_MAX ||
        (a->how == NT_RANKS_MEAN && !nt_dtype_is_float(nt_dtype_of(in))))
        return nt_fail(NT_ERROR_VALUE, "%s: got %s; only floats can be averaged", op,
                       nt_dtype_name(nt_dtype_of(in)));
    const nt_tensor *whole = a->kind == NT_ALL_GATHER ? out : in, *part = whole == out ? in : out;
    if (a->kind >= NT_ALL_GATHER &&
        (nt_numel(whole) != size * nt_numel(part) || nt_dtype_of(in) != nt_dtype_of(out)))
        return nt_fail(NT_ERROR_VALUE, "%s: got %s %s for %d parts of %s %s; they must match", op,
                       nt_dtype_name(nt_dtype_of(whole)), nt_shape_text(whole).str, size,
                       nt_dtype_name(nt_dtype_of(part)), nt_shape_text(part).str);
    if (combines(a->kind) && nt_dtype_is_float8(nt_dtype_of(in)))
        return nt_refuse_float8(op, nt_dtype_of(in));
    return !combines(a->kind) || nt_check_real(op, in);
}

/* In words that are the same on every rank. */
static void describe(nt_transfer *t, const nt_place *place, const nt_tensor *in) {
    const nt_collective *a = &t->collective;
    static const char *const combiners[] = {"sum", "mean", "product", "min", "max"};
    char detail[24] = "";
    if (a->kind == NT_BROADCAST || a->kind == NT_REDUCE)
        snprintf(detail, sizeof detail, ", rank %d", nt_rank_in_world(place, a->root));
    if (a->kind == NT_EXCHANGE)
        snprintf(t->text, sizeof t->text, "%s(%s)", t->name, nt_dtype_name(nt_dtype_of(in)));
    else
        snprintf(t->text, sizeof t->text, "%s(%lld x %s%s%s%s)", t->name, (long long)nt_numel(in),
                 nt_dtype_name(nt_dtype_of(in)), detail, combines(a->kind) ? ", " : "",
                 combines(a->kind) ? combiners[a->how] : "");
}

static void stage(nt_group *group, nt_transfer *t, nt_collective_kind kind, nt_tensor *out,
                  nt_tensor *in) {
    const nt_options wire = {wire_dtype(group, kind, nt_dtype_of(in)), wire_device(group, in)};
    const bool overlaps = kind >= NT_ALL_GATHER && nt_same_storage(in, out);
    t->sent = nt_retain(nt_to(in, wire, NT_CONTIGUOUS_FORMAT, false));
    const bool direct = !overlaps && nt_is_contiguous(out, NT_CONTIGUOUS_FORMAT) &&
                        nt_dtype_of(out) == wire.dtype &&
                        nt_same_device(nt_device_of(out), wire.device);
    t->received = nt_retain(kind < NT_ALL_GATHER ? t->sent
                            : direct             ? out
                                                 : nt_empty(nt_shape(out), wire));
}

static nt_transfer *begin(const char *op, nt_group *group, nt_collective a, nt_tensor *out,
                          nt_tensor *in) {
    if (!request_ok(op, group, &a, out, in)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_transfer *t = nt_transfer_new(op, a);
    nt_tensor *target = nt_detach(out), *source = in == out ? target : nt_detach(in);
    if (!nt_failed() && group->place.size > 1) {
        t->involves_all =
            a.kind != NT_EXCHANGE || (a.message_count && a.messages->tag == NT_COLLECTIVE_TAG);
        if (a.kind != NT_REDUCE || a.root == group->place.rank) t->result = nt_retain(target);
        if (a.how == NT_RANKS_MEAN && group->backend == NT_BACKEND_MPI)
            t->divisor = group->place.size;
        describe(t, &group->place, in);
        stage(group, t, a.kind, target, source);
        nt_transfer_begin(t, group);
    } else if (in != out) {
        nt_copy_(target, nt_reshape(source, nt_shape(out)), false);
    }
    return nt_scope_end_keeping(scope, t);
}

nt_transfer *nt_broadcast(nt_group *group, nt_tensor *x, int root) {
    return begin("broadcast", group, (nt_collective){NT_BROADCAST, .root = root}, x, x);
}

nt_transfer *nt_all_reduce(nt_group *group, nt_tensor *x, nt_combiner how) {
    return begin("all_reduce", group, (nt_collective){NT_ALL_REDUCE, .how = how}, x, x);
}

nt_transfer *nt_reduce(nt_group *group, nt_tensor *x, int root, nt_combiner how) {
    return begin("reduce", group, (nt_collective){NT_REDUCE, .how = how, .root = root}, x, x);
}

nt_transfer *nt_all_gather(nt_group *group, nt_tensor *gathered, nt_tensor *part) {
    return begin("all_gather", group, (nt_collective){.kind = NT_ALL_GATHER}, gathered, part);
}

nt_transfer *nt_reduce_scatter(nt_group *group, nt_tensor *part, nt_tensor *whole,
                               nt_combiner how) {
    return begin("reduce_scatter", group, (nt_collective){NT_REDUCE_SCATTER, .how = how}, part,
                 whole);
}

nt_transfer *nt_all_to_all(nt_group *group, nt_tensor *received, nt_tensor *sent,
                           nt_ints received_counts, nt_ints sent_counts) {
    if (!nt_group_ok("all_to_all", group)) return NULL;
    const int size = group->place.size;
    if (received_counts.count != size || sent_counts.count != size)
        return nt_fail(NT_ERROR_VALUE,
                       "all_to_all: got %d and %d sizes; pass one for each of %d ranks",
                       received_counts.count, sent_counts.count, size);
    const nt_scope scope = nt_scope_begin();
    nt_message *messages = nt_scope_alloc(2 * (size_t)size, sizeof *messages);
    for (int peer = 0; messages && peer < size; peer++) {
        messages[peer] = (nt_message){peer, NT_COLLECTIVE_TAG, false, received_counts.items[peer]};
        messages[size + peer] =
            (nt_message){peer, NT_COLLECTIVE_TAG, true, sent_counts.items[peer]};
    }
    const nt_collective all = {NT_EXCHANGE, .messages = messages, .message_count = 2 * size};
    return nt_scope_end_keeping(scope, begin("all_to_all", group, all, received, sent));
}

static nt_transfer *exchange(const char *op, nt_group *group, nt_tensor *received, nt_tensor *sent,
                             const nt_message *messages, int count) {
    if (!nt_group_ok(op, group)) return NULL;
    if (count < 0 || (count && !messages))
        return nt_fail(NT_ERROR_VALUE, "%s: pass an array of messages, and its length", op);
    for (const nt_message *m = messages; m < messages + count; m++)
        if (m->tag < 0 || m->tag > NT_MAX_TAG || m->peer == group->place.rank)
            return nt_fail(NT_ERROR_VALUE,
                           "%s: rank %d got the peer %d and the tag %d; pass another rank, and a "
                           "tag from 0 to %d",
                           op, group->place.rank, m->peer, m->tag, NT_MAX_TAG);
    if (group->backend == NT_BACKEND_NCCL && group->place.size > 2 && !group->stream)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: NCCL connects a group only when all its ranks take part; call barrier "
                       "first, or pass device_id to init_process_group",
                       op);
    return begin(op, group,
                 (nt_collective){NT_EXCHANGE, .messages = messages, .message_count = count},
                 received, sent);
}

nt_transfer *nt_exchange(nt_group *group, nt_tensor *received, nt_tensor *sent,
                         const nt_message *messages, int count) {
    return exchange("exchange", group, received, sent, messages, count);
}

static nt_transfer *one_message(const char *op, nt_group *group, nt_tensor *x, nt_message message) {
    if (!nt_inputs_ok(op, x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *nothing = nt_empty(NT_SHAPE(0), nt_options_of(x));
    message.count = nt_numel(x);
    return nt_scope_end_keeping(scope, exchange(op, group, message.is_sent ? nothing : x,
                                                message.is_sent ? x : nothing, &message, 1));
}

nt_transfer *nt_send(nt_group *group, nt_tensor *x, int peer, int tag) {
    return one_message("send", group, x, (nt_message){peer, tag, .is_sent = true});
}

nt_transfer *nt_receive(nt_group *group, nt_tensor *x, int peer, int tag) {
    return one_message("recv", group, x, (nt_message){peer, tag, .is_sent = false});
}

/* The token is on the host, so the host waits for it on either back end. */
void nt_barrier(nt_group *group) {
    const nt_scope scope = nt_scope_begin();
    nt_transfer_wait(
        nt_all_reduce(group, nt_zeros(NT_SHAPE(1), (nt_options){NT_UINT8, NT_CPU}), NT_RANKS_MAX));
    nt_finish_recorded("the ranks met at a barrier");
    nt_scope_end(scope);
}

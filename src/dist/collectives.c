/* The collectives: their checks, and the copies that bring a tensor to what the transport takes. */
#include <stdio.h>
#include <stdlib.h>

#include "dist/group.h"
#include "ops/ops.h"

/* With no `attrs_bytes` it is never recorded, so a compiled list runs up to it. */
static const nt_kernel nt_cpu_collective = {.run = nt_mpi_begin},
                       nt_cuda_collective = {.run = nt_nccl_begin};
static const nt_op nt_op_collective = {.name = "collective",
                                       .inputs = "x",
                                       .outputs = "y",
                                       .takes_float8 = true,
                                       .cost = nt_cost_of_transfer,
                                       NT_KERNELS(collective)};

static const char *const names[] = {"broadcast", "all_reduce", "reduce", "all_gather",
                                    "reduce_scatter"};

struct nt_transfer {
    nt_object object;
    nt_tensor *sent, *received; /* as the transport has them; NULL once finished */
    nt_tensor *result;          /* the caller's tensor; NULL if this rank gets nothing */
    int divisor;
    nt_mpi_handle request; /* MPI's */
    nt_event *event;       /* NCCL's */
    nt_device event_device;
    nt_transfer *next;
};

static void let_go(nt_transfer *t) {
    nt_release(t->sent);
    nt_release(t->received);
    nt_release(t->result);
    t->sent = t->received = t->result = NULL;
}

static void destroy(void *object) {
    let_go(object);
    nt_release(((nt_transfer *)object)->event);
    free(object);
}

static void finish(nt_transfer *t) {
    const nt_scope scope = nt_scope_begin();
    if (t->result && t->divisor > 1) nt_div_(t->received, nt_integer(t->divisor));
    if (t->result && t->result != t->received)
        nt_copy_(t->result, nt_reshape(t->received, nt_shape(t->result)), false);
    if (!nt_failed()) let_go(t);
    nt_scope_end(scope);
}

void nt_transfer_wait(nt_transfer *transfer) {
    if (!transfer || nt_failed()) return;
    if (transfer->event)
        nt_stream_wait_event(nt_current_stream(transfer->event_device), transfer->event);
    else nt_mpi_wait(&transfer->request);
    if (!nt_failed()) finish(transfer);
}

bool nt_transfer_done(nt_transfer *transfer) {
    if (!transfer || nt_failed()) return false;
    if (!(transfer->event ? nt_event_done(transfer->event) : nt_mpi_done(&transfer->request)))
        return false;
    finish(transfer);
    return !nt_failed();
}

void nt_group_progress(nt_group *group, bool wait) {
    for (nt_transfer **link = &group->unfinished; *link && !nt_failed();) {
        nt_transfer *t = *link;
        if (wait) nt_transfer_wait(t);
        if (nt_transfer_done(t)) {
            *link = t->next;
            nt_release(t);
        } else {
            link = &t->next;
        }
    }
}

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
    return kind != NT_BROADCAST && kind != NT_ALL_GATHER;
}

static nt_dtype wire_dtype(const nt_group *group, nt_collective_kind kind, nt_dtype dtype) {
    if (!combines(kind) || dtype == NT_UINT8 || dtype == NT_INT32) return dtype;
    return nt_dtype_is_float(dtype) && group->backend == NT_BACKEND_NCCL ? dtype
                                                                         : nt_compute_dtype(dtype);
}

static bool request_ok(const nt_group *group, const nt_collective_attrs *a, nt_tensor *out,
                       nt_tensor *in) {
    const char *op = names[a->kind];
    if (!nt_inputs_ok(op, out, in) || !nt_group_ok(op, group)) return false;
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

static void describe(char text[NT_COLLECTIVE_TEXT_BYTES], const nt_collective_attrs *a,
                     const nt_tensor *in) {
    static const char *const combiners[] = {"sum", "mean", "product", "min", "max"};
    char detail[24] = "";
    if (a->kind == NT_BROADCAST || a->kind == NT_REDUCE)
        snprintf(detail, sizeof detail, ", rank %d", nt_rank_in_world(a->place, a->root));
    snprintf(text, NT_COLLECTIVE_TEXT_BYTES, "%s(%lld x %s%s%s%s)", names[a->kind],
             (long long)nt_numel(in), nt_dtype_name(nt_dtype_of(in)), detail,
             combines(a->kind) ? ", " : "", combines(a->kind) ? combiners[a->how] : "");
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

static void launch(nt_transfer *t, const nt_collective_attrs *a) {
    nt_apply((nt_invocation){.op = &nt_op_collective,
                             .name = names[a->kind],
                             .attrs = a,
                             .in = NT_LIST(t->sent),
                             .out = &t->received,
                             .out_count = 1});
}

/* On the group's own stream, so that the caller's goes on computing. */
static void launch_beside(nt_group *group, nt_transfer *t, const nt_collective_attrs *a,
                          const char *text) {
    if (!group->gpu_watch) group->gpu_watch = nt_gpu_watch_start(&group->place);
    if (nt_failed()) return;
    t->event_device = nt_stream_device(group->stream);
    nt_stream *callers = nt_scope_hold(nt_current_stream(t->event_device));
    nt_record_stream(t->sent, group->stream);
    nt_record_stream(t->received, group->stream);
    nt_event *reached = nt_event_new(false);
    nt_event_record(reached, callers);
    nt_stream_wait_event(group->stream, reached);
    nt_set_stream(group->stream);
    launch(t, a);
    nt_set_stream(callers);
    t->event = nt_retain(nt_event_new(false));
    nt_event_record(t->event, group->stream);
    nt_gpu_watch_add(group->gpu_watch, text, reached, t->event);
}

static void start(nt_group *group, nt_transfer *t, nt_collective_attrs a, nt_tensor *out,
                  nt_tensor *in) {
    a.place = &group->place;
    a.nccl_id = group->nccl_id;
    a.nccl_communicator = &group->nccl_communicator;
    a.mpi_communicator = group->mpi_communicator;
    a.request = &t->request;
    if (a.kind != NT_REDUCE || a.root == group->place.rank) t->result = nt_retain(out);
    stage(group, t, a.kind, out, in);
    if (nt_failed()) return;
    char text[NT_COLLECTIVE_TEXT_BYTES];
    describe(text, &a, in);
    nt_watch_note(group->watch, text);
    if (group->backend == NT_BACKEND_NCCL) {
        launch_beside(group, t, &a, text);
        return;
    }
    if (a.how == NT_RANKS_MEAN) t->divisor = group->place.size;
    launch(t, &a);
    if (nt_failed()) return;
    t->next = group->unfinished;
    group->unfinished = nt_retain(t);
    nt_group_progress(group, false);
}

static nt_transfer *begin(nt_group *group, nt_collective_attrs a, nt_tensor *out, nt_tensor *in) {
    if (!request_ok(group, &a, out, in)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_transfer *t = nt_scope_adopt(nt_object_new(sizeof *t, destroy));
    nt_tensor *target = nt_detach(out), *source = in == out ? target : nt_detach(in);
    if (!nt_failed() && group->place.size > 1) start(group, t, a, target, source);
    else if (in != out) nt_copy_(target, nt_reshape(source, nt_shape(out)), false);
    return nt_scope_end_keeping(scope, t);
}

nt_transfer *nt_broadcast(nt_group *group, nt_tensor *x, int root) {
    return begin(group, (nt_collective_attrs){NT_BROADCAST, .root = root}, x, x);
}

nt_transfer *nt_all_reduce(nt_group *group, nt_tensor *x, nt_combiner how) {
    return begin(group, (nt_collective_attrs){NT_ALL_REDUCE, .how = how}, x, x);
}

nt_transfer *nt_reduce(nt_group *group, nt_tensor *x, int root, nt_combiner how) {
    return begin(group, (nt_collective_attrs){NT_REDUCE, .how = how, .root = root}, x, x);
}

nt_transfer *nt_all_gather(nt_group *group, nt_tensor *gathered, nt_tensor *part) {
    return begin(group, (nt_collective_attrs){.kind = NT_ALL_GATHER}, gathered, part);
}

nt_transfer *nt_reduce_scatter(nt_group *group, nt_tensor *part, nt_tensor *whole,
                               nt_combiner how) {
    return begin(group, (nt_collective_attrs){NT_REDUCE_SCATTER, .how = how}, part, whole);
}

/* The token is on the host, so the host waits for it on either back end. */
void nt_barrier(nt_group *group) {
    const nt_scope scope = nt_scope_begin();
    nt_transfer_wait(
        nt_all_reduce(group, nt_zeros(NT_SHAPE(1), (nt_options){NT_UINT8, NT_CPU}), NT_RANKS_MAX));
    nt_scope_end(scope);
}

/* Runs a plan. A buffer gets its memory at its first step and, unless it is held, gives it back
 * after its last, so a graph never needs more than its ops would have one by one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph/plan.h"
#include "graph/rewrite.h"
#include "ops/decompose.h"

typedef struct {
    char *data;
    nt_block *block; /* if the run owns the memory */
} slot;

typedef struct {
    const nt_recorded *ops;
    const nt_graph *graph;
    slot *slots;
    nt_array *arrays;
} run;

static bool dies_with_its_step(const nt_operand *operand) {
    const nt_buffer *buffer = operand->buffer;
    return buffer && !buffer->held && buffer->last_use->step == operand->step;
}

/* An input whose memory this output can take over. */
static slot *donor(const run *r, const nt_operand *out) {
    const nt_step *step = out->step;
    const nt_operand_set allowed = step->op->may_coincide;
    if (!(allowed.out & NT_BIT(out - step->out)) || nt_layout_is_expanded(&out->layout))
        return NULL;
    for (const nt_operand *in = step->in; in < step->out; in++) {
        if (!(allowed.in & NT_BIT(in - step->in)) || !dies_with_its_step(in)) continue;
        slot *place = &r->slots[in->buffer->index];
        bool fits = place->block && in->buffer->bytes == out->buffer->bytes &&
                    !nt_block_has_other_users(place->block);
        for (const nt_operand *use = in->buffer->last_use; fits && use && use->step == step;
             use = use->previous_use)
            fits = !use->is_output && nt_same_layout(&use->layout, &out->layout);
        if (fits) return place;
    }
    return NULL;
}

static void *address_of(const run *r, const nt_operand *operand) {
    const nt_buffer *buffer = operand->buffer;
    if (!buffer || !buffer->bytes) return NULL;
    slot *place = &r->slots[buffer->index];
    if (!place->data) {
        slot *old = operand->is_output ? donor(r, operand) : NULL;
        nt_block *block = old ? old->block : nt_block_new(r->ops->stream->device, buffer->bytes);
        if (old) old->block = NULL;
        if (!block) return NULL;
        place->data = nt_block_data(block);
        if (buffer->held) nt_storage_attach(r->ops->storages[buffer->index], block);
        else place->block = block;
    }
    return place->data + (size_t)operand->layout.offset * nt_dtype_size(operand->layout.dtype);
}

/* The recorded op's, but for those that describe the call, which layout planning may have changed.
 */
static const void *attrs_of(const run *r, const nt_step *step) {
    char *attrs = (char *)(r->ops->attrs + r->ops->attrs_at[step->source - 1]);
    for (const nt_attribute *a = step->op->attributes; step->op->to_channels_last && a->name; a++)
        memcpy(attrs + a->offset, (const char *)step->attrs + a->offset, a->bytes);
    return attrs;
}

static void run_step(const run *r, const nt_step *step) {
    nt_call call = nt_call_of(r->graph, step, r->arrays);
    call.stream = r->ops->stream;
    if (step->source) call.attrs = attrs_of(r, step);
    for (int i = 0; i < step->operand_count; i++)
        r->arrays[i].data = address_of(r, &step->operands[i]);
    if (step->decomposes) nt_run_decomposed(step->op, &call);
    else nt_run_kernel(step->op, &call);
    for (int i = 0; i < step->operand_count; i++) {
        if (!dies_with_its_step(&step->operands[i])) continue;
        slot *place = &r->slots[step->operands[i].buffer->index];
        nt_block_free(place->block);
        place->block = NULL;
    }
}

/* Returns the first step that was not done, or NULL. */
static const nt_step *run_plan(const nt_recorded *ops, nt_plan *plan) {
    const nt_graph *graph = &plan->graph;
    const run r = {ops, graph, nt_allocate(graph->buffer_count, sizeof *r.slots),
                   nt_allocate((size_t)plan->most_operands, sizeof *r.arrays)};
    for (size_t b = 0; r.slots && b < ops->storage_count; b++) {
        nt_storage *storage = ops->storages[b];
        r.slots[b].data = storage->data;
        if (graph->buffers[b]->held || !nt_same_device(storage->device, graph->device)) continue;
        r.slots[b].block = storage->block; /* only the graph has it, so its memory can go early */
        storage->block = NULL;
    }
    const bool batched = graph->device.type == NT_DEVICE_CUDA && plan->runs > 0 &&
                         nt_gpu->batch_begin(&plan->launches);
    const nt_step *step = graph->first;
    for (; step && !nt_failed(); step = nt_failed() ? step : step->next) run_step(&r, step);
    if (batched && !nt_gpu->batch_end()) step = graph->first;
    for (size_t b = 0; r.slots && b < graph->buffer_count; b++) nt_block_free(r.slots[b].block);
    free(r.slots);
    free(r.arrays);
    plan->runs++;
    return step;
}

/* What had values before the graph keeps them, as it would if an eager op had failed before it. */
static void mark_unwritten(const nt_recorded *ops, const nt_plan *plan, const nt_step *failed) {
    /* For when not even the message can be kept. */
    static nt_failure no_memory = {{1, NULL}, {NT_ERROR_MEMORY, "the host is out of memory"}};
    nt_saved_error error;
    nt_error_set_aside(&error);
    nt_failure *failure = nt_object_new(sizeof *failure, free);
    if (failure) {
        failure->error.kind = error.kind;
        snprintf(failure->error.message, NT_MESSAGE_BYTES,
                 "the compiled ops that write it failed: %.*s", NT_MESSAGE_BYTES - 48,
                 error.message);
    }
    nt_error_put_back(&error);
    for (size_t b = 0; b < ops->storage_count; b++) {
        nt_storage *storage = ops->storages[b];
        const nt_buffer *buffer = plan ? plan->graph.buffers[b] : NULL;
        const bool had_memory = buffer ? buffer->has_memory : !storage->deferred;
        if (!storage->has_recorded_write || (had_memory && !storage->is_recorded_result)) continue;
        bool unwritten = !buffer;
        for (const nt_operand *use = buffer && failed ? buffer->last_use : NULL;
             use && use->step->position >= failed->position; use = use->previous_use)
            unwritten |= use->is_output;
        if (unwritten) storage->failure = nt_retain(failure ? failure : &no_memory);
    }
    nt_release(failure);
}

void nt_recorded_run(nt_recorded *ops, const char *reason) {
    nt_stream *current = nt_retain(nt_stream_for(ops->stream->device));
    const bool was_recording = nt_recording;
    nt_recording = false; /* a kernel that records an event must not start this run again */
    nt_set_stream(ops->stream);
    nt_plan *plan = nt_key_complete(ops) ? nt_plan_for(ops, reason) : NULL;
    const nt_step *failed = plan ? run_plan(ops, plan) : NULL;
    if (nt_failed()) mark_unwritten(ops, plan, failed);
    nt_set_stream(current);
    nt_recording = was_recording;
    nt_release(current);
    nt_release(plan);
}

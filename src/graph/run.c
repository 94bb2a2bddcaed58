/* Runs a plan. A buffer gets its memory at its first step and, unless it is held, gives it back
 * after its last, so a list never needs more than its ops would have one by one. */
#include <stdlib.h>

#include "dispatch/attrs/elementwise.h"
#include "dispatch/attrs/matmul.h"
#include "dispatch/attrs/reduce.h"
#include "graph/plan.h"

typedef struct {
    char *data;
    nt_block *block; /* if the run owns the memory */
} slot;

typedef struct {
    const nt_list *list;
    const nt_plan *plan;
    slot *slots;
    nt_array *arrays;
} run;

static nt_storage *storage_of(const run *r, int buffer) {
    const int index = r->plan->program.buffers[buffer].storage;
    return index < 0 ? NULL : r->list->buffers[index];
}

static bool dies_at(const run *r, int buffer, int step) {
    return buffer >= 0 && r->plan->last_steps[buffer] == step &&
           !r->plan->program.buffers[buffer].held;
}

/* An input whose memory this output can take over: each element is read before it is written. */
static slot *donor(const run *r, int s, const nt_operand *out) {
    const nt_program *program = &r->plan->program;
    const nt_step *step = &program->steps[s];
    const bool over_logits =
        (step->id == &nt_op_cross_entropy_backward || step->id == &nt_op_cross_entropy_both) &&
        out == step->out && program->device.type == NT_DEVICE_CUDA;
    if (step->id != &nt_op_pointwise && !over_logits) return NULL;
    for (const nt_operand *in = step->in; in < step->out; in++) {
        if (!dies_at(r, in->buffer, s) || !r->slots[in->buffer].block ||
            nt_block_has_other_users(r->slots[in->buffer].block) ||
            program->buffers[in->buffer].bytes != program->buffers[out->buffer].bytes)
            continue;
        nt_operand same_place = *out;
        same_place.buffer = in->buffer;
        bool fits = true;
        for (int i = 0; i < step->in_count + step->out_count; i++)
            if (step->in[i].buffer == in->buffer)
                fits &= i < step->in_count && nt_same_operand(&step->in[i], &same_place);
        if (fits) return &r->slots[in->buffer];
    }
    return NULL;
}

static void provide(const run *r, int s, const nt_operand *operand, bool is_output) {
    const nt_buffer *buffer = &r->plan->program.buffers[operand->buffer];
    slot *place = &r->slots[operand->buffer];
    if (place->data || !buffer->bytes) return;
    slot *old = is_output ? donor(r, s, operand) : NULL;
    nt_block *block = old ? old->block : nt_block_new(r->list->stream->device, buffer->bytes);
    if (old) old->block = NULL;
    if (!block) return;
    place->data = nt_block_data(block);
    if (buffer->held) nt_storage_attach(storage_of(r, operand->buffer), block);
    else place->block = block;
}

typedef union {
    nt_pointwise_attrs pointwise;
    nt_matmul_pointwise_attrs epilogue;
    nt_pointwise_sum_attrs sum;
    nt_row_formula_attrs rows;
} fused_attrs;

static nt_row_formula_attrs row_formula_attrs(const nt_list *list, const nt_step *step) {
    nt_row_formula_attrs attrs = {.expr = step->expr};
    for (int j = 0; j < step->out_count; j++) {
        if (!step->out[j].summed_by) continue;
        const nt_reduce_attrs *sum = nt_list_attrs(list, step->out[j].summed_by - 1);
        attrs.sums |= 1U << j;
        attrs.divisors[j] = sum->divisor;
    }
    return attrs;
}

/* The plan has a step's expression, and this run's list all its other attributes. */
static const void *attrs_of(const nt_list *list, const nt_step *step, fused_attrs *fused) {
    const void *recorded = nt_list_attrs(list, step->source);
    if (!step->expr) return recorded;
    if (step->id == &nt_op_matmul_pointwise)
        fused->epilogue =
            (nt_matmul_pointwise_attrs){*(const nt_matmul_attrs *)recorded, step->expr};
    else if (step->id == &nt_op_pointwise_sum)
        fused->sum =
            (nt_pointwise_sum_attrs){step->expr, ((const nt_reduce_attrs *)recorded)->divisor};
    else if (step->id == &nt_op_row_formula) fused->rows = row_formula_attrs(list, step);
    else fused->pointwise = (nt_pointwise_attrs){step->expr, 0};
    return fused;
}

static void run_step(const run *r, int s) {
    const nt_step *step = &r->plan->program.steps[s];
    const int count = step->in_count + step->out_count;
    for (int i = 0; i < count; i++) {
        const nt_operand *operand = &step->in[i];
        const nt_layout *layout = &operand->layout;
        r->arrays[i] = (nt_array){0};
        if (operand->buffer < 0) continue;
        provide(r, s, operand, i >= step->in_count);
        char *data = r->slots[operand->buffer].data;
        r->arrays[i] =
            (nt_array){data ? data + (size_t)layout->offset * nt_dtype_size(layout->dtype) : NULL,
                       layout->shape,
                       layout->strides,
                       layout->ndim,
                       layout->dtype,
                       operand->on_host};
    }
    fused_attrs fused;
    nt_call call = {.name = step->name,
                    .attrs = attrs_of(r->list, step, &fused),
                    .in = r->arrays,
                    .out = r->arrays + step->in_count,
                    .in_count = step->in_count,
                    .out_count = step->out_count,
                    .device = r->list->stream->device,
                    .stream = r->list->stream};
    nt_run_kernel(step->id, &call);
    for (int i = 0; i < count; i++) {
        if (!dies_at(r, step->in[i].buffer, s)) continue;
        nt_block_free(r->slots[step->in[i].buffer].block);
        r->slots[step->in[i].buffer].block = NULL;
    }
}

/* Returns how many steps were done. */
static int run_plan(const nt_list *list, nt_plan *plan) {
    const nt_program *program = &plan->program;
    run r = {list, plan, nt_allocate(program->buffer_count, sizeof *r.slots),
             nt_allocate((size_t)plan->most_operands, sizeof *r.arrays)};
    for (size_t b = 0; r.slots && b < list->buffer_count; b++) {
        nt_storage *storage = list->buffers[b];
        r.slots[b].data = storage->data;
        if (program->buffers[b].held || !nt_same_device(storage->device, list->stream->device))
            continue;
        r.slots[b].block = storage->block; /* only the list has it, so its memory can go early */
        storage->block = NULL;
    }
    const bool batched = list->stream->device.type == NT_DEVICE_CUDA && plan->runs > 0 &&
                         nt_gpu->batch_begin(&plan->launches);
    int done = 0;
    for (; done < program->step_count && !nt_failed(); done += !nt_failed())
        if (program->steps[done].id != NULL) run_step(&r, done);
    if (batched && !nt_gpu->batch_end()) done = 0;
    for (size_t b = 0; r.slots && b < program->buffer_count; b++) nt_block_free(r.slots[b].block);
    free(r.slots);
    free(r.arrays);
    plan->runs++;
    return done;
}

/* What had values before the list keeps them, as it would if an eager op had failed before it. */
static void mark_unwritten(const nt_list *list, const nt_plan *plan, int steps_done) {
    /* For when not even the message can be kept. */
    static nt_failure no_memory = {{1, NULL}, {NT_ERROR_MEMORY, "out of host memory"}};
    nt_saved_error error;
    nt_error_set_aside(&error);
    nt_failure *failure = nt_object_new(sizeof *failure, free);
    if (failure) failure->error = error;
    nt_error_put_back(&error);
    for (size_t b = 0; b < list->buffer_count; b++) {
        nt_storage *storage = list->buffers[b];
        const bool had_memory = plan ? plan->program.buffers[b].has_memory : !storage->deferred;
        if (!storage->list_writes || (had_memory && !storage->list_makes)) continue;
        bool unwritten = !plan;
        for (int s = steps_done; plan && !unwritten && s < plan->program.step_count; s++)
            for (int i = 0; i < plan->program.steps[s].out_count; i++)
                unwritten |= plan->program.steps[s].out[i].buffer == (int)b;
        if (unwritten) storage->failure = nt_retain(failure ? failure : &no_memory);
    }
    nt_release(failure);
}

static bool complete_key(nt_list *list) {
    if (!nt_reserve(&list->key, &list->key_capacity, list->key_length + 2 * list->buffer_count,
                    sizeof *list->key))
        return false;
    for (size_t b = 0; b < list->buffer_count; b++) {
        const nt_storage *storage = list->buffers[b];
        const bool held = storage->exposed || !nt_has_one_reference(storage);
        list->key[list->key_length++] = (int64_t)storage->bytes;
        list->key[list->key_length++] =
            (storage->deferred ? 0 : NT_BUFFER_HAS_MEMORY) | (held ? NT_BUFFER_HELD : 0);
    }
    return true;
}

void nt_list_run(nt_list *list, const char *reason) {
    nt_stream *current = nt_retain(nt_stream_for(list->stream->device));
    const bool was_recording = nt_recording;
    nt_recording = false; /* a kernel that records an event must not start this run again */
    nt_set_stream(list->stream);
    nt_plan *plan = complete_key(list) ? nt_plan_for(list, reason) : NULL;
    const int done = plan ? run_plan(list, plan) : 0;
    if (nt_failed()) mark_unwritten(list, plan, done);
    nt_set_stream(current);
    nt_recording = was_recording;
    nt_release(current);
    nt_release(plan);
}

/* Editing a graph, while each buffer's uses stay in order. */
#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

static void count_use(const nt_operand *use, int change) {
    if (!use->is_output || use->also_read) use->buffer->reads += change;
    if (use->is_output) use->buffer->writes += change;
}

static void link_use(nt_operand *use) {
    nt_buffer *buffer = use->buffer;
    if (!buffer) return;
    const int64_t position = use->step->position;
    nt_operand *previous = buffer->edited_use;
    while (previous && previous->next_use && previous->next_use->step->position <= position)
        previous = previous->next_use;
    while (previous && previous->step->position > position) previous = previous->previous_use;
    buffer->edited_use = use;
    nt_operand **from_before = previous ? &previous->next_use : &buffer->first_use;
    use->previous_use = previous;
    use->next_use = *from_before;
    *from_before = *(use->next_use ? &use->next_use->previous_use : &buffer->last_use) = use;
    count_use(use, 1);
}

static void unlink_use(nt_operand *use) {
    nt_buffer *buffer = use->buffer;
    if (!buffer) return;
    *(use->previous_use ? &use->previous_use->next_use : &buffer->first_use) = use->next_use;
    *(use->next_use ? &use->next_use->previous_use : &buffer->last_use) = use->previous_use;
    buffer->edited_use = use->previous_use ? use->previous_use : use->next_use;
    count_use(use, -1);
}

static void each_operand(nt_step *step, void (*visit)(nt_operand *)) {
    for (int i = 0; i < step->operand_count; i++) visit(&step->operands[i]);
}

void nt_operand_set_buffer(nt_operand *operand, nt_buffer *buffer) {
    unlink_use(operand);
    operand->buffer = buffer;
    link_use(operand);
}

static void link_step(nt_graph *graph, nt_step *step, nt_step *next) {
    step->next = next;
    step->previous = next ? next->previous : graph->last;
    *(step->previous ? &step->previous->next : &graph->first) = step;
    *(next ? &next->previous : &graph->last) = step;
    graph->step_count++;
    const int64_t before = step->previous ? step->previous->position : 0;
    step->position = next ? (before + next->position) / 2 : before + NT_STEP_SPACING;
    if (step->position > before) return;
    int64_t position = 0; /* there was no room between the two */
    for (step = graph->first; step; step = step->next) step->position = position += NT_STEP_SPACING;
}

static void unlink_step(nt_graph *graph, const nt_step *step) {
    *(step->previous ? &step->previous->next : &graph->first) = step->next;
    *(step->next ? &step->next->previous : &graph->last) = step->previous;
    graph->step_count--;
}

void nt_graph_move(nt_graph *graph, nt_step *step, nt_step *next) {
    each_operand(step, unlink_use);
    unlink_step(graph, step);
    link_step(graph, step, next);
    each_operand(step, link_use);
}

static nt_operand *append(nt_step *step, const nt_operand *operands, int count, bool are_outputs) {
    nt_operand *first = step->operands + step->operand_count;
    for (int i = 0; i < count; i++) {
        first[i] = operands[i];
        first[i].is_output = are_outputs;
        first[i].also_read &= are_outputs;
    }
    step->operand_count += count;
    return first;
}

static void append_stage(nt_step *step, nt_step_stage *stage) {
    if (!stage->expr) return;
    stage->in = append(step, stage->in, stage->expr->input_count, false);
    stage->out = append(step, stage->out, stage->expr->result_count, true);
}

static size_t operands_of(const nt_expr *expr) {
    return expr ? (size_t)expr->input_count + (size_t)expr->result_count : 0;
}

bool nt_step_copy(nt_step *copy, const nt_step *draft) {
    const size_t count = (size_t)draft->in_count + (size_t)draft->out_count +
                         operands_of(draft->prologue.expr) + operands_of(draft->epilogue.expr);
    nt_step made = *draft;
    made.operands = nt_allocate(1, count * sizeof(nt_operand) + draft->op->attrs_bytes + 1);
    if (!made.operands) return false;
    made.operand_count = 0;
    made.in = append(&made, draft->in, draft->in_count, false);
    made.out = append(&made, draft->out, draft->out_count, true);
    append_stage(&made, &made.prologue);
    append_stage(&made, &made.epilogue);
    if (made.prologue.expr) made.in->buffer = NULL;
    if (made.epilogue.expr) made.out->buffer = NULL;
    if (draft->attrs)
        made.attrs = memcpy(made.operands + count, draft->attrs, made.op->attrs_bytes);
    nt_retain(nt_expr_among(made.op, made.attrs));
    nt_retain((void *)made.prologue.expr);
    nt_retain((void *)made.epilogue.expr);
    *copy = made;
    return true;
}

void nt_step_free_copy(nt_step *copy) {
    if (copy->op) nt_release(nt_expr_among(copy->op, copy->attrs));
    nt_release((void *)copy->prologue.expr);
    nt_release((void *)copy->epilogue.expr);
    free(copy->operands);
}

void nt_step_adopt(nt_step *step, nt_step made) {
    made.parts = step->parts;
    made.position = step->position;
    made.previous = step->previous;
    made.next = step->next;
    made.is_replaced = made.must_follow = false;
    each_operand(step, unlink_use);
    nt_step_free_copy(step);
    *step = made;
    for (int i = 0; i < step->operand_count; i++) step->operands[i].step = step;
    each_operand(step, link_use);
}

nt_step *nt_step_assign(nt_step *step, const nt_step *draft) {
    nt_step made;
    if (!nt_step_copy(&made, draft)) return NULL;
    nt_step_adopt(step, made);
    return step;
}

nt_step *nt_graph_insert(nt_graph *graph, nt_step *next, const nt_step *draft) {
    nt_step *step = nt_failed() ? NULL : nt_allocate(1, sizeof *step);
    if (!step) return NULL;
    link_step(graph, step, next);
    return nt_step_assign(step, draft);
}

void nt_step_remove(nt_step *step) {
    each_operand(step, unlink_use);
    nt_step_free_copy(step);
    nt_text_free(&step->parts);
    *step = (nt_step){.position = step->position, .previous = step->previous, .next = step->next};
}

void nt_graph_sweep(nt_graph *graph) {
    for (nt_step *step = graph->first, *next; step; step = next) {
        next = step->next;
        if (step->op) continue;
        unlink_step(graph, step);
        free(step);
    }
}

nt_buffer *nt_graph_new_buffer(nt_graph *graph, size_t bytes) {
    const bool has_room = nt_reserve(&graph->buffers, &graph->buffer_capacity,
                                     graph->buffer_count + 1, sizeof(nt_buffer *));
    nt_buffer *buffer = has_room ? nt_allocate(1, sizeof *buffer) : NULL;
    if (!buffer) return NULL;
    *buffer = (nt_buffer){.index = (int)graph->buffer_count, .bytes = bytes};
    return graph->buffers[graph->buffer_count++] = buffer;
}

void nt_graph_free(nt_graph *graph) {
    for (nt_step *step = graph->first; step; step = step->next) nt_step_remove(step);
    nt_graph_sweep(graph);
    for (size_t b = 0; b < graph->buffer_count; b++) free(graph->buffers[b]);
    free(graph->buffers);
}

static nt_stage stage_of(const nt_step *step, const nt_step_stage *stage, const nt_array *arrays) {
    if (!stage->expr) return (nt_stage){0};
    return (nt_stage){stage->expr, arrays + (stage->in - step->operands),
                      arrays + (stage->out - step->operands)};
}

nt_call nt_call_of(const nt_graph *graph, const nt_step *step, nt_array *arrays) {
    for (int i = 0; i < step->operand_count; i++)
        arrays[i] = nt_array_like(&step->operands[i].layout, step->operands[i].on_host);
    return (nt_call){.name = step->name,
                     .parts = step->parts.str,
                     .attrs = step->attrs,
                     .in = arrays,
                     .out = arrays + step->in_count,
                     .in_count = step->in_count,
                     .out_count = step->out_count,
                     .prologue = stage_of(step, &step->prologue, arrays),
                     .epilogue = stage_of(step, &step->epilogue, arrays),
                     .device = graph->device};
}

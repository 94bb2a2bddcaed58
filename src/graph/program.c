/* Making a program of a list, editing its steps, and what depends on what. */
#include "graph/program.h"

#include <stdlib.h>
#include <string.h>

static void count_uses(nt_program *program, const nt_step *step, int change) {
    for (int i = 0; i < step->in_count + step->out_count; i++) {
        const nt_operand *operand = &step->in[i];
        if (operand->buffer < 0) continue;
        nt_buffer *buffer = &program->buffers[operand->buffer];
        if (i < step->in_count || operand->also_read) buffer->reads += change;
        if (i >= step->in_count) buffer->writes += change;
    }
}

static const int64_t *take_operand(const int64_t *word, nt_operand *operand) {
    operand->buffer = (int)*word++;
    if (operand->buffer < 0) return word;
    nt_layout *layout = &operand->layout;
    layout->dtype = (nt_dtype)*word++;
    operand->on_host = *word & NT_OPERAND_ON_HOST;
    operand->also_read = *word++ & NT_OPERAND_ALSO_READ;
    layout->ndim = (int)*word++;
    layout->offset = *word++;
    for (int d = 0; d < layout->ndim; d++) layout->shape[d] = *word++;
    for (int d = 0; d < layout->ndim; d++) layout->strides[d] = *word++;
    return word;
}

static void expand_to(nt_layout *layout, const nt_layout *target) {
    while (layout->ndim < target->ndim) nt_layout_insert_dim(layout, "compile", 0);
    for (int d = 0; d < layout->ndim; d++) {
        if (layout->shape[d] != target->shape[d]) layout->strides[d] = 0;
        layout->shape[d] = target->shape[d];
    }
}

static const int64_t *take_step(const int64_t *word, nt_step *step) {
    step->id = (const nt_op *)(intptr_t)*word++;
    step->name = (const char *)(intptr_t)*word++;
    if (step->id == &nt_op_pointwise) step->expr = (const nt_expr *)(intptr_t)*word++;
    else if (step->id == &nt_op_cross_entropy) step->smoothed = *word++;
    else step->sum = (nt_sum_kind)*word++;
    step->in = nt_allocate((size_t)(word[0] + word[1]), sizeof *step->in);
    if (!step->in) return NULL;
    step->in_count = (int)*word++;
    step->out_count = (int)*word++;
    step->out = step->in + step->in_count;
    for (int i = 0; i < step->in_count + step->out_count; i++)
        word = take_operand(word, &step->in[i]);
    for (int i = 0; step->expr && i < step->in_count; i++)
        if (!step->in[i].on_host) expand_to(&step->in[i].layout, &step->out->layout);
    return word;
}

bool nt_program_decode(nt_program *program, const nt_list *list) {
    *program = (nt_program){.device = list->stream->device};
    program->steps = nt_allocate((size_t)list->op_count, sizeof *program->steps);
    const int64_t *word = program->steps ? list->key : NULL;
    for (int i = 0; word && i < list->op_count; i++) {
        program->steps[i].source = program->step_count++;
        word = take_step(word, &program->steps[i]);
    }
    for (size_t i = 0; word && i < list->buffer_count; i++, word += 2) {
        if (nt_program_new_buffer(program, (size_t)word[0]) < 0) return false;
        program->buffers[i].storage = (int)i;
        program->buffers[i].has_memory = word[1] & NT_BUFFER_HAS_MEMORY;
        program->buffers[i].held = word[1] & NT_BUFFER_HELD;
    }
    for (int i = 0; word && i < program->step_count; i++)
        count_uses(program, &program->steps[i], 1);
    return word != NULL;
}

void nt_program_free(nt_program *program) {
    for (int i = 0; i < program->step_count; i++) {
        free(program->steps[i].in);
        nt_text_free(&program->steps[i].parts);
    }
    free(program->steps);
    free(program->buffers);
}

int nt_program_new_buffer(nt_program *program, size_t bytes) {
    if (!nt_reserve(&program->buffers, &program->buffer_capacity, program->buffer_count + 1,
                    sizeof *program->buffers))
        return -1;
    program->buffers[program->buffer_count] = (nt_buffer){.storage = -1, .bytes = bytes};
    return (int)program->buffer_count++;
}

nt_step *nt_program_insert(nt_program *program, int index) {
    nt_step *steps = nt_reallocate(program->steps, (size_t)program->step_count + 1, sizeof *steps);
    if (!steps) return NULL;
    program->steps = steps;
    memmove(steps + index + 1, steps + index,
            (size_t)(program->step_count++ - index) * sizeof *steps);
    steps[index] = (nt_step){.id = NULL};
    return &steps[index];
}

void nt_step_set_operands(nt_program *program, nt_step *step, const nt_operand *in, int in_count,
                          const nt_operand *out, int out_count) {
    nt_operand *operands = nt_allocate((size_t)in_count + (size_t)out_count, sizeof *operands);
    if (!operands) return;
    for (int i = 0; i < in_count + out_count; i++)
        operands[i] = i < in_count ? in[i] : out[i - in_count];
    count_uses(program, step, -1);
    free(step->in);
    step->in = operands;
    step->out = operands + in_count;
    step->in_count = in_count;
    step->out_count = out_count;
    count_uses(program, step, 1);
}

void nt_step_remove(nt_program *program, nt_step *step) {
    count_uses(program, step, -1);
    free(step->in);
    nt_text_free(&step->parts);
    *step = (nt_step){.id = NULL};
}

static const char *parts_of(const nt_step *step) {
    return step->parts.str ? step->parts.str : step->name;
}

void nt_step_absorb(nt_program *program, nt_step *step, nt_step *other) {
    nt_text parts = {0};
    nt_text_printf(&parts, "%s + %s", parts_of(step < other ? step : other),
                   parts_of(step < other ? other : step));
    nt_text_free(&step->parts);
    step->parts = parts;
    nt_step_remove(program, other);
}

bool nt_same_operand(const nt_operand *a, const nt_operand *b) {
    return a->buffer == b->buffer && a->layout.dtype == b->layout.dtype &&
           a->layout.offset == b->layout.offset && nt_same_strides(&a->layout, &b->layout);
}

bool nt_layouts_apart(const nt_layout *a, const nt_layout *b) {
    if (a->dtype != b->dtype) return false;
    if (a->offset + nt_layout_span(a) <= b->offset || b->offset + nt_layout_span(b) <= a->offset)
        return true;
    /* Like blocks of columns of one matrix: together they are one layout that does not overlap. */
    nt_layout both = *a;
    if (!nt_same_strides(a, b) || both.ndim == NT_MAX_DIMS) return false;
    both.shape[both.ndim] = 2;
    both.strides[both.ndim++] = llabs(a->offset - b->offset);
    return !nt_layout_may_overlap(&both);
}

bool nt_covers_buffer(const nt_program *program, const nt_operand *operand) {
    const nt_layout *layout = &operand->layout;
    return operand->buffer >= 0 && nt_layout_is_dense(layout) &&
           (size_t)nt_layout_count(layout) * nt_dtype_size(layout->dtype) ==
               program->buffers[operand->buffer].bytes;
}

bool nt_is_temporary(const nt_program *program, const nt_operand *operand) {
    const nt_buffer *buffer = operand->buffer < 0 ? NULL : &program->buffers[operand->buffer];
    return buffer && !buffer->held && buffer->writes == 1 && nt_covers_buffer(program, operand);
}

void nt_load_step(nt_builder *builder, const nt_step *step, int *results) {
    int inputs[NT_EXPR_MAX_INPUTS];
    nt_builder_init(builder, "compile");
    for (int i = 0; i < step->in_count; i++)
        inputs[i] = nt_builder_input(builder, step->in[i].layout.dtype, NT_RANK_TENSOR);
    nt_builder_inline(builder, step->expr, inputs, results);
}

int nt_as_stored(nt_builder *builder, int node, nt_dtype dtype) {
    if (builder->nodes[node].dtype != dtype) return nt_builder_cast(builder, node, dtype);
    const bool exact =
        builder->nodes[node].kind != NT_NODE_CALL || builder->nodes[node].row == NT_ROW_identity;
    if (exact || !nt_dtype_is_float(dtype) || nt_dtype_size(dtype) > 2) return node;
    return nt_builder_cast(builder, nt_builder_cast(builder, node, NT_FLOAT32), dtype);
}

bool nt_is_copy(const nt_step *step) {
    if (step->id != &nt_op_pointwise || step->in_count != 1 || step->out_count != 1 ||
        step->in->on_host)
        return false;
    const nt_expr *expr = step->expr;
    if (expr->nodes[expr->results[0]].dtype != step->out->layout.dtype) return false;
    return expr->node_count == 1 || (expr->node_count == 2 && expr->nodes[1].kind == NT_NODE_CALL &&
                                     expr->nodes[1].row == NT_ROW_identity);
}

static int position_of(const nt_operand *operands, int count, int buffer) {
    for (int i = 0; buffer >= 0 && i < count; i++)
        if (operands[i].buffer == buffer) return i;
    return -1;
}

nt_step *nt_last_writer(const nt_program *program, const nt_step *step, int buffer, int *output) {
    if (buffer < 0 || !program->buffers[buffer].writes) return NULL;
    for (ptrdiff_t i = step - program->steps - 1; i >= 0; i--) {
        nt_step *writer = &program->steps[i];
        if ((*output = position_of(writer->out, writer->out_count, buffer)) >= 0) return writer;
    }
    return NULL;
}

nt_step *nt_next_reader(const nt_program *program, const nt_step *step, int buffer,
                        const nt_op *id) {
    for (ptrdiff_t i = step - program->steps + 1; buffer >= 0 && i < program->step_count; i++) {
        nt_step *reader = &program->steps[i];
        if (reader->id == id && position_of(reader->in, reader->in_count, buffer) >= 0)
            return reader;
        if (position_of(reader->out, reader->out_count, buffer) >= 0) break;
    }
    return NULL;
}

static bool touches_outputs(const nt_step *step, const nt_step *of) {
    for (int i = 0; i < of->out_count; i++)
        if (position_of(step->in, step->in_count + step->out_count, of->out[i].buffer) >= 0)
            return true;
    return false;
}

bool nt_must_keep_order(const nt_step *a, const nt_step *b) {
    return touches_outputs(a, b) || touches_outputs(b, a);
}

bool nt_can_move(const nt_step *step, const nt_step *other) {
    const int direction = other > step ? 1 : -1;
    for (const nt_step *passed = step + direction; passed != other; passed += direction)
        if (nt_must_keep_order(step, passed)) return false;
    return true;
}

nt_step *nt_meeting_place(nt_step *earlier, nt_step *later) {
    if (later - earlier > NT_REACH) return NULL;
    return nt_can_move(later, earlier) ? earlier : nt_can_move(earlier, later) ? later : NULL;
}

nt_step *nt_sink_to(nt_step *earlier, nt_step *later) {
    if (later - earlier > NT_REACH) return NULL;
    nt_step sinking[NT_REACH] = {*earlier}, staying[NT_REACH];
    size_t sinking_count = 1, staying_count = 0;
    for (const nt_step *step = earlier + 1; step < later; step++) {
        bool sinks = false;
        for (size_t i = 0; i < sinking_count; i++) sinks |= nt_must_keep_order(step, &sinking[i]);
        if (sinks && nt_must_keep_order(step, later)) return NULL;
        if (sinks) sinking[sinking_count++] = *step;
        else staying[staying_count++] = *step;
    }
    memcpy(earlier, staying, staying_count * sizeof *staying);
    nt_step *place = earlier + staying_count;
    place[0] = sinking[0];
    place[1] = *later;
    memcpy(place + 2, sinking + 1, (sinking_count - 1) * sizeof *sinking);
    return place;
}

/* The dimensions by falling stride. */
static void dims_by_stride(const nt_layout *layout, int *order) {
    for (int d = 0; d < layout->ndim; d++) {
        int at = d;
        for (; at > 0 && layout->strides[order[at - 1]] < layout->strides[d]; at--)
            order[at] = order[at - 1];
        order[at] = d;
    }
}

static nt_layout reordered(const nt_layout *layout, const int *order) {
    nt_layout result = *layout;
    for (int d = 0; d < layout->ndim; d++) {
        result.shape[d] = layout->shape[order[d]];
        result.strides[d] = layout->strides[order[d]];
    }
    return result;
}

/* In memory order both `from` and `to` are row-major, and one is a plain reshape of the other. */
bool nt_carry_layout(nt_layout *layout, const nt_layout *from, const nt_layout *to) {
    if (from->dtype != to->dtype || from->offset != to->offset) return false;
    if (nt_same_strides(from, to)) return true;
    if (nt_layout_count(from) != nt_layout_count(to) || !nt_layout_is_dense(from) ||
        !nt_layout_is_dense(to))
        return false;
    int from_order[NT_MAX_DIMS], to_order[NT_MAX_DIMS];
    dims_by_stride(from, from_order);
    dims_by_stride(to, to_order);
    const nt_layout old = reordered(layout, from_order), target = reordered(to, to_order);
    nt_layout flat;
    if (!nt_layout_init(&flat, "compile", layout->dtype, nt_layout_shape(&target)) ||
        !nt_layout_reshape(&flat, &old))
        return false;
    *layout = flat;
    for (int d = 0; d < flat.ndim; d++) {
        layout->shape[to_order[d]] = flat.shape[d];
        layout->strides[to_order[d]] = flat.strides[d];
    }
    return true;
}

bool nt_carry_operands(const nt_step *step, const nt_layout *from, const nt_layout *to,
                       nt_operand *operands) {
    for (int i = 0; i < step->in_count + step->out_count; i++) {
        operands[i] = step->in[i];
        if (!operands[i].on_host && !nt_carry_layout(&operands[i].layout, from, to)) return false;
    }
    return true;
}

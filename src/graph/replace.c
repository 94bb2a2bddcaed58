/* nt_replace: the checks on values, aliasing, order and speed that every rewrite needs. */
#include <stdlib.h>

#include "graph/rewrite.h"

/* The first and the last of the old steps. */
typedef struct {
    nt_step *first, *last;
} span;

/* ---- Values ---- */

static bool touches(const nt_step *step, const nt_buffer *buffer, bool to_write) {
    for (int i = 0; i < step->operand_count; i++)
        if (step->operands[i].buffer == buffer && step->operands[i].is_output >= to_write)
            return true;
    return false;
}

static bool is_lost(const nt_operand *old, const nt_step *made) {
    if (!old->is_output || !old->buffer || touches(made, old->buffer, true)) return false;
    bool is_seen = old->buffer->held || touches(made, old->buffer, false);
    for (const nt_operand *use = old->next_use; use && !is_seen; use = use->next_use)
        is_seen = !use->step->is_replaced;
    return is_seen;
}

static bool is_stale(const nt_operand *input, span old) {
    return !input->is_output && input->buffer && input->step && !input->step->is_replaced &&
           !nt_keeps_value(input, old.last);
}

/* ---- Aliasing ---- */

/* Beyond what the descriptor allows, an op that works in place has the array as an input too. */
static bool may_coincide(const nt_step *step, const nt_operand *out, const nt_operand *other) {
    const int output = (int)(out - step->out), input = (int)(other - step->in);
    if (output >= step->out_count || input >= step->in_count) return false;
    const nt_operand_set allowed = step->op->may_coincide;
    return out->also_read || (allowed.out & NT_BIT(output) && allowed.in & NT_BIT(input) &&
                              nt_same_operand(out, other));
}

bool nt_aliasing_is_allowed(const nt_step *step) {
    const nt_operand *end = step->operands + step->operand_count;
    for (const nt_operand *out = step->operands; out < end; out++)
        for (const nt_operand *other = step->operands; out->is_output && other < end; other++)
            if (other != out && nt_may_overlap(out, other) && !may_coincide(step, out, other))
                return false;
    return true;
}

/* ---- Order ---- */

static bool must_keep_order(const nt_operand *a, const nt_operand *b) {
    return a->step != b->step && (a->is_output || b->is_output) && nt_may_overlap(a, b);
}

static bool can_rise(const nt_step *step, const nt_step *first) {
    for (const nt_operand *own = step->operands; own < step->operands + step->operand_count; own++)
        for (const nt_operand *use = own->buffer ? own->previous_use : NULL;
             use && use->step->position > first->position; use = use->previous_use)
            if (!use->step->is_replaced && must_keep_order(own, use)) return false;
    return true;
}

/* Marks the steps up to `last` that must follow this one. False if an old step is among them,
 * while this one is not. */
static bool mark_followers(const nt_step *step, const nt_step *last) {
    for (const nt_operand *own = step->operands; own < step->operands + step->operand_count;
         own++) {
        for (const nt_operand *use = own->buffer ? own->next_use : NULL;
             use && use->step->position <= last->position; use = use->next_use) {
            if (!must_keep_order(own, use)) continue;
            if (use->step->is_replaced && !step->is_replaced) return false;
            use->step->must_follow = !use->step->is_replaced;
        }
    }
    return true;
}

/* Where the old steps can meet: at the first, or else at the last. */
static nt_step *find_place(nt_steps old, span ends) {
    bool possible = true;
    for (int i = 0; possible && i < old.count; i++) possible = can_rise(old.items[i], ends.first);
    if (possible) return ends.first;
    for (const nt_step *step = ends.first; step != ends.last; step = step->next)
        if ((step->is_replaced || step->must_follow) && !mark_followers(step, ends.last))
            return NULL;
    return ends.last;
}

static void settle_followers(nt_graph *graph, span ends, bool moves) {
    nt_step *const after = ends.last->next;
    for (nt_step *step = ends.first, *next; step != ends.last; step = next) {
        next = step->next;
        if (step->must_follow && moves) nt_graph_move(graph, step, after);
        step->must_follow = false;
    }
}

/* ---- Speed ---- */

nt_fit nt_fit_of(const nt_graph *graph, const nt_step *step) {
    const nt_kernel *kernel = step->op->kernels[graph->device.type];
    if (!kernel) return NT_CANNOT_RUN;
    if (!kernel->fit)
        return step->prologue.expr || step->epilogue.expr ? NT_CANNOT_RUN : NT_RUNS_FASTER;
    nt_array *arrays = nt_allocate((size_t)step->operand_count, sizeof *arrays);
    if (!arrays) return NT_CANNOT_RUN;
    const nt_call call = nt_call_of(graph, step, arrays);
    int64_t zero = 0;
    for (int i = 0; i < step->operand_count; i++) { /* as aligned as the allocator's would be */
        const nt_layout *layout = &step->operands[i].layout;
        const size_t start = 256 + (size_t)layout->offset * nt_dtype_size(layout->dtype) % 256;
        if (step->operands[i].buffer) arrays[i].data = arrays[i].on_host ? &zero : (void *)start;
    }
    const nt_fit fit = kernel->fit(&call);
    free(arrays);
    return fit;
}

static bool is_worthwhile(const nt_graph *graph, nt_step *step) {
    const nt_fit fit = nt_fit_of(graph, step);
    step->decomposes = fit == NT_CANNOT_RUN;
    if (!graph->forced) return fit == NT_RUNS_FASTER;
    return fit != NT_CANNOT_RUN || graph->device.type == NT_DEVICE_CPU;
}

/* ---- Replacing ---- */

static bool is_sound(nt_steps old, span ends, const nt_step *made) {
    for (int s = 0; s < old.count; s++)
        for (int i = 0; i < old.items[s]->operand_count; i++)
            if (is_lost(&old.items[s]->operands[i], made)) return false;
    for (int i = 0; i < made->operand_count; i++)
        if (is_stale(&made->operands[i], ends)) return false;
    return nt_aliasing_is_allowed(made);
}

static nt_text parts_of(span ends) {
    nt_text parts = {0};
    for (const nt_step *step = ends.first; step != ends.last->next; step = step->next)
        if (step->is_replaced)
            nt_text_printf(&parts, "%s%s", parts.str ? " + " : "", nt_parts_of(step));
    return parts;
}

nt_step *nt_replace(nt_graph *graph, nt_steps old, const nt_step *draft) {
    nt_step made;
    if (nt_failed() || !nt_step_copy(&made, draft)) return NULL;
    span ends = {old.items[0], old.items[0]};
    for (int i = 0; i < old.count; i++) {
        nt_step *step = old.items[i];
        step->is_replaced = true;
        if (step->position < ends.first->position) ends.first = step;
        if (step->position > ends.last->position) ends.last = step;
    }
    const bool is_wanted = is_sound(old, ends, &made) && is_worthwhile(graph, &made);
    nt_step *place = is_wanted ? find_place(old, ends) : NULL;
    if (is_wanted) settle_followers(graph, ends, place != NULL);
    const nt_text parts = place ? parts_of(ends) : (nt_text){0};
    for (int i = 0; i < old.count; i++) {
        old.items[i]->is_replaced = false;
        if (place) nt_step_remove(old.items[i]);
    }
    if (place) nt_step_adopt(place, made), place->parts = parts;
    else nt_step_free_copy(&made);
    return place;
}

/* Layout planning. A convolution takes and gives channels-last images, so in a model with the
 * default layout there are transposing copies on both sides of it. A step that can work in either
 * layout reads what such a copy read or wrote, makes its result channels-last too, and has it
 * copied back afterwards. The copies thereby move forwards, until they meet the next convolution's
 * and die, or reach something that does need the program's layout. */
#include "base/compiler.h"
#include "dispatch/attrs/reduce.h"
#include "graph/bound.h"

static bool is_written_between(const nt_operand *use, const nt_step *step) {
    for (use = use->next_use; use && use->step->position <= step->position; use = use->next_use)
        if (use->is_output) return true;
    return false;
}

/* The input's values in a buffer whose layout is planned, which may be its own. */
static bool find_planned(const nt_operand *input, nt_operand *planned) {
    *planned = *input;
    if (!input->buffer || input->buffer->is_planned) return input->buffer;
    const nt_operand *use = input->previous_use;
    for (int seen = 0; use && seen < NT_REACH; use = use->previous_use, seen++) {
        const nt_operand *other = use->is_output ? use->step->in : use->step->out;
        if (nt_is_plain_copy(use->step) && other->buffer->is_planned && nt_covers_buffer(use) &&
            !is_written_between(other, input->step) &&
            nt_move_view(&planned->layout, &use->layout, &other->layout)) {
            planned->buffer = other->buffer;
            return true;
        }
        if (use->is_output) break;
    }
    return false;
}

static void become(nt_operand *operand, const nt_operand *other) {
    operand->layout = other->layout;
    nt_operand_set_buffer(operand, other->buffer);
}

/* The operand's whole buffer as [batch, channels, points], and a new one that is channels-last. */
static bool cut_into_images(nt_graph *graph, const nt_operand *operand, int64_t channels,
                            int64_t points, nt_operand *old, nt_operand *fresh) {
    const nt_dtype dtype = operand->layout.dtype;
    const int64_t count = (int64_t)(operand->buffer->bytes / nt_dtype_size(dtype));
    *old = (nt_operand){.buffer = operand->buffer};
    if (count % (channels * points)) return false;
    nt_layout_init(&old->layout, "compile", dtype,
                   NT_SHAPE(count / (channels * points), channels, points));
    *fresh = (nt_operand){.buffer = nt_graph_new_buffer(graph, operand->buffer->bytes),
                          .layout = old->layout};
    nt_layout_pack(&fresh->layout, (const int[]){0, 2, 1});
    return fresh->buffer && (fresh->buffer->is_planned = true);
}

/* Everything that writes the output's buffer, as the parts of a `cat` do, writes a channels-last
 * one in its place. A copy follows the last. */
static void move_writes(nt_graph *graph, const nt_operand *out, int64_t channels, int64_t points) {
    nt_operand old, fresh, *use = out->buffer->first_use;
    if (out->buffer->has_memory || !cut_into_images(graph, out, channels, points, &old, &fresh))
        return;
    const int writes = old.buffer->writes;
    for (int i = 0; i < writes; i++, use = use->next_use) {
        nt_layout moved = use->layout;
        if (!use->is_output || (use != out && !nt_is_pointwise(use->step)) ||
            !nt_move_view(&moved, &old.layout, &fresh.layout))
            return;
    }
    for (int i = 0; i < writes; i++) {
        use = old.buffer->first_use;
        nt_move_view(&use->layout, &old.layout, &fresh.layout);
        nt_operand_set_buffer(use, fresh.buffer);
    }
    nt_insert_copy(graph, use->step->next, &fresh, &old);
}

/* Gives the output the model's innermost dimension. Those that are outermost in both stay so. */
static void follow(nt_graph *graph, const nt_operand *out, const nt_layout *model) {
    const nt_layout *own = &out->layout;
    int64_t points = 0, inside = 0;
    for (int d = 0; d < own->ndim; d++)
        if (own->shape[d] > 1 && model->strides[d] == 1) points = own->strides[d];
    out->buffer->is_planned |= points == 1;
    if (points <= 1 || out->buffer->is_planned) return;
    int64_t image = (int64_t)(out->buffer->bytes / nt_dtype_size(own->dtype));
    for (int d = 0; d < own->ndim; d++)
        if (own->shape[d] > 1 && own->strides[d] < points)
            inside = nt_max64(inside, model->strides[d]);
    for (int d = 0; d < own->ndim; d++)
        if (own->shape[d] > 1 && own->strides[d] > points && model->strides[d] > inside)
            image = nt_min64(image, own->strides[d]);
    if (image % points == 0) move_writes(graph, out, image / points, points);
}

/* A planned input that is broadcast sets the layout only if all the inputs are broadcast. */
static void plan_strided(nt_graph *graph, nt_step *step) {
    const nt_layout *model = NULL, *broadcast = NULL;
    bool all_are_broadcast = true;
    for (nt_operand *in = step->in, planned; in < step->out; in++) {
        const bool is_broadcast = in->on_host || nt_layout_is_expanded(&in->layout);
        all_are_broadcast &= is_broadcast;
        if (!find_planned(in, &planned)) continue;
        become(in, &planned);
        if (is_broadcast) broadcast = &in->layout;
        else if (!model) model = &in->layout;
    }
    if (all_are_broadcast) model = broadcast;
    /* A copy of a whole buffer to another is there because something needs its layout. */
    if (!model || !nt_is_pointwise(step) ||
        (nt_is_plain_copy(step) && nt_covers_buffer(step->in) && nt_covers_buffer(step->out)))
        return;
    for (int j = 0; j < step->out_count; j++) follow(graph, &step->out[j], model);
}

static bool is_image(const nt_step *step, const nt_operand *operand) {
    const nt_operand_set set = step->op->images;
    return operand->buffer && (operand->is_output ? set.out & NT_BIT(operand - step->out)
                                                  : set.in & NT_BIT(operand - step->in));
}

static nt_layout channels_last(nt_layout layout) {
    nt_layout_pack_channels_last(&layout);
    return layout;
}

static bool find_channels_last(const nt_operand *input, nt_operand *planned) {
    const nt_layout wanted = channels_last(input->layout);
    return find_planned(input, planned) && nt_same_strides(&planned->layout, &wanted);
}

static void plan_images(nt_graph *graph, nt_step *step) {
    nt_operand *const end = step->out + step->out_count, planned;
    bool gains = false, can = true;
    for (const nt_operand *own = step->in; own < end; own++) {
        if (!is_image(step, own)) continue;
        can &= own->layout.ndim > 2 &&
               nt_layout_is_contiguous(&own->layout, NT_CONTIGUOUS_FORMAT) &&
               (!own->is_output || !own->buffer->has_memory);
        gains |= can && !own->is_output && find_channels_last(own, &planned) &&
                 planned.buffer != own->buffer && !nt_same_strides(&planned.layout, &own->layout);
    }
    if (!can || !gains || !step->op->to_channels_last((void *)step->attrs, &step->in->layout))
        return;
    for (nt_operand *own = step->in; own < end && !nt_failed(); own++) {
        if (!is_image(step, own)) continue;
        const nt_layout wanted = channels_last(own->layout);
        if (nt_same_strides(&wanted, &own->layout)) continue;
        if (own->is_output || !find_channels_last(own, &planned)) {
            planned = nt_new_operand(graph, &wanted);
            if (!planned.buffer) return;
            planned.buffer->is_planned = true;
            if (own->is_output) nt_insert_copy(graph, step->next, &planned, own);
            else nt_insert_copy(graph, step, own, &planned);
        }
        become(own, &planned);
    }
}

nt_step *nt_plan_channels_last(nt_graph *graph, nt_step *step) {
    if (nt_is_pointwise(step) || step->op == &nt_op_reduce) plan_strided(graph, step);
    else if (step->op->to_channels_last) plan_images(graph, step);
    for (const nt_operand *own = step->in; own < step->out + step->out_count; own++)
        if (is_image(step, own) && own->layout.ndim > 2 && own->layout.strides[1] == 1)
            own->buffer->is_planned = true;
    return NULL;
}

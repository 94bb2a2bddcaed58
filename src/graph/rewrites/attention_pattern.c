/* Finds written-out attention. A hook or a custom function can put anything into a backward pass,
 * so each of its steps is checked to be the gradient of the forward step. */
#include "base/compiler.h"
#include "dispatch/attrs/matmul.h"
#include "dispatch/attrs/softmax.h"
#include "expr/builder.h"
#include "graph/rewrites/attention.h"

static nt_operand transposed(nt_operand x) {
    const nt_layout old = x.layout;
    for (int d = 1; d <= 2; d++)
        x.layout.shape[d] = old.shape[3 - d], x.layout.strides[d] = old.strides[3 - d];
    return x;
}

/* Scores, weights and their gradients are row-major float temporaries, and not float8. */
static bool can_hold_scores(const nt_operand *x) {
    return nt_is_temporary(x) && nt_layout_is_contiguous(&x->layout, NT_CONTIGUOUS_FORMAT) &&
           nt_dtype_is_float(x->layout.dtype) && nt_dtype_size(x->layout.dtype) > 1;
}

static bool is_cast(const nt_step *step) {
    return nt_is_copy(step) && can_hold_scores(step->in) && can_hold_scores(step->out);
}

static bool is_batched_matmul(const nt_step *step) {
    return step->op == &nt_op_matmul && step->out->layout.ndim == 3 &&
           !nt_input(step, &nt_op_matmul, NT_MATMUL_BIAS);
}

/* Whether x is a batch of [queries, keys] matrices. */
static bool has_score_shape(const nt_written_attention *a, const nt_operand *x) {
    return can_hold_scores(x) && x->layout.shape[1] == a->scores.shape[2] &&
           x->layout.shape[2] == a->scores.shape[3];
}

/* The one operand at the other end of a value that is written once and read once, or NULL. */
static const nt_operand *other_end(const nt_operand *x) {
    if (!x || !can_hold_scores(x) || x->buffer->reads != 1) return NULL;
    const nt_operand *other = x->is_output ? x->next_use : x->previous_use;
    return other && can_hold_scores(other) && other->layout.dtype == x->layout.dtype ? other : NULL;
}

static const nt_operand *other_end_past_casts(const nt_operand *x) {
    const nt_operand *other = other_end(x);
    while (other && is_cast(other->step))
        other = other_end(other->is_output ? other->step->in : other->step->out);
    return other;
}

/* ---- From q and k to the softmax ---- */

static bool is_uniform(const nt_operand *x) { return nt_layout_span(&x->layout) == 1; }

/* What a pointwise step does to this input, or 0. */
static unsigned kind_of(const nt_step *step, int input) {
    if (is_cast(step)) return NT_SCORES_CAST;
    const nt_operand *in = step->in;
    switch (nt_primitive_of(step)) {
    case NT_PRIMITIVE_mul: return is_uniform(&in[!input]) ? NT_SCORES_SCALED : 0;
    case NT_PRIMITIVE_div: return input == 0 && is_uniform(&in[1]) ? NT_SCORES_SCALED : 0;
    case NT_PRIMITIVE_add: return NT_SCORES_ADDED;
    case NT_PRIMITIVE_sub: return input == 0 ? NT_SCORES_ADDED : 0;
    case NT_PRIMITIVE_where: return input && in[3 - input].is_minus_infinity ? NT_SCORES_FILLED : 0;
    default: return 0;
    }
}

static bool has_last_of_scores(const nt_written_attention *a, const nt_layout *x) {
    return nt_same_ints((nt_ints){x->shape + x->ndim - 3, 3}, (nt_ints){a->scores.shape + 1, 3});
}

/* The heads are those of the first step that has any, since masks are broadcast over them. */
static bool take_inputs(nt_written_attention *a) {
    const int64_t count = a->scores.shape[0] * a->scores.shape[1];
    int64_t heads = a->scores.shape[1];
    for (const nt_score_step *own = a->steps; own < a->steps + a->step_count; own++) {
        const nt_layout *layout = &own->scores->layout;
        if (layout->ndim > 3 && count % layout->shape[layout->ndim - 3] == 0)
            heads = layout->shape[layout->ndim - 3];
    }
    nt_layout_init(&a->scores, "compile", a->scores.dtype,
                   NT_SHAPE(count / heads, heads, a->scores.shape[2], a->scores.shape[3]));
    a->unfolded = a->scores;
    for (const nt_score_step *own = a->steps; own < a->steps + a->step_count; own++)
        if (own->scores->layout.ndim > a->unfolded.ndim &&
            has_last_of_scores(a, &own->scores->layout))
            a->unfolded = own->scores->layout;
    nt_layout whole = a->unfolded;
    for (nt_score_step *own = a->steps; own < a->steps + a->step_count; own++) {
        const nt_step *step = own->scores->step;
        whole.dtype = own->scores->layout.dtype;
        a->kinds |= own->kind;
        for (int i = 0; i < step->in_count; i++) {
            own->in[i] = step->in[i];
            if (!own->in[i].on_host &&
                !nt_carry_layout(&own->in[i].layout, &own->scores->layout, &whole))
                return false;
        }
    }
    return true;
}

/* Either operand of a sum may be the scores, so it tries each. */
static bool find_scores(nt_written_attention *a, const nt_operand *scores, int depth) {
    const nt_operand *made = other_end(scores);
    if (!made || !made->is_output) return false;
    const nt_step *step = made->step;
    if (is_batched_matmul(step)) {
        a->q = step->in[NT_MATMUL_A];
        a->k = transposed(step->in[NT_MATMUL_B]);
        a->step_count = depth;
        return has_score_shape(a, made);
    }
    if (depth == NT_MOST_SCORE_STEPS || !nt_is_pointwise(step) || step->out_count != 1 ||
        step->in_count > NT_MOST_SCORE_INPUTS)
        return false;
    for (int i = 0; i < step->in_count; i++) {
        nt_score_step *own = &a->steps[depth];
        *own = (nt_score_step){.kind = kind_of(step, i), .scores = &step->in[i]};
        if (own->kind && find_scores(a, own->scores, depth + 1)) return true;
    }
    return false;
}

/* ---- What reads the weights, and the gradient of the scores ---- */

/* The matmul that reads x goes to `straight` if it sums over the keys, and otherwise to `turned`.
 */
static bool take_product(const nt_written_attention *a, const nt_operand *x,
                         nt_score_product *straight, nt_score_product *turned) {
    nt_step *step = x->step;
    if (!is_batched_matmul(step) || x->is_output) return false;
    nt_score_product product = {step, *x, step->in[NT_MATMUL_B], *step->out};
    if (x != step->in)
        product =
            (nt_score_product){step, transposed(*x), transposed(*step->in), transposed(*step->out)};
    const nt_operand other_way = transposed(product.left);
    nt_score_product *place = has_score_shape(a, &product.left) ? straight
                              : has_score_shape(a, &other_way)  ? turned
                                                                : NULL;
    if (!place || place->step) return false;
    *place = product;
    return true;
}

static bool find_readers_of_weights(nt_written_attention *a, const nt_operand *weights) {
    if (!can_hold_scores(weights)) return false;
    for (const nt_operand *use = weights->next_use; use; use = use->next_use) {
        nt_step *step = use->step;
        if (use->layout.dtype != weights->layout.dtype) return false;
        if (use == nt_input(step, &nt_op_softmax_backward, 1) && !a->softmax_backward &&
            nt_same_operand(use, weights))
            a->softmax_backward = step;
        else if (!(is_cast(step) ? find_readers_of_weights(a, step->out)
                                 : take_product(a, use, &a->output, &a->dv)))
            return false;
    }
    return true;
}

/* Whether the step that has this input is the gradient of the forward step. */
static bool is_gradient_of(const nt_score_step *own, const nt_operand *use) {
    const nt_step *forward = own->scores->step, *step = nt_step_of(use, &nt_op_pointwise);
    const nt_derivative *derivative =
        nt_expr_derivative(nt_expr_of(forward), (int)(own->scores - forward->in));
    if (!step || !derivative || nt_expr_of(step) != derivative->expr) return false;
    for (int i = 0; i < step->in_count; i++) {
        const int source = derivative->sources[i];
        const bool agrees =
            source < forward->in_count
                ? nt_same_operand(&step->in[i], &forward->in[source])
                : source == forward->in_count + NT_SOURCE_GRADIENT && &step->in[i] == use;
        if (!agrees) return false;
    }
    return true;
}

/* Follows the gradient that the steps before `next` have passed on, to the matmuls for q and k. */
static void find_readers_of_gradient(nt_written_attention *a, const nt_operand *gradient,
                                     int next) {
    while (next < a->step_count && a->steps[next].kind & (NT_SCORES_CAST | NT_SCORES_ADDED)) next++;
    if (!can_hold_scores(gradient)) {
        a->shows_gradient = true;
        return;
    }
    for (const nt_operand *use = gradient->next_use; use; use = use->next_use) {
        const bool is_whole = can_hold_scores(use) && use->layout.dtype == gradient->layout.dtype;
        if (is_whole && is_cast(use->step)) find_readers_of_gradient(a, use->step->out, next);
        else if (is_whole && next < a->step_count && is_gradient_of(&a->steps[next], use))
            find_readers_of_gradient(a, use->step->out, next + 1);
        else if (next < a->step_count || use->layout.dtype != gradient->layout.dtype ||
                 !take_product(a, use, &a->dq, &a->dk))
            a->shows_gradient = true;
    }
}

static bool has_factor(const nt_score_product *product, const nt_operand *factor) {
    return !product->step || nt_same_operand(&product->right, factor);
}

static bool find_backward(nt_written_attention *a) {
    const nt_operand *of_weights = other_end_past_casts(a->softmax_backward->in);
    if (((const nt_softmax_attrs *)a->softmax_backward->attrs)->log || !of_weights ||
        !is_batched_matmul(of_weights->step) || !has_score_shape(a, of_weights))
        return false;
    nt_step *first = of_weights->step;
    const nt_operand v = transposed(first->in[NT_MATMUL_B]);
    if (a->dv.step && a->dv.step->position < first->position) first = a->dv.step;
    a->first_backward = first;
    a->output_gradient = *of_weights->step->in;
    a->output_gradient.step = first;
    find_readers_of_gradient(a, a->softmax_backward->out, 0);
    return first->position > a->output.step->position && has_factor(&a->output, &v) &&
           has_factor(&a->dq, &a->k) && has_factor(&a->dk, &a->q) &&
           has_factor(&a->dv, &a->output_gradient);
}

/* ---- The whole ---- */

static bool operands_keep_values(nt_written_attention *a) {
    const nt_step *ends[] = {a->output.step, a->dq.step, a->dk.step, a->dv.step};
    a->last = a->softmax_backward ? a->softmax_backward : a->output.step;
    for (int i = 0; i < NT_COUNT_OF(ends); i++)
        if (ends[i] && ends[i]->position > a->last->position) a->last = ends[i];
    for (const nt_score_step *own = a->steps; own < a->steps + a->step_count; own++)
        for (int i = 0; i < own->scores->step->in_count; i++)
            if (!nt_keeps_value(&own->in[i], a->last)) return false;
    return nt_keeps_value(&a->q, a->last) && nt_keeps_value(&a->k, a->last) &&
           nt_keeps_value(&a->output.right, a->last) &&
           (!a->softmax_backward || nt_keeps_value(&a->output_gradient, a->last));
}

bool nt_find_attention(nt_written_attention *found, const nt_step *softmax) {
    const nt_operand *scores = nt_input(softmax, &nt_op_softmax, 0);
    if (!scores || ((const nt_softmax_attrs *)softmax->attrs)->log || scores->layout.ndim < 3)
        return false;
    const int ndim = scores->layout.ndim;
    const int64_t *sizes = scores->layout.shape + ndim, heads = ndim > 3 ? sizes[-3] : 1;
    const int64_t count = nt_layout_count(&scores->layout);
    if (count == 0 || sizes[-1] == 1 || sizes[-2] == 1) return false;
    *found = (nt_written_attention){0};
    nt_layout_init(&found->scores, "compile", scores->layout.dtype,
                   NT_SHAPE(count / (heads * sizes[-2] * sizes[-1]), heads, sizes[-2], sizes[-1]));
    if (!find_scores(found, scores, 0) || !take_inputs(found) ||
        !find_readers_of_weights(found, softmax->out) || !found->output.step)
        return false;
    if (!found->softmax_backward) return !found->dv.step && operands_keep_values(found);
    return found->softmax_backward->in[1].buffer == softmax->out->buffer && find_backward(found) &&
           operands_keep_values(found);
}

/* Forward mode: the tangents of the results of an op, or of a function of the user's. */
#include "autograd/duals.h"
#include "autograd/node.h"
#include "dispatch/transforms.h"
#include "ops/ops.h"

/* An op or a function that has just run. */
typedef struct {
    const char *name;
    nt_tensors in, out;
    const bool *carries, *in_place; /* for each output: whether it has derivatives */
    const nt_invocation *call;
    const nt_function *function;
    nt_tensors saved; /* of a function */
} step;

static nt_tensor **new_list(int count) {
    return nt_scope_alloc((size_t)count + 1, sizeof(nt_tensor *));
}

static bool any_has_tangent(nt_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (nt_has_tangent(tensors.items[i])) return true;
    return false;
}

nt_tensors nt_keep_primals(const nt_invocation *call) {
    nt_tensor **kept = any_has_tangent(call->in) ? new_list(call->in.count) : NULL;
    for (int i = 0; kept && i < call->in.count; i++)
        kept[i] = nt_preserved(call->in.items[i], call);
    return kept ? (nt_tensors){kept, call->in.count} : call->in;
}

static void pull_back(const step *s, nt_tensor *const *probes, nt_tensor *const *tangents,
                      nt_tensor **gradients) {
    if (s->function) {
        s->function->backward(s->function->context, (nt_tensors){probes, s->out.count}, s->saved,
                              gradients);
        return;
    }
    nt_port *ports = nt_scope_alloc((size_t)s->in.count + (size_t)s->out.count, sizeof *ports);
    bool *needed = nt_scope_alloc((size_t)s->in.count, sizeof *needed);
    if (!s->call->op->gradient)
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: its forward-mode derivative is not implemented",
                s->name);
    if (nt_failed()) return;
    for (int i = 0; i < s->in.count; i++) {
        ports[i] = nt_port_of(s->in.items[i]);
        needed[i] = tangents[i];
    }
    for (int i = 0; i < s->out.count; i++) ports[s->in.count + i] = nt_port_of(s->out.items[i]);
    s->call->op->gradient(&(nt_gradient){s->name, s->call->attrs, s->in.count, s->out.count, ports,
                                         ports + s->in.count, s->in.items, s->out.items, probes,
                                         needed, gradients});
}

/* The gradients of the inputs are linear in those of the outputs, the probes. So their gradient for
 * the probes, weighted by the inputs' tangents, is the outputs' tangents. The values of the probes
 * do not matter. */
static void transpose_gradient(const step *s, nt_tensor *const *tangents, nt_tensor **results) {
    nt_tensor **probes = new_list(s->out.count), **targets = new_list(s->out.count);
    nt_tensor **gradients = new_list(s->in.count), **weights = new_list(s->in.count);
    if (nt_failed()) return;
    const bool records = nt_set_grad_enabled(true);
    nt_backward_options options = {
        .gradients = {weights, 0}, .inputs = {targets, 0}, .retain_graph = true};
    for (int i = 0; i < s->out.count; i++) {
        if (!s->carries[i]) continue;
        /* As a view it has a node, and so the pass does not look at anything older. */
        nt_tensor *leaf = nt_requires_grad_(nt_untracked(s->out.items[i]), true);
        targets[options.inputs.count++] = probes[i] = nt_view(leaf, nt_shape(leaf));
    }
    const nt_saving_hooks hooks = nt_set_saving_hooks((nt_saving_hooks){0});
    if (!nt_failed()) pull_back(s, probes, tangents, gradients);
    nt_set_saving_hooks(hooks);
    nt_set_grad_enabled(records);
    for (int i = 0; i < s->in.count; i++) {
        options.create_graph |=
            records && (nt_needs_grad(s->in.items[i]) || nt_needs_grad(tangents[i]));
        if (!tangents[i] || !gradients[i]) continue;
        if (nt_needs_grad(gradients[i])) {
            weights[options.gradients.count] = nt_expand(tangents[i], nt_shape(gradients[i]));
            gradients[options.gradients.count++] = gradients[i];
        } else if (s->function && nt_numel(gradients[i])) {
            nt_fail(NT_ERROR_UNSUPPORTED,
                    "%s: forward mode needs it to have a jvp, or a differentiable backward",
                    s->name);
        }
    }
    if (!options.gradients.count) return;
    const nt_tensors found =
        nt_gradients((nt_tensors){gradients, options.gradients.count}, &options);
    for (int i = 0, k = 0; i < s->out.count && k < found.count; i++)
        if (s->carries[i]) results[i] = found.items[k++];
}

static void compute(const step *s, nt_tensor *const *tangents, nt_tensor **results) {
    bool writes_in_place = false;
    for (int i = 0; i < s->out.count; i++) writes_in_place |= s->in_place[i];
    if (s->function && s->function->tangents)
        s->function->tangents(s->function->context, (nt_tensors){tangents, s->in.count}, s->out,
                              results);
    else if (s->function || !s->call->op->tangents ||
             !s->call->op->tangents(&(nt_tangents){s->call, writes_in_place, tangents, results}))
        transpose_gradient(s, tangents, results);
}

static bool shares_memory(const nt_tensor *x, nt_tensor *const *others, int count) {
    for (int i = 0; x && i < count; i++)
        if (others[i] && others[i]->version == x->version) return true;
    return false;
}

static void push_level(const step *s, int level) {
    nt_tensor **tangents = new_list(s->in.count), **results = new_list(s->out.count);
    bool any = false;
    for (int i = 0; i < s->in.count && !nt_failed(); i++)
        any |= s->in.items[i] && (tangents[i] = nt_tangent_of(s->in.items[i], level));
    if (any) compute(s, tangents, results);
    for (int i = 0; i < s->out.count && !nt_failed(); i++) {
        if (!s->carries[i]) continue;
        nt_tensor *out = s->out.items[i], *result = results[i];
        if (result && s->function && !nt_same_shape(result, out))
            nt_fail(NT_ERROR_SHAPE, "%s: its jvp returned a tangent %s for an output %s", s->name,
                    nt_shape_text(result).str, nt_shape_text(out).str);
        /* The user's own rule may return anything. An alias shares its input's tangent too. */
        const bool may_keep =
            s->call && (s->call->op->make_alias || (!shares_memory(result, tangents, s->in.count) &&
                                                    !shares_memory(result, results, i)));
        nt_write_tangent(out, level, result, !s->in_place[i], may_keep);
    }
}

/* Outer levels come first, since the tangents of an inner one have tangents in them. */
static void push(const step *s) {
    bool any = false;
    for (int i = 0; i < s->out.count; i++) any |= s->carries[i];
    if (!any || !(any_has_tangent(s->in) || any_has_tangent(s->out))) return;
    for (int level = 0; nt_thread_modes.dual_levels >> level && !nt_failed(); level++) {
        if (!(nt_thread_modes.dual_levels >> level & 1)) continue;
        const nt_scope scope = nt_scope_begin();
        const nt_modes modes = nt_enter_tangent_modes(level);
        push_level(s, level);
        nt_thread_modes = modes;
        nt_scope_end(scope);
    }
}

void nt_push_tangents(const nt_invocation *call, const bool *in_place) {
    bool *carries = nt_scope_alloc((size_t)call->out_count + 1, sizeof *carries);
    for (int i = 0; carries && i < call->out_count; i++) {
        if (!call->out[i] || !nt_output_has_gradient(call, i)) continue;
        if (call->op->is_view) nt_share_duals(call->out[i], call->in.items[0]);
        else carries[i] = true;
    }
    if (carries)
        push(&(step){.name = call->name,
                     .in = call->in,
                     .out = {call->out, call->out_count},
                     .carries = carries,
                     .in_place = in_place,
                     .call = call});
}

void nt_push_function_tangents(const nt_function *function, nt_tensors inputs, nt_tensors outputs,
                               nt_tensors saved, const bool *carries) {
    bool *in_place = nt_scope_alloc((size_t)outputs.count + 1, sizeof *in_place);
    for (int i = 0; in_place && i < outputs.count; i++)
        in_place[i] = nt_position_in(function->dirty, outputs.items[i]) >= 0;
    if (in_place)
        push(&(step){.name = function->name ? function->name : "function",
                     .in = inputs,
                     .out = outputs,
                     .carries = carries,
                     .in_place = in_place,
                     .function = function,
                     .saved = saved});
}

/* Hooks on gradients, and showing their contexts to a host's cycle collector. */
#include <stdlib.h>

#include "autograd/node.h"
#include "ops/ops.h"

void nt_remove_hook(nt_hook_handle *handle) {
    if (!handle) return;
    const nt_hook hook = handle->hook;
    nt_grad_cell *cell = handle->cell;
    handle->hook = (nt_hook){0};
    handle->cell = NULL;
    handle->watch = NULL;
    nt_release(cell);
    if (hook.release) hook.release(hook.context);
}

static void destroy_hook(void *object) {
    nt_hook_handle *handle = object;
    nt_remove_hook(handle);
    nt_release(handle->next);
    free(handle);
}

static nt_hook_handle **hooks_of(nt_tensor *x) { return x->node ? &x->node->hooks : &x->hooks; }

/* A new hook, last in the list, which holds its one reference. */
static nt_hook_handle *append_hook(nt_hook_handle **link, int output_index) {
    nt_hook_handle *handle = nt_object_new(sizeof *handle, destroy_hook);
    if (!handle) return NULL;
    while (*link) {
        nt_hook_handle *old = *link;
        if (old->hook.run || old->cell || old->watch) {
            link = &old->next;
        } else { /* removed; a pass that is at it just now still finds the rest through it */
            *link = nt_retain(old->next);
            nt_release(old);
        }
    }
    handle->output_index = output_index;
    return *link = handle;
}

static nt_hook_handle *register_hook(const char *op, nt_tensor *x, nt_hook hook, int kind) {
    if (nt_inputs_ok(op, x) && !nt_needs_grad(x))
        nt_fail(NT_ERROR_RUNTIME,
                "%s: cannot register a hook on a tensor that doesn't require gradient", op);
    if (!nt_is_leaf(x) && kind == NT_HOOK_ACCUMULATED)
        nt_fail(NT_ERROR_RUNTIME, "%s: only a leaf accumulates a gradient", op);
    nt_hook_handle *handle = nt_failed() ? NULL : append_hook(hooks_of(x), x->output_index);
    if (!handle) {
        if (hook.release) hook.release(hook.context);
        return NULL;
    }
    handle->hook = hook;
    handle->kind = kind;
    return nt_scope_hold(handle);
}

nt_hook_handle *nt_register_hook(nt_tensor *x, nt_hook hook) {
    return register_hook("register_hook", x, hook, NT_HOOK_GRADIENT);
}

nt_hook_handle *nt_register_post_accumulate_hook(nt_tensor *x, nt_hook hook) {
    return register_hook("register_post_accumulate_grad_hook", x, hook, NT_HOOK_ACCUMULATED);
}

void *nt_hook_context(nt_tensor *x, nt_tensor *(*run)(void *context, nt_tensor *tensor)) {
    if (!x) return NULL;
    nt_refresh_view(x);
    for (const nt_hook_handle *at = *hooks_of(x); at; at = at->next)
        if (at->hook.run == run && at->output_index == x->output_index) return at->hook.context;
    return NULL;
}

static nt_hook_handle *register_watcher(nt_hook_handle **hooks, nt_node_hook hook) {
    nt_hook_handle *handle = hooks && !nt_failed() ? append_hook(hooks, 0) : NULL;
    if (!handle) {
        if (hook.release) hook.release(hook.context);
        return NULL;
    }
    handle->hook = (nt_hook){.release = hook.release, .context = hook.context};
    handle->watch = hook.run;
    handle->kind = hook.runs_before ? NT_HOOK_BEFORE_NODE : NT_HOOK_AFTER_NODE;
    return nt_scope_hold(handle);
}

nt_hook_handle *nt_register_node_hook(nt_node *node, nt_node_hook hook) {
    return register_watcher(node ? &node->hooks : NULL, hook);
}

nt_hook_handle *nt_register_accumulator_hook(nt_tensor *leaf, nt_node_hook hook) {
    return register_watcher(leaf ? &leaf->hooks : NULL, hook);
}

bool nt_retains_grad(const nt_tensor *x) { return x && x->retainer; }

void nt_attach_retainer(nt_tensor *x) {
    nt_remove_hook(x->retainer);
    nt_release(x->retainer);
    x->retainer = x->node ? nt_retain(append_hook(hooks_of(x), x->output_index)) : NULL;
    if (!x->retainer) return;
    x->retainer->kind = NT_HOOK_RETAIN;
    x->retainer->cell = nt_retain(nt_grad_cell_of(x));
}

void nt_retain_grad(nt_tensor *x) {
    if (!nt_inputs_ok("retain_grad", x)) return;
    if (!nt_needs_grad(x))
        nt_fail(NT_ERROR_RUNTIME, "retain_grad: the tensor has requires_grad=False");
    else if (!nt_is_leaf(x) && !x->retainer) nt_attach_retainer(x);
}

static nt_tensor *replacement(const nt_tensor *gradient, nt_tensor *other) {
    if (!gradient)
        return nt_fail(NT_ERROR_RUNTIME, "backward: a hook replaced a gradient that is None");
    if (nt_same_shape(other, gradient) && nt_dtype_of(other) == nt_dtype_of(gradient) &&
        nt_same_device(nt_device_of(other), nt_device_of(gradient)))
        return nt_scope_hold(other);
    return nt_fail(NT_ERROR_RUNTIME,
                   "backward: a hook changed the shape, dtype or device of a gradient %s of %s",
                   nt_shape_text(gradient).str, nt_dtype_name(nt_dtype_of(gradient)));
}

/* A hook may add or remove others, so each is held while it runs. */
nt_tensor *nt_run_gradient_hooks(nt_hook_handle *hooks, int output_index, nt_tensor *gradient) {
    for (nt_hook_handle *at = nt_scope_hold(hooks); at && !nt_failed();
         at = nt_scope_hold(at->next)) {
        if (at->kind != NT_HOOK_GRADIENT || at->output_index != output_index || !at->hook.run)
            continue;
        nt_tensor *other = at->hook.run(at->hook.context, gradient);
        if (other) gradient = replacement(gradient, other);
    }
    for (const nt_hook_handle *at = hooks; at; at = at->next)
        if (at->cell && at->output_index == output_index)
            nt_accumulate(at->cell, nt_scope_hold(gradient), &gradient->layout);
    return nt_failed() ? NULL : gradient;
}

/* The gradients that a hook may replace are those of the outputs before the step, and those of the
 * inputs after it. */
static void run_watchers(nt_hook_handle *hooks, const char *name, bool is_after,
                         nt_tensors of_inputs, nt_tensors of_outputs) {
    nt_tensor **gradients = (nt_tensor **)(is_after ? of_inputs.items : of_outputs.items);
    const int count = is_after ? of_inputs.count : of_outputs.count;
    for (nt_hook_handle *at = nt_scope_hold(hooks); at && !nt_failed();
         at = nt_scope_hold(at->next)) {
        if (!at->watch || (at->kind == NT_HOOK_AFTER_NODE) != is_after) continue;
        const nt_tensors others = at->watch(at->hook.context, of_inputs, of_outputs);
        if (others.count && others.count != count)
            nt_fail(NT_ERROR_RUNTIME, "backward: a hook on %s returned %d gradients, not %d", name,
                    others.count, count);
        for (int i = 0; i < others.count && !nt_failed(); i++)
            gradients[i] = others.items[i] ? replacement(gradients[i], others.items[i]) : NULL;
    }
}

void nt_run_node_hooks(nt_node *node, nt_tensor **incoming, nt_tensor **outgoing) {
    run_watchers(node->hooks, node->name, outgoing,
                 (nt_tensors){outgoing, outgoing ? node->in_count : 0},
                 (nt_tensors){incoming, node->out_count});
}

nt_tensor *nt_run_hooks_before_accumulation(nt_tensor *leaf, nt_tensor *gradient) {
    run_watchers(leaf->hooks, "AccumulateGrad", false, NT_NO_TENSORS, (nt_tensors){&gradient, 1});
    return nt_failed() ? NULL : gradient;
}

void nt_run_hooks_after_accumulation(nt_tensor *leaf, nt_tensor *gradient) {
    for (nt_hook_handle *at = nt_scope_hold(leaf->hooks); at && !nt_failed();
         at = nt_scope_hold(at->next))
        if (at->kind == NT_HOOK_ACCUMULATED && at->hook.run) at->hook.run(at->hook.context, leaf);
    run_watchers(leaf->hooks, "AccumulateGrad", true, NT_NO_TENSORS, NT_LIST(gradient));
}

typedef int (*visitor)(void *context, void (*release)(void *), void *argument);

/* A handle that the user still holds keeps its hook, and those after it, alive. */
static int visit_hooks(const nt_tensor *x, const nt_hook_handle *at, visitor visit,
                       void *argument) {
    for (; at && (nt_has_one_reference(at) || at == x->retainer); at = at->next) {
        const int result =
            at->hook.context ? visit(at->hook.context, at->hook.release, argument) : 0;
        if (result) return result;
    }
    return 0;
}

int nt_visit_contexts(nt_tensor *x, visitor visit, void *argument) {
    if (!x) return 0;
    int result = visit_hooks(x, x->hooks, visit, argument);
    if (result || !nt_has_one_reference(x->node)) return result;
    result = visit_hooks(x, x->node->hooks, visit, argument);
    const nt_function *function = &x->node->function;
    return result || !function->backward ? result
                                         : visit(function->context, function->release, argument);
}

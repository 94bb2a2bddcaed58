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
    nt_release(cell);
    if (hook.release) hook.release(hook.context);
}

static void destroy_hook(void *object) {
    nt_hook_handle *handle = object;
    nt_remove_hook(handle);
    nt_release(handle->next);
    free(handle);
}

/* A new hook, last in the list of x's node or of the leaf x. The list holds its one reference. */
static nt_hook_handle *append_hook(nt_tensor *x) {
    nt_hook_handle *handle = nt_object_new(sizeof *handle, destroy_hook);
    if (!handle) return NULL;
    nt_hook_handle **link = x->node ? &x->node->hooks : &x->hooks;
    while (*link) {
        nt_hook_handle *old = *link;
        if (old->hook.run || old->cell) {
            link = &old->next;
        } else { /* removed; a pass that is at it just now still finds the rest through it */
            *link = nt_retain(old->next);
            nt_release(old);
        }
    }
    handle->output_index = x->output_index;
    return *link = handle;
}

static nt_hook_handle *register_hook(const char *op, nt_tensor *x, nt_hook hook, int kind) {
    if (nt_inputs_ok(op, x) && !nt_needs_grad(x))
        nt_fail(NT_ERROR_RUNTIME,
                "%s: cannot register a hook on a tensor that doesn't require gradient", op);
    if (!nt_is_leaf(x) && kind == NT_HOOK_ACCUMULATED)
        nt_fail(NT_ERROR_RUNTIME, "%s: only a leaf accumulates a gradient", op);
    nt_hook_handle *handle = nt_failed() ? NULL : append_hook(x);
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

void nt_attach_retainer(nt_tensor *x) {
    nt_remove_hook(x->retainer);
    nt_release(x->retainer);
    x->retainer = x->node ? nt_retain(append_hook(x)) : NULL;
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

/* A hook may add or remove others, so each is held while it runs. */
nt_tensor *nt_run_gradient_hooks(nt_hook_handle *hooks, int output_index, nt_tensor *gradient) {
    for (nt_hook_handle *at = nt_scope_hold(hooks); at && !nt_failed();
         at = nt_scope_hold(at->next)) {
        if (at->kind != NT_HOOK_GRADIENT || at->output_index != output_index || !at->hook.run)
            continue;
        nt_tensor *other = at->hook.run(at->hook.context, gradient);
        if (!other) continue;
        if (!nt_same_shape(other, gradient) || nt_dtype_of(other) != nt_dtype_of(gradient) ||
            !nt_same_device(nt_device_of(other), nt_device_of(gradient)))
            return nt_fail(
                NT_ERROR_RUNTIME,
                "backward: a hook changed the shape, dtype or device of a gradient %s of %s",
                nt_shape_text(gradient).str, nt_dtype_name(nt_dtype_of(gradient)));
        gradient = nt_scope_hold(other);
    }
    for (const nt_hook_handle *at = hooks; at; at = at->next)
        if (at->cell && at->output_index == output_index)
            nt_accumulate(at->cell, nt_scope_hold(gradient), &gradient->layout);
    return nt_failed() ? NULL : gradient;
}

void nt_run_accumulated_hooks(nt_tensor *leaf) {
    for (nt_hook_handle *at = nt_scope_hold(leaf->hooks); at && !nt_failed();
         at = nt_scope_hold(at->next))
        if (at->kind == NT_HOOK_ACCUMULATED && at->hook.run) at->hook.run(at->hook.context, leaf);
}

typedef int (*visitor)(void *context, void (*release)(void *), void *argument);

/* A handle that the user still holds keeps its hook, and those after it, alive. */
static int visit_hooks(const nt_tensor *x, const nt_hook_handle *at, visitor visit,
                       void *argument) {
    for (; at && (nt_has_one_reference(at) || at == x->retainer); at = at->next) {
        const int result = at->hook.run ? visit(at->hook.context, at->hook.release, argument) : 0;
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

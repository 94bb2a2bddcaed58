/* A tensor's place in the graph, and how in-place ops on views change it.
 *
 * Writing to a view gives its base a new node, which sends the gradient of the written part to the
 * op and the rest to the base's old history. Every other view of that base is then stale, and is
 * taken from the base anew when it is next used. */
#include "autograd/node.h"
#include "ops/ops.h"

/* The base, if x still lies in its storage. */
static nt_tensor *live_base(const nt_tensor *x) {
    return x->base && x->base->storage == x->storage ? x->base : NULL;
}

static void forget_base(nt_tensor *x) {
    nt_release(x->base);
    x->base = NULL;
    x->view_kind = NT_VIEW_IS_PLAIN;
}

static void forget_tangents(nt_tensor *x) { nt_release(atomic_exchange(&x->duals, NULL)); }

void nt_set_history(nt_tensor *x, nt_node *node, int output_index) {
    nt_node *old = x->node;
    x->node = nt_retain(node);
    x->output_index = output_index;
    x->requires_grad = node != NULL;
    if (x->retainer) nt_attach_retainer(x);
    nt_release(old);
}

void nt_refresh_view(nt_tensor *x) {
    if (!nt_view_is_stale(x)) return;
    const nt_scope scope = nt_scope_begin();
    const bool was_on = nt_set_grad_enabled(true);
    const nt_tensor *again = nt_restride(x->base, &x->layout);
    nt_set_grad_enabled(was_on);
    if (again) {
        nt_set_history(x, again->node, 0);
        x->rewrites = x->base->rewrites;
    }
    nt_scope_end(scope);
}

bool nt_may_overwrite(const char *op, nt_tensor *x) {
    const nt_tensor *base = live_base(x), *root = base ? base : x;
    if (root->requires_grad && !root->node)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: %sa leaf Variable that requires grad is being used in an in-place "
                       "operation; do it under no_grad, or on a clone",
                       op, base ? "a view of " : "");
    if (x->view_kind == NT_VIEW_IS_PIECE)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: this view is the output of a function that returns multiple views, "
                       "such as split or unbind, so it may not be changed in place while gradients "
                       "are recorded; clone it first, or take it by indexing",
                       op);
    if (x->view_kind != NT_VIEW_IS_PLAIN)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: this view was made in no_grad mode or by a custom function, so an "
                       "in-place operation on it cannot be differentiated; clone it first",
                       op);
    if (base && nt_layout_may_overlap(&base->layout))
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: cannot differentiate a write to a view of a tensor whose elements "
                       "overlap; clone it first",
                       op);
    return true;
}

nt_tensors nt_guard_pieces(nt_tensors views) {
    for (int i = 0; i < views.count; i++)
        if (views.items[i] && views.items[i]->base && views.items[i]->view_kind == NT_VIEW_IS_PLAIN)
            views.items[i]->view_kind = NT_VIEW_IS_PIECE;
    return views;
}

static void write_through_gradient(nt_gradient *g) {
    const nt_layout *base = &g->in_ports[0].layout;
    const nt_layout part = nt_layout_within(&g->in_ports[1].layout, base);
    nt_tensor *whole =
        nt_copy_(nt_tensor_new(base, g->in_ports[0].device), g->output_gradients[0], false);
    nt_tensor *written = nt_restride(whole, &part);
    if (g->needed[1]) g->input_gradients[1] = nt_clone(written, NT_PRESERVE_FORMAT);
    if (g->needed[0] && nt_fill_(written, 0)) g->input_gradients[0] = whole;
}

static const nt_op write_through_op = {.name = "write_to_view", .gradient = write_through_gradient};

static void pass_on_gradient(nt_gradient *g) { g->input_gradients[0] = g->output_gradients[0]; }

static const nt_op written_view_op = {.name = "as_strided", .gradient = pass_on_gradient};

/* Makes x the output of a new node, which saves nothing. */
static void add_node(nt_tensor *x, const nt_op *op, nt_tensors inputs) {
    nt_node *node = nt_node_new(op->name, inputs, 1, 0, 0);
    if (!node) return;
    node->op = op;
    node->out_ports[0] = nt_port_of(x);
    nt_set_history(x, node, 0);
}

void nt_rewrite_history(nt_tensor *x, nt_node *node, int output_index) {
    nt_tensor *base = live_base(x);
    nt_set_history(x, node, output_index);
    if (!base) {
        x->rewrites++;
        return;
    }
    x->rewrites = base->rewrites;
    add_node(base, &write_through_op, NT_LIST(base, x));
    /* x stays current, which is cheaper than a detour through the base. With a node of its own,
     * its gradient leaves out what arrives through other views. */
    x->rewrites = ++base->rewrites;
    add_node(x, &written_view_op, NT_LIST(x));
}

bool nt_requires_grad(const nt_tensor *x) { return nt_needs_grad(x); }
uint64_t nt_version(const nt_tensor *x) { return x ? x->version->count : 0; }
nt_tensor *nt_view_base(const nt_tensor *x) { return x ? live_base(x) : NULL; }
nt_node *nt_grad_fn(nt_tensor *x) { return nt_edge_of(x).node; }
bool nt_is_leaf(nt_tensor *x) { return x && !nt_grad_fn(x); }

void nt_count_write(nt_tensor *x) {
    if (!x) return;
    x->version->count++;
    x->storage->writes++;
}

nt_tensor *nt_requires_grad_(nt_tensor *x, bool on) {
    if (!nt_inputs_ok("requires_grad_", x)) return NULL;
    if (on && !x->node && x->base && !x->base->node) forget_base(x); /* see `rewrites` below */
    if (!nt_is_leaf(x))
        return on ? x
                  : nt_fail(NT_ERROR_RUNTIME, "requires_grad_: you can only change requires_grad "
                                              "flags of leaf variables; use detach()");
    if (on && !nt_carries_gradient(x->layout.dtype))
        return nt_fail(NT_ERROR_DTYPE,
                       "requires_grad_: got %s; only tensors of floating point and complex dtype "
                       "can require gradients",
                       nt_dtype_name(x->layout.dtype));
    if (on) forget_base(x); /* it is where gradients end, so it is the base of its own views */
    if (on && !x->requires_grad) x->rewrites++; /* its older views now lead to it */
    x->requires_grad = on;
    return x;
}

nt_tensor *nt_detach_(nt_tensor *x) {
    if (!nt_inputs_ok("detach_", x)) return NULL;
    forget_base(x);
    forget_tangents(x);
    nt_set_history(x, NULL, 0);
    return x;
}

nt_tensor *nt_untracked(nt_tensor *x) {
    nt_tensor *alias = nt_detach(x);
    if (alias) nt_tensor_restart_version(alias);
    return nt_failed() ? NULL : alias;
}

void nt_set_data(nt_tensor *x, nt_tensor *source) {
    if (!nt_inputs_ok("set_data", x, source)) return;
    if (!x->storage->seals && !nt_storage_may_change(x->storage)) return;
    if (nt_needs_grad(x) && !nt_carries_gradient(source->layout.dtype)) {
        nt_fail(NT_ERROR_DTYPE,
                "set_data: got %s for a tensor that requires gradients; it must be floating point "
                "or complex",
                nt_dtype_name(source->layout.dtype));
        return;
    }
    nt_refresh_view(x);
    nt_redirect_saved(x, source);
    nt_make_read_only(source, NULL); /* it is no longer a mere copy */
    nt_storage *old = x->storage;
    x->storage = nt_retain(source->storage);
    x->layout = source->layout;
    x->storage->writes++; /* a cast of the old layout of this storage is no longer x's */
    forget_base(x);
    forget_tangents(x);
    nt_release(old);
}

nt_tensor *nt_become_view_(nt_tensor *x, nt_tensor *view) {
    const char *op = "changing a shape in place";
    if (!nt_inputs_ok(op, x, view)) return NULL;
    if (x->storage != view->storage || nt_numel(x) != nt_numel(view) ||
        x->layout.dtype != view->layout.dtype)
        return nt_fail(NT_ERROR_VALUE, "%s: pass a view of all the tensor's values", op);
    if (view->node && !nt_may_overwrite(op, x)) return NULL;
    if (view->node) nt_set_history(x, view->node, view->output_index);
    x->layout = view->layout;
    x->storage->writes++; /* a cast of the old layout is no longer x's */
    return x;
}

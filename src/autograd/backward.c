/* The backward pass. It runs on the calling thread, newest node first. */
#include <stdlib.h>

#include "autograd/node.h"
#include "autograd/streams.h"
#include "base/map.h"
#include "ops/ops.h"

/* A node or a leaf that the roots reach, with the gradients that it has been sent. */
typedef struct {
    nt_node *node;
    nt_tensor *leaf;
    nt_stream_set *streams; /* that it runs on; borrowed */
    bool wanted;            /* its gradient is asked for, or leads to one that is */
    bool runs;              /* of a node: one of its inputs is wanted */
    int senders;            /* of a leaf: the edges that have yet to deliver */
    nt_tensor *gradients[]; /* one for each output; retained */
} task;

typedef struct {
    nt_backward_options options;
    nt_tensor **captured; /* where the gradients of options.inputs go; NULL to accumulate them */
    nt_edge *targets;     /* the edges of options.inputs */
    nt_map tasks;         /* by the address of the node or leaf */
    task **nodes;
    size_t node_count, node_capacity;
    nt_pass_streams streams;
} pass;

static int slot_count(const task *t) { return t->node ? t->node->out_count : 1; }

static void free_task(void *value) {
    task *t = value;
    for (int i = 0; i < slot_count(t); i++) nt_release(t->gradients[i]);
    nt_release(t->node);
    nt_release(t->leaf);
    free(t);
}

static const void *key_of(nt_edge edge) {
    return edge.node ? (void *)edge.node : (void *)edge.leaf;
}

static task *find_task(const pass *p, nt_edge edge) {
    const void *key = key_of(edge);
    return key ? nt_map_get(&p->tasks, &key, sizeof key) : NULL;
}

static task *wanted_task(const pass *p, nt_edge edge) {
    task *t = find_task(p, edge);
    return t && t->wanted ? t : NULL;
}

/* A leaf takes the streams of one of its users. With hooks it takes the caller's, since those may
 * read other leaves' gradients too, as a data-parallel reducer does. */
static nt_stream_set *streams_for(const pass *p, nt_edge edge, const nt_node *sender) {
    if (edge.node) return edge.node->streams;
    return sender && !edge.leaf->hooks ? sender->streams : p->streams.callers;
}

static void reach(pass *p, nt_edge edge, const nt_node *sender) {
    const void *key = key_of(edge);
    task *t = find_task(p, edge);
    if (key && !t) {
        const size_t slots = edge.node ? (size_t)edge.node->out_count : 1;
        if (!(t = nt_allocate(1, sizeof *t + slots * sizeof(nt_tensor *)))) return;
        t->node = nt_retain(edge.node);
        t->leaf = nt_retain(edge.leaf);
        t->streams = streams_for(p, edge, sender);
        t->wanted = t->leaf && t->leaf->requires_grad && !p->options.inputs.count;
        if (!nt_map_put(&p->tasks, &key, sizeof key, t)) {
            free_task(t);
            return;
        }
        if (t->node && nt_reserve(&p->nodes, &p->node_capacity, p->node_count + 1, sizeof(task *)))
            p->nodes[p->node_count++] = t;
    }
    if (t) t->senders++;
}

static int oldest_first(const void *a, const void *b) {
    const uint64_t left = (*(task *const *)a)->node->sequence,
                   right = (*(task *const *)b)->node->sequence;
    return (left > right) - (left < right);
}

static void plan(pass *p, nt_tensors roots) {
    uint64_t oldest =
        p->options.inputs.count ? UINT64_MAX : 0; /* no older node leads to a target */
    for (int i = 0; i < p->options.inputs.count; i++) {
        const nt_node *node = (p->targets[i] = nt_edge_of(p->options.inputs.items[i])).node;
        if (!node || node->sequence < oldest) oldest = node ? node->sequence : 0;
    }
    for (int i = 0; i < roots.count; i++) reach(p, nt_edge_of(roots.items[i]), NULL);
    for (size_t n = 0; n < p->node_count; n++) {
        const nt_node *node = p->nodes[n]->node;
        for (int i = 0; i < node->in_count && node->sequence >= oldest; i++)
            reach(p, node->edges[i], node);
    }
    if (p->node_count) qsort(p->nodes, p->node_count, sizeof(task *), oldest_first);
    for (int i = 0; i < p->options.inputs.count; i++) {
        task *t = find_task(p, p->targets[i]);
        if (t) t->wanted = true;
    }
    for (size_t n = 0; n < p->node_count; n++) {
        task *t = p->nodes[n];
        t->runs = !p->options.inputs.count;
        for (int i = 0; i < t->node->in_count && !t->runs; i++)
            t->runs = wanted_task(p, t->node->edges[i]);
        t->wanted |= t->runs;
    }
}

/* Hands the gradient of a task's output to those of `inputs` that it belongs to. */
static void capture(const pass *p, const task *t, int output_index, nt_tensor *gradient) {
    for (int i = 0; gradient && i < p->options.inputs.count; i++) {
        const nt_edge edge = p->targets[i];
        if (edge.node != t->node || edge.leaf != t->leaf || edge.output_index != output_index)
            continue;
        nt_tensor *input = p->options.inputs.items[i];
        if (p->captured) p->captured[i] = nt_retain(gradient);
        else if (t->node && !input->retainer)
            nt_accumulate(nt_grad_cell_of(input), nt_scope_hold(gradient), &input->layout);
    }
}

/* Moves a task's gradient to the current scope. */
static nt_tensor *take_gradient(task *t, int slot) {
    nt_tensor *gradient = t->gradients[slot];
    t->gradients[slot] = NULL;
    return nt_scope_adopt(gradient);
}

/* As soon as it is complete, so that hooks can act on it while the pass goes on. */
static void finish_leaf(const pass *p, task *t) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *gradient = take_gradient(t, 0);
    if (gradient) gradient = nt_run_gradient_hooks(t->leaf->hooks, 0, gradient);
    capture(p, t, 0, gradient);
    if (gradient && !p->captured) gradient = nt_run_hooks_before_accumulation(t->leaf, gradient);
    if (gradient && !p->captured) {
        if (nt_newest_level(gradient).id > nt_newest_level(t->leaf).id)
            nt_fail(NT_ERROR_RUNTIME,
                    "backward: under vmap each sample has its own gradient, which a leaf's `grad` "
                    "cannot hold; use func.grad");
        if (!nt_same_shape(gradient, t->leaf))
            nt_fail(NT_ERROR_SHAPE, "backward: a leaf was %s in the forward pass, and is %s now",
                    nt_shape_text(gradient).str, nt_shape_text(t->leaf).str);
        if (nt_dtype_of(gradient) != nt_dtype_of(t->leaf) ||
            !nt_same_device(nt_device_of(gradient), nt_device_of(t->leaf)))
            gradient = nt_to(gradient, nt_options_of(t->leaf), NT_PRESERVE_FORMAT, false);
        nt_keep_for_streams(nt_grad(t->leaf), t->streams);
        nt_accumulate(nt_grad_cell_of(t->leaf), gradient, &t->leaf->layout);
        nt_run_hooks_after_accumulation(t->leaf, gradient);
    }
    nt_scope_end(scope);
}

/* Takes over the caller's reference to `gradient`, which may be NULL and was made on `streams`. */
static void deliver(pass *p, nt_edge edge, nt_tensor *gradient, nt_stream_set *streams) {
    task *t = wanted_task(p, edge);
    if (t) nt_pass_streams_hand_over(&p->streams, streams, t->streams, gradient);
    nt_tensor **slot = t ? &t->gradients[edge.output_index] : NULL;
    if (slot && !*slot) {
        *slot = gradient;
        gradient = NULL;
    } else if (slot && gradient) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *held = take_gradient(t, edge.output_index);
        nt_tensor *into = nt_is_private(held) ? held : nt_is_private(gradient) ? gradient : NULL;
        *slot = nt_retain(into && !nt_grad_enabled()
                              ? nt_add_gradients(into, into == held ? gradient : held, true)
                              : nt_add_gradients(held, gradient, false));
        nt_scope_end(scope);
    }
    nt_release(gradient);
    if (t && t->leaf && --t->senders == 0) finish_leaf(p, t);
}

static nt_tensor *conform(const char *name, nt_tensor *gradient, const nt_port *port) {
    const nt_ints shape = nt_layout_shape(&port->layout);
    if (!nt_broadcasts_to(shape, nt_shape(gradient)))
        return nt_fail(NT_ERROR_SHAPE,
                       "backward: %s returned an invalid gradient: got %s for an input of shape %s",
                       name, nt_shape_text(gradient).str, nt_ints_text(shape).str);
    for (nt_level level; nt_find_shared_level(port, gradient, &level);)
        gradient = nt_sum(nt_expose_level(gradient, level), NT_INTS(0), false, NT_DTYPE_DEFAULT);
    return nt_to(nt_sum_to_size(gradient, shape), (nt_options){port->layout.dtype, port->device},
                 NT_PRESERVE_FORMAT, false);
}

/* A rule with a fused kernel leaves that out while gradients are on, since it has no derivatives.
 * Nor has it a batching rule, so they are turned on for tangents and for what vmap has mapped too.
 */
static void run_rule(const nt_op *op, nt_gradient g) {
    bool is_transformed = nt_thread_modes.dual_levels;
    for (int i = 0; nt_latest_level && i < g.out_count; i++)
        is_transformed |= nt_newest_level(g.output_gradients[i]).id || g.out_ports[i].levels.count;
    if (!is_transformed || nt_grad_enabled()) {
        op->gradient(&g);
        return;
    }
    nt_tensor **plain = nt_scope_alloc((size_t)g.out_count, sizeof(nt_tensor *));
    for (int i = 0; plain && i < g.out_count; i++) {
        nt_tensor *given = g.output_gradients[i];
        plain[i] = nt_needs_grad(given) ? nt_without_history(given) : given;
    }
    g.output_gradients = plain;
    const nt_modes modes = nt_suspend_modes(true);
    if (modes.tangent_recording == NT_RECORD_AS_OPS) nt_set_tangent_recording(NT_RECORD_NEVER);
    if (plain) op->gradient(&g);
    nt_thread_modes = modes;
}

static void differentiate(nt_node *node, nt_tensor *const *incoming, const bool *needed,
                          nt_tensor **outgoing) {
    if (node->released)
        nt_fail(NT_ERROR_RUNTIME,
                "backward: trying to backward through the graph a second time, but %s has freed "
                "its saved tensors; pass retain_graph=True the first time",
                node->name);
    else if (node->op && !node->op->gradient)
        nt_fail(NT_ERROR_UNSUPPORTED,
                "backward: the derivative of %s is not implemented, so this gradient cannot be "
                "differentiated again",
                node->name);
    nt_tensor **saved = nt_scope_alloc(
        (size_t)nt_max64(node->saved_count, node->in_count + node->out_count), sizeof(nt_tensor *));
    for (int i = 0; i < node->saved_count && !nt_failed(); i++)
        saved[i] = nt_saved_tensor(node, &node->saved[i]);
    if (nt_failed()) return;
    for (int i = 0; i < node->saved_count; i++) nt_keep_for_streams(saved[i], node->streams);
    if (!node->op) {
        node->function.backward(node->function.context, (nt_tensors){incoming, node->out_count},
                                (nt_tensors){saved, node->saved_count}, outgoing);
        return;
    }
    run_rule(node->op, (nt_gradient){node->name, node->attrs, node->in_count, node->out_count,
                                     node->in_ports, node->out_ports, saved, saved + node->in_count,
                                     incoming, needed, outgoing});
}

static _Atomic bool detecting_anomalies;

bool nt_detect_anomaly(void) { return detecting_anomalies; }

void nt_set_detect_anomaly(bool on) { detecting_anomalies = on; }

static void check_for_nan(const nt_node *node, nt_tensor *const *outgoing) {
    for (int i = 0; i < node->in_count; i++) {
        nt_tensor *gradient = outgoing[i];
        if (gradient && nt_item_integer(nt_any(nt_ne(gradient, gradient), NT_NO_INTS, false)))
            nt_fail(NT_ERROR_RUNTIME,
                    "backward: the gradient of %s returned nan values for its input %d", node->name,
                    i);
    }
}

/* Fills `outgoing` with a retained gradient, or NULL, for each input. */
static void run_node(const pass *p, task *t, nt_tensor **outgoing) {
    nt_node *node = t->node;
    nt_tensor **incoming = nt_scope_alloc((size_t)node->out_count, sizeof(nt_tensor *));
    bool *needed = nt_scope_alloc((size_t)node->in_count, sizeof *needed), any = false;
    for (int i = 0; i < node->out_count && !nt_failed(); i++) {
        if (!t->gradients[i]) continue;
        incoming[i] = nt_run_gradient_hooks(node->hooks, i, take_gradient(t, i));
        capture(p, t, i, incoming[i]);
        any = true;
    }
    if (!t->runs || !any || nt_failed()) return;
    for (int i = 0; i < node->in_count; i++) needed[i] = wanted_task(p, node->edges[i]);
    if (node->hooks) nt_run_node_hooks(node, incoming, NULL);
    any = false;
    for (int i = 0; i < node->out_count; i++) any |= incoming[i] != NULL;
    if (any) differentiate(node, incoming, needed, outgoing);
    for (int i = 0; i < node->in_count; i++) {
        const bool goes_on = needed[i] && outgoing[i] && !nt_failed();
        outgoing[i] = goes_on ? conform(node->name, outgoing[i], &node->in_ports[i]) : NULL;
    }
    if (node->hooks) nt_run_node_hooks(node, incoming, outgoing);
    for (int i = 0; i < node->in_count; i++) nt_retain(outgoing[i]);
    if (detecting_anomalies) check_for_nan(node, outgoing);
    if (!p->options.retain_graph) nt_release_saved(node);
}

static void run_task(pass *p, task *t) {
    nt_pass_streams_switch(&p->streams, t->streams);
    const nt_scope outer = nt_scope_begin();
    nt_tensor **outgoing = nt_scope_alloc((size_t)t->node->in_count, sizeof(nt_tensor *));
    /* The step's temporaries go first, so that a gradient with one holder can be reused. */
    const nt_scope inner = nt_scope_begin();
    if (outgoing) run_node(p, t, outgoing);
    nt_scope_end(inner);
    for (int i = 0; outgoing && t->runs && i < t->node->in_count; i++)
        deliver(p, t->node->edges[i], outgoing[i], t->streams);
    nt_scope_end(outer);
}

static nt_tensor *seed(nt_tensor *root, nt_tensor *given, int index) {
    if (!nt_needs_grad(root))
        return nt_fail(
            NT_ERROR_RUNTIME,
            "backward: element %d of tensors does not require grad and does not have a grad_fn",
            index);
    if (!given && nt_numel(root) != 1)
        return nt_fail(NT_ERROR_RUNTIME,
                       "backward: grad can be implicitly created only for scalar outputs, but got "
                       "%s; pass a gradient, or reduce it",
                       nt_shape_text(root).str);
    if (!given && nt_is_complex(root))
        return nt_fail(NT_ERROR_RUNTIME,
                       "backward: grad can be implicitly created only for real scalar outputs, but "
                       "got a complex one; pass a gradient, or take its real part or its abs");
    if (!given) return nt_ones_like(root);
    if (!nt_same_shape(given, root))
        return nt_fail(NT_ERROR_SHAPE,
                       "backward: mismatch in shape: got a gradient %s for an output %s",
                       nt_shape_text(given).str, nt_shape_text(root).str);
    return nt_to(given, nt_options_of(root), NT_PRESERVE_FORMAT, false);
}

static bool request_ok(nt_tensors roots, const nt_backward_options *options) {
    if (!nt_all_present("backward", roots) || !nt_all_present("backward", options->inputs))
        return false;
    if (options->gradients.count && options->gradients.count != roots.count)
        return nt_fail(NT_ERROR_RUNTIME, "backward: got %d gradients for %d outputs",
                       options->gradients.count, roots.count);
    for (int i = 0; i < options->inputs.count; i++)
        if (!nt_needs_grad(options->inputs.items[i]))
            return nt_fail(
                NT_ERROR_RUNTIME,
                "backward: one of the differentiated tensors, input %d, does not require grad", i);
    return true;
}

static _Thread_local struct {
    int depth; /* a step may run a pass of its own */
    nt_hook *hooks;
    size_t count, capacity;
} endings;

void nt_after_backward(nt_hook hook) {
    if (endings.depth == 0)
        nt_fail(NT_ERROR_RUNTIME, "after_backward: no backward pass is running");
    if (!nt_failed() &&
        nt_reserve(&endings.hooks, &endings.capacity, endings.count + 1, sizeof hook))
        endings.hooks[endings.count++] = hook;
    else if (hook.release) hook.release(hook.context);
}

static void run_endings(void) {
    for (size_t i = 0; i < endings.count; i++) {
        const nt_hook hook = endings.hooks[i];
        if (!nt_failed()) hook.run(hook.context, NULL);
        if (hook.release) hook.release(hook.context);
    }
    free(endings.hooks);
    endings.hooks = NULL;
    endings.count = endings.capacity = 0;
}

/* Gradients that other streams made are the caller's to read and to free. */
static void keep_results_for_caller(const pass *p) {
    const nt_stream_set *callers = p->streams.callers;
    nt_finish_recorded("the backward pass ended");
    for (int i = 0; i < p->options.inputs.count; i++)
        nt_keep_for_streams(p->captured ? p->captured[i] : nt_grad(p->options.inputs.items[i]),
                            callers);
    for (size_t n = 0; n < p->node_count; n++) {
        const nt_node *node = p->nodes[n]->node;
        for (int i = 0; i < node->in_count; i++)
            nt_keep_for_streams(nt_grad(node->edges[i].leaf), callers);
        for (const nt_hook_handle *at = node->hooks; at; at = at->next)
            if (at->cell) nt_keep_for_streams(at->cell->grad, callers);
    }
}

static void run_pass(nt_tensors roots, const nt_backward_options *options, nt_tensor **captured) {
    pass p = {.captured = captured};
    if (options) p.options = *options;
    if (!request_ok(roots, &p.options)) return;
    const nt_scope scope = nt_scope_begin();
    const nt_modes modes = nt_suspend_modes(p.options.create_graph);
    const bool recorded = nt_recording;
    if (recorded) nt_hooks.record_backward(true);
    endings.depth++;
    p.streams = nt_pass_streams_begin();
    p.targets = nt_scope_alloc((size_t)p.options.inputs.count, sizeof *p.targets);
    nt_tensor **seeds = nt_scope_alloc((size_t)roots.count, sizeof(nt_tensor *));
    for (int i = 0; i < roots.count && !nt_failed(); i++)
        seeds[i] = seed(roots.items[i],
                        p.options.gradients.count ? p.options.gradients.items[i] : NULL, i);
    if (!nt_failed()) plan(&p, roots);
    for (int i = 0; i < roots.count && !nt_failed(); i++)
        deliver(&p, nt_edge_of(roots.items[i]), nt_retain(seeds[i]), p.streams.callers);
    for (size_t n = p.node_count; n-- > 0 && !nt_failed();)
        if (p.nodes[n]->wanted) run_task(&p, p.nodes[n]);
    if (p.streams.other_count) keep_results_for_caller(&p);
    nt_pass_streams_end(&p.streams);
    nt_map_clear(&p.tasks, free_task);
    free(p.nodes);
    if (endings.depth == 1) run_endings();
    endings.depth--;
    nt_thread_modes = modes;
    nt_scope_end(scope);
    if (recorded) nt_hooks.record_backward(false);
}

void nt_backward(nt_tensor *loss) { run_pass(NT_LIST(loss), NULL, NULL); }

void nt_backward_with(nt_tensors roots, const nt_backward_options *options) {
    run_pass(roots, options, NULL);
}

nt_tensors nt_gradients(nt_tensors roots, const nt_backward_options *options) {
    if (!options || !options->inputs.count)
        nt_fail(NT_ERROR_VALUE, "grad: pass at least one input");
    const int count = options && !nt_failed() ? options->inputs.count : 0;
    nt_tensor **captured = count ? nt_scope_alloc((size_t)count, sizeof(nt_tensor *)) : NULL;
    if (!captured) return NT_NO_TENSORS;
    run_pass(roots, options, captured);
    for (int i = 0; i < count; i++) captured[i] = nt_scope_adopt(captured[i]);
    return nt_failed() ? NT_NO_TENSORS : (nt_tensors){captured, count};
}

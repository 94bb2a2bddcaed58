/* Nodes: making and freeing them, and the tensors that they save. */
#include "autograd/node.h"

#include <stdlib.h>

#include "autograd/duals.h"
#include "ops/ops.h"

static void hold_edge(nt_edge *slot, nt_edge edge) {
    *slot = (nt_edge){nt_retain(edge.node), nt_retain(edge.leaf), edge.output_index};
}

static void drop_edge(nt_edge *slot) {
    nt_release(slot->node);
    nt_release(slot->leaf);
    *slot = (nt_edge){0};
}

void nt_release_saved(nt_node *node) {
    for (int i = 0; i < node->saved_count; i++) {
        nt_saved *slot = &node->saved[i];
        node->released |= slot->values || slot->packed;
        nt_release(slot->values);
        slot->values = NULL;
        void *packed = slot->packed;
        slot->packed = NULL;
        if (packed && slot->release) slot->release(packed);
        drop_edge(&slot->history);
        free(slot->levels);
        slot->levels = NULL;
    }
}

static void destroy_node(void *object) {
    nt_node *node = object;
    nt_release_saved(node);
    for (int i = 0; i < node->in_count; i++) drop_edge(&node->edges[i]);
    nt_release(node->hooks);
    nt_release(node->streams);
    if (node->op) nt_release(nt_expr_among(node->op, node->attrs));
    if (node->function.release) node->function.release(node->function.context);
    free(node);
}

nt_port nt_port_of(const nt_tensor *x) {
    if (!x) return (nt_port){0};
    nt_port port = {.layout = x->layout, .device = x->storage->device};
    const nt_samples *samples = x->storage->samples;
    for (; samples && port.levels.count < samples->count; port.levels.count++)
        port.levels.ids[port.levels.count] = (uint32_t)samples->axes[port.levels.count].level.id;
    return port;
}

nt_edge nt_edge_of(nt_tensor *x) {
    if (!nt_needs_grad(x)) return (nt_edge){0};
    nt_refresh_view(x);
    return (nt_edge){x->node, x->node ? NULL : x, x->output_index};
}

bool nt_carries_gradient(nt_dtype dtype) { return nt_kind_of(dtype) >= NT_KIND_FLOAT; }

nt_node *nt_node_new(const char *name, nt_tensors inputs, int out_count, int saved_count,
                     size_t attrs_bytes) {
    static _Atomic uint64_t next_sequence;
    const size_t in_count = (size_t)inputs.count, port_count = in_count + (size_t)out_count;
    /* One allocation holds the node and its arrays, each of which is a multiple of 8 bytes. */
    const size_t bytes = sizeof(nt_node) + in_count * sizeof(nt_edge) +
                         port_count * sizeof(nt_port) + (size_t)saved_count * sizeof(nt_saved) +
                         attrs_bytes;
    nt_node *node = nt_scope_adopt(nt_object_new(bytes, destroy_node));
    if (!node) return NULL;
    node->name = name;
    node->streams = nt_retain(nt_current_streams());
    node->in_count = inputs.count;
    node->out_count = out_count;
    node->saved_count = saved_count;
    node->edges = (nt_edge *)(node + 1);
    node->in_ports = (nt_port *)(node->edges + in_count);
    node->out_ports = node->in_ports + in_count;
    node->saved = (nt_saved *)(node->in_ports + port_count);
    node->attrs = node->saved + saved_count;
    for (int i = 0; i < inputs.count; i++) {
        hold_edge(&node->edges[i], nt_edge_of(inputs.items[i]));
        node->in_ports[i] = nt_port_of(inputs.items[i]);
        /* A write may have mapped the input since its node made it. */
        const nt_edge edge = node->edges[i];
        if (edge.node && node->in_ports[i].levels.count)
            node->in_ports[i].levels = edge.node->out_ports[edge.output_index].levels;
    }
    node->sequence = next_sequence++; /* after the nodes that refreshing a view has made */
    return node;
}

static _Thread_local nt_saving_hooks saving_hooks;

nt_saving_hooks nt_set_saving_hooks(nt_saving_hooks hooks) {
    const nt_saving_hooks old = saving_hooks;
    saving_hooks = hooks;
    return old;
}

static void pack(nt_saved *slot, nt_tensor *values) {
    /* What the hook itself computes is not packed in turn. */
    const nt_saving_hooks hooks = nt_set_saving_hooks((nt_saving_hooks){0});
    const uint64_t version = nt_version(values);
    if (nt_newest_level(values).id && (slot->levels = nt_allocate(1, sizeof *slot->levels)))
        nt_add_levels(slot->levels, values);
    slot->packed = values ? hooks.pack(hooks.context, values) : NULL;
    if (nt_version(values) != version)
        nt_fail(NT_ERROR_RUNTIME,
                "saved_tensors_hooks: the pack hook modified its input in place, which the op may "
                "still need; work on a clone");
    slot->unpack = hooks.unpack;
    slot->release = hooks.release;
    nt_set_saving_hooks(hooks);
}

static bool is_alias_of(const nt_tensor *alias, const nt_tensor *x) {
    return alias->storage == x->storage && alias->layout.offset == x->layout.offset &&
           nt_same_shape(alias, x) && nt_same_strides(&alias->layout, &x->layout);
}

/* One for all nodes, so that nt_set_data can reach them. Threads may save a shared x at once. */
static nt_tensor *saved_alias_of(nt_tensor *x) {
    nt_tensor *known = x->saved_alias;
    if (known && is_alias_of(known, x)) return known;
    nt_tensor *fresh = nt_detach(x);
    if (fresh && atomic_compare_exchange_strong(&x->saved_alias, &known, fresh)) {
        nt_retain(fresh);
        nt_release(known);
    }
    return fresh;
}

void nt_redirect_saved(nt_tensor *x, nt_tensor *source) {
    nt_tensor *alias = x->saved_alias;
    const bool follows = alias && !nt_has_one_reference(alias) && is_alias_of(alias, x) &&
                         nt_same_shape(x, source) && nt_dtype_of(x) == nt_dtype_of(source) &&
                         nt_same_device(nt_device_of(x), nt_device_of(source));
    if (!follows) {
        x->saved_alias = NULL;
        nt_release(alias);
        return;
    }
    const nt_scope scope = nt_scope_begin();
    /* A gradient kernel may rely on the strides that its forward op saw. */
    if (!nt_same_strides(&source->layout, &x->layout) && !nt_layout_may_overlap(&x->layout))
        source = nt_copy_(nt_tensor_new(&x->layout, nt_device_of(x)), nt_detach(source), false);
    if (source) {
        nt_scope_adopt(alias->storage);
        alias->storage = nt_retain(source->storage);
        alias->layout = source->layout;
    }
    nt_scope_end(scope);
}

void nt_save_tensor(nt_saved *slot, nt_tensor *x, int own_output) {
    if (!x) return;
    const nt_scope scope = nt_scope_begin();
    if (saving_hooks.pack && !x->is_number) pack(slot, nt_without_history(x));
    else slot->values = nt_retain(own_output < 0 ? saved_alias_of(x) : nt_detach(x));
    if (nt_thread_modes.dual_levels) nt_share_duals(slot->values, x);
    nt_scope_end(scope);
    slot->version = x->version->count;
    slot->own_output = own_output;
    if (own_output < 0) hold_edge(&slot->history, nt_edge_of(x));
}

static void pass_on_gradient(nt_gradient *g) { g->input_gradients[0] = g->output_gradients[0]; }

static const nt_op unpacked_op = {.name = "alias", .gradient = pass_on_gradient};

/* What an unpack hook gave in place of a leaf, with a gradient that goes to that leaf. */
static nt_tensor *standing_for(nt_tensor *leaf, nt_tensor *values) {
    nt_tensor *x = nt_without_history(values);
    nt_node *node = x ? nt_node_new(unpacked_op.name, NT_LIST(leaf), 1, 0, 0) : NULL;
    if (!node) return NULL;
    node->op = &unpacked_op;
    node->out_ports[0] = nt_port_of(x);
    nt_set_history(x, node, 0);
    return x;
}

nt_tensor *nt_saved_tensor(nt_node *node, const nt_saved *slot) {
    nt_tensor *values = slot->packed ? slot->unpack(slot->packed) : slot->values;
    if (values && slot->levels) values = nt_mapped_as(values, slot->levels);
    if (!values) return NULL;
    if (!slot->packed && values->version->count != slot->version)
        return nt_fail(NT_ERROR_RUNTIME,
                       "backward: a %s tensor %s that %s saved for its gradient has been modified "
                       "by an inplace operation (it is at version %llu, not %llu); clone it before "
                       "changing it, or use the op that is not in place",
                       nt_dtype_name(values->layout.dtype), nt_shape_text(values).str, node->name,
                       (unsigned long long)values->version->count,
                       (unsigned long long)slot->version);
    const nt_edge history =
        slot->own_output < 0 ? slot->history : (nt_edge){node, NULL, slot->own_output};
    /* A user's function may turn gradients on, and differentiate with respect to what it saved. */
    const bool wants_history = nt_grad_enabled() || !node->op;
    if (!wants_history || (!history.node && !history.leaf))
        return node->op || slot->packed ? nt_scope_hold(values) : nt_without_history(values);
    if (history.leaf && slot->packed && !is_alias_of(values, history.leaf))
        return standing_for(history.leaf, values);
    if (history.leaf) return nt_scope_hold(history.leaf);
    nt_tensor *x = nt_without_history(values);
    if (x) nt_set_history(x, history.node, history.output_index);
    return x;
}

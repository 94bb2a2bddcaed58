/* Questions about the recorded graph. */
#include <stdlib.h>

#include "autograd/node.h"
#include "base/map.h"
#include "ops/ops.h"

const char *nt_node_name(const nt_node *node) { return node ? node->name : ""; }
int nt_node_input_count(const nt_node *node) { return node ? node->in_count : 0; }
nt_edge nt_node_input(const nt_node *node, int i) { return node->edges[i]; }
int nt_node_output_count(const nt_node *node) { return node ? node->out_count : 0; }
int nt_output_index(nt_tensor *x) { return nt_edge_of(x).output_index; }
void *nt_node_context(const nt_node *node) { return node ? node->function.context : NULL; }

nt_tensor *nt_node_output(nt_node *node, int output_index) {
    if (output_index < 0 || output_index >= nt_node_output_count(node) ||
        !nt_carries_gradient(node->out_ports[output_index].layout.dtype))
        return nt_fail(NT_ERROR_INDEX, "%s has no output %d with a gradient", nt_node_name(node),
                       output_index);
    const nt_port *port = &node->out_ports[output_index];
    nt_layout layout = port->layout;
    for (int d = 0; d < layout.ndim; d++) layout.strides[d] = 0;
    nt_tensor *x = nt_tensor_new(&layout, port->device);
    if (x) nt_set_history(x, node, output_index);
    return x;
}

nt_tensors nt_node_saved(nt_node *node) {
    if (node && node->released)
        nt_fail(NT_ERROR_RUNTIME,
                "saved_tensors: a backward pass has freed those of %s; pass retain_graph=True",
                node->name);
    if (!node || nt_failed()) return NT_NO_TENSORS;
    nt_tensor **saved = nt_scope_alloc((size_t)node->saved_count, sizeof(nt_tensor *));
    for (int i = 0; i < node->saved_count && !nt_failed(); i++)
        saved[i] = nt_saved_tensor(node, &node->saved[i]);
    return nt_failed() ? NT_NO_TENSORS : (nt_tensors){saved, node->saved_count};
}

static void keep(void *value) { (void)value; }

static void *key_of(nt_edge edge) { return edge.node ? (void *)edge.node : (void *)edge.leaf; }

/* Whether the graph below `roots` has one of `marked`, or without `wants_marked` another leaf. */
static bool reaches(nt_tensors roots, nt_tensors marked, bool wants_marked) {
    static char is_marked, is_seen;
    nt_map known = {0};
    nt_edge *pending = NULL;
    size_t count = 0, capacity = 0;
    for (int i = 0; i < marked.count; i++) {
        const void *key = key_of(nt_edge_of(marked.items[i]));
        nt_map_put(&known, &key, sizeof key, &is_marked);
    }
    if (nt_reserve(&pending, &capacity, (size_t)roots.count, sizeof *pending))
        for (int i = 0; i < roots.count; i++) pending[count++] = nt_edge_of(roots.items[i]);
    bool found = false;
    while (count && !found && !nt_failed()) {
        const nt_edge edge = pending[--count];
        const void *key = key_of(edge);
        const char *state = key ? nt_map_get(&known, &key, sizeof key) : &is_seen;
        found = wants_marked ? state == &is_marked : !state && edge.leaf;
        const size_t more = (size_t)nt_node_input_count(edge.node);
        if (!state && nt_map_put(&known, &key, sizeof key, &is_seen) &&
            nt_reserve(&pending, &capacity, count + more, sizeof *pending))
            for (size_t i = 0; i < more; i++) pending[count++] = edge.node->edges[i];
    }
    nt_map_clear(&known, keep);
    free(pending);
    return found;
}

bool nt_reaches_any(nt_tensors roots, nt_tensors tensors) { return reaches(roots, tensors, true); }

bool nt_reaches_other_leaves(nt_tensors roots, nt_tensors leaves) {
    return reaches(roots, leaves, false);
}

/* The recorded graph. Edges lead from a node to the older nodes, or leaves, that made
 * its inputs. */
#ifndef NT_AUTOGRAD_NODE_H
#define NT_AUTOGRAD_NODE_H

#include "dispatch/apply.h"
#include "ops/batching/levels.h"
#include "tensor/stream.h"

typedef struct {
    nt_tensor *values; /* an alias with no history, so that saving an output makes no cycle */
    uint64_t version;
    void *packed; /* in place of `values`, under saving hooks */
    nt_tensor *(*unpack)(void *packed);
    void (*release)(void *packed);
    nt_levels *levels; /* of vmap, in which a packed tensor was mapped; NULL for none */
    nt_edge history;   /* of the tensor then, unless it is an output of this node */
    int own_output;    /* that output, or -1 */
} nt_saved;

/* A link in a list of hooks. A removed one stays linked, and does nothing. */
struct nt_hook_handle {
    nt_object object;
    nt_hook hook;
    enum {
        NT_HOOK_GRADIENT,
        NT_HOOK_ACCUMULATED,
        NT_HOOK_RETAIN,
        NT_HOOK_BEFORE_NODE,
        NT_HOOK_AFTER_NODE
    } kind;
    nt_node_watcher *watch; /* of the last two kinds, in place of hook.run */
    int output_index;
    nt_grad_cell *cell; /* which a retaining hook fills */
    nt_hook_handle *next;
};

struct nt_node {
    nt_object object;
    uint64_t sequence; /* rises with time, so falling order is an order for the backward pass */
    const char *name;
    const nt_op *op; /* NULL for a function of the user's */
    void *attrs;
    nt_function function; /* only its callbacks and context are kept */
    int in_count, out_count, saved_count;
    nt_edge *edges;
    nt_port *in_ports, *out_ports;
    nt_saved *saved; /* of an op: a slot for each input, then for each output */
    bool released;   /* a backward pass has freed what it saved */
    nt_hook_handle *hooks;
    nt_stream_set *streams; /* that the forward op ran on */
};

void nt_autograd_register(void);

/* A node with edges to the inputs as they are now. It belongs to the current scope. */
nt_node *nt_node_new(const char *name, nt_tensors inputs, int out_count, int saved_count,
                     size_t attrs_bytes);
nt_port nt_port_of(const nt_tensor *x);
nt_edge nt_edge_of(nt_tensor *x); /* borrowed */
bool nt_carries_gradient(nt_dtype dtype);

bool nt_output_has_gradient(const nt_invocation *call, int i);
/* x, or a copy if the op is about to overwrite it. */
nt_tensor *nt_preserved(nt_tensor *x, const nt_invocation *call);
int nt_position_in(nt_tensors list, const nt_tensor *x); /* -1 if it is not there */

void nt_save_tensor(nt_saved *slot, nt_tensor *x, int own_output);
/* Checks that it has not changed. It has its history with gradients on, and always in a function of
 * the user's. NULL for an empty slot. */
nt_tensor *nt_saved_tensor(nt_node *node, const nt_saved *slot);
/* Before x takes the memory of `source`: so do the nodes that saved x, if the two are alike. */
void nt_redirect_saved(nt_tensor *x, nt_tensor *source);
void nt_release_saved(nt_node *node);

/* Whether an op that records a gradient may overwrite x. */
bool nt_may_overwrite(const char *op, nt_tensor *x);
/* Makes x that output of the node. */
void nt_set_history(nt_tensor *x, nt_node *node, int output_index);
/* The same after x was overwritten: its base and the other views of that learn of it too. */
void nt_rewrite_history(nt_tensor *x, nt_node *node, int output_index);
/* Brings the history of a view up to date with that of its base. */
void nt_refresh_view(nt_tensor *x);

/* Runs the gradient hooks for that output, and returns the gradient that they leave. */
nt_tensor *nt_run_gradient_hooks(nt_hook_handle *hooks, int output_index, nt_tensor *gradient);
/* `outgoing` is NULL before the node has run. Replacements belong to the current scope. */
void nt_run_node_hooks(nt_node *node, nt_tensor **incoming, nt_tensor **outgoing);
/* Around the step that adds to a leaf's `grad`. The first returns the gradient to add, or NULL. */
nt_tensor *nt_run_hooks_before_accumulation(nt_tensor *leaf, nt_tensor *gradient);
void nt_run_hooks_after_accumulation(nt_tensor *leaf, nt_tensor *gradient);
/* Puts the hook that retains x's gradient on x's present node. */
void nt_attach_retainer(nt_tensor *x);

nt_grad_cell *nt_grad_cell_of(nt_tensor *x);
/* Adds to the cell, in the layout `like` if it is empty. A gradient that only the caller holds may
 * be taken over. */
void nt_accumulate(nt_grad_cell *cell, nt_tensor *gradient, const nt_layout *like);
/* Whether changing x in place could not be seen through any other reference. */
bool nt_is_private(const nt_tensor *x);
/* a + b, into a if `in_place`. It takes complex gradients too. */
nt_tensor *nt_add_gradients(nt_tensor *a, nt_tensor *b, bool in_place);

#endif

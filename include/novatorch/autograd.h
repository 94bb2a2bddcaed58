/* Gradients and mixed precision. The modes belong to the thread. */
#ifndef NOVATORCH_AUTOGRAD_H
#define NOVATORCH_AUTOGRAD_H

#include "novatorch/tensor.h"

NT_API bool nt_grad_enabled(void);
NT_API bool nt_set_grad_enabled(bool on); /* returns the old mode */

/* While it is on for a type of device, matmuls there run in `dtype`, and on a GPU norms,
 * softmax and losses in float32. Casts of parameters are reused until nt_autocast_clear_cache. */
typedef struct {
    bool enabled;
    nt_dtype dtype;
} nt_autocast;

NT_API nt_autocast nt_autocast_get(nt_device_type type);
NT_API nt_autocast nt_autocast_set(nt_device_type type, nt_autocast mode); /* returns the old */
/* Runs by itself when autocast is turned off for the last type of device. */
NT_API void nt_autocast_clear_cache(void);

NT_API bool nt_requires_grad(const nt_tensor *x);
/* For leaves of a float or complex dtype. Returns x. */
NT_API nt_tensor *nt_requires_grad_(nt_tensor *x, bool on);
NT_API bool nt_is_leaf(nt_tensor *x);
NT_API nt_tensor *nt_grad(const nt_tensor *x);          /* borrowed; NULL if there is none */
NT_API void nt_set_grad(nt_tensor *x, nt_tensor *grad); /* `grad` is like x, or NULL */
NT_API void nt_retain_grad(nt_tensor *x);
NT_API bool nt_retains_grad(const nt_tensor *x);
NT_API uint64_t nt_version(const nt_tensor *x);     /* counts writes, those through views too */
NT_API void nt_count_write(nt_tensor *x);           /* one that no op made */
NT_API nt_tensor *nt_view_base(const nt_tensor *x); /* borrowed; NULL unless x is a view */
/* Makes it an error to change these views in place while gradients are recorded, as it is in
 * PyTorch for the results of split, chunk and unbind. Returns them. */
NT_API nt_tensors nt_guard_pieces(nt_tensors views);

/* The same memory with no history. Writes through nt_detach's result are seen by the check of
 * saved tensors; those through nt_untracked's (Python's `.data`) are not. */
NT_API nt_tensor *nt_detach(nt_tensor *x);
NT_API nt_tensor *nt_detach_(nt_tensor *x);
NT_API nt_tensor *nt_untracked(nt_tensor *x);
/* Makes x refer to source's memory, shape, dtype and device. Its history and gradient stay.
 * Ops that saved x for their gradients see the new values, if they are of the same kind. */
NT_API void nt_set_data(nt_tensor *x, nt_tensor *source);
/* Gives x the shape and history of `view`, a view of all its values, as unsqueeze_ does.
 * Returns x. */
NT_API nt_tensor *nt_become_view_(nt_tensor *x, nt_tensor *view);

/* Adds the gradient of the one-element `loss` to the `grad` of each leaf, and frees the graph. */
NT_API void nt_backward(nt_tensor *loss);

typedef struct {
    nt_tensors gradients; /* of the roots; none, or a NULL item, stands for 1 */
    nt_tensors inputs;    /* nt_backward_with: if any, only these get a `grad` */
    bool retain_graph;
    bool create_graph; /* record the pass itself, for gradients of gradients */
} nt_backward_options;

NT_API void nt_backward_with(nt_tensors roots, const nt_backward_options *options);
/* Returns the gradient for each of `options->inputs`, NULL for one that the roots do not depend
 * on, and changes no `grad`. */
NT_API nt_tensors nt_gradients(nt_tensors roots, const nt_backward_options *options);

/* A step of the recorded graph. */
typedef struct nt_node nt_node;

NT_API nt_node *nt_grad_fn(nt_tensor *x); /* borrowed; NULL for a leaf */
NT_API const char *nt_node_name(const nt_node *node);
NT_API int nt_output_index(nt_tensor *x);          /* among the outputs of its node */
NT_API void *nt_node_context(const nt_node *node); /* that of an nt_function, or NULL */

/* Where a gradient goes: to an output of a node, to a leaf, or with neither, nowhere. */
typedef struct {
    nt_node *node;
    nt_tensor *leaf;
    int output_index;
} nt_edge;

NT_API int nt_node_input_count(const nt_node *node);
NT_API nt_edge nt_node_input(const nt_node *node, int i); /* borrowed */
NT_API int nt_node_output_count(const nt_node *node);
/* Stands for that output as a root or an input of a backward pass. Its values mean nothing. */
NT_API nt_tensor *nt_node_output(nt_node *node, int output_index);
/* What the node saved; items may be NULL. It fails once a backward pass has freed them. */
NT_API nt_tensors nt_node_saved(nt_node *node);
/* Whether a backward pass from `roots` would reach one of `tensors`, and whether it would reach a
 * leaf that is not among `leaves`. */
NT_API bool nt_reaches_any(nt_tensors roots, nt_tensors tensors);
NT_API bool nt_reaches_other_leaves(nt_tensors roots, nt_tensors leaves);

/* `run` reports failure through nt_fail. `release`, if given, runs on any thread. */
typedef struct {
    nt_tensor *(*run)(void *context, nt_tensor *tensor);
    void (*release)(void *context);
    void *context;
} nt_hook;

typedef struct nt_hook_handle nt_hook_handle;

/* The hook sees x's gradient and returns another, or NULL to leave it. On failure it
 * is released. */
NT_API nt_hook_handle *nt_register_hook(nt_tensor *x, nt_hook hook);
/* The hook gets the leaf x after its `grad` was updated. Its result is ignored. */
NT_API nt_hook_handle *nt_register_post_accumulate_hook(nt_tensor *x, nt_hook hook);
/* The context of the first of x's hooks that has this `run`, or NULL. */
NT_API void *nt_hook_context(nt_tensor *x, nt_tensor *(*run)(void *context, nt_tensor *tensor));

/* Gets the gradients of a node's inputs and of its outputs, of which any may be NULL. It returns
 * none, or replacements for the inputs'; before the node there are only the outputs' to replace. */
typedef nt_tensors nt_node_watcher(void *context, nt_tensors of_inputs, nt_tensors of_outputs);

typedef struct {
    nt_node_watcher *run;
    void (*release)(void *context);
    void *context;
    bool runs_before;
} nt_node_hook;

NT_API nt_hook_handle *nt_register_node_hook(nt_node *node, nt_node_hook hook);
/* The same for the step that adds to a leaf's `grad`, which has one output and no inputs. */
NT_API nt_hook_handle *nt_register_accumulator_hook(nt_tensor *leaf, nt_node_hook hook);
NT_API void nt_remove_hook(nt_hook_handle *handle);
/* From within a backward pass: runs the hook once, with no tensor, when the thread's outermost pass
 * has ended without an error. It is released either way. */
NT_API void nt_after_backward(nt_hook hook);

/* A differentiable function of the caller's own. `backward` gets a gradient for each output (NULL
 * if it has none) and the saved tensors, and sets each of `input_gradients` that it has one for. */
typedef struct {
    const char *name; /* copied */
    void (*backward)(void *context, nt_tensors output_gradients, nt_tensors saved,
                     nt_tensor **input_gradients);
    void (*release)(void *context);
    void *context;
    nt_tensors saved;              /* inputs, outputs or others; items may be NULL */
    nt_tensors dirty;              /* inputs that were changed in place, and are outputs too */
    nt_tensors non_differentiable; /* outputs that get no history */
    /* For forward mode: gets a tangent for each input (NULL if it has none) and the outputs, and
     * sets their tangents. Without it they come from `backward`, which must be differentiable. */
    void (*tangents)(void *context, nt_tensors input_tangents, nt_tensors outputs,
                     nt_tensor **output_tangents);
} nt_function;

/* Records that `outputs`, computed with gradients off, came from `inputs`; items may be NULL.
 * Returns the tensors to use in their place. If nothing needs a gradient, releases the context. */
NT_API nt_tensors nt_record_function(const nt_function *function, nt_tensors inputs,
                                     nt_tensors outputs);

/* Takes over what ops save for the backward pass, to recompute or move it. `pack` gets each tensor,
 * with no history, and returns what to keep in its place; `unpack` gives the tensor back. They
 * report failure through nt_fail. `release` gets what was kept, on any thread. */
typedef struct {
    void *(*pack)(void *context, nt_tensor *tensor);
    nt_tensor *(*unpack)(void *packed);
    void (*release)(void *packed);
    void *context;
} nt_saving_hooks;

/* For this thread's ops from now on; all zero for none. Returns the old ones. Changes to a packed
 * tensor are not detected. */
NT_API nt_saving_hooks nt_set_saving_hooks(nt_saving_hooks hooks);

/* Sees each op that only makes new tensors, apart from pointwise ops and copies. Operands may be
 * NULL. With `runs_before` it may return a tensor like each result, whose memory that result then
 * takes, and the op does not run. Selective activation checkpointing is built on it. */
typedef struct {
    nt_tensors (*run)(void *context, const char *op, nt_tensors inputs, nt_tensors results);
    void *context;
    bool runs_before;
} nt_result_hook;

/* For this thread's ops from now on; all zero for none. Returns the old one. */
NT_API nt_result_hook nt_set_result_hook(nt_result_hook hook);

/* While it is on, a step of any thread's backward pass that gives NaN is an error, which names the
 * step. It waits for the device after each. */
NT_API bool nt_detect_anomaly(void);
NT_API void nt_set_detect_anomaly(bool on);

/* For a cycle collector: calls `visit` on the context of each hook and function that only x keeps
 * alive, with its `release`, which tells whose it is. Stops at, and returns, a result other
 * than 0. */
NT_API int nt_visit_contexts(nt_tensor *x,
                             int (*visit)(void *context, void (*release)(void *), void *argument),
                             void *argument);

#endif

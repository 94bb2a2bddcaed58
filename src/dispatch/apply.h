/* nt_apply, through which every op passes. */
#ifndef NT_DISPATCH_APPLY_H
#define NT_DISPATCH_APPLY_H

#include "dispatch/op.h"
#include "novatorch/autograd.h"

/* Autocasts, checks and infers, notes the gradient, and runs the kernel. An input must not partly
 * overlap an output that is given: see nt_unaliased. */
bool nt_apply(nt_invocation call);
/* For an op with one new output. */
nt_tensor *nt_apply_one(const nt_op *op, const void *attrs, nt_tensors in);

/* What nt_apply needs from the layers that build on it, filled at start-up. */
typedef struct {
    nt_tensor *(*autocast)(nt_tensor *x, nt_autocast_rule rule);
    nt_tensor *(*to_dense)(nt_tensor *x);
    /* Around an op that needs a gradient. The first runs before anything is written, and returns a
     * node, owned by the current scope, or NULL if no output can carry a gradient. */
    nt_node *(*note_before)(const nt_invocation *call);
    void (*note_after)(nt_node *node, const nt_invocation *call, const bool *in_place);
    /* Around every op in forward mode. The first gives inputs that the op will not overwrite. */
    nt_tensors (*keep_primals)(const nt_invocation *call);
    void (*push_tangents)(const nt_invocation *call, const bool *in_place);
    bool (*has_tangent)(const nt_tensor *x);
    /* Makes the outputs and runs an op with kernels, unless no operand is mapped by vmap. */
    bool (*run_batched)(const nt_invocation *call);
    /* nt_record_function, for a composite op with a gradient of its own. */
    nt_tensors (*note_function)(const nt_function *function, nt_tensors inputs, nt_tensors outputs);
    /* While nt_recording is set. The first returns false if the op must run now. The second
     * brackets a backward pass, all of which joins the graph. */
    bool (*record)(const nt_invocation *call, const bool *in_place);
    void (*record_backward)(bool begin);
    /* Runs a kernel while nt_kernels_are_observed. */
    void (*run_observed)(const nt_op *op, const nt_call *call);
} nt_apply_hooks;

extern nt_apply_hooks nt_hooks;
/* Whether the profiler or NVTX must see each kernel. */
extern atomic_bool nt_kernels_are_observed;

/* Whether the op sets every byte of the storage of this given output, and reads none. */
bool nt_overwrites_storage(const nt_invocation *call, const nt_tensor *out);
/* An operand as a kernel sees it. Recorded ops that must come before the call are run. */
nt_array nt_array_of(const nt_tensor *x, bool is_output, const nt_invocation *call);
/* Gives the call its workspace, and runs the op's kernel for its device. */
void nt_run_kernel(const nt_op *op, nt_call *call);

/* The modes of this thread. Its public setters are in autograd.h. */
typedef struct {
    bool no_grad;
    uint32_t dual_levels; /* a bit for each level of forward mode that is on */
    nt_tangent_recording tangent_recording;
    nt_autocast autocast[NT_DEVICE_TYPE_COUNT];
} nt_modes;

extern _Thread_local nt_modes nt_thread_modes;

/* Turns autocast off and sets the gradient mode. Assign the result to
 * nt_thread_modes afterwards. */
nt_modes nt_suspend_modes(bool grad_enabled);
/* The same with gradients and tangents off, for the inside of an op. */
nt_modes nt_suspend_derivatives(void);

/* Whether an op on x, which may be NULL, will need its gradient rule. */
static inline bool nt_is_differentiated(const nt_tensor *x) {
    return (!nt_thread_modes.no_grad && nt_needs_grad(x)) || nt_has_tangent(x);
}

#endif

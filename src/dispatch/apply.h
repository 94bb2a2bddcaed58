/* What an op is, and nt_apply, through which every op passes. */
#ifndef NT_DISPATCH_APPLY_H
#define NT_DISPATCH_APPLY_H

#include "dispatch/kernel.h"
#include "novatorch/autograd.h"
#include "tensor/tensor.h"

typedef struct nt_op nt_op;

/* One use of an op. */
typedef struct {
    const nt_op *op;
    const char *name; /* a literal for messages, if not the op's own name */
    const void *attrs;
    nt_tensors in; /* an optional input is NULL */
    /* A NULL item gets a new tensor, owned by the current scope. Any other is written in place. */
    nt_tensor **out;
    int out_count;
    /* The layout of each new output; one left zeroed is absent. `infer` fills it. The caller does
     * if the op has no `infer`, and may leave it NULL if all outputs are given. */
    nt_layout *results;
    nt_device device; /* by default that of the operands */
} nt_invocation;

/* What an operand was like. Its dtype is NT_DTYPE_DEFAULT if it was absent. */
typedef struct {
    nt_layout layout;
    nt_device device;
} nt_port;

/* The argument of a gradient rule. The backward pass sums each result to its input's shape and
 * converts it to that dtype and device, so a rule need not. Results may alias anything. */
typedef struct {
    const char *name;
    const void *attrs;
    int in_count, out_count;
    const nt_port *in_ports, *out_ports;
    nt_tensor *const *in, *const *out;  /* the saved ones; the others are NULL */
    nt_tensor *const *output_gradients; /* NULL for an output with none, but never all of them */
    const bool *needed;                 /* for each input */
    nt_tensor **input_gradients;        /* to fill where needed; NULL stands for zero */
} nt_gradient;

/* A bit for each operand. The last bit stands for all from there on. */
typedef struct {
    uint32_t in, out;
} nt_operand_set;

#define NT_BIT(index) (1U << ((index) < 31 ? (index) : 31))

/* Which float inputs autocast converts. */
typedef enum {
    NT_AUTOCAST_KEEP,
    NT_AUTOCAST_LOWER,       /* to the autocast dtype */
    NT_AUTOCAST_FLOAT32,     /* to float32 */
    NT_AUTOCAST_GPU_FLOAT32, /* to float32, but not on the CPU */
} nt_autocast_rule;

struct nt_op {
    const char *name;
    nt_op_id id;
    size_t attrs_bytes; /* autograd copies them, so they point to nothing that can die */
    nt_autocast_rule autocast;
    bool is_view;         /* its outputs are other layouts over input 0's storage */
    bool host_scalars;    /* a 0-d CPU input may stand beside those of a GPU */
    bool crosses_devices; /* its operands may be anywhere, and the caller names the device */
    bool takes_float8;    /* views and ops that only move values take it without this */
    bool has_effects;     /* it runs even if no output has elements */

    /* Checks the inputs and fills `results`. */
    bool (*infer)(nt_invocation *call);
    /* Fills the outputs through other ops, with gradients off, where there is no kernel. */
    void (*decompose)(const nt_invocation *call);

    /* Without one, a backward pass that reaches the op is an error. */
    void (*gradient)(nt_gradient *g);
    nt_operand_set saved; /* for `gradient` */
    /* In place of `saved`, where it depends on the attributes or on the inputs that need one. */
    nt_operand_set (*saves)(const void *attrs, uint32_t needed);
    uint32_t constant_outputs; /* float outputs that carry no gradient, such as saved statistics */
};

/* Autocasts, checks and infers, notes the gradient, and runs the kernel. An input must not partly
 * overlap an output that is given: see nt_unaliased. */
bool nt_apply(nt_invocation call);
/* For an op with one new output. */
nt_tensor *nt_apply_one(const nt_op *op, const void *attrs, nt_tensors in);

/* What nt_apply needs from the rooms below, filled at start-up. */
typedef struct {
    nt_tensor *(*autocast)(nt_tensor *x, nt_autocast_rule rule);
    /* Around an op that needs a gradient. The first runs before anything is written, and returns a
     * node, owned by the current scope, or NULL if no output can carry a gradient. */
    nt_node *(*note_before)(const nt_invocation *call);
    void (*note_after)(nt_node *node, const nt_invocation *call, const bool *in_place);
    /* While nt_recording is set. The first returns false if the op must run now. The second
     * brackets a backward pass, all of which joins the list. */
    bool (*record)(const nt_invocation *call, const bool *in_place);
    void (*record_backward)(bool begin);
} nt_apply_hooks;

extern nt_apply_hooks nt_hooks;

/* NULL if the back end has none. */
const nt_kernel *nt_kernel_for(nt_device_type device, nt_op_id op);
/* Gives the call its workspace, and runs it. */
void nt_run_kernel(const nt_kernel *kernel, nt_call *call);
/* Whether the op sets every byte of the storage of this given output, and reads none. */
bool nt_overwrites(const nt_invocation *call, const nt_tensor *out);

/* The modes of this thread. Its public setters are in autograd.h. */
typedef struct {
    bool no_grad;
    nt_autocast autocast[NT_DEVICE_TYPE_COUNT];
} nt_modes;

extern _Thread_local nt_modes nt_thread_modes;

/* Turns autocast off and sets the gradient mode. Assign the result to
 * nt_thread_modes afterwards. */
nt_modes nt_suspend_modes(bool grad_enabled);

#endif

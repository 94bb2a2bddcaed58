/* The descriptor of an op: all that nt_apply, autograd, the compiler and the profiler know of it.
 *
 * An op with kernels has one descriptor, nt_op_NAME, whose address identifies it. Its header in
 * attrs/ declares it, with its attributes and the contract that its kernels keep. */
#ifndef NT_DISPATCH_OP_H
#define NT_DISPATCH_OP_H

#include "dispatch/kernel.h"
#include "dispatch/schema.h"
#include "tensor/tensor.h"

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
    struct {
        int count;
        uint32_t ids[NT_MAX_LEVELS]; /* their lower bits */
    } levels;                        /* of vmap, in which it was mapped */
} nt_port;

/* See transforms.h. */
typedef struct nt_tangents nt_tangents;
typedef struct nt_mapped nt_mapped;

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

#define NT_BIT(index) (1U << ((unsigned)(index) < 31 ? (unsigned)(index) : 31))

/* Which float inputs autocast converts. */
typedef enum {
    NT_AUTOCAST_KEEP,
    NT_AUTOCAST_LOWER,       /* to the autocast dtype */
    NT_AUTOCAST_FLOAT32,     /* to float32 */
    NT_AUTOCAST_GPU_FLOAT32, /* to float32, but not on the CPU */
} nt_autocast_rule;

/* The least that a call must move and compute. */
typedef struct {
    double bytes, flops;
    bool tf32;     /* float32 arithmetic may run on the tensor cores */
    bool off_chip; /* a bus or a network limits it, and not the device */
} nt_cost;

struct nt_op {
    const char *name;
    /* The names of its operands, as "x weight? bias?". A question mark follows an optional one, and
     * three dots one that stands for any number. Optional operands at the end may be left out. */
    const char *inputs, *outputs;
    size_t attrs_bytes; /* autograd copies them, so they point to nothing that can die */
    const nt_attribute *attributes; /* NT_ATTRS fills both */

    /* ---- What it takes ---- */
    nt_autocast_rule autocast;
    bool host_scalars;    /* a 0-d CPU input may stand beside those of a GPU */
    bool crosses_devices; /* its operands may be anywhere, and the caller names the device */
    bool takes_float8;    /* an op with no kernels takes it without this */
    bool checks_values;   /* the values of an input can make it fail */
    /* Checks the inputs and fills `results`. */
    bool (*infer)(nt_invocation *call);

    /* ---- Aliasing ---- */
    bool is_view;     /* its outputs are other layouts over input 0's storage */
    bool has_effects; /* it runs even if no output has elements */
    bool overwrites;  /* it sets every element of a given output, and reads it only as an input */
    /* Makes its one output, which lies in input 0's memory but has a storage of its own. */
    nt_tensor *(*make_alias)(const nt_invocation *call);
    /* Any of these outputs may lie exactly over any of these inputs. */
    nt_operand_set may_coincide;
    /* Whether its kernels can write an output with other strides than `infer` gave. May be NULL. */
    bool (*can_write)(const nt_layout *layout);

    /* ---- Layout planning ---- */
    /* These operands are dense [batch, channels, ...], and all channels-first or all channels-last.
     */
    nt_operand_set images;
    /* Changes the attributes of a call on channels-first images, such as input 0, to those for
     * channels-last ones, if it can. NULL if the op takes only channels-last images. */
    bool (*to_channels_last)(void *attrs, const nt_layout *image);

    /* ---- How it runs ---- */
    const nt_kernel *kernels[NT_DEVICE_TYPE_COUNT]; /* NT_KERNELS fills it */
    /* Fills the outputs through other ops, with gradients off, where no kernel can. */
    void (*decompose)(const nt_invocation *call);
    /* Corrects a cost that counts each operand's bytes once, and no arithmetic. May be NULL. */
    void (*cost)(const nt_call *call, nt_cost *cost);
    bool takes_prologue, takes_epilogue; /* some kernel of it does: see nt_stage */
    /* Of a backward op whose prologue may read the forward result: that, through other ops. */
    nt_tensor *(*forward_result)(const nt_invocation *backward);

    /* ---- Its gradient ---- */
    /* Without one, a backward pass that reaches the op is an error. */
    void (*gradient)(nt_gradient *g);
    nt_operand_set saved; /* for `gradient` */
    /* In place of `saved`, where it depends on the attributes or on the inputs that need one. */
    nt_operand_set (*saves)(const void *attrs, uint32_t needed);
    uint32_t constant_outputs; /* float outputs that carry no gradient, such as saved statistics */

    /* ---- Transforms. A rule may be NULL, or decline by returning false before it does anything.
     */
    bool (*tangents)(nt_tangents *t); /* by default they come from transposing `gradient` */
    bool (*batch)(nt_mapped *b);      /* for an op with kernels; by default vmap loops over it */
};

#define NT_KERNELS(name) \
    .kernels = {[NT_DEVICE_CPU] = &nt_cpu_##name, [NT_DEVICE_CUDA] = &nt_cuda_##name}
#define NT_CUDA_KERNEL(name) .kernels = {[NT_DEVICE_CUDA] = &nt_cuda_##name}

/* The expression among these attributes of the op, or NULL. */
static inline nt_expr *nt_expr_among(const nt_op *op, const void *attrs) {
    const bool has = op->attributes && op->attributes->type == NT_ATTRIBUTE_EXPRESSION;
    return has ? *(nt_expr *const *)attrs : NULL;
}

nt_cost nt_cost_of(const nt_op *op, const nt_call *call);

/* Values of `cost` that several ops share. A lookup reads only as much of input 0 as it writes. */
void nt_cost_of_lookup(const nt_call *call, nt_cost *cost);
void nt_cost_of_transfer(const nt_call *call, nt_cost *cost);
void nt_cost_of_matmul(const nt_call *call, nt_cost *cost);

#endif

/* What a back end sees of an op: plain arrays, and the expressions that are fused around it. */
#ifndef NT_DISPATCH_KERNEL_H
#define NT_DISPATCH_KERNEL_H

#include "expr/expr.h"
#include "tensor/backend.h"
#include "tensor/dtype.h"
#include "tensor/layout.h"

/* An operand. `data` is its first element, aligned to the element and no further. Strides count
 * elements and are never negative; that of a dimension of size 1 means nothing. */
typedef struct {
    void *data;
    const int64_t *shape, *strides;
    int ndim;
    nt_dtype dtype; /* NT_DTYPE_DEFAULT: this optional operand is absent */
    bool on_host;   /* a 0-d operand in host memory: a GPU launcher passes its value */
} nt_array;

/* An operand with no memory, for asking what a kernel would do. It points into the layout. */
static inline nt_array nt_array_like(const nt_layout *layout, bool on_host) {
    return (nt_array){NULL, layout->shape, layout->strides, layout->ndim, layout->dtype, on_host};
}

static inline bool nt_array_present(const nt_array *array) {
    return array->dtype != NT_DTYPE_DEFAULT;
}

static inline int64_t nt_array_count(const nt_array *array) {
    int64_t count = 1;
    for (int d = 0; d < array->ndim; d++) count *= array->shape[d];
    return count;
}

/* An expression that is fused into an op, where its kernel's `fit` allows.
 * A prologue computes the op's input 0, as its result 0. An epilogue takes the op's output 0,
 * as its input 0. Either value is rounded to its dtype, as if it had been stored. It stays in
 * registers, so the arrays that stand for it have their shape and strides, but NULL as `data`.
 *
 * Every other operand of a stage has that shape, with any strides, zero included, or is on the
 * host. No output overlaps another operand of the call.
 * An output with a stride of zero gets the sum along that dimension, accumulated in float32. */
typedef struct {
    const nt_expr *expr;      /* NULL if the op has no such stage */
    const nt_array *in, *out; /* one for each input and each result of the expression */
} nt_stage;

/* One op to run. It has been checked, and unless the op has effects, at least one output has
 * elements; inputs may be empty. Outputs hold garbage unless the op works in place. */
typedef struct {
    const char *name; /* for messages; a literal */
    const void *attrs;
    const nt_array *in, *out;
    int in_count, out_count;
    nt_stage prologue, epilogue;
    nt_device device;
    nt_stream *stream;
    void *workspace;   /* as many bytes as the kernel asked for; aligned to 256 on a GPU, else 64 */
    const char *parts; /* for the profiler: the ops that are fused in it, or NULL */
} nt_call;

/* An optional operand, which the call may have left out. */
static inline const nt_array *nt_optional(const nt_array *arrays, int count, int index) {
    static const nt_array absent;
    return index < count ? &arrays[index] : &absent;
}

/* What a back end says of a call that a rewrite proposes. */
typedef enum {
    NT_CANNOT_RUN,
    NT_RUNS_SLOWER, /* than the ops that it stands for, or too little faster to repay a compile */
    NT_RUNS_FASTER
} nt_fit;

/* A kernel never allocates tensor memory, and waits only while it is autotuned. It reports failure
 * through nt_fail. */
typedef struct {
    void (*run)(const nt_call *call);
    /* May be NULL. It sees every field of the call but `workspace`. */
    size_t (*workspace_bytes)(const nt_call *call);
    /* It sees addresses that tell only how operands are aligned, zero for any number on the host,
     * and of the attributes only those in the op's schema. A kernel without one runs every call in
     * the op's contract, but takes no prologue and no epilogue. */
    nt_fit (*fit)(const nt_call *call);
} nt_kernel;

typedef struct nt_op nt_op;

/* In a header of attrs/: an op's descriptor, and its kernel on each back end that has one. */
#define NT_DECLARE_OP(name)          \
    extern const nt_op nt_op_##name; \
    extern const nt_kernel nt_cpu_##name, nt_cuda_##name

/* The error for an index outside [0, size), on any device. */
void nt_fail_index(const char *op, int64_t index, int64_t size);

#endif

/* What a back end sees of an op: plain arrays, and a table to put its kernels in. */
#ifndef NT_DISPATCH_KERNEL_H
#define NT_DISPATCH_KERNEL_H

#include "dispatch/op_ids.h"
#include "tensor/backend.h"
#include "tensor/dtype.h"

/* An operand. `data` is its first element, aligned to the element and no further. Strides count
 * elements and are never negative; that of a dimension of size 1 means nothing. */
typedef struct {
    void *data;
    const int64_t *shape, *strides;
    int ndim;
    nt_dtype dtype; /* NT_DTYPE_DEFAULT: this optional operand is absent */
    bool on_host;   /* a 0-d operand in host memory: a GPU launcher passes its value */
} nt_array;

static inline bool nt_array_present(const nt_array *array) {
    return array->dtype != NT_DTYPE_DEFAULT;
}

static inline int64_t nt_array_count(const nt_array *array) {
    int64_t count = 1;
    for (int d = 0; d < array->ndim; d++) count *= array->shape[d];
    return count;
}

/* One op to run. It has been checked, and unless the op has effects, at least one output has
 * elements; inputs may be empty. Outputs hold garbage unless the op works in place. */
typedef struct {
    const char *name; /* for messages; a literal */
    const void *attrs;
    const nt_array *in, *out;
    int in_count, out_count;
    nt_device device;
    nt_stream *stream;
    void *workspace; /* as many bytes as the kernel asked for; aligned to 256 on a GPU, else 64 */
} nt_call;

/* A kernel never allocates tensor memory and never waits. It reports failure through nt_fail. */
typedef struct {
    void (*run)(const nt_call *call);
    /* May be NULL. It sees every field of the call but `workspace`. */
    size_t (*workspace_bytes)(const nt_call *call);
} nt_kernel;

void nt_register_kernel(nt_device_type device, nt_op_id op, nt_kernel kernel);

/* The error for an index outside [0, size), on any device. */
void nt_fail_index(const char *op, int64_t index, int64_t size);

#endif

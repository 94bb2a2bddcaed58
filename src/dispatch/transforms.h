/* The arguments of an op's rules for forward mode and for vmap. */
#ifndef NT_DISPATCH_TRANSFORMS_H
#define NT_DISPATCH_TRANSFORMS_H

#include "dispatch/op.h"

/* A tangent has the strides of its tensor, so it keeps every contract that the tensor does. */
struct nt_tangents {
    /* It has run. An input that it overwrote is a copy of the old values. */
    const nt_invocation *call;
    bool writes_in_place;
    nt_tensor *const *in; /* NULL stands for zero, but never all of them */
    nt_tensor **out;      /* to fill; they may broadcast, have any dtype and alias `in` */
};

/* One call for all the samples of a level. Gradients, tangents and autocast are off. */
struct nt_mapped {
    const nt_invocation *call; /* as one sample sees it */
    int64_t size;
    /* A mapped input has the samples along a new first dimension, with any stride. */
    nt_tensor **in;
    const bool *is_mapped;
    /* A given output is mapped. The rule fills the others with new tensors, which may have any
     * shape and strides that hold the samples' results in order. */
    nt_tensor **out;
};

#endif

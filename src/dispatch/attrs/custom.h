/* nt_op_custom launches a user's own GPU kernel. Its inputs are the tensors that the kernel reads,
 * and its outputs those that it may write, in place. All are contiguous. */
#ifndef NT_DISPATCH_ATTRS_CUSTOM_H
#define NT_DISPATCH_ATTRS_CUSTOM_H

#include "dispatch/kernel.h"
#include "novatorch/cuda.h"

NT_DECLARE_OP(custom);

#define NT_MAX_KERNEL_PARAMETERS 64

typedef enum { NT_PASS_VALUE, NT_PASS_INPUT, NT_PASS_OUTPUT } nt_passing;

typedef struct {
    nt_passing passing;
    int operand; /* which input or output */
    union {
        uint8_t of_1;
        uint16_t of_2;
        uint32_t of_4;
        uint64_t of_8; /* 0 also serves as a null pointer */
        float real_4;
        double real_8;
    } value;
} nt_custom_argument;

typedef struct {
    const char *text, *entry; /* they last for good */
    nt_launch_shape shape;
    int argument_count;
    nt_custom_argument arguments[NT_MAX_KERNEL_PARAMETERS];
} nt_custom_attrs;

#endif

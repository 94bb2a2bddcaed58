/* The types of a custom kernel's parameters, as the compiler sees them. This file is C and CUDA. */
#ifndef NT_CUDA_CUSTOM_SIGNATURE_ARGS_H
#define NT_CUDA_CUSTOM_SIGNATURE_ARGS_H

typedef enum {
    NT_TYPE_OTHER,
    NT_TYPE_BOOL,
    NT_TYPE_SIGNED,
    NT_TYPE_UNSIGNED,
    NT_TYPE_FLOAT,
    NT_TYPE_BFLOAT
} nt_type_kind;

/* Of a pointer, all but the first member describe what it points to. */
typedef struct {
    unsigned char is_pointer, is_const, kind, bytes, alignment;
} nt_parameter_type;

#define NT_SIGNATURE_CAPACITY 64

typedef struct {
    int count; /* those past the capacity are left out */
    nt_parameter_type parameters[NT_SIGNATURE_CAPACITY];
} nt_signature;

#endif

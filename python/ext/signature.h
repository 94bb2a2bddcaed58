/* The parsed form of a binding's signature, and the binding of a call's arguments to it. */
#ifndef NOVATORCH_EXT_SIGNATURE_H
#define NOVATORCH_EXT_SIGNATURE_H

#include "bindings.h"

enum { MAX_PARAMETERS = 24, MAX_NAME_BYTES = 64 };

typedef enum {
    TAKES_TENSOR,
    TAKES_OPERAND,
    TAKES_TENSORS,
    TAKES_OPERANDS,
    TAKES_OPTIONAL_TENSORS,
    TAKES_INT,
    TAKES_FLOAT,
    TAKES_BOOL,
    TAKES_INTS,
    TAKES_TEXT,
    TAKES_OBJECT,
    TAKES_DTYPE,
    TAKES_DEVICE,
    TAKES_FORMAT,
    TAKES_LAYOUT,
    TAKES_HANDLE
} parameter_kind;

typedef struct {
    parameter_kind kind;
    bool optional, spread;
    char type[24];           /* as written, without `?` */
    PyObject *name;          /* interned */
    PyObject *default_value; /* NULL if the parameter is required */
} parameter;

struct signature {
    char name[MAX_NAME_BYTES];
    int count, positional_count;
    bool returns_tensors;
    bool is_in_place;    /* its name ends in `_` */
    bool is_overridable; /* it is public, and takes or gives tensors */
    parameter parameters[];
};

/* Parses on first use, which keeps the import short. NULL with an exception for a bad binding. */
const signature *signature_of(python_binding *binding);

typedef struct {
    PyObject *self; /* NULL for a function */
    PyObject *const *values;
    Py_ssize_t count;
    PyObject *keywords;
} python_call;

typedef enum { MATCHED, MISMATCHED, FAILED } match;

typedef struct {
    argument arguments[MAX_PARAMETERS];
    PyObject *out;
    /* After MISMATCHED: a format with %U for `culprit`, and the parameter and value at fault. */
    const char *complaint;
    PyObject *culprit, *wrong_value;
    const parameter *wrong_parameter;
} bound_call;

match bind_arguments(const signature *wanted, const python_call *call, bound_call *bound);

/* convert.c. Lists and numbers are made in the current scope. If a list does not match, the
 * result's `object` is the item at fault. */
match convert_value(const parameter *wanted, PyObject *value, argument *result);
match convert_spread(const parameter *wanted, PyObject *const *values, Py_ssize_t count,
                     argument *result);

/* overlap.c: holds the operands of an ELEMENTWISE or INDEXED binding to that rule. */
bool check_operands(const python_binding *binding, const bound_call *bound,
                    const nt_tensor *target);

/* table.c: gives the module and TensorBase their functions, methods and properties. */
bool install_bindings(void);

#endif

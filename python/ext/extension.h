/* What the files of the extension share. Everything here needs the GIL unless it says otherwise.
 *
 * A function that fails leaves either a Python exception or the library's sticky error.
 * `finish_call` turns the second into the first on the way back to Python. */
#ifndef NOVATORCH_EXT_EXTENSION_H
#define NOVATORCH_EXT_EXTENSION_H

#include <Python.h>

#include "novatorch/novatorch.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct {
    PyObject ob_base;
    nt_tensor *tensor;
    PyObject *attributes;
    PyObject *weak_references;
    bool is_fetched; /* Python has had it from the library, and not just as a new result */
    bool is_parked;  /* the tensor owns this object, and not the other way round */
    enum { NOT_FINALIZED, FINALIZER_OWED, FINALIZED } finalizer; /* a subclass's `__del__` */
} tensor_object;

/* The package defines those from `tensor` on, and hands them to `_adopt`. */
typedef struct {
    PyObject *module, *module_name;
    PyTypeObject *tensor_base, *size;
    PyTypeObject *tensor, *device, *layout, *ranked;
    PyObject *dtypes[NT_DTYPE_COUNT];
    PyObject *memory_formats[NT_CHANNELS_LAST + 1];
} python_classes;

extern python_classes classes;

/* host.c: errors and the GIL. */
bool add_exceptions(PyObject *module);
void install_host_hooks(void);
/* Runs `action` with the GIL kept, once no other thread is in the middle of an op. It waits only so
 * long for that, since the op may be waiting for this thread, and tells `action` how it went. */
void run_between_ops(void (*action)(void *context, bool is_alone), void *context);
/* bindings/context.c. `read_session` is NULL until a program makes a context. */
extern PyObject *read_session;
void follow_session(void);

/* Opens the scope of a call from Python, in the context of the caller's thread or task. */
static inline nt_scope begin_call(void) {
    if (read_session) follow_session();
    return nt_scope_begin();
}

/* Ends the scope of a call from Python. Returns `result`, or NULL with an exception. */
PyObject *finish_call(nt_scope scope, PyObject *result);
/* The same for slots that return 0 or -1. */
int finish_status(nt_scope scope, bool succeeded);
/* Stops the library after a callback raised; the exception stays set and passes through. */
void *fail_with_exception(void);
/* Runs `action(context)` from any thread, with the GIL and with no sticky error. */
void run_with_gil(void (*action)(void *context), void *context);
/* Py_DECREF from any thread, as the `release` of a context. */
void release_object(void *object);

/* tensor.c: the Python object of a tensor. */
PyTypeObject *make_tensor_base(void);
/* The one object of `tensor`, or None for NULL. If it has none yet, it gets the class `type`. */
PyObject *wrap_tensor_as(nt_tensor *tensor, PyTypeObject *type);

static inline bool is_tensor(PyObject *object) {
    return Py_TYPE(object) == classes.tensor ||
           PyType_IsSubtype(Py_TYPE(object), classes.tensor_base);
}

static inline nt_tensor *tensor_of(PyObject *object) { return ((tensor_object *)object)->tensor; }

/* overrides.c: `__torch_function__`. While this is false, no tensor and no mode has one. */
extern bool overrides_exist;
/* Whether a mode or one of the values, which may be NULL, takes over a call. */
bool is_overridden(PyObject *const *values, Py_ssize_t count);
/* Hands over a call of `function`, whose reference it takes. `self` and `keywords` may be NULL. */
PyObject *call_override(PyObject *function, PyObject *self, PyObject *const *values,
                        Py_ssize_t count, PyObject *keywords);
/* The same for the method of TensorBase with that name. */
PyObject *call_method_override(const char *name, PyObject *self, PyObject *const *values,
                               Py_ssize_t count);

/* overlap.c: false, with an error, if the operand certainly shares memory with the target. */
bool check_overlap(const char *op, const nt_tensor *target, const nt_tensor *operand,
                   bool may_coincide);
/* The same for x[items] = values. */
bool check_assignment(nt_tensor *x, const nt_subscript *items, int count, const nt_tensor *values);

/* operators.c and subscript.c: the slots of TensorBase. The list ends with a zero slot. */
extern const PyType_Slot operator_slots[];
PyObject *tensor_subscript(PyObject *self, PyObject *key);
int tensor_assign_subscript(PyObject *self, PyObject *key, PyObject *value);

/* size.c */
PyTypeObject *make_size_type(void);
/* An instance of a subclass of tuple. It takes the reference to `items`, which may be NULL. */
PyObject *tuple_as(PyTypeObject *type, PyObject *items);

/* data.c and buffer.c: values from and to Python. Tensors belong to the current scope. */
/* A tensor itself, or a Python or NumPy number as an operand. NULL with no error for all else. */
nt_tensor *operand_of(PyObject *object);
/* Whether `object` is a NumPy array or scalar, or anything else that exports typed memory. */
bool is_array(PyObject *object);
/* A tensor over an array's memory; with `may_copy`, a copy where its layout allows no sharing. */
nt_tensor *tensor_over_array(PyObject *array, bool may_copy);
bool is_gpu_array(PyObject *object); /* it has __cuda_array_interface__ */
nt_tensor *tensor_over_gpu_array(PyObject *array);
/* A new tensor with the values of a number, an array, a tensor or nested sequences of them. */
nt_tensor *tensor_from_data(PyObject *data, nt_options options);
PyObject *tensor_to_list(nt_tensor *x);
PyObject *tensor_to_item(nt_tensor *x);

/* texts.c. The results live as long as the object and the current scope. NULL on failure. */
const char **texts_of(PyObject *list, int count);
/* `path` is bytes, since a file's name need not be valid text. */
const char *path_of(PyObject *path);

/* results.c: new references. After a sticky error they give NULL and run no Python. */
PyObject *from_tensor(nt_tensor *x);
PyObject *from_tensors(nt_tensors tensors);
PyObject *from_ranked(nt_ranked ranked);
/* A named tuple of the class that novatorch._core._types calls `class_name`. */
PyObject *from_named(const char *class_name, nt_tensors tensors);
PyObject *from_ints(nt_ints values); /* a tuple */
PyObject *from_shape(nt_ints shape); /* a Size */
PyObject *from_dtype(nt_dtype dtype);
PyObject *from_device(nt_device device);
PyObject *from_label(nt_label label);
PyObject *from_text(const char *text);
PyObject *from_texts(const char *const *texts, int count); /* a list; they must be valid UTF-8 */
/* A capsule with a reference to `handle`, or None for NULL. `kind` is a literal, such as "Stream":
 * a parameter of that type takes the capsule, or an object that keeps it as `_handle`. */
PyObject *from_handle(void *handle, const char *kind);

#endif

/* The table of Python signatures. Each file of bindings/ holds a family, and needs no registering:
 *
 *   BINDING(FUNCTION | METHOD, "flip(Tensor input, int... dims) -> Tensor",
 *       "Reverses the order of the values along each of `dims`.", nt_flip(TENSOR(0), INTS(1)))
 *
 * The expression runs in a scope of its own, and its C type says how it goes back to Python (see
 * TO_PYTHON). Bindings of one name are overloads, tried from the top. After changing a binding, run
 * tools/make-stubs.
 *
 *   parameter        takes                                            read with
 *   Tensor           a tensor                                         TENSOR
 *   Operand          a tensor or a number                             TENSOR
 *   Tensor[]         a list or tuple of tensors                       TENSORS
 *   Operand[]        the same, with numbers too                       TENSORS
 *   Tensor?[]        the same, with None too                          TENSORS
 *   int float bool   that, or a tensor of one element                 INT, FLOAT, BOOL
 *   int[]            a sequence of integers, or one                   INTS
 *   int... Tensor... a sequence, or the remaining arguments           INTS, TENSORS
 *   str object                                                        TEXT, OBJECT
 *   dtype device memory_format                                        DTYPE, DEVICE, FORMAT
 *   layout           `strided`, the only one                          nothing
 *   Generator, Stream or another capitalised name: see from_handle    HANDLE
 *
 * A type that ends in `?` also takes None, which reads as zero and makes GIVEN false. Defaults are
 * None, True, False, numbers and 'text'. Parameters after `*` are keywords only. `axis` and
 * `keepdims` stand for `dim` and `keepdim`, and a function that returns tensors takes `out`.
 * What follows `->` is a Python annotation. */
#ifndef NOVATORCH_EXT_BINDINGS_H
#define NOVATORCH_EXT_BINDINGS_H

#include "extension.h"

/* The forms of a binding. All but FUNCTION and INTERNAL pass the tensor as the first parameter. */
enum {
    FUNCTION = 1, /* novatorch.name */
    INTERNAL = 2, /* novatorch._C.name alone, for the package to offer elsewhere */
    METHOD = 4,   /* Tensor.name */
    IN_PLACE = 8, /* Tensor.name_, which copies the result into the tensor */
    PROPERTY = 16 /* Tensor.name; a second binding with two parameters is its setter */
};

/* One of these beside the forms makes it an error that an operand overlaps `out`, or in place the
 * first parameter. */
enum {
    ELEMENTWISE = 32, /* an operand may still coincide with it */
    INDEXED = 64      /* only the first parameter may coincide with it */
};

typedef struct {
    union {
        nt_tensors tensors;
        nt_tensor *tensor;
        int64_t integer;
        double real;
        bool flag;
        nt_ints ints;
        const char *text;
        PyObject *object;
        nt_dtype dtype;
        nt_device device;
        nt_memory_format format;
        void *handle;
    };
    bool given;
} argument;

#define TENSOR(at) (arguments[at].tensor)
#define TENSORS(at) (arguments[at].tensors)
#define INT(at) (arguments[at].integer)
#define FLOAT(at) (arguments[at].real)
#define BOOL(at) (arguments[at].flag)
#define INTS(at) (arguments[at].ints)
#define TEXT(at) (arguments[at].text)
#define OBJECT(at) (arguments[at].object)
#define DTYPE(at) (arguments[at].dtype)
#define DEVICE(at) (arguments[at].device)
#define FORMAT(at) (arguments[at].format)
#define HANDLE(at) (arguments[at].handle)
#define GIVEN(at) (arguments[at].given)

/* The keywords of a factory. If they start at parameter `at`, OPTIONS(at) reads the first two and
 * FACTORY(at, tensor) applies the rest. */
#define FACTORY_KEYWORDS                                                                        \
    "dtype? dtype=None, device? device=None, bool requires_grad=False, bool pin_memory=False, " \
    "layout? layout=None"
#define OPTIONS(at) ((nt_options){DTYPE(at), DEVICE((at) + 1)})
#define FACTORY(at, tensor) finish_factory(tensor, BOOL((at) + 2), BOOL((at) + 3))
nt_tensor *finish_factory(nt_tensor *x, bool requires_grad, bool pin_memory);
/* The keywords of a factory that imitates its first parameter. */
#define LIKE_KEYWORDS FACTORY_KEYWORDS ", memory_format? memory_format=None"
#define EMPTY_LIKE(at) nt_empty_like(TENSOR(0), OPTIONS(at), FORMAT((at) + 5))

/* The position of `text` among `choices`, which have spaces between them. Otherwise a ValueError
 * that names `op` and its parameter `name`, and 0. */
int choose(const char *op, const char *name, const char *text, const char *choices);

/* Reads a list as a `Tensor?[]` parameter does. False on failure. */
bool convert_tensor_list(PyObject *value, nt_tensors *result);

static inline PyObject *from_object(PyObject *object) { return object; }

/* C's comparisons give int: cast them to bool. So do Microsoft's enums: pass a dtype through
 * from_dtype. A PyObject is a new reference. */
#define TO_PYTHON(value) \
    _Generic((value),                           \
        nt_tensor *: from_tensor,               \
        nt_tensors: from_tensors,               \
        nt_ranked: from_ranked,                 \
        nt_ints: from_ints,                     \
        nt_device: from_device,                 \
        nt_label: from_label,                   \
        const char *: from_text,                \
        bool: PyBool_FromLong,                  \
        int: PyLong_FromLong,                   \
        int64_t: PyLong_FromLongLong,           \
        uint64_t: PyLong_FromUnsignedLongLong,  \
        double: PyFloat_FromDouble,             \
        PyObject *: from_object)(value)

typedef struct signature signature;
typedef PyObject *fast_function(PyObject *self, PyObject *const *values, Py_ssize_t count,
                                PyObject *keywords);

typedef struct python_binding {
    int forms;
    const char *text; /* the signature, an empty line and the description */
    PyObject *(*run)(const argument *arguments);
    fast_function *entry, *in_place_entry;
    const char *file;
    int order;
    /* Filled in later. */
    struct python_binding *next, *next_overload;
    signature *parsed;
} python_binding;

void register_binding(python_binding *binding, int forms, const char *text,
                      PyObject *(*run)(const argument *), fast_function *entry,
                      fast_function *in_place_entry, const char *file, int order);
PyObject *call_binding(python_binding *first, int form, PyObject *self, PyObject *const *values,
                       Py_ssize_t count, PyObject *keywords);

/* Begins a function that runs when the module is loaded. Microsoft's C runtime calls the pointers
 * in the section .CRT$XCU. */
#if defined(_MSC_VER) && !defined(__clang__)
#pragma section(".CRT$XCU", read)
#define AT_LOAD(name)                                                                  \
    static void name(void);                                                            \
    __declspec(allocate(".CRT$XCU")) static void (*const name##_pointer)(void) = name; \
    static void name(void)
#else
#define AT_LOAD(name) __attribute__((constructor)) static void name(void)
#endif
#define UNIQUE_NUMBER __COUNTER__

/* CPython passes a method no context, so each binding has entry points of its own. */
#define DEFINE_BINDING(id, binding_forms, binding_text, result)                               \
    static python_binding binding_##id;                                                       \
    static PyObject *run_##id(const argument *arguments) {                                    \
        (void)arguments;                                                                      \
        return result;                                                                        \
    }                                                                                         \
    static PyObject *entry_##id(PyObject *self, PyObject *const *values, Py_ssize_t count,    \
                                PyObject *keywords) {                                         \
        const int form = self == classes.module ? FUNCTION | INTERNAL : METHOD;               \
        return call_binding(&binding_##id, form, self, values, count, keywords);              \
    }                                                                                         \
    static PyObject *in_place_##id(PyObject *self, PyObject *const *values, Py_ssize_t count, \
                                   PyObject *keywords) {                                      \
        return call_binding(&binding_##id, IN_PLACE, self, values, count, keywords);          \
    }                                                                                         \
    AT_LOAD(register_##id) {                                                                  \
        register_binding(&binding_##id, binding_forms, binding_text, run_##id, entry_##id,    \
                         (binding_forms)&IN_PLACE ? in_place_##id : NULL, __FILE__, id);      \
    }
#define NUMBERED_BINDING(id, ...) DEFINE_BINDING(id, __VA_ARGS__)

#define BINDING(forms, signature, description, ...) \
    NUMBERED_BINDING(UNIQUE_NUMBER, forms, signature "\n\n" description, TO_PYTHON((__VA_ARGS__)))
/* A binding that returns None. */
#define ACTION(forms, signature, description, ...)                               \
    NUMBERED_BINDING(UNIQUE_NUMBER, forms, signature " -> None\n\n" description, \
                     ((void)(__VA_ARGS__), Py_NewRef(Py_None)))
/* Another name for every form of `name`. */
#define ALIAS(alias, name) NUMBERED_BINDING(UNIQUE_NUMBER, 0, #alias "=" #name, NULL)

#endif

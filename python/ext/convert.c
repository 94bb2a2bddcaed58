/* Turns one Python value into the argument that a parameter asks for. */
#include "signature.h"

#include <string.h>

static match unless_failed(void) { return nt_failed() || PyErr_Occurred() ? FAILED : MATCHED; }

static bool is_sequence(PyObject *value) {
    return PyTuple_CheckExact(value) || PyList_Check(value) || PyTuple_Check(value);
}

static match convert_operand(PyObject *value, nt_tensor **result) {
    *result = operand_of(value);
    if (*result) return MATCHED;
    return unless_failed() == FAILED ? FAILED : MISMATCHED;
}

/* A tensor of one element, or a NumPy scalar, where a number is wanted. */
static match convert_single(PyObject *value, nt_tensor **result) {
    const match outcome = convert_operand(value, result);
    return outcome == MATCHED && nt_numel(*result) != 1 ? MISMATCHED : outcome;
}

static match convert_int(PyObject *value, int64_t *result) {
    if (PyLong_CheckExact(value) || (PyLong_Check(value) && !PyBool_Check(value))) {
        *result = PyLong_AsLongLong(value);
        return *result == -1 ? unless_failed() : MATCHED;
    }
    nt_tensor *single;
    const match outcome = convert_single(value, &single);
    if (outcome != MATCHED) return outcome;
    const nt_dtype dtype = nt_dtype_of(single);
    if (nt_dtype_is_float(dtype) || dtype == NT_BOOL || nt_is_complex(single)) return MISMATCHED;
    *result = nt_item_integer(single);
    return unless_failed();
}

static match convert_float(PyObject *value, double *result) {
    if (PyFloat_CheckExact(value) || PyLong_Check(value)) {
        *result = PyFloat_AsDouble(value);
        return *result == -1.0 ? unless_failed() : MATCHED;
    }
    nt_tensor *single;
    const match outcome = convert_single(value, &single);
    if (outcome != MATCHED) return outcome;
    if (nt_grad_enabled() && nt_requires_grad(single)) return MISMATCHED; /* it would get none */
    *result = nt_item(single);
    return unless_failed();
}

static match convert_bool(PyObject *value, bool *result) {
    *result = value == Py_True;
    if (PyBool_Check(value)) return MATCHED;
    nt_tensor *single;
    const match outcome = convert_single(value, &single);
    if (outcome != MATCHED) return outcome;
    if (nt_dtype_of(single) != NT_BOOL) return MISMATCHED;
    *result = nt_item_integer(single) != 0;
    return unless_failed();
}

static match convert_tensor_item(parameter_kind kind, PyObject *value, nt_tensor **result) {
    if (is_tensor(value)) {
        /* Another thread may empty the list while this one has let go of the GIL. */
        *result = nt_scope_hold(tensor_of(value));
        return MATCHED;
    }
    if (kind == TAKES_OPERANDS) return convert_operand(value, result);
    return kind == TAKES_OPTIONAL_TENSORS && value == Py_None ? MATCHED : MISMATCHED;
}

/* The items come from `values`, or if that is NULL from the list or tuple `sequence`. */
static match convert_items(const parameter *wanted, PyObject *const *values, PyObject *sequence,
                           Py_ssize_t count, argument *result) {
    const bool integers = wanted->kind == TAKES_INTS;
    void *items = nt_scope_alloc((size_t)count + 1, integers ? sizeof(int64_t) : sizeof(void *));
    if (!items) return FAILED;
    PyObject *(*item_at)(PyObject *, Py_ssize_t) =
        sequence && PyList_Check(sequence) ? PyList_GetItem : PyTuple_GetItem;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = values ? values[i] : item_at(sequence, i);
        if (!item) return FAILED;
        const match outcome =
            integers ? convert_int(item, (int64_t *)items + i)
                     : convert_tensor_item(wanted->kind, item, (nt_tensor **)items + i);
        result->object = item;
        if (outcome != MATCHED) return outcome;
    }
    if (integers) result->ints = (nt_ints){items, (int)count};
    else result->tensors = (nt_tensors){items, (int)count};
    result->given = true;
    return MATCHED;
}

match convert_spread(const parameter *wanted, PyObject *const *values, Py_ssize_t count,
                     argument *result) {
    return convert_items(wanted, values, NULL, count, result);
}

static match convert_list(const parameter *wanted, PyObject *value, argument *result) {
    if (is_sequence(value)) return convert_items(wanted, NULL, value, PyObject_Size(value), result);
    if (wanted->kind == TAKES_INTS || wanted->spread)
        return convert_items(wanted, &value, NULL, 1, result);
    result->object = value;
    return MISMATCHED;
}

static match convert_dtype(PyObject *value, nt_dtype *result) {
    for (int dtype = NT_BOOL; dtype < NT_DTYPE_COUNT; dtype++) {
        *result = (nt_dtype)dtype;
        if (classes.dtypes[dtype] == value) return MATCHED;
    }
    if (value == (PyObject *)&PyFloat_Type) *result = NT_FLOAT64;
    else if (value == (PyObject *)&PyLong_Type) *result = NT_INT64;
    else if (value == (PyObject *)&PyComplex_Type) *result = NT_COMPLEX128;
    else if (value == (PyObject *)&PyBool_Type) *result = NT_BOOL;
    else return MISMATCHED;
    return MATCHED;
}

static match convert_format(PyObject *value, nt_memory_format *result) {
    for (int format = 0; format < COUNT_OF(classes.memory_formats); format++) {
        *result = (nt_memory_format)format;
        if (classes.memory_formats[format] == value) return MATCHED;
    }
    *result = NT_CHANNELS_LAST; /* which is also channels_last_3d, the one format that is left */
    return Py_TYPE(value) == Py_TYPE(classes.memory_formats[0]) ? MATCHED : MISMATCHED;
}

/* Interns `name` into `*cache` on first use. */
static PyObject *attribute(PyObject *object, const char *name, PyObject **cache) {
    if (!*cache) *cache = PyUnicode_InternFromString(name);
    return *cache ? PyObject_GetAttr(object, *cache) : NULL;
}

static match convert_device(PyObject *value, nt_device *result) {
    static PyObject *text_name;
    if (Py_TYPE(value) == classes.device) {
        PyObject *text = attribute(value, "_text", &text_name);
        const match outcome = text ? convert_device(text, result) : FAILED;
        Py_XDECREF(text);
        return outcome;
    }
    if (PyUnicode_Check(value)) {
        const char *text = PyUnicode_AsUTF8AndSize(value, NULL);
        if (text) *result = nt_device_parse(text);
        return unless_failed();
    }
    if (!PyLong_CheckExact(value)) return MISMATCHED;
    const long long index = PyLong_AsLongLong(value);
    if (index < 0 || index > INT_MAX)
        nt_fail(NT_ERROR_RUNTIME, "device: got the index %lld; GPUs are numbered from 0", index);
    *result = NT_CUDA((int)index);
    return unless_failed();
}

static match convert_handle(PyObject *value, const char *kind, void **result) {
    static PyObject *handle_name;
    PyObject *capsule =
        PyCapsule_CheckExact(value) ? Py_NewRef(value) : attribute(value, "_handle", &handle_name);
    if (!capsule) PyErr_Clear();
    const bool valid = capsule && PyCapsule_IsValid(capsule, kind);
    if (valid) *result = PyCapsule_GetPointer(capsule, kind);
    Py_XDECREF(capsule);
    return valid ? MATCHED : MISMATCHED;
}

static match convert_layout(PyObject *value) {
    if (Py_TYPE(value) != classes.layout) return MISMATCHED;
    PyObject *name = PyObject_GetAttrString(value, "_name");
    if (name && PyUnicode_CompareWithASCIIString(name, "strided") != 0)
        PyErr_Format(PyExc_NotImplementedError,
                     "got layout=%R; make a dense tensor and call its to_sparse(), or use "
                     "sparse_coo_tensor",
                     value);
    Py_XDECREF(name);
    return unless_failed();
}

match convert_value(const parameter *wanted, PyObject *value, argument *result) {
    if (value == Py_None && wanted->optional) {
        memset(result, 0, sizeof *result);
        return MATCHED;
    }
    result->given = true;
    switch (wanted->kind) {
    case TAKES_TENSOR:
        if (!is_tensor(value)) return MISMATCHED;
        result->tensor = tensor_of(value);
        return MATCHED;
    case TAKES_OPERAND: return convert_operand(value, &result->tensor);
    case TAKES_TENSORS:
    case TAKES_OPERANDS:
    case TAKES_OPTIONAL_TENSORS:
    case TAKES_INTS: return convert_list(wanted, value, result);
    case TAKES_INT: return convert_int(value, &result->integer);
    case TAKES_FLOAT: return convert_float(value, &result->real);
    case TAKES_BOOL: return convert_bool(value, &result->flag);
    case TAKES_TEXT:
        if (!PyUnicode_Check(value)) return MISMATCHED;
        /* This refuses a NUL, at which the text would end unnoticed. */
        return PyArg_Parse(value, "s", &result->text) ? MATCHED : FAILED;
    case TAKES_OBJECT: result->object = value; return MATCHED;
    case TAKES_DTYPE: return convert_dtype(value, &result->dtype);
    case TAKES_DEVICE: return convert_device(value, &result->device);
    case TAKES_FORMAT: return convert_format(value, &result->format);
    case TAKES_LAYOUT: return convert_layout(value);
    case TAKES_HANDLE: return convert_handle(value, wanted->type, &result->handle);
    }
    return MISMATCHED;
}

bool convert_tensor_list(PyObject *value, nt_tensors *result) {
    const parameter wanted = {.kind = TAKES_OPTIONAL_TENSORS};
    argument converted = {0};
    const match outcome = convert_list(&wanted, value, &converted);
    if (outcome == MISMATCHED) PyErr_SetString(PyExc_TypeError, "expected a list of tensors");
    *result = converted.tensors;
    return outcome == MATCHED;
}

int choose(const char *op, const char *name, const char *text, const char *choices) {
    const char *choice = choices;
    for (int position = 0; *choice; position++) {
        const size_t length = strcspn(choice, " ");
        if (strlen(text) == length && strncmp(text, choice, length) == 0) return position;
        choice += length + (choice[length] == ' ');
    }
    nt_fail(NT_ERROR_VALUE, "%s: got %s='%s'; pass one of: %s", op, name, text, choices);
    return 0;
}

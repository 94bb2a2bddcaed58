/* x[key] and x[key] = value: reads a Python subscript into the items that nt_index takes. */
#include "extension.h"

static bool parse_tensor_item(nt_tensor *index, nt_subscript *item) {
    if (!index) return false;
    const nt_dtype dtype = nt_dtype_of(index);
    const bool is_integer = !nt_dtype_is_float(dtype) && dtype != NT_BOOL && dtype != NT_UINT8;
    /* On a GPU it stays a tensor, since reading it would wait for the device. */
    if (is_integer && nt_ndim(index) == 0 && nt_device_of(index).type == NT_DEVICE_CPU &&
        !nt_newest_level(index).id)
        *item = (nt_subscript){.kind = NT_INDEX_INTEGER, .start = nt_item_integer(index)};
    else *item = (nt_subscript){.kind = NT_INDEX_TENSOR, .tensor = index};
    return !nt_failed();
}

static bool parse_slice(PyObject *slice, nt_subscript *item) {
    Py_ssize_t start, end, step;
    if (PySlice_Unpack(slice, &start, &end, &step) != 0) return false;
    if (step < 0) {
        PyErr_SetString(PyExc_ValueError, "step must be greater than zero; use flip() to reverse");
        return false;
    }
    *item = (nt_subscript){.kind = NT_INDEX_SLICE, .start = start, .end = end, .step = step};
    return true;
}

static bool parse_item(PyObject *value, nt_subscript *item) {
    if (PySlice_Check(value)) return parse_slice(value, item);
    if (value == Py_None || value == Py_Ellipsis) {
        item->kind = value == Py_Ellipsis ? NT_INDEX_ELLIPSIS : NT_INDEX_NEW_AXIS;
        return true;
    }
    if (PyLong_Check(value) && !PyBool_Check(value)) {
        item->kind = NT_INDEX_INTEGER;
        item->start = PyNumber_AsSsize_t(value, PyExc_IndexError);
        return item->start != -1 || !PyErr_Occurred();
    }
    if (is_tensor(value)) return parse_tensor_item(tensor_of(value), item);
    if (PyBool_Check(value) || is_array(value) ||
        (PySequence_Check(value) && !PyUnicode_Check(value))) {
        nt_tensor *index = tensor_from_data(value, (nt_options){.device = NT_CPU});
        if (index && nt_numel(index) == 0 && nt_dtype_of(index) != NT_BOOL)
            index = nt_cast(index, NT_INT64);
        return parse_tensor_item(index, item);
    }
    PyErr_Format(PyExc_IndexError,
                 "only integers, slices, ellipsis, None and integer or bool tensors, arrays and "
                 "lists are valid indices, but got %R",
                 Py_TYPE(value));
    return false;
}

/* As PyTorch does, take a short list that holds more than numbers for a tuple. */
static bool is_list_of_items(PyObject *key) {
    enum { LONG_LIST = 32 };
    if (!PyList_Check(key) || PyList_Size(key) >= LONG_LIST) return false;
    for (Py_ssize_t i = 0; i < PyList_Size(key); i++) {
        PyObject *item = PyList_GetItem(key, i);
        if (PySlice_Check(item) || item == Py_None || item == Py_Ellipsis || is_tensor(item) ||
            PySequence_Check(item))
            return true;
    }
    return false;
}

/* The items of `key`, in the current scope. NULL on failure. */
static const nt_subscript *parse_subscript(PyObject *key, int *count) {
    const bool is_tuple = PyTuple_Check(key), is_list = !is_tuple && is_list_of_items(key);
    *count = is_tuple || is_list ? (int)PyObject_Size(key) : 1;
    nt_subscript *items = nt_scope_alloc((size_t)*count + 1, sizeof *items);
    for (int i = 0; items && i < *count; i++) {
        PyObject *value = is_tuple  ? PyTuple_GetItem(key, i)
                          : is_list ? PyList_GetItem(key, i)
                                    : key;
        if (!value || !parse_item(value, &items[i])) return NULL;
    }
    return items;
}

PyObject *tensor_subscript(PyObject *self, PyObject *key) {
    const nt_scope scope = begin_call();
    int count;
    const nt_subscript *items = parse_subscript(key, &count);
    return finish_call(scope, items ? from_tensor(nt_index(tensor_of(self), items, count)) : NULL);
}

static nt_tensor *assigned_values(nt_tensor *x, PyObject *value) {
    if (!value) return nt_fail(NT_ERROR_TYPE, "Tensor does not support deleting items");
    nt_tensor *operand = operand_of(value);
    return operand || PyErr_Occurred() ? operand : tensor_from_data(value, nt_options_of(x));
}

int tensor_assign_subscript(PyObject *self, PyObject *key, PyObject *value) {
    const nt_scope scope = begin_call();
    int count;
    const nt_subscript *items = parse_subscript(key, &count);
    nt_tensor *values = items ? assigned_values(tensor_of(self), value) : NULL;
    return finish_status(scope, values && check_assignment(tensor_of(self), items, count, values) &&
                                    nt_index_put_(tensor_of(self), items, count, values, false));
}

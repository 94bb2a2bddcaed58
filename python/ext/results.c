/* Python objects for what the library returns. */
#include "extension.h"

#include <string.h>

enum { CACHED_DEVICE_INDICES = 16 };

PyObject *from_tensor(nt_tensor *x) { return wrap_tensor_as(x, classes.tensor); }

/* Takes the reference to `item`. If that is NULL, it drops the tuple. */
static void put_item(PyObject **tuple, int at, PyObject *item) {
    if (item) PyTuple_SetItem(*tuple, at, item);
    else Py_CLEAR(*tuple);
}

PyObject *from_tensors(nt_tensors tensors) {
    PyObject *tuple = nt_failed() ? NULL : PyTuple_New(tensors.count);
    for (int i = 0; i < tensors.count && tuple; i++)
        put_item(&tuple, i, from_tensor(tensors.items[i]));
    return tuple;
}

PyObject *from_ranked(nt_ranked ranked) {
    return tuple_as(classes.ranked, from_tensors(NT_LIST(ranked.values, ranked.indices)));
}

PyObject *from_named(const char *class_name, nt_tensors tensors) {
    PyObject *types = nt_failed() ? NULL : PyImport_ImportModule("novatorch._core._types");
    PyObject *type = types ? PyObject_GetAttrString(types, class_name) : NULL;
    PyObject *result = type ? tuple_as((PyTypeObject *)type, from_tensors(tensors)) : NULL;
    Py_XDECREF(type);
    Py_XDECREF(types);
    return result;
}

PyObject *from_ints(nt_ints values) {
    PyObject *tuple = nt_failed() ? NULL : PyTuple_New(values.count);
    for (int i = 0; i < values.count && tuple; i++)
        put_item(&tuple, i, PyLong_FromLongLong(values.items[i]));
    return tuple;
}

PyObject *from_shape(nt_ints shape) { return tuple_as(classes.size, from_ints(shape)); }

PyObject *from_dtype(nt_dtype dtype) {
    if (nt_failed()) return NULL;
    return Py_NewRef(classes.dtypes[dtype] ? classes.dtypes[dtype] : Py_None);
}

static PyObject *make_device(nt_device device) {
    return PyObject_CallFunction((PyObject *)classes.device, "s", nt_device_text(device).str);
}

PyObject *from_device(nt_device device) {
    static PyObject *cache[NT_DEVICE_TYPE_COUNT][CACHED_DEVICE_INDICES];
    if (nt_failed()) return NULL;
    if (device.index < 0 || device.index >= CACHED_DEVICE_INDICES) return make_device(device);
    PyObject **cached = &cache[device.type][device.index];
    if (!*cached) *cached = make_device(device);
    return Py_XNewRef(*cached);
}

PyObject *from_label(nt_label label) { return from_text(label.str); }

PyObject *from_text(const char *text) {
    if (!text) return Py_NewRef(Py_None);
    /* A message may quote a path in any encoding, or be cut within a character. */
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *from_texts(const char *const *texts, int count) {
    PyObject *list = nt_failed() ? NULL : PyList_New(count);
    for (int i = 0; i < count && list; i++) {
        PyObject *item = PyUnicode_FromString(texts[i]);
        if (item) PyList_SetItem(list, i, item);
        else Py_CLEAR(list);
    }
    return list;
}

static void release_handle(PyObject *capsule) {
    nt_release(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *from_handle(void *handle, const char *kind) {
    if (nt_failed()) return NULL;
    if (!handle) return Py_NewRef(Py_None);
    PyObject *capsule = PyCapsule_New(handle, kind, release_handle);
    if (capsule) nt_retain(handle);
    return capsule;
}

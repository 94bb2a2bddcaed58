/* Size: a tuple of integers that stays a Size when it is sliced, added to or repeated. */
#include "extension.h"

static newfunc tuple_new;
static binaryfunc tuple_subscript;

PyObject *tuple_as(PyTypeObject *type, PyObject *items) {
    if (!items) return NULL;
    PyObject *arguments = PyTuple_Pack(1, items);
    PyObject *result = arguments ? tuple_new(type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_DECREF(items);
    return result;
}

static PyObject *size_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *given = tuple_new(&PyTuple_Type, arguments, keywords);
    PyObject *items = given ? PyTuple_New(PyTuple_Size(given)) : NULL;
    for (Py_ssize_t i = 0; items && i < PyTuple_Size(given); i++) {
        PyObject *item = PyTuple_GetItem(given, i);
        /* The sizes that an export follows are of a subclass of int. */
        PyObject *size =
            PyLong_Check(item) && !PyBool_Check(item) ? Py_NewRef(item) : PyNumber_Index(item);
        if (size) PyTuple_SetItem(items, i, size);
        else Py_CLEAR(items);
    }
    Py_XDECREF(given);
    return tuple_as(type, items);
}

static PyObject *size_subscript(PyObject *self, PyObject *key) {
    PyObject *result = tuple_subscript(self, key);
    return PySlice_Check(key) ? tuple_as(classes.size, result) : result;
}

static PyObject *size_add(PyObject *left, PyObject *right) {
    if (!PyTuple_Check(left) || !PyTuple_Check(right)) return Py_NewRef(Py_NotImplemented);
    const binaryfunc concatenate = (binaryfunc)PyType_GetSlot(&PyTuple_Type, Py_sq_concat);
    return tuple_as(classes.size, concatenate(left, right));
}

static PyObject *size_repeat(PyObject *self, Py_ssize_t times) {
    const ssizeargfunc repeat = (ssizeargfunc)PyType_GetSlot(&PyTuple_Type, Py_sq_repeat);
    return tuple_as(classes.size, repeat(self, times));
}

static PyObject *size_repr(PyObject *self) {
    PyObject *list = PySequence_List(self);
    PyObject *text = list ? PyUnicode_FromFormat("torch.Size(%R)", list) : NULL;
    Py_XDECREF(list);
    return text;
}

static PyObject *size_numel(PyObject *self, PyObject *unused) {
    (void)unused;
    PyObject *product = PyLong_FromLong(1);
    for (Py_ssize_t i = 0; product && i < PyTuple_Size(self); i++) {
        PyObject *next = PyNumber_Multiply(product, PyTuple_GetItem(self, i));
        Py_DECREF(product);
        product = next;
    }
    return product;
}

static PyObject *size_reduce(PyObject *self, PyObject *unused) {
    (void)unused;
    return Py_BuildValue("O(N)", classes.size, PySequence_Tuple(self));
}

PyTypeObject *make_size_type(void) {
    tuple_new = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    tuple_subscript = (binaryfunc)PyType_GetSlot(&PyTuple_Type, Py_mp_subscript);
    static PyMethodDef methods[] = {
        {"numel", size_numel, METH_NOARGS, "The product of the sizes."},
        {"__reduce__", size_reduce, METH_NOARGS, NULL},
        {0},
    };
    PyType_Slot slots[] = {
        {Py_tp_doc, "The shape of a tensor: a tuple of integers."},
        {Py_tp_new, size_new},
        {Py_tp_repr, size_repr},
        {Py_tp_methods, methods},
        {Py_mp_subscript, size_subscript},
        {Py_nb_add, size_add},
        {Py_sq_repeat, size_repeat},
        {0},
    };
    PyType_Spec spec = {.name = "novatorch.Size", .flags = Py_TPFLAGS_DEFAULT, .slots = slots};
    return (PyTypeObject *)PyType_FromSpecWithBases(&spec, (PyObject *)&PyTuple_Type);
}

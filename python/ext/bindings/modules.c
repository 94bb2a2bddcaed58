/* What each call of an nn.Module goes through, and would be slow in Python: the test for hooks,
 * and the lookup of its parameters and children. */
#include "bindings.h"

static PyObject *compiled_name, *table_names, *global_tables;

static bool is_empty_table(PyObject *table) {
    return table && PyDict_Check(table) && PyDict_Size(table) == 0;
}

static PyObject *runs_forward_alone(PyObject *unused, PyObject *module) {
    (void)unused;
    PyObject *attributes = PyObject_GenericGetDict(module, NULL);
    if (!attributes) return NULL;
    bool alone = !PyDict_GetItemWithError(attributes, compiled_name);
    for (Py_ssize_t i = 0; alone && i < Py_SIZE(table_names); i++)
        alone =
            is_empty_table(PyTuple_GetItem(global_tables, i)) &&
            is_empty_table(PyDict_GetItemWithError(attributes, PyTuple_GetItem(table_names, i)));
    Py_DECREF(attributes);
    return PyBool_FromLong(alone);
}

static PyObject *make_test(PyObject *compiled, PyObject *tables) {
    static PyMethodDef test = {"runs_forward_alone", runs_forward_alone, METH_O, NULL};
    compiled_name = Py_NewRef(compiled);
    return PyArg_ParseTuple(Py_NewRef(tables), "O!O!", &PyTuple_Type, &table_names, &PyTuple_Type,
                            &global_tables)
               ? PyCFunction_New(&test, NULL)
               : NULL;
}

BINDING(INTERNAL, "_make_plain_call_test(object compiled_name, object tables) -> Any",
        "A function that tells whether a module lacks that attribute and has no hooks. `tables` is "
        "a tuple of the names of its tables, and an equally long one of the global tables.",
        make_test(OBJECT(0), OBJECT(1)))

static PyObject *member_tables;

static PyObject *find_member(PyObject *module, PyObject *name) {
    PyObject *attributes = PyObject_GenericGetDict(module, NULL), *found = NULL;
    for (Py_ssize_t i = 0; attributes && !found && i < Py_SIZE(member_tables); i++) {
        PyObject *table = PyDict_GetItemWithError(attributes, PyTuple_GetItem(member_tables, i));
        /* Libraries put mappings of their own classes here. */
        if (table && PyDict_CheckExact(table))
            found = Py_XNewRef(PyDict_GetItemWithError(table, name));
        else if (table && PySequence_Contains(table, name) > 0)
            found = PyObject_GetItem(table, name);
        if (PyErr_Occurred()) break;
    }
    Py_XDECREF(attributes);
    PyObject *type_name = found || PyErr_Occurred() ? NULL : PyType_GetName(Py_TYPE(module));
    if (type_name)
        PyErr_Format(PyExc_AttributeError, "'%U' object has no attribute '%S'", type_name, name);
    Py_XDECREF(type_name);
    return found;
}

static PyObject *make_lookup(PyObject *tables) {
    static PyMethodDef lookup = {"__getattr__", find_member, METH_O, NULL};
    member_tables = PySequence_Tuple(tables);
    return member_tables ? PyDescr_NewMethod(&PyBaseObject_Type, &lookup) : NULL;
}

BINDING(INTERNAL, "_make_member_lookup(object tables) -> Any",
        "A `__getattr__` that looks in the attributes with these names, in order.",
        make_lookup(OBJECT(0)))

/* The test at the start of each call of an nn.Module, which would be slow in Python. */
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

/* The module novatorch._C. */
#include "signature.h"

python_classes classes;

static bool adopt_class(PyObject *value, PyTypeObject *base, PyTypeObject **slot) {
    if (!PyType_Check(value) || !PyType_IsSubtype((PyTypeObject *)value, base))
        return nt_fail(NT_ERROR_TYPE, "_adopt: got a class of the wrong kind");
    *slot = (PyTypeObject *)Py_NewRef(value);
    return true;
}

static void adopt(const argument *arguments) {
    if (!adopt_class(OBJECT(0), classes.tensor_base, &classes.tensor) ||
        !adopt_class(OBJECT(1), &PyBaseObject_Type, &classes.device) ||
        !adopt_class(OBJECT(2), &PyBaseObject_Type, &classes.layout) ||
        !adopt_class(OBJECT(3), &PyTuple_Type, &classes.ranked))
        return;
    for (int dtype = NT_BOOL; dtype < NT_DTYPE_COUNT && !PyErr_Occurred(); dtype++)
        classes.dtypes[dtype] = PyMapping_GetItemString(OBJECT(4), nt_dtype_name((nt_dtype)dtype));
    for (int format = 0; format < COUNT_OF(classes.memory_formats) && !PyErr_Occurred(); format++)
        classes.memory_formats[format] = PySequence_GetItem(OBJECT(5), format);
    if (PyErr_Occurred()) fail_with_exception();
}

ACTION(INTERNAL,
       "_adopt(object tensor, object device, object layout, object ranked, object dtypes, "
       "object memory_formats)",
       "Takes the classes and constants that the package defines. It comes before all else.",
       adopt(arguments))

static PyObject *list_dtypes(void) {
    PyObject *list = PyList_New(0);
    for (int i = NT_BOOL; i < NT_DTYPE_COUNT && list; i++) {
        const nt_dtype dtype = (nt_dtype)i;
        PyObject *item =
            Py_BuildValue("snN", nt_dtype_name(dtype), (Py_ssize_t)nt_dtype_size(dtype),
                          PyBool_FromLong(nt_dtype_is_float(dtype)));
        if (!item || PyList_Append(list, item) != 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

BINDING(INTERNAL, "_dtypes() -> list[tuple[str, int, bool]]",
        "The name and size of each dtype, and whether it is a float.", list_dtypes())

PyMODINIT_FUNC PyInit__C(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "novatorch._C",
                                     .m_doc = "The C core of novatorch.", .m_size = -1};
    PyObject *module = classes.module = PyModule_Create(&definition);
    classes.module_name = module ? PyModule_GetNameObject(module) : NULL;
    classes.size = classes.module_name ? make_size_type() : NULL;
    classes.tensor_base = classes.size ? make_tensor_base() : NULL;
    if (!classes.tensor_base || PyModule_AddType(module, classes.size) != 0 ||
        PyModule_AddType(module, classes.tensor_base) != 0 ||
        PyModule_AddStringConstant(module, "VERSION", NT_VERSION) != 0 || !add_exceptions(module) ||
        !install_bindings()) {
        Py_XDECREF(module);
        return NULL;
    }
    install_host_hooks();
    return Py_NewRef(module);
}

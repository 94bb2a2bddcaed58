/* The fast half of `__torch_function__`: deciding whether a call goes to Python's half,
 * novatorch._core._overrides. Until a program has a mode or a subclass, that is one flag. */
#include "bindings.h"

enum { MAX_CACHED_CLASSES = 512, MAX_NESTING = 2 };

bool overrides_exist;
static PyObject *dispatch, *class_overrides, *answers_by_class;
static _Thread_local struct { bool has_mode, skips_subclasses; } thread;

/* A failure counts as yes, so that Python's half meets it again and reports it. */
static bool has_override(PyTypeObject *type) {
    PyObject *answer = PyDict_GetItem(answers_by_class, (PyObject *)type);
    if (answer) return answer == Py_True;
    if (PyDict_Size(answers_by_class) >= MAX_CACHED_CLASSES) PyDict_Clear(answers_by_class);
    answer = PyObject_CallFunctionObjArgs(class_overrides, type, NULL);
    if (!answer || PyDict_SetItem(answers_by_class, (PyObject *)type, answer) != 0) PyErr_Clear();
    const bool overrides = answer != Py_False;
    Py_XDECREF(answer);
    return overrides;
}

static bool holds_override(PyObject *value, int depth) {
    PyTypeObject *type = Py_TYPE(value);
    if (type == classes.tensor || type == &PyLong_Type || type == &PyFloat_Type ||
        type == &PyBool_Type || type == &PyUnicode_Type || value == Py_None)
        return false;
    const bool is_list = PyList_Check(value);
    if (!is_list && !PyTuple_Check(value)) return has_override(type);
    for (Py_ssize_t i = 0; depth > 0 && i < Py_SIZE(value); i++)
        if (holds_override(is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i),
                           depth - 1))
            return true;
    return false;
}

bool is_overridden(PyObject *const *values, Py_ssize_t count) {
    if (thread.has_mode) return true;
    for (Py_ssize_t i = 0; i < count && !thread.skips_subclasses; i++)
        if (values[i] && holds_override(values[i], MAX_NESTING)) return true;
    return false;
}

PyObject *call_override(PyObject *function, PyObject *self, PyObject *const *values,
                        Py_ssize_t count, PyObject *keywords) {
    const int first = self != NULL;
    PyObject *positional = function ? PyTuple_New(first + count) : NULL;
    PyObject *named = positional ? PyDict_New() : NULL;
    if (named && self) PyTuple_SetItem(positional, 0, Py_NewRef(self));
    for (Py_ssize_t i = 0; named && i < count; i++)
        PyTuple_SetItem(positional, first + i, Py_NewRef(values[i]));
    for (Py_ssize_t i = 0; named && keywords && i < PyTuple_Size(keywords); i++)
        if (PyDict_SetItem(named, PyTuple_GetItem(keywords, i), values[count + i]) != 0)
            Py_CLEAR(named);
    PyObject *result =
        named ? PyObject_CallFunctionObjArgs(dispatch, function, positional, named, NULL) : NULL;
    Py_XDECREF(named);
    Py_XDECREF(positional);
    Py_XDECREF(function);
    return result;
}

PyObject *call_method_override(const char *name, PyObject *self, PyObject *const *values,
                               Py_ssize_t count) {
    return call_override(PyObject_GetAttrString((PyObject *)classes.tensor_base, name), self,
                         values, count, NULL);
}

static bool install(PyObject *dispatcher, PyObject *test) {
    dispatch = Py_NewRef(dispatcher);
    class_overrides = Py_NewRef(test);
    answers_by_class = PyDict_New();
    return answers_by_class || fail_with_exception();
}

static void set_state(bool has_mode, bool skips_subclasses) {
    thread.has_mode = has_mode;
    thread.skips_subclasses = skips_subclasses;
}

static bool is_call_overridden(PyObject *positional, PyObject *named) {
    if (!PyTuple_Check(positional) || !PyDict_Check(named))
        return nt_fail(NT_ERROR_TYPE, "_is_overridden: pass a tuple and a dict");
    if (thread.has_mode || thread.skips_subclasses) return thread.has_mode;
    PyObject *value;
    for (Py_ssize_t position = 0; PyDict_Next(named, &position, NULL, &value);)
        if (holds_override(value, MAX_NESTING)) return true;
    return holds_override(positional, MAX_NESTING + 1);
}

ACTION(INTERNAL, "_install_overrides(object dispatch, object class_overrides)",
       "Takes the two functions of Python's half.", install(OBJECT(0), OBJECT(1)))
ACTION(INTERNAL, "_expect_overrides(bool on)", "Sets whether every call looks at its arguments.",
       overrides_exist = BOOL(0))
ACTION(INTERNAL, "_set_override_state(bool has_mode, bool skips_subclasses)",
       "Tells what this thread's calls go to.", set_state(BOOL(0), BOOL(1)))
BINDING(INTERNAL, "_is_overridden(object args, object kwargs) -> bool",
        "Whether a mode or one of the arguments takes over a call.",
        is_call_overridden(OBJECT(0), OBJECT(1)))

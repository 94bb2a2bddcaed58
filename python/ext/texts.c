/* Lists of strings, and paths, from Python. */
#include "extension.h"

#include <string.h>

const char **texts_of(PyObject *list, int count) {
    const char **texts = nt_scope_alloc((size_t)count + 1, sizeof *texts);
    for (int i = 0; texts && i < count; i++) {
        PyObject *item = PyList_GetItem(list, i);
        Py_ssize_t length = 0;
        texts[i] = item ? PyUnicode_AsUTF8AndSize(item, &length) : NULL;
        if (!texts[i]) return fail_with_exception();
        if (strlen(texts[i]) != (size_t)length)
            return nt_fail(NT_ERROR_VALUE,
                           "save: a name or a metadata string holds a NUL character");
    }
    return texts;
}

const char *path_of(PyObject *path) {
    char *text = NULL;
    return PyBytes_AsStringAndSize(path, &text, NULL) == 0 ? text : fail_with_exception();
}

/* Bindings for novatorch.contexts, and how each call finds its task's context.
 *
 * The library's context belongs to a thread, but the tasks of an event loop share one. So Python
 * keeps it in a ContextVar, which each call reads once a program has made a context. */
#include "bindings.h"

PyObject *read_session;

/* A session is None, or the list [the context's handle, whether its job was cancelled]. */
void follow_session(void) {
    PyObject *session = PyObject_CallNoArgs(read_session);
    if (!session) {
        fail_with_exception();
        return;
    }
    const bool is_open = PyList_Check(session) && PyList_Size(session) == 2;
    nt_context_set(is_open ? PyCapsule_GetPointer(PyList_GetItem(session, 0), "Context") : NULL);
    if (is_open && PyList_GetItem(session, 1) == Py_True)
        nt_fail(NT_ERROR_RUNTIME, "the task that started this job was cancelled");
    Py_DECREF(session);
}

static PyObject *new_context(const argument *arguments) {
    if (!read_session) read_session = Py_NewRef(OBJECT(3));
    const size_t max_bytes = GIVEN(1) ? (size_t)INT(1) : SIZE_MAX;
    return from_handle(nt_context_new(TEXT(0), max_bytes, DEVICE(2)), "Context");
}

static PyObject *context_stats(nt_context *context) {
    const nt_context_stats stats = nt_context_stats_of(context);
    return from_ints(
        NT_INTS((int64_t)stats.used_bytes, (int64_t)stats.peak_bytes, (int64_t)stats.refusals));
}

BINDING(INTERNAL,
        "_context_new(str name, int? max_bytes, device device, object read_session) -> object",
        "A context's handle. `read_session()` gives the session of the caller's task.",
        new_context(arguments))
BINDING(INTERNAL, "_context_stream(Context context) -> object", "Its stream's handle.",
        from_handle(nt_context_stream(HANDLE(0)), "Stream"))
BINDING(INTERNAL, "_context_stats(Context context) -> tuple[int, ...]",
        "The bytes in use, their peak, and the number of refusals.", context_stats(HANDLE(0)))

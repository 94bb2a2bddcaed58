/* Bindings for the profiler. novatorch.profiler builds on them. */
#include "bindings.h"

static PyObject *list_profile_rows(bool wait) {
    int count = 0;
    const nt_profile_row *rows = nt_profiler_rows(wait, &count);
    PyObject *list = rows ? PyList_New(0) : NULL;
    for (const nt_profile_row *row = rows; list && row < rows + count; row++) {
        PyObject *item = Py_BuildValue(
            "NNNNiLLLddddd", from_text(row->name), from_text(row->shapes),
            PyBool_FromLong(row->is_range), PyBool_FromLong(row->on_gpu), row->site,
            (long long)row->calls, (long long)row->allocated_bytes, (long long)row->timed_calls,
            row->seconds, row->host_seconds, row->bytes, row->flops, row->limit_seconds);
        if (!item || PyList_Append(list, item) != 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

ACTION(INTERNAL, "_profiler_enable(bool trace, bool shapes)", "Starts measuring.",
       nt_profiler_enable((nt_profiler_options){BOOL(0), BOOL(1)}))
ACTION(INTERNAL, "_profiler_disable()", "Stops measuring.", nt_profiler_disable())
ACTION(INTERNAL, "_profiler_reset()", "Forgets what was measured.", nt_profiler_reset())
BINDING(INTERNAL, "_profiler_is_enabled() -> bool", "Whether it measures.",
        nt_profiler_is_enabled())
BINDING(INTERNAL,
        "_profiler_rows(bool wait) -> list[tuple[str, str, bool, bool, int, int, int, int, float, "
        "float, float, float, float]]",
        "The members of each nt_profile_row, in order.", list_profile_rows(BOOL(0)))
BINDING(INTERNAL, "_profiler_report() -> str", "The table of kernels.", nt_profiler_report())
BINDING(INTERNAL, "_profiler_trace() -> str", "The trace, as JSON.", nt_profiler_trace())
BINDING(INTERNAL, "_profiler_set_site(int site) -> int",
        "Sets this thread's, and returns the old one.", (int64_t)nt_profiler_set_site((int)INT(0)))
ACTION(INTERNAL, "_range_begin(str name)", "Opens a named range.", nt_range_begin(TEXT(0)))
ACTION(INTERNAL, "_range_end()", "Closes the innermost range.", nt_range_end())

static void tell_of_flops(void *counter, const char *op, double flops) {
    PyObject *result = PyObject_CallFunction(counter, "sd", op, flops);
    if (!result) fail_with_exception();
    Py_XDECREF(result);
}

/* The thread's reference to its counter comes back as the result. */
static PyObject *swap_flop_counter(PyObject *counter) {
    const nt_flop_counter old =
        nt_set_flop_counter((nt_flop_counter){counter ? tell_of_flops : NULL, Py_XNewRef(counter)});
    return old.count == tell_of_flops ? old.context : Py_NewRef(Py_None);
}

BINDING(INTERNAL, "_swap_flop_counter(object? counter) -> Any",
        "Sets what gets the name and the flops of this thread's ops, and returns the old one.",
        swap_flop_counter(OBJECT(0)))

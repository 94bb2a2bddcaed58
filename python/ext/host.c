/* Where the library meets the interpreter: errors become exceptions, and the GIL changes hands. */
#include "extension.h"

#include <signal.h>
#include <stdio.h>
#ifndef _WIN32
#include <pthread.h>
#endif

enum { MAX_MESSAGE_BYTES = 2048, MAX_NAPS = 5000, NAP_MICROSECONDS = 200 };

static PyObject *out_of_memory_error, *out_of_range_error;

/* The GIL guards these counts: of ops that have let go of it, and of threads in run_between_ops. */
static int paused_ops, waiting_threads;
static _Thread_local int own_paused_ops;
static _Thread_local bool keeps_gil;

/* Waiting for a lock that nobody frees is the stable ABI's only way to sleep. */
static void nap(void) {
    PyThread_type_lock lock = PyThread_allocate_lock();
    if (!lock) return;
    PyThread_acquire_lock(lock, NOWAIT_LOCK);
    PyThreadState *state = PyEval_SaveThread();
    PyThread_acquire_lock_timed(lock, NAP_MICROSECONDS, 0);
    PyEval_RestoreThread(state);
    PyThread_release_lock(lock);
    PyThread_free_lock(lock);
}

void run_between_ops(void (*action)(void *context, bool is_alone), void *context) {
    waiting_threads++;
    for (int i = 0; i < MAX_NAPS && paused_ops > own_paused_ops; i++) nap();
    waiting_threads--;
    keeps_gil = paused_ops == own_paused_ops;
    action(context, keeps_gil);
    keeps_gil = false;
}

#ifdef _WIN32
static void watch_for_forks(void) {}
#else
static void forget_other_threads(void) {
    paused_ops = own_paused_ops;
    waiting_threads = 0;
}

static void watch_for_forks(void) { pthread_atfork(NULL, NULL, forget_other_threads); }
#endif

static PyObject *add_exception(PyObject *module, const char *name, PyObject *bases,
                               const char *description) {
    PyObject *type = bases ? PyErr_NewExceptionWithDoc(name, description, bases, NULL) : NULL;
    return type && PyModule_AddType(module, (PyTypeObject *)type) == 0 ? type : NULL;
}

bool add_exceptions(PyObject *module) {
    out_of_memory_error = add_exception(module, "novatorch.OutOfMemoryError", PyExc_RuntimeError,
                                        "A device has too little free memory for a tensor.");
    /* PyTorch raises one or the other for the same mistake, depending on the op and the device. */
    PyObject *both =
        out_of_memory_error ? PyTuple_Pack(2, PyExc_IndexError, PyExc_RuntimeError) : NULL;
    out_of_range_error = add_exception(module, "novatorch.OutOfRangeError", both,
                                       "An index or a dimension is out of range.");
    Py_XDECREF(both);
    return out_of_range_error != NULL;
}

static PyObject *exception_class(nt_error_kind kind) {
    switch (kind) {
    case NT_ERROR_VALUE:
    case NT_ERROR_FORMAT: return PyExc_ValueError;
    case NT_ERROR_TYPE: return PyExc_TypeError;
    case NT_ERROR_INDEX: return out_of_range_error;
    case NT_ERROR_UNSUPPORTED: return PyExc_NotImplementedError;
    case NT_ERROR_IO: return PyExc_OSError;
    default: return PyExc_RuntimeError;
    }
}

static void raise_compile_error(PyObject *message) {
    PyObject *module = PyImport_ImportModule("novatorch._core._compile_error");
    PyObject *error =
        module ? PyObject_CallMethod(module, "NvrtcError", "OiN", message, nt_compile_error_code(),
                                     from_text(nt_compile_log()))
               : NULL;
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(module);
}

/* If there is too little memory even for that, the message stays as it is. */
static void raise_out_of_memory(PyObject *message) {
    static _Thread_local bool is_reporting;
    PyObject *module = NULL, *longer = NULL;
    if (!is_reporting) {
        is_reporting = true;
        module = PyImport_ImportModule("novatorch._core._memory_report");
        longer = module ? PyObject_CallMethod(module, "with_holders", "O", message) : NULL;
        is_reporting = false;
    }
    PyErr_Clear();
    PyErr_SetObject(out_of_memory_error, longer ? longer : message);
    Py_XDECREF(longer);
    Py_XDECREF(module);
}

/* An exception that is already set came first, from a callback or a conversion. */
static void raise_sticky_error(void) {
    const nt_error_kind kind = nt_error();
    /* Unless it is only Py_BuildValue's complaint about the NULL that the error left. */
    if (kind != NT_ERROR_CALLBACK && PyErr_ExceptionMatches(PyExc_SystemError)) PyErr_Clear();
    PyObject *message = PyErr_Occurred() ? NULL : from_text(nt_error_message());
    nt_error_clear();
    if (message && kind == NT_ERROR_COMPILE) raise_compile_error(message);
    else if (message && kind == NT_ERROR_MEMORY) raise_out_of_memory(message);
    else if (message) PyErr_SetObject(exception_class(kind), message);
    Py_XDECREF(message);
}

PyObject *finish_call(nt_scope scope, PyObject *result) {
    if (nt_failed()) {
        raise_sticky_error();
        Py_CLEAR(result);
    }
    nt_scope_end(scope);
    if (waiting_threads) nap();
    return result;
}

int finish_status(nt_scope scope, bool succeeded) {
    if (nt_failed()) {
        raise_sticky_error();
        succeeded = false;
    }
    nt_scope_end(scope);
    return succeeded ? 0 : -1;
}

void *fail_with_exception(void) {
    return nt_fail(NT_ERROR_CALLBACK, "a Python callback raised an exception");
}

void run_with_gil(void (*action)(void *context), void *context) {
    if (!Py_IsInitialized()) return; /* the process is ending, and its objects with it */
    const nt_error_kind kind = nt_error();
    char message[MAX_MESSAGE_BYTES];
    if (kind != NT_OK) {
        snprintf(message, sizeof message, "%s", nt_error_message());
        nt_error_clear();
    }
    const PyGILState_STATE state = PyGILState_Ensure();
    action(context);
    PyGILState_Release(state);
    if (kind != NT_OK) nt_fail(kind, "%s", message);
}

static void drop_reference(void *object) { Py_DECREF((PyObject *)object); }

void release_object(void *object) { run_with_gil(drop_reference, object); }

/* A thread that Python knows enters the library only with the GIL; our own threads never have it.
 */
static void *pause_python(void) {
    if (keeps_gil || !Py_IsInitialized() || !PyGILState_GetThisThreadState()) return NULL;
    paused_ops++;
    own_paused_ops++;
    return PyEval_SaveThread();
}

static void resume_python(void *thread_state) {
    if (!thread_state) return;
    PyEval_RestoreThread(thread_state);
    paused_ops--;
    own_paused_ops--;
}

static bool signal_raised(void) {
    if (!Py_IsInitialized() || !PyGILState_GetThisThreadState() || nt_failed()) return false;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool raised = PyErr_CheckSignals() != 0;
    PyGILState_Release(state);
    if (raised) fail_with_exception();
    return raised;
}

/* These are written in C, so no Python code runs. */
static bool has_default_sigint_handler(void) {
    PyObject *module = PyImport_ImportModule("_signal");
    PyObject *usual = module ? PyObject_GetAttrString(module, "default_int_handler") : NULL;
    PyObject *handler = usual ? PyObject_CallMethod(module, "getsignal", "i", SIGINT) : NULL;
    const bool is_default = handler && handler == usual;
    Py_XDECREF(handler);
    Py_XDECREF(usual);
    Py_XDECREF(module);
    PyErr_Clear();
    return is_default;
}

/* A handler of the program's own, which may well use tensors, runs when the op has ended. */
static bool ctrl_c_raised(void) {
    if (!Py_IsInitialized() || !PyGILState_GetThisThreadState() || nt_failed()) return false;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool raised =
        !PyErr_Occurred() && has_default_sigint_handler() && PyOS_InterruptOccurred();
    if (raised) PyErr_SetNone(PyExc_KeyboardInterrupt);
    PyGILState_Release(state);
    if (raised) nt_fail(NT_ERROR_CALLBACK, "Ctrl-C interrupted the op that was to compute this");
    return raised;
}

static void show_warning(void *message) {
    if (PyErr_WarnEx(PyExc_UserWarning, message, 1) != 0) fail_with_exception();
}

static void warn(const char *message) { run_with_gil(show_warning, (void *)message); }

void install_host_hooks(void) {
    nt_set_host_hooks(
        (nt_host_hooks){pause_python, resume_python, signal_raised, ctrl_c_raised, warn});
    watch_for_forks();
    Py_AtExit(nt_prepare_to_exit); /* daemon threads run on in C after Python has ended */
}

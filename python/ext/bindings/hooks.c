/* Bindings for the nodes of the recorded graph, and for hooks on them and on tensors.
 *
 * A tensor's Python hooks are in tables, dicts that programs may edit. Each table is the context of
 * one hook of the library. */
#include "bindings.h"

static nt_tensor *run_table(PyObject *table, nt_tensor *tensor, bool may_replace) {
    if (PyDict_Size(table) == 0) return NULL;
    PyObject *hooks = PyMapping_Values(table), *value = hooks ? from_tensor(tensor) : NULL;
    for (Py_ssize_t i = 0; value && i < PyList_Size(hooks); i++) {
        PyObject *result = PyObject_CallFunctionObjArgs(PyList_GetItem(hooks, i), value, NULL);
        if (result && result != Py_None && !is_tensor(result)) {
            PyErr_SetString(PyExc_TypeError, "a hook must return a tensor or None");
            Py_CLEAR(result);
        }
        const bool replaces = !result || (may_replace && result != Py_None);
        Py_DECREF(replaces ? value : result);
        if (replaces) value = result;
    }
    nt_tensor *last = value ? nt_scope_hold(tensor_of(value)) : fail_with_exception();
    Py_XDECREF(value);
    Py_XDECREF(hooks);
    return last == tensor ? NULL : last;
}

static nt_tensor *run_gradient_table(void *table, nt_tensor *gradient) {
    return run_table(table, gradient, true);
}

static nt_tensor *run_accumulated_table(void *table, nt_tensor *leaf) {
    return run_table(table, leaf, false);
}

static PyObject *table_of(nt_tensor *x, bool accumulated) {
    PyObject *table = nt_hook_context(x, accumulated ? run_accumulated_table : run_gradient_table);
    return Py_NewRef(table ? table : Py_None);
}

/* A table that is already there stays, and takes the contents of the new one. */
static void set_table(nt_tensor *x, bool accumulated, PyObject *table) {
    PyObject *old = table_of(x, accumulated);
    if (table && !PyDict_Check(table)) {
        nt_fail(NT_ERROR_TYPE, "a table of hooks must be a dict or None");
    } else if (old != Py_None && old != table) {
        Py_XDECREF(PyObject_CallMethod(old, "clear", NULL));
        if (table && !PyErr_Occurred()) Py_XDECREF(PyObject_CallMethod(old, "update", "O", table));
        if (PyErr_Occurred()) fail_with_exception();
    } else if (old == Py_None && table) {
        const nt_hook hook = {accumulated ? run_accumulated_table : run_gradient_table,
                              release_object, Py_NewRef(table)};
        (accumulated ? nt_register_post_accumulate_hook : nt_register_hook)(x, hook);
    }
    Py_DECREF(old);
}

BINDING(PROPERTY, "_backward_hooks(Tensor input) -> Any",
        "The table of the hooks on its gradient, or None.", table_of(TENSOR(0), false))
ACTION(PROPERTY, "_backward_hooks(Tensor input, object? value)", "",
       set_table(TENSOR(0), false, OBJECT(1)))
BINDING(PROPERTY, "_post_accumulate_grad_hooks(Tensor input) -> Any",
        "The table of the hooks that follow an update of its `grad`, or None.",
        table_of(TENSOR(0), true))
ACTION(PROPERTY, "_post_accumulate_grad_hooks(Tensor input, object? value)", "",
       set_table(TENSOR(0), true, OBJECT(1)))

static nt_tensors run_node_hook(void *hook, nt_tensors of_inputs, nt_tensors of_outputs) {
    PyObject *result =
        PyObject_CallFunction(hook, "NN", from_tensors(of_inputs), from_tensors(of_outputs));
    nt_tensors others = NT_NO_TENSORS;
    if (!result || (result != Py_None && !convert_tensor_list(result, &others)))
        fail_with_exception();
    Py_XDECREF(result);
    return nt_failed() ? NT_NO_TENSORS : others;
}

static nt_node_hook node_hook(PyObject *callable, bool runs_before) {
    return (nt_node_hook){run_node_hook, release_object, Py_NewRef(callable), runs_before};
}

static PyObject *describe_node(nt_node *node) {
    if (!node) return Py_NewRef(Py_None);
    return Py_BuildValue("NNN", PyLong_FromVoidPtr(node), from_handle(node, "Node"),
                         from_text(nt_node_name(node)));
}

static PyObject *list_inputs(const nt_node *node) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < nt_node_input_count(node); i++) {
        const nt_edge edge = nt_node_input(node, i);
        PyObject *item = Py_BuildValue("NNi", describe_node(edge.node), from_tensor(edge.leaf),
                                       edge.output_index);
        if (!item || PyList_Append(list, item) != 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

BINDING(INTERNAL, "_grad_fn(Tensor input) -> Any",
        "The address, the handle and the name of the node that made it, or None.",
        describe_node(nt_grad_fn(TENSOR(0))))
BINDING(INTERNAL, "_node_inputs(Node node) -> list[tuple[Any, Tensor | None, int]]",
        "For each input, its node as _grad_fn gives it, its leaf, and which output it is.",
        list_inputs(HANDLE(0)))
BINDING(INTERNAL, "_node_output(Node node, int output_nr) -> Tensor",
        "A tensor that stands for that output in a backward pass.",
        nt_node_output(HANDLE(0), (int)INT(1)))
BINDING(INTERNAL, "_node_saved(Node node) -> tuple[Tensor | None, ...]", "What it saved.",
        nt_node_saved(HANDLE(0)))
BINDING(INTERNAL, "_node_context(Node node) -> Any", "The context of a Function's node, or None.",
        Py_NewRef(nt_node_context(HANDLE(0)) ? (PyObject *)nt_node_context(HANDLE(0)) : Py_None))
BINDING(INTERNAL, "_register_node_hook(Tensor leaf, object hook, bool runs_before) -> object",
        "The handle of a hook on a node, or on the step that adds to a leaf's `grad`.",
        from_handle(nt_register_accumulator_hook(TENSOR(0), node_hook(OBJECT(1), BOOL(2))), "Hook"))
BINDING(INTERNAL, "_register_node_hook(Node node, object hook, bool runs_before) -> object", "",
        from_handle(nt_register_node_hook(HANDLE(0), node_hook(OBJECT(1), BOOL(2))), "Hook"))
ACTION(INTERNAL, "_remove_hook(Hook hook)", "Removes it.", nt_remove_hook(HANDLE(0)))

/* Aliases, since a result is yet to get its history, and may be yet to get its class. */
static PyObject *from_aliases(nt_tensors tensors) {
    nt_tensor **aliases = nt_scope_alloc((size_t)tensors.count + 1, sizeof(nt_tensor *));
    for (int i = 0; aliases && i < tensors.count; i++)
        aliases[i] = tensors.items[i] ? nt_detach(tensors.items[i]) : NULL;
    return from_tensors((nt_tensors){aliases, aliases ? tensors.count : 0});
}

typedef struct {
    PyObject *hook;
    const char *op;
    nt_tensors inputs, results, given;
} result_call;

static void call_result_hook(void *context) {
    result_call *call = context;
    PyObject *result = PyObject_CallFunction(
        call->hook, "sNN", call->op, from_aliases(call->inputs), from_aliases(call->results));
    if (!result || (result != Py_None && !convert_tensor_list(result, &call->given)))
        fail_with_exception();
    Py_XDECREF(result);
}

static nt_tensors run_result_hook(void *hook, const char *op, nt_tensors inputs,
                                  nt_tensors results) {
    result_call call = {hook, op, inputs, results, NT_NO_TENSORS};
    run_with_gil(call_result_hook, &call);
    return nt_failed() ? NT_NO_TENSORS : call.given;
}

/* The thread's reference to its hook comes back in the result. */
static PyObject *swap_result_hook(PyObject *hook, bool runs_before) {
    const nt_result_hook old = nt_set_result_hook(
        (nt_result_hook){hook ? run_result_hook : NULL, Py_XNewRef(hook), runs_before});
    return Py_BuildValue("NN", old.run == run_result_hook ? old.context : Py_NewRef(Py_None),
                         PyBool_FromLong(old.runs_before));
}

BINDING(INTERNAL, "_swap_result_hook(object? hook, bool runs_before) -> tuple[Any, bool]",
        "Sets what sees the results of this thread's ops, and returns the old setting.",
        swap_result_hook(OBJECT(0), BOOL(1)))

static nt_tensor *run_callback(void *callback, nt_tensor *none) {
    PyObject *result = PyObject_CallNoArgs(callback);
    Py_XDECREF(result);
    return result ? none : fail_with_exception();
}

ACTION(INTERNAL, "_after_backward(object callback)",
       "Calls it once, when the backward pass that is running has ended.",
       nt_after_backward((nt_hook){run_callback, release_object, Py_NewRef(OBJECT(0))}))

/* Bindings for gradients, functions written in Python, and autocast. */
#include "bindings.h"

/* The context's method returns a tensor or None for each of `results`. */
static void call_context(void *context, const char *method, nt_tensors first, nt_tensors second,
                         nt_tensor **results) {
    PyObject *result =
        PyObject_CallMethod(context, method, "NN", from_tensors(first), from_tensors(second));
    nt_tensors tensors = NT_NO_TENSORS;
    const bool done = result && convert_tensor_list(result, &tensors);
    Py_XDECREF(result);
    if (!done) fail_with_exception();
    for (int i = 0; done && i < tensors.count; i++) results[i] = tensors.items[i];
}

static void run_backward(void *context, nt_tensors output_gradients, nt_tensors saved,
                         nt_tensor **input_gradients) {
    call_context(context, "_run_backward", output_gradients, saved, input_gradients);
}

static void run_jvp(void *context, nt_tensors input_tangents, nt_tensors outputs,
                    nt_tensor **output_tangents) {
    call_context(context, "_run_jvp", input_tangents, outputs, output_tangents);
}

static nt_tensors record_function(const argument *arguments) {
    const nt_function function = {
        .name = TEXT(0),
        .backward = run_backward,
        .release = release_object,
        .context = Py_NewRef(OBJECT(1)),
        .saved = TENSORS(4),
        .dirty = TENSORS(5),
        .non_differentiable = TENSORS(6),
        .tangents = BOOL(7) ? run_jvp : NULL,
    };
    return nt_record_function(&function, TENSORS(2), TENSORS(3));
}

/* The Python packer returns a function that gives the tensor back. */
static void *pack_saved(void *packer, nt_tensor *tensor) {
    PyObject *unpacker = PyObject_CallFunction(packer, "(N)", from_tensor(tensor));
    return unpacker ? unpacker : fail_with_exception();
}

static nt_tensor *unpack_saved(void *unpacker) {
    PyObject *result = PyObject_CallNoArgs(unpacker);
    if (!result) return fail_with_exception();
    nt_tensor *tensor = is_tensor(result) ? nt_scope_hold(tensor_of(result)) : NULL;
    Py_DECREF(result);
    return tensor ? tensor : nt_fail(NT_ERROR_TYPE, "an unpack hook must return a tensor");
}

/* The thread's reference to its packer comes back as the result. */
static PyObject *swap_packer(PyObject *packer) {
    nt_saving_hooks hooks = {0};
    if (packer)
        hooks = (nt_saving_hooks){pack_saved, unpack_saved, release_object, Py_NewRef(packer)};
    const nt_saving_hooks old = nt_set_saving_hooks(hooks);
    return old.pack == pack_saved ? old.context : Py_NewRef(Py_None);
}

static PyObject *wrap_as_subclass(nt_tensor *x, PyObject *type) {
    if (PyType_Check(type) && PyType_IsSubtype((PyTypeObject *)type, classes.tensor_base))
        return wrap_tensor_as(x, (PyTypeObject *)type);
    return nt_fail(NT_ERROR_TYPE, "as_subclass: `cls` must be a subclass of Tensor");
}

static PyObject *from_autocast(nt_autocast mode) {
    return Py_BuildValue("NN", PyBool_FromLong(mode.enabled), from_dtype(mode.dtype));
}

BINDING(FUNCTION, "is_grad_enabled() -> bool", "Whether this thread records ops for gradients.",
        nt_grad_enabled())
BINDING(INTERNAL, "_set_grad_enabled(bool on) -> bool", "Sets the mode and returns the old one.",
        nt_set_grad_enabled(BOOL(0)))

BINDING(PROPERTY, "requires_grad(Tensor input) -> bool", "Whether gradients are computed for it.",
        nt_requires_grad(TENSOR(0)))
ACTION(PROPERTY, "requires_grad(Tensor input, bool value)", "",
       nt_requires_grad_(TENSOR(0), BOOL(1)))
BINDING(METHOD, "requires_grad_(Tensor input, bool requires_grad=True) -> Tensor",
        "Sets whether gradients are computed for this leaf.", nt_requires_grad_(TENSOR(0), BOOL(1)))
BINDING(PROPERTY, "grad(Tensor input) -> Tensor | None", "The sum of its gradients so far, if any.",
        nt_grad(TENSOR(0)))
ACTION(PROPERTY, "grad(Tensor input, Tensor? value)", "", nt_set_grad(TENSOR(0), TENSOR(1)))
ALIAS(_grad, grad)
BINDING(PROPERTY, "retains_grad(Tensor input) -> bool", "Whether retain_grad() was called.",
        nt_retains_grad(TENSOR(0)))
BINDING(PROPERTY, "output_nr(Tensor input) -> int", "Which output of its `grad_fn` it is.",
        nt_output_index(TENSOR(0)))
BINDING(FUNCTION | METHOD, "is_inference(Tensor input) -> bool",
        "False: what inference_mode makes are ordinary tensors.", (bool)false)
BINDING(PROPERTY, "data(Tensor input) -> Tensor", "The same memory, unseen by autograd.",
        nt_untracked(TENSOR(0)))
ACTION(PROPERTY, "data(Tensor input, Tensor value)", "", nt_set_data(TENSOR(0), TENSOR(1)))
BINDING(PROPERTY, "is_leaf(Tensor input) -> bool", "Whether it has no recorded history.",
        nt_is_leaf(TENSOR(0)))
BINDING(PROPERTY, "_version(Tensor input) -> int", "How often it was written.",
        nt_version(TENSOR(0)))
ACTION(INTERNAL, "_count_write(Tensor input)", "Raises its version.", nt_count_write(TENSOR(0)))
BINDING(PROPERTY, "_base(Tensor input) -> Tensor | None",
        "The tensor that it is a view of, if any.", nt_view_base(TENSOR(0)))
ACTION(METHOD, "retain_grad(Tensor input)", "Makes backward() fill `grad`, though it is no leaf.",
       nt_retain_grad(TENSOR(0)))
BINDING(FUNCTION | METHOD, "detach(Tensor input) -> Tensor", "The same memory with no history.",
        nt_detach(TENSOR(0)))
BINDING(FUNCTION | METHOD, "detach_(Tensor input) -> Tensor",
        "Drops the history, making it a leaf.", nt_detach_(TENSOR(0)))
static PyObject *make_subclass(PyObject *cls, nt_tensor *data, bool requires_grad) {
    nt_make_read_only(data, NULL); /* a parameter is no longer a mere copy */
    return wrap_as_subclass(nt_requires_grad_(nt_detach(data), requires_grad), cls);
}

BINDING(INTERNAL, "_make_subclass(object cls, Tensor data, bool requires_grad) -> Any",
        "A leaf of that class over the same memory.", make_subclass(OBJECT(0), TENSOR(1), BOOL(2)))
BINDING(METHOD, "as_subclass(Tensor input, object cls) -> Any",
        "A view of that class, through which gradients flow.",
        wrap_as_subclass(nt_view(TENSOR(0), nt_shape(TENSOR(0))), OBJECT(1)))
BINDING(INTERNAL, "_reaches_any(Tensor[] roots, Tensor[] tensors) -> bool",
        "Whether the roots depend on one of the tensors.", nt_reaches_any(TENSORS(0), TENSORS(1)))
BINDING(INTERNAL, "_reaches_other_leaves(Tensor[] roots, Tensor[] leaves) -> bool",
        "Whether the roots depend on any other tensor that requires grad.",
        nt_reaches_other_leaves(TENSORS(0), TENSORS(1)))

#define PASS_PARAMETERS \
    "Tensor[] roots, Tensor?[] gradients, Tensor[] inputs, bool retain_graph, bool create_graph"
#define PASS_OPTIONS (&(nt_backward_options){TENSORS(1), TENSORS(2), BOOL(3), BOOL(4)})
ACTION(INTERNAL, "_backward(" PASS_PARAMETERS ")", "Adds to the `grad` of leaves, or of `inputs`.",
       nt_backward_with(TENSORS(0), PASS_OPTIONS))
BINDING(INTERNAL, "_gradients(" PASS_PARAMETERS ") -> tuple[Tensor | None, ...]",
        "The gradient for each of `inputs`.", nt_gradients(TENSORS(0), PASS_OPTIONS))

BINDING(INTERNAL,
        "_record_function(str name, object context, Tensor?[] inputs, Tensor?[] outputs, "
        "Tensor?[] saved, Tensor[] dirty, Tensor[] non_differentiable, bool has_jvp) "
        "-> tuple[Tensor | None, ...]",
        "Gives `outputs` a history that leads to `inputs` through the context.",
        record_function(arguments))

BINDING(INTERNAL, "_swap_packer(object? packer) -> Any",
        "Sets what this thread's saved tensors go through, and returns the old one.",
        swap_packer(OBJECT(0)))
BINDING(FUNCTION, "is_anomaly_enabled() -> bool", "Whether backward passes check for NaN.",
        nt_detect_anomaly())
ACTION(FUNCTION, "set_anomaly_enabled(bool enabled)", "Sets whether backward passes check for NaN.",
       nt_set_detect_anomaly(BOOL(0)))

BINDING(INTERNAL, "_get_autocast(device device) -> tuple[bool, dtype]",
        "Whether autocast is on for that type of device, and its dtype.",
        from_autocast(nt_autocast_get(DEVICE(0).type)))
BINDING(INTERNAL, "_set_autocast(device device, bool enabled, dtype dtype) -> tuple[bool, dtype]",
        "Sets the mode and returns the old one.",
        from_autocast(nt_autocast_set(DEVICE(0).type, (nt_autocast){BOOL(1), DTYPE(2)})))
ACTION(FUNCTION, "clear_autocast_cache()", "Drops the casts of parameters that autocast keeps.",
       nt_autocast_clear_cache())

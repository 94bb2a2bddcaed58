/* Runs a call from Python: offers it to `__torch_function__`, picks the overload, then honours
 * `out` or the in-place form. */
#include "signature.h"

#include <stdio.h>
#include <string.h>

static PyObject *describe_mismatch(const bound_call *bound) {
    if (!bound->wrong_value) return PyUnicode_FromFormat(bound->complaint, bound->culprit);
    PyObject *type_name = PyType_GetName(Py_TYPE(bound->wrong_value));
    if (!type_name) return NULL;
    PyObject *text =
        PyUnicode_FromFormat("needs %s for the argument '%U', but got %U",
                             bound->wrong_parameter->type, bound->wrong_parameter->name, type_name);
    Py_DECREF(type_name);
    return text;
}

/* A TypeError with a line for each overload, and why the call does not fit it. */
static PyObject *raise_mismatch(python_binding *first, int form, const python_call *call) {
    PyObject *message = PyUnicode_FromFormat("%s() received an invalid combination of arguments:",
                                             first->parsed->name);
    for (python_binding *binding = first; binding && message; binding = binding->next_overload) {
        bound_call bound;
        if (!(binding->forms & form) || bind_arguments(binding->parsed, call, &bound) != MISMATCHED)
            continue;
        PyObject *line = PyUnicode_FromStringAndSize(binding->text, strchr(binding->text, ')') + 1 -
                                                                        binding->text);
        PyObject *reason = line ? describe_mismatch(&bound) : NULL;
        PyObject *longer =
            reason ? PyUnicode_FromFormat("%U\n  %U\n      %U", message, line, reason) : NULL;
        Py_XDECREF(line);
        Py_XDECREF(reason);
        Py_DECREF(message);
        message = longer;
    }
    if (message) PyErr_SetObject(PyExc_TypeError, message);
    Py_XDECREF(message);
    return NULL;
}

static int dtype_category(nt_dtype dtype) {
    if (nt_dtype_is_complex(dtype)) return 3;
    return nt_dtype_is_float(dtype) ? 2 : dtype != NT_BOOL;
}

static void store(const char *op, nt_tensor *target, nt_tensor *result) {
    if (dtype_category(nt_dtype_of(result)) > dtype_category(nt_dtype_of(target)))
        nt_fail(NT_ERROR_DTYPE, "%s: result type %s can't be cast to the desired output type %s",
                op, nt_dtype_name(nt_dtype_of(result)), nt_dtype_name(nt_dtype_of(target)));
    else if (!nt_same_shape(target, result))
        nt_fail(NT_ERROR_SHAPE, "%s: the result is %s, but the tensor to hold it is %s", op,
                nt_shape_text(result).str, nt_shape_text(target).str);
    nt_copy_(target, result, false);
}

/* `names` has a space before and after each. */
static bool is_among(const char *op, const char *names) {
    char spaced[MAX_NAME_BYTES + 2];
    snprintf(spaced, sizeof spaced, " %s ", op);
    return strstr(names, spaced) != NULL;
}

/* Arithmetic converts its result for `out`. Selections, products and positions do not, among which
 * are `max` and `min` when they give several results. */
static bool fits_out(const char *op, nt_dtype result, nt_dtype out, bool is_one_of_several) {
    if (is_among(op, " all any ")) return out == NT_BOOL || out == NT_UINT8;
    if (result == out) return true;
    if (is_among(op, " max min ")) return !is_one_of_several;
    return !is_among(
        op, " addbmm addmm addmv amax amin aminmax argmax argmin argsort baddbmm bmm bucketize "
            "cross cummax cummin diag dot gather histc histogram index_add index_copy index_select "
            "inner isin kthvalue log_softmax logcumsumexp masked_select matmul median mm mode "
            "msort mv nanmedian nanquantile nonzero quantile scatter scatter_add searchsorted "
            "softmax sort take take_along_dim topk tril triu vdot where ");
}

static void store_output(const char *op, PyObject *out, PyObject *result, bool is_one_of_several) {
    PyObject *(*const item_at)(PyObject *, Py_ssize_t) =
        PyList_Check(out) ? PyList_GetItem : PyTuple_GetItem;
    if (PyTuple_Check(result) && (PyTuple_Check(out) || PyList_Check(out)) &&
        Py_SIZE(out) == Py_SIZE(result)) {
        for (Py_ssize_t i = 0; i < Py_SIZE(out); i++)
            store_output(op, item_at(out, i), PyTuple_GetItem(result, i), true);
        return;
    }
    if (!is_tensor(result) || !is_tensor(out)) {
        nt_fail(NT_ERROR_TYPE, "%s: `out` needs a tensor for each result", op);
        return;
    }
    nt_tensor *target = tensor_of(out), *source = tensor_of(result);
    if (nt_grad_enabled() && (nt_requires_grad(source) || nt_requires_grad(target)))
        nt_fail(NT_ERROR_RUNTIME,
                "%s: `out` does not support automatic differentiation, but an "
                "argument requires grad; use the result instead",
                op);
    else if (!fits_out(op, nt_dtype_of(source), nt_dtype_of(target), is_one_of_several))
        nt_fail(NT_ERROR_DTYPE, "%s: the result has the dtype %s, but `out` has %s", op,
                nt_dtype_name(nt_dtype_of(source)), nt_dtype_name(nt_dtype_of(target)));
    /* A range fills any shape with as many values. */
    else if (is_among(op, " arange linspace logspace ") && nt_numel(source) == nt_numel(target))
        source = nt_reshape(source, nt_shape(target));
    else if (!nt_same_shape(target, source)) {
        if (nt_storage_id(source) == nt_storage_id(target))
            source = nt_clone(source, NT_CONTIGUOUS_FORMAT);
        /* A resized tensor takes the order of the result's dimensions in memory too. */
        nt_tensor *model =
            nt_empty_like(source, (nt_options){.device = {NT_DEVICE_META, 0}}, NT_PRESERVE_FORMAT);
        if (nt_resize_(target, nt_shape(source)))
            nt_become_view_(target, nt_as_strided(target, nt_shape(source), nt_strides(model),
                                                  nt_storage_offset(target)));
    }
    /* Zeros and ones fit any dtype. */
    store(op, target, strcmp(op, "bernoulli") == 0 ? nt_cast(source, nt_dtype_of(target)) : source);
}

ACTION(INTERNAL, "_store_output(str op, object out, object result)",
       "Honours `out` for a function that is written in Python.",
       store_output(TEXT(0), OBJECT(1), OBJECT(2), false))

/* The position of the parameter of that kind, or -1. */
static int position_of(const signature *wanted, parameter_kind kind) {
    for (int i = 0; i < wanted->count; i++)
        if (wanted->parameters[i].kind == kind) return i;
    return -1;
}

/* A `dtype` must be that of `out`, and a factory works in the dtype and on the device of `out`. */
static void follow_out(const signature *wanted, bound_call *bound) {
    const int dtype_at = position_of(wanted, TAKES_DTYPE),
              device_at = position_of(wanted, TAKES_DEVICE);
    if (!is_tensor(bound->out) || dtype_at < 0) return;
    const nt_options options = nt_options_of(tensor_of(bound->out));
    argument *dtype = &bound->arguments[dtype_at];
    /* The norm of complex numbers is real. */
    if (dtype->given && dtype->dtype != options.dtype &&
        (device_at >= 0 || !nt_dtype_is_complex(dtype->dtype) ||
         nt_dtype_is_complex(options.dtype)))
        nt_fail(NT_ERROR_DTYPE, "%s: got dtype %s, but `out` is %s", wanted->name,
                nt_dtype_name(dtype->dtype), nt_dtype_name(options.dtype));
    if (device_at < 0) return;
    argument *device = &bound->arguments[device_at];
    *dtype = (argument){.dtype = options.dtype, .given = true};
    if (!device->given) *device = (argument){.device = options.device, .given = true};
}

/* As in PyTorch, autocast leaves alone an op whose result goes into a given tensor. */
static PyObject *run_without_autocast(const python_binding *binding, const bound_call *bound) {
    const nt_autocast cpu = nt_autocast_get(NT_DEVICE_CPU), gpu = nt_autocast_get(NT_DEVICE_CUDA);
    if (!cpu.enabled && !gpu.enabled) return binding->run(bound->arguments);
    nt_autocast_set(NT_DEVICE_CPU, (nt_autocast){0});
    nt_autocast_set(NT_DEVICE_CUDA, (nt_autocast){0});
    PyObject *result = binding->run(bound->arguments);
    nt_autocast_set(NT_DEVICE_CPU, cpu);
    nt_autocast_set(NT_DEVICE_CUDA, gpu);
    return result;
}

static PyObject *run_in_place(const python_binding *binding, bound_call *bound, PyObject *self) {
    nt_tensor *target = tensor_of(self);
    /* The op may save its input for the backward pass, which must not see the write. */
    bool tracked = false;
    for (int i = 0; i < binding->parsed->count; i++) {
        const parameter_kind kind = binding->parsed->parameters[i].kind;
        if (kind == TAKES_TENSOR || kind == TAKES_OPERAND)
            tracked |= nt_requires_grad(bound->arguments[i].tensor);
    }
    if (tracked && nt_grad_enabled())
        bound->arguments[0].tensor = nt_clone(target, NT_PRESERVE_FORMAT);
    PyObject *result = run_without_autocast(binding, bound);
    if (!result) return NULL;
    store(binding->parsed->name, target, tensor_of(result));
    Py_DECREF(result);
    return Py_NewRef(self);
}

static PyObject *run_with_out(const python_binding *binding, bound_call *bound) {
    const signature *wanted = binding->parsed;
    follow_out(wanted, bound);
    PyObject *result = run_without_autocast(binding, bound);
    if (!result) return NULL;
    store_output(wanted->name, bound->out, result, false);
    Py_DECREF(result);
    return Py_NewRef(bound->out);
}

static bool is_taken_over(python_binding *first, const python_call *call) {
    const signature *wanted = signature_of(first);
    if (!wanted || !wanted->is_overridable) return false;
    /* As in PyTorch, only a mode sees a factory such as `tensor`, whatever its data holds. */
    if (wanted->parameters[0].kind == TAKES_OBJECT) return is_overridden(NULL, 0);
    const Py_ssize_t count = call->count + (call->keywords ? PyTuple_Size(call->keywords) : 0);
    return is_overridden(&call->self, 1) || is_overridden(call->values, count);
}

/* The object that the program called, as a new reference. */
static PyObject *callable_of(const python_binding *first, int form, const python_call *call) {
    char name[MAX_NAME_BYTES + 1];
    snprintf(name, sizeof name, "%s%s", first->parsed->name, form == IN_PLACE ? "_" : "");
    PyObject *found =
        PyObject_GetAttrString(call->self ? (PyObject *)classes.tensor_base : classes.module, name);
    if (!found || form != PROPERTY) return found;
    PyObject *accessor = PyObject_GetAttrString(found, call->count ? "__set__" : "__get__");
    Py_DECREF(found);
    return accessor;
}

static PyObject *run_override(const python_binding *first, int form, const python_call *call) {
    return call_override(callable_of(first, form, call), call->self, call->values, call->count,
                         call->keywords);
}

static bool writes_safely(const python_binding *binding, int form, const bound_call *bound) {
    if (!(binding->forms & (ELEMENTWISE | INDEXED))) return true;
    if (form == IN_PLACE || binding->parsed->is_in_place)
        return check_operands(binding, bound, bound->arguments[0].tensor);
    return !bound->out || !is_tensor(bound->out) ||
           check_operands(binding, bound, tensor_of(bound->out));
}

static PyObject *run_overload(python_binding *first, int form, const python_call *call) {
    for (python_binding *binding = first; binding; binding = binding->next_overload) {
        const signature *wanted = binding->parsed ? binding->parsed : signature_of(binding);
        if (!wanted) return NULL;
        if (!(binding->forms & form)) continue;
        bound_call bound;
        const match outcome = bind_arguments(wanted, call, &bound);
        if (outcome == FAILED) return NULL;
        if (outcome == MISMATCHED) continue;
        if (!writes_safely(binding, form, &bound)) return NULL;
        if (form == IN_PLACE) return run_in_place(binding, &bound, call->self);
        return bound.out ? run_with_out(binding, &bound) : binding->run(bound.arguments);
    }
    /* An object that is no tensor may have `__torch_function__` too. */
    if (is_taken_over(first, call)) return run_override(first, form, call);
    return raise_mismatch(first, form, call);
}

PyObject *call_binding(python_binding *first, int form, PyObject *self, PyObject *const *values,
                       Py_ssize_t count, PyObject *keywords) {
    const python_call call = {form & FUNCTION ? NULL : self, values, count, keywords};
    if (overrides_exist && is_taken_over(first, &call)) return run_override(first, form, &call);
    const nt_scope scope = begin_call();
    return finish_call(scope, run_overload(first, form, &call));
}

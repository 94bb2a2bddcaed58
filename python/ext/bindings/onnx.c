/* Bindings for novatorch.onnx. */
#include "bindings.h"

#include <string.h>

/* A file's names need not be UTF-8. */
static PyObject *from_name(const char *name) {
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "backslashreplace");
}

/* Takes over the reference to `item`. A failure of either drops the list. */
static PyObject *appended(PyObject *list, PyObject *item) {
    if (list && (!item || PyList_Append(list, item) != 0)) Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

static PyObject *from_names(const char *const *names, int count) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < count; i++) list = appended(list, from_name(names[i]));
    return list;
}

static PyObject *from_ports(nt_onnx_ports ports) {
    PyObject *list = PyList_New(0);
    for (const nt_onnx_port *p = ports.items; list && p < ports.items + ports.count; p++)
        list = appended(list, Py_BuildValue("NNNN", from_name(p->name),
                                            p->dtype ? from_dtype(p->dtype) : Py_NewRef(Py_None),
                                            p->has_shape ? from_ints(p->shape) : Py_NewRef(Py_None),
                                            from_names(p->size_names, p->shape.count)));
    return list;
}

static PyObject *describe(nt_onnx *model) {
    if (!model) return NULL;
    const nt_named_tensors state = nt_onnx_state(model);
    return Py_BuildValue("NNNNNi", from_handle(model, "Onnx"), from_ports(nt_onnx_inputs(model)),
                         from_ports(nt_onnx_outputs(model)), from_names(state.names, state.count),
                         from_tensors((nt_tensors){state.items, state.count}),
                         nt_onnx_parameters(model).count);
}

static nt_onnx *parse(PyObject *contents, nt_device device) {
    char *data;
    Py_ssize_t bytes;
    if (PyBytes_AsStringAndSize(contents, &data, &bytes) != 0) return fail_with_exception();
    return nt_onnx_parse(data, (size_t)bytes, device);
}

BINDING(INTERNAL, "onnx_load(object path, device device) -> Any",
        "The model, its inputs and outputs, the names and tensors of its state, and how many of "
        "those are parameters.",
        describe(nt_onnx_load(path_of(OBJECT(0)), DEVICE(1))))
BINDING(INTERNAL, "onnx_parse(object contents, device device) -> Any",
        "The same for a file's bytes.", describe(parse(OBJECT(0), DEVICE(1))))
BINDING(
    INTERNAL,
    "onnx_run(Onnx model, Tensor[] inputs, Tensor[] state, device device) -> tuple[Tensor, ...]",
    "Runs the model with this state.",
    nt_onnx_run_with(HANDLE(0), TENSORS(1), TENSORS(2), DEVICE(3)))

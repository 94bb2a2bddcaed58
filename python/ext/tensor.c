/* TensorBase, and the tie between a tensor and its one Python object.
 *
 * The object owns a reference to the tensor, whose binding points back at it. If the object dies
 * first, as that of a `.grad` does, and has a class or attributes of its own, the binding becomes
 * a tuple of those two, which the tensor owns. The tensor's next object is made from it. */
#include "extension.h"

#include <structmember.h>

enum { MAX_SLOTS = 64 };

PyObject *wrap_tensor_as(nt_tensor *tensor, PyTypeObject *type) {
    if (nt_failed()) return NULL;
    if (!tensor) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    PyObject *binding = nt_binding(tensor);
    if (binding && !PyTuple_CheckExact(binding)) {
        if (Py_REFCNT(binding) > 0) return Py_NewRef(binding);
        /* A subclass's deallocator is running Python code on its way to ours. */
        type = Py_TYPE(binding);
        binding = NULL;
    }
    if (binding) type = (PyTypeObject *)PyTuple_GetItem(binding, 0);
    tensor_object *self = (tensor_object *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->tensor = nt_retain(tensor);
    nt_set_binding(tensor, self, NULL);
    if (binding) {
        PyObject *attributes = PyTuple_GetItem(binding, 1);
        self->attributes = attributes == Py_None ? NULL : Py_NewRef(attributes);
        Py_DECREF(binding);
    }
    return (PyObject *)self;
}

static void unbind(tensor_object *self) {
    if (nt_binding(self->tensor) != self) return;
    nt_set_binding(self->tensor, NULL, NULL);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    if ((type == classes.tensor && !self->attributes) || nt_has_one_reference(self->tensor)) return;
    PyObject *remains = PyTuple_Pack(2, type, self->attributes ? self->attributes : Py_None);
    if (remains) nt_set_binding(self->tensor, remains, release_object);
    else PyErr_WriteUnraisable(NULL);
}

static void tensor_dealloc(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    PyTypeObject *type = Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    if (self->tensor) unbind(self);
    if (self->weak_references) PyObject_ClearWeakRefs(object);
    Py_CLEAR(self->attributes);
    nt_release(self->tensor);
    PyObject_GC_Del(object);
    Py_DECREF(type);
}

typedef struct {
    visitproc visit;
    void *argument;
} visitor;

static int visit_context(void *context, void (*release)(void *), void *argument) {
    const visitor *collector = argument;
    return release == release_object ? collector->visit(context, collector->argument) : 0;
}

/* While the library holds the tensor too, what hangs on it is reachable whatever Python sees. */
static int tensor_traverse(PyObject *object, visitproc visit, void *arg) {
    tensor_object *self = (tensor_object *)object;
    if (!self->tensor || !nt_has_one_reference(self->tensor)) return 0;
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(self->attributes);
    return nt_visit_contexts(self->tensor, visit_context, &(visitor){visit, arg});
}

static int tensor_clear(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    nt_tensor *tensor = self->tensor;
    if (!tensor || !nt_has_one_reference(tensor)) return 0;
    unbind(self);
    self->tensor = NULL;
    Py_CLEAR(self->attributes);
    nt_release(tensor);
    return 0;
}

/* Tensor(2, 3) is an uninitialised matrix, but Tensor([2, 3]) holds those values. */
static nt_tensor *construct(PyObject *arguments) {
    const Py_ssize_t count = PyTuple_Size(arguments);
    if (count == 0) return nt_empty(NT_SHAPE(0), NT_DEFAULTS);
    PyObject *first = PyTuple_GetItem(arguments, 0);
    if (count == 1 && is_tensor(first))
        return nt_view(tensor_of(first), nt_shape(tensor_of(first)));
    const bool is_shape = Py_TYPE(first) == classes.size;
    if (count == 1 && !is_shape && PySequence_Check(first))
        return tensor_from_data(first, (nt_options){.dtype = nt_default_dtype()});
    PyObject *sizes = count == 1 && is_shape ? first : arguments;
    const int ndim = (int)PyTuple_Size(sizes);
    int64_t *shape = nt_scope_alloc((size_t)ndim + 1, sizeof *shape);
    for (int i = 0; shape && i < ndim; i++) {
        shape[i] = PyLong_AsLongLong(PyTuple_GetItem(sizes, i));
        if (PyErr_Occurred()) return NULL;
    }
    return nt_empty((nt_ints){shape, ndim}, NT_DEFAULTS);
}

static PyObject *tensor_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    /* Those of a subclass are for its __init__. */
    if (keywords && PyDict_Size(keywords) > 0 && type == classes.tensor)
        return PyErr_Format(PyExc_TypeError,
                            "Tensor() takes no keywords; call tensor() or empty()");
    const nt_scope scope = begin_call();
    return finish_call(scope, wrap_tensor_as(construct(arguments), type));
}

static Py_hash_t tensor_hash(PyObject *self) { return (Py_hash_t)((uintptr_t)self >> 4); }

PyTypeObject *make_tensor_base(void) {
    static PyMemberDef members[] = {
        {"__dictoffset__", T_PYSSIZET, offsetof(tensor_object, attributes), READONLY, NULL},
        {"__weaklistoffset__", T_PYSSIZET, offsetof(tensor_object, weak_references), READONLY,
         NULL},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
        {0},
    };
    PyType_Slot slots[MAX_SLOTS] = {
        {Py_tp_doc, "The part of Tensor that is written in C."},
        {Py_tp_new, tensor_new},
        {Py_tp_dealloc, tensor_dealloc},
        {Py_tp_traverse, tensor_traverse},
        {Py_tp_clear, tensor_clear},
        {Py_tp_hash, tensor_hash},
        {Py_tp_members, members},
        {Py_tp_getset, properties},
    };
    int count = 0;
    while (slots[count].slot) count++;
    for (const PyType_Slot *slot = operator_slots; slot->slot; slot++) slots[count++] = *slot;
    PyType_Spec spec = {.name = "novatorch._C.TensorBase",
                        .basicsize = sizeof(tensor_object),
                        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
                        .slots = slots};
    return (PyTypeObject *)PyType_FromSpec(&spec);
}

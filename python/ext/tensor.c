/* TensorBase, and the tie between a tensor and its one Python object.
 *
 * The object owns a reference to the tensor, which points back at it. If Python lets go of the
 * object while the library still holds the tensor, as with a `.grad`, the object is parked: the
 * tensor owns it instead. So it keeps its id, class, attributes and weak references. */
#include "bindings.h"

#include <structmember.h>

enum { MAX_SLOTS = 64 };

/* It loads on first use, since a subclass of Tensor adds a test to every call. */
static PyObject *new_sparse_object(void) {
    PyObject *module = PyImport_ImportModule("novatorch.sparse._tensor");
    PyObject *type = module ? PyObject_GetAttrString(module, "SparseTensor") : NULL;
    PyObject *object = type ? PyType_GenericAlloc((PyTypeObject *)type, 0) : NULL;
    Py_XDECREF(type);
    Py_XDECREF(module);
    return object;
}

PyObject *wrap_tensor_as(nt_tensor *tensor, PyTypeObject *type) {
    if (nt_failed()) return NULL;
    if (!tensor) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    tensor_object *self = nt_wrapper(tensor);
    if (self && !self->is_parked) {
        self->is_fetched = true;
        if (Py_REFCNT((PyObject *)self) > 0) return Py_NewRef((PyObject *)self);
        /* A subclass's deallocator is running Python code on its way to ours. */
        type = Py_TYPE((PyObject *)self);
        self = NULL;
    }
    if (!self && type == classes.tensor && nt_is_sparse(tensor))
        self = (tensor_object *)new_sparse_object();
    else if (!self) self = (tensor_object *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->is_parked = false;
    self->is_fetched |= !nt_has_one_reference(tensor);
    self->tensor = nt_retain(tensor);
    nt_set_wrapper(tensor, self, NULL);
    return (PyObject *)self;
}

/* This frees both, unless a weak reference has brought the object back into use. */
static void unpark(void *object) {
    ((tensor_object *)object)->is_parked = false;
    Py_DECREF((PyObject *)object);
}

static void take_over(void *object) { run_with_gil(unpark, object); }

static bool is_sole_owner(const tensor_object *self) {
    return self->tensor && !self->is_parked && nt_has_one_reference(self->tensor);
}

static void drop_tensor(tensor_object *self) {
    nt_tensor *tensor = self->tensor;
    if (nt_wrapper(tensor) == self) nt_set_wrapper(tensor, NULL, NULL);
    self->tensor = NULL;
    Py_CLEAR(self->attributes);
    nt_release(tensor);
}

/* False for the usual temporary, such as the base of a view, which a new object can stand for. */
static bool has_identity(tensor_object *self) {
    return self->is_fetched || self->attributes || self->weak_references ||
           Py_TYPE((PyObject *)self) != classes.tensor;
}

static bool would_be_parked(tensor_object *self) {
    return has_identity(self) && nt_wrapper(self->tensor) == self && !is_sole_owner(self);
}

/* Python calls `__del__` only once, when it first lets go of an object. */
static bool defer_finalizer(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    if (!is_tensor(object) || self->finalizer == FINALIZED) return false;
    self->finalizer = would_be_parked(self) ? FINALIZER_OWED : FINALIZED;
    return self->finalizer == FINALIZER_OWED;
}

BINDING(INTERNAL, "_defer_finalizer(object tensor) -> bool",
        "Whether the library still holds it. If so, `__del__` is called again at its real end.",
        defer_finalizer(OBJECT(0)))

/* True if `__del__` has kept the object. */
static bool run_owed_finalizer(PyObject *object) {
    const destructor finalize = (destructor)PyType_GetSlot(Py_TYPE(object), Py_tp_finalize);
    ((tensor_object *)object)->finalizer = FINALIZED;
    Py_SET_REFCNT(object, 1);
    if (finalize) finalize(object);
    Py_SET_REFCNT(object, Py_REFCNT(object) - 1);
    return Py_REFCNT(object) > 0;
}

static void tensor_dealloc(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    if (self->finalizer == FINALIZER_OWED && is_sole_owner(self) && run_owed_finalizer(object))
        return;
    if (would_be_parked(self)) {
        Py_SET_REFCNT(object, 1);
        self->is_parked = true;
        nt_set_wrapper(self->tensor, self, take_over);
        nt_release(self->tensor);
        return;
    }
    PyTypeObject *type = Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    if (self->weak_references) PyObject_ClearWeakRefs(object);
    drop_tensor(self);
    PyObject_GC_Del(object);
    Py_DECREF(type);
}

typedef struct {
    visitproc visit;
    void *argument;
} visitor;

static int visit_context(void *context, void (*release)(void *), void *visiting) {
    const visitor *collector = visiting;
    return release == release_object ? collector->visit(context, collector->argument) : 0;
}

/* While the library holds the tensor too, what hangs on it is reachable whatever Python sees. */
static int tensor_traverse(PyObject *object, visitproc visit, void *arg) {
    tensor_object *self = (tensor_object *)object;
    if (!is_sole_owner(self)) return 0;
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(self->attributes);
    return nt_visit_contexts(self->tensor, visit_context, &(visitor){visit, arg});
}

static int tensor_clear(PyObject *object) {
    tensor_object *self = (tensor_object *)object;
    if (is_sole_owner(self)) drop_tensor(self);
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

static void swap_tensors(PyObject *first, PyObject *second) {
    if (!is_tensor(first) || !is_tensor(second)) {
        nt_fail(NT_ERROR_TYPE, "swap_tensors: pass two tensors");
        return;
    }
    /* A parked object, reached through a weak reference, must own its tensor again. */
    PyObject *a = from_tensor(tensor_of(first)), *b = from_tensor(tensor_of(second));
    if (a && b) {
        nt_tensor *const kept = tensor_of(a);
        nt_set_wrapper(((tensor_object *)a)->tensor = tensor_of(b), a, NULL);
        nt_set_wrapper(((tensor_object *)b)->tensor = kept, b, NULL);
    }
    Py_XDECREF(a);
    Py_XDECREF(b);
}

ACTION(INTERNAL, "_swap_tensors(object first, object second)",
       "Makes each of two objects stand for the other's tensor.",
       swap_tensors(OBJECT(0), OBJECT(1)))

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

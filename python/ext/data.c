/* Python numbers and nested lists, into tensors and back. */
#include "extension.h"

static bool is_integral(nt_dtype dtype) {
    return !nt_dtype_is_float(dtype) && !nt_dtype_is_complex(dtype);
}

static nt_tensor *integer_operand(PyObject *object) {
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return nt_integer(value);
    const uint64_t large = PyLong_AsUnsignedLongLong(object);
    return PyErr_Occurred() ? NULL : nt_unsigned(large);
}

static nt_tensor *complex_operand(PyObject *object) {
    return nt_complex_number(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
}

/* NumPy's scalars count as Python's: they do not widen a tensor. */
static nt_tensor *numpy_operand(PyObject *object) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) != 0) return NULL;
    const int ndim = view.ndim;
    PyBuffer_Release(&view);
    PyObject *item = ndim == 0 ? PyObject_CallMethod(object, "item", NULL) : NULL;
    nt_tensor *operand = item && !is_array(item) ? operand_of(item) : NULL;
    Py_XDECREF(item);
    return operand;
}

nt_tensor *operand_of(PyObject *object) {
    if (PyFloat_CheckExact(object)) return nt_number(PyFloat_AsDouble(object));
    if (PyLong_CheckExact(object)) return integer_operand(object);
    if (is_tensor(object)) return tensor_of(object);
    if (PyBool_Check(object)) return nt_boolean(object == Py_True);
    if (PyLong_Check(object)) return integer_operand(object);
    if (PyFloat_Check(object)) return nt_number(PyFloat_AsDouble(object));
    if (PyComplex_Check(object)) return complex_operand(object);
    return is_array(object) ? numpy_operand(object) : NULL;
}

/* Nested data is walked twice: once for its shape and dtype, and once for its values. */
typedef struct {
    int64_t sizes[NT_MAX_DIMS];
    int ndim;       /* -1 until the first value is met */
    int known;      /* how many of the sizes are */
    nt_dtype dtype; /* first inferred; then the widest of a kind, which `cursor` holds */
    char *cursor;   /* NULL on the first walk */
} data_walk;

static bool meet_size(data_walk *walk, int depth, int64_t size) {
    if (depth >= NT_MAX_DIMS)
        return nt_fail(NT_ERROR_VALUE, "tensor: the data has over %d dimensions", NT_MAX_DIMS);
    if (depth == walk->ndim)
        return nt_fail(NT_ERROR_TYPE, "tensor: expected a number at dim %d, but got a sequence",
                       depth);
    if (depth == walk->known) walk->sizes[walk->known++] = size;
    if (walk->sizes[depth] == size) return true;
    return nt_fail(NT_ERROR_VALUE, "tensor: expected sequence of length %lld at dim %d (got %lld)",
                   (long long)walk->sizes[depth], depth, (long long)size);
}

static bool meet_values(data_walk *walk, int depth, nt_dtype dtype) {
    if (walk->ndim < 0) walk->ndim = depth;
    if (depth != walk->known)
        return nt_fail(NT_ERROR_TYPE, "tensor: expected a sequence at dim %d, but got a number",
                       depth);
    if (!walk->cursor && walk->dtype != dtype)
        walk->dtype = walk->dtype ? nt_promote_types(walk->dtype, dtype) : dtype;
    return !nt_failed();
}

static bool walk_number(data_walk *walk, int depth, PyObject *number, nt_dtype dtype) {
    if (!meet_values(walk, depth, dtype)) return false;
    if (!walk->cursor) return true;
    if (walk->dtype == NT_FLOAT64) {
        *(double *)walk->cursor = PyFloat_AsDouble(number);
    } else if (walk->dtype == NT_INT64) {
        *(int64_t *)walk->cursor = PyLong_AsLongLong(number);
    } else if (walk->dtype == NT_UINT64) {
        *(uint64_t *)walk->cursor = PyLong_AsUnsignedLongLong(number);
    } else {
        ((double *)walk->cursor)[0] = PyComplex_RealAsDouble(number);
        ((double *)walk->cursor)[1] = PyComplex_ImagAsDouble(number);
    }
    walk->cursor += nt_dtype_size(walk->dtype);
    return !PyErr_Occurred();
}

static bool walk_tensor(data_walk *walk, int depth, PyObject *object) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = is_tensor(object) ? tensor_of(object) : tensor_over_array(object, true);
    /* As in PyTorch, a tensor of one element stands for a number. */
    const int ndim = is_tensor(object) && nt_numel(x) == 1 ? 0 : nt_ndim(x);
    bool done = x != NULL;
    for (int i = 0; i < ndim && done; i++) done = meet_size(walk, depth + i, nt_size(x, i));
    done = done && meet_values(walk, depth + ndim, nt_dtype_of(x));
    if (done && walk->cursor) {
        const size_t bytes = (size_t)nt_numel(x) * nt_dtype_size(walk->dtype);
        nt_read(nt_cast(nt_detach(x), walk->dtype), walk->cursor, bytes);
        walk->cursor += bytes;
    }
    nt_scope_end(scope);
    return done && !nt_failed();
}

static bool walk_data(data_walk *walk, int depth, PyObject *data) {
    if (PyFloat_CheckExact(data)) return walk_number(walk, depth, data, nt_default_dtype());
    if (PyLong_Check(data))
        return walk_number(walk, depth, data, PyBool_Check(data) ? NT_BOOL : NT_INT64);
    if (PyComplex_Check(data))
        return walk_number(walk, depth, data, nt_complex_dtype(nt_default_dtype()));
    if (is_tensor(data) || is_array(data)) return walk_tensor(walk, depth, data);
    if (PyFloat_Check(data)) return walk_number(walk, depth, data, nt_default_dtype());
    if (!PySequence_Check(data) || PyUnicode_Check(data))
        return PyErr_Format(PyExc_TypeError, "tensor: could not infer a dtype for %R",
                            Py_TYPE(data));
    const Py_ssize_t count = PySequence_Size(data);
    bool done = count >= 0 && meet_size(walk, depth, count);
    if (count == 0 && walk->ndim < 0) walk->ndim = depth + 1;
    for (Py_ssize_t i = 0; i < count && done; i++) {
        PyObject *item = PySequence_GetItem(data, i);
        done = item && walk_data(walk, depth + 1, item);
        Py_XDECREF(item);
    }
    return done;
}

static nt_dtype widest_like(nt_dtype dtype) {
    if (nt_dtype_is_complex(dtype)) return NT_COMPLEX128;
    return dtype == NT_UINT64 ? dtype : is_integral(dtype) ? NT_INT64 : NT_FLOAT64;
}

/* `wide` is real. */
static bool all_fit(nt_tensor *wide, nt_dtype dtype) {
    const double *values = nt_data(nt_cast(wide, NT_FLOAT64));
    for (int64_t i = 0, count = values ? nt_numel(wide) : 0; i < count; i++)
        if (!nt_check_fits("tensor", values[i], dtype)) return false;
    return true;
}

/* The values on the host, in the widest dtype of their kind. It completes `*dtype`. */
static nt_tensor *read_nested(PyObject *data, nt_dtype *dtype) {
    data_walk walk = {.ndim = -1};
    if (!walk_data(&walk, 0, data)) return NULL;
    if (!walk.dtype) walk.dtype = nt_default_dtype();
    if (!*dtype) *dtype = walk.dtype;
    if (nt_dtype_is_complex(walk.dtype) && !nt_dtype_is_complex(*dtype) && *dtype != NT_BOOL)
        return nt_fail(
            NT_ERROR_TYPE,
            "tensor: got complex data for %s; pass its real part, or use a complex dtype",
            nt_dtype_name(*dtype));
    /* Integers are read as what they become, since that may hold more than int64. */
    const bool holds_more = !is_integral(*dtype) || *dtype == NT_UINT64;
    walk.dtype = widest_like(holds_more && is_integral(walk.dtype) ? *dtype : walk.dtype);
    nt_tensor *wide = nt_empty((nt_ints){walk.sizes, walk.known}, (nt_options){walk.dtype, NT_CPU});
    if (nt_numel(wide) == 0) return wide;
    walk.cursor = nt_data(wide);
    if (!walk.cursor || !walk_data(&walk, 0, data)) return NULL;
    const bool may_wrap = is_integral(*dtype) && *dtype != NT_BOOL && *dtype != walk.dtype;
    return !may_wrap || all_fit(wide, *dtype) ? wide : NULL;
}

static bool is_storage(PyObject *data) {
    const bool is_usual = PyList_Check(data) || PyTuple_Check(data) || !PySequence_Check(data) ||
                          is_array(data) || is_tensor(data);
    return !is_usual && PyObject_HasAttrString(data, "_as_values");
}

nt_tensor *tensor_from_data(PyObject *data, nt_options options) {
    if (is_storage(data)) {
        PyObject *values = PyObject_CallMethod(
            data, "_as_values", "O", options.dtype ? classes.dtypes[options.dtype] : Py_None);
        nt_tensor *copy = values ? tensor_from_data(values, options) : NULL;
        Py_XDECREF(values);
        return copy;
    }
    if (is_tensor(data) || is_gpu_array(data)) {
        nt_tensor *source =
            is_tensor(data) ? nt_detach(tensor_of(data)) : tensor_over_gpu_array(data);
        return nt_copy_(nt_empty_like(source, options, NT_PRESERVE_FORMAT), source, false);
    }
    nt_tensor *source =
        is_array(data) ? tensor_over_array(data, true) : read_nested(data, &options.dtype);
    if (!source) return NULL;
    if (!options.dtype) options.dtype = nt_dtype_of(source);
    return nt_copy_(nt_empty(nt_shape(source), options), source, false);
}

/* `*cursor` points at values of `widest_like(dtype)`. */
static PyObject *build_list(nt_ints shape, nt_dtype dtype, const char **cursor) {
    if (shape.count == 0) {
        const void *value = *cursor;
        *cursor += nt_dtype_size(widest_like(dtype));
        const double *parts = value;
        if (nt_dtype_is_complex(dtype)) return PyComplex_FromDoubles(parts[0], parts[1]);
        if (dtype == NT_UINT64) return PyLong_FromUnsignedLongLong(*(const uint64_t *)value);
        if (dtype == NT_BOOL) return PyBool_FromLong(*(const int64_t *)value != 0);
        return is_integral(dtype) ? PyLong_FromLongLong(*(const int64_t *)value)
                                  : PyFloat_FromDouble(*(const double *)value);
    }
    PyObject *list = PyList_New((Py_ssize_t)shape.items[0]);
    for (Py_ssize_t i = 0; list && i < shape.items[0]; i++) {
        PyObject *item = build_list((nt_ints){shape.items + 1, shape.count - 1}, dtype, cursor);
        if (item) PyList_SetItem(list, i, item);
        else Py_CLEAR(list);
    }
    return list;
}

PyObject *tensor_to_list(nt_tensor *x) {
    const nt_dtype dtype = nt_dtype_of(x);
    const size_t count = (size_t)nt_numel(x), item_bytes = nt_dtype_size(widest_like(dtype));
    char *values = nt_scope_alloc(count + 1, item_bytes);
    nt_tensor *host = nt_to(nt_detach(x), (nt_options){dtype, NT_CPU}, NT_PRESERVE_FORMAT, false);
    nt_read(nt_cast(host, widest_like(dtype)), values, count * item_bytes);
    const char *cursor = values;
    return nt_failed() ? NULL : build_list(nt_shape(host), dtype, &cursor);
}

PyObject *tensor_to_item(nt_tensor *x) {
    if (nt_numel(x) != 1)
        return nt_fail(
            NT_ERROR_RUNTIME,
            "item: a Tensor with %lld elements cannot be converted to Scalar; use tolist()",
            (long long)nt_numel(x));
    const nt_dtype dtype = nt_dtype_of(x);
    if (nt_is_complex(x) || dtype == NT_UINT64)
        return tensor_to_list(nt_view(nt_detach(x), NT_NO_INTS));
    if (nt_dtype_is_float(dtype)) return PyFloat_FromDouble(nt_item(x));
    const int64_t value = nt_item_integer(x);
    return dtype == NT_BOOL ? PyBool_FromLong(value != 0) : PyLong_FromLongLong(value);
}

/* Tensors over other libraries' arrays. NumPy's come by the buffer protocol, with no import. */
#include "bindings.h"

#include <string.h>

bool is_array(PyObject *object) { return PyObject_CheckBuffer(object) && !PyBytes_Check(object); }

static nt_dtype dtype_of_buffer(const Py_buffer *view) {
    static const struct {
        const char *letters;
        nt_dtype by_size[17];
    } formats[] = {
        {"?", {[1] = NT_BOOL}},
        {"bhilqn", {[1] = NT_INT8, [2] = NT_INT16, [4] = NT_INT32, [8] = NT_INT64}},
        {"BHILQN", {[1] = NT_UINT8, [2] = NT_UINT16, [4] = NT_UINT32, [8] = NT_UINT64}},
        {"efd", {[2] = NT_FLOAT16, [4] = NT_FLOAT32, [8] = NT_FLOAT64}},
        {"Z", {[8] = NT_COMPLEX64, [16] = NT_COMPLEX128}},
    };
    const char *format = view->format ? view->format : "B";
    format += strspn(format, PY_LITTLE_ENDIAN ? "@=<" : "@=>!");
    for (int i = 0; i < COUNT_OF(formats) && *format && view->itemsize <= 16; i++)
        if (strchr(formats[i].letters, *format) && formats[i].by_size[view->itemsize])
            return formats[i].by_size[view->itemsize];
    if (strchr("<>!", *format))
        nt_fail(NT_ERROR_VALUE, "from_numpy: the array's byte order is not this machine's; "
                                "convert it with astype() first");
    nt_fail(NT_ERROR_TYPE,
            "from_numpy: can't convert an array of format '%s'; the supported types are float64, "
            "float32, float16, complex128, complex64, int64, int32, int16, int8, uint64, uint32, "
            "uint16, uint8 and bool",
            format);
    return NT_DTYPE_DEFAULT;
}

static void free_view(void *view) {
    PyBuffer_Release(view);
    PyMem_Free(view);
}

static void release_view(void *view) { run_with_gil(free_view, view); }

static Py_buffer *open_view(PyObject *array, int flags) {
    Py_buffer *view = PyMem_Malloc(sizeof *view);
    if (!view) return (void *)PyErr_NoMemory();
    if (PyObject_GetBuffer(array, view, flags) == 0) return view;
    PyMem_Free(view);
    return NULL;
}

static nt_tensor *copy_of_view(Py_buffer *view, nt_ints shape, nt_options options) {
    void *values = nt_scope_alloc((size_t)view->len + 1, 1);
    if (!values || PyBuffer_ToContiguous(values, view, view->len, 'C') != 0) return NULL;
    return nt_from_data(values, shape, options);
}

nt_tensor *tensor_over_array(PyObject *array, bool may_copy) {
    Py_buffer *view = open_view(array, PyBUF_RECORDS_RO);
    if (!view) return NULL;
    const nt_options options = {dtype_of_buffer(view), NT_CPU};
    int64_t sizes[PyBUF_MAX_NDIM], strides[PyBUF_MAX_NDIM];
    const nt_ints shape = {sizes, view->ndim};
    const size_t alignment = nt_dtype_size(nt_real_dtype(options.dtype));
    bool shareable = !nt_failed() && (uintptr_t)view->buf % alignment == 0;
    for (int i = 0; i < view->ndim && !nt_failed(); i++) {
        const Py_ssize_t stride_bytes = view->strides[i];
        const bool usable = stride_bytes >= 0 && stride_bytes % view->itemsize == 0;
        sizes[i] = view->shape[i];
        strides[i] = usable ? stride_bytes / view->itemsize : 1;
        shareable &= usable || sizes[i] <= 1;
    }
    if (shareable)
        return nt_wrap(view->buf, shape, (nt_ints){strides, view->ndim}, options, release_view,
                       view);
    if (!may_copy)
        nt_fail(NT_ERROR_VALUE, "from_numpy: the array has a negative stride or is not aligned, "
                                "which a tensor cannot share; pass array.copy()");
    nt_tensor *copy = nt_failed() ? NULL : copy_of_view(view, shape, options);
    release_view(view);
    return copy;
}

bool is_gpu_array(PyObject *object) {
    const bool is_usual = PyList_Check(object) || PyTuple_Check(object) || PyFloat_Check(object) ||
                          PyLong_Check(object) || is_array(object);
    return !is_usual && PyObject_HasAttrString(object, "__cuda_array_interface__");
}

nt_tensor *tensor_over_gpu_array(PyObject *array) {
    PyObject *module = PyImport_ImportModule("novatorch._core._cuda_array");
    PyObject *result = module ? PyObject_CallMethod(module, "tensor_over", "(O)", array) : NULL;
    nt_tensor *x = result ? nt_detach(tensor_of(result)) : fail_with_exception();
    Py_XDECREF(result);
    Py_XDECREF(module);
    return x;
}

static nt_tensor *wrap_cuda(const argument *arguments) {
    void *address = (void *)(uintptr_t)INT(1); /* NOLINT(performance-no-int-to-ptr) */
    void *stream = (void *)(uintptr_t)INT(5);  /* NOLINT(performance-no-int-to-ptr) */
    const nt_options options = {DTYPE(4), nt_cuda_device_of_address(address)};
    if (stream) nt_cuda_synchronize_handle(options.device, stream);
    return nt_wrap(address, INTS(2), INTS(3), options, release_object, Py_NewRef(OBJECT(0)));
}

BINDING(INTERNAL,
        "_wrap_cuda(object owner, int address, int[] size, int[] stride, dtype dtype, int stream) "
        "-> Tensor",
        "A tensor over the owner's GPU memory, after a wait for the stream unless that is 0.",
        wrap_cuda(arguments))

static nt_tensor *from_numpy(PyObject *array) {
    if (is_array(array)) return tensor_over_array(array, false);
    return (void *)PyErr_Format(PyExc_TypeError, "from_numpy: expected np.ndarray, but got %R",
                                Py_TYPE(array));
}

static nt_tensor *from_buffer(PyObject *buffer, nt_dtype dtype, int64_t count, int64_t offset) {
    Py_buffer *view = open_view(buffer, PyBUF_SIMPLE);
    if (!view) return NULL;
    const int64_t item_bytes = (int64_t)nt_dtype_size(dtype);
    const int64_t left = offset < 0 ? -1 : view->len - offset;
    if (left < 0 || (count < 0 ? left % item_bytes != 0 : count > left / item_bytes)) {
        nt_fail(NT_ERROR_VALUE,
                "frombuffer: a buffer of %zd bytes does not hold count=%lld whole values of %s "
                "after offset=%lld",
                view->len, (long long)count, nt_dtype_name(dtype), (long long)offset);
        release_view(view);
        return NULL;
    }
    const nt_ints shape = NT_SHAPE(count < 0 ? left / item_bytes : count);
    const nt_options options = {dtype, NT_CPU};
    char *data = (char *)view->buf + offset;
    if ((uintptr_t)data % (size_t)item_bytes == 0)
        return nt_wrap(data, shape, NT_NO_INTS, options, release_view, view);
    nt_tensor *copy = nt_from_data(data, shape, options);
    release_view(view);
    return copy;
}

BINDING(FUNCTION, "from_numpy(object ndarray) -> Tensor",
        "A CPU tensor that shares the array's memory and keeps its dtype.", from_numpy(OBJECT(0)))
BINDING(FUNCTION,
        "frombuffer(object buffer, *, dtype dtype, int count=-1, int offset=0, "
        "bool requires_grad=False) -> Tensor",
        "A vector over a buffer's bytes from `offset` on. Bytes that are not aligned are copied.",
        finish_factory(from_buffer(OBJECT(0), DTYPE(1), INT(2), INT(3)), BOOL(4), false))

static PyObject *to_bytes(nt_tensor *x) {
    const size_t bytes = (size_t)nt_numel(x) * nt_dtype_size(nt_dtype_of(x));
    PyObject *result = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    if (result) nt_read(x, PyByteArray_AsString(result), bytes);
    return result;
}

BINDING(INTERNAL, "_to_bytes(Tensor input) -> bytearray", "The values' bytes, in row-major order.",
        to_bytes(TENSOR(0)))

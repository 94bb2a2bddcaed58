/* DLPack: tensors shared with other libraries through capsules. The structs follow its ABI. */
#include "bindings.h"

#include <stdlib.h>

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };
enum { DL_FLOAT8_E4M3FN = 10, DL_FLOAT8_E5M2 = 12 };
enum { DL_MAJOR_VERSION = 1 };

typedef struct {
    void *data;
    int32_t device_type, device_index, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; no strides mean row-major */
    uint64_t offset_bytes;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

static uint8_t code_of(nt_dtype dtype) {
    switch (dtype) {
    case NT_BOOL: return DL_BOOL;
    case NT_BFLOAT16: return DL_BFLOAT;
    case NT_FLOAT8_E4M3FN: return DL_FLOAT8_E4M3FN;
    case NT_FLOAT8_E5M2: return DL_FLOAT8_E5M2;
    case NT_COMPLEX64:
    case NT_COMPLEX128: return DL_COMPLEX;
    default:
        return nt_dtype_is_float(dtype) ? DL_FLOAT : nt_dtype_is_signed(dtype) ? DL_INT : DL_UINT;
    }
}

static int32_t device_type_of(const nt_tensor *x) {
    const nt_device_type type = nt_device_of(x).type;
    if (type == NT_DEVICE_META) nt_fail(NT_ERROR_RUNTIME, "dlpack: a meta tensor has no memory");
    return type == NT_DEVICE_CUDA ? DL_CUDA : DL_CPU;
}

/* Consumers call these on any thread, with or without the GIL. */
static void delete_legacy(dl_legacy *self) {
    nt_release(self->context);
    free(self);
}

static void delete_versioned(dl_versioned *self) {
    nt_release(self->context);
    free(self);
}

static void release_legacy(void *owner) {
    dl_legacy *self = owner;
    if (self->deleter) self->deleter(self);
}

static void release_versioned(void *owner) {
    dl_versioned *self = owner;
    if (self->deleter) self->deleter(self);
}

/* A consumer renames the capsule when it takes over the tensor. */
static void drop_unconsumed(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, legacy_name))
        release_legacy(PyCapsule_GetPointer(capsule, legacy_name));
    else if (PyCapsule_IsValid(capsule, versioned_name))
        release_versioned(PyCapsule_GetPointer(capsule, versioned_name));
}

static PyObject *to_capsule(nt_tensor *source, bool versioned) {
    nt_tensor *x = nt_detach(source); /* its shape and strides cannot change under the consumer */
    const dl_tensor description = {
        .device_type = device_type_of(x),
        .device_index = nt_device_of(x).index,
        .data = nt_data(x),
        .ndim = nt_ndim(x),
        .code = code_of(nt_dtype_of(x)),
        .bits = (uint8_t)(8 * nt_dtype_size(nt_dtype_of(x))),
        .lanes = 1,
        .shape = (int64_t *)nt_shape(x).items,
        .strides = (int64_t *)nt_strides(x).items,
    };
    if (nt_failed()) return NULL;
    void *managed = malloc(versioned ? sizeof(dl_versioned) : sizeof(dl_legacy));
    if (!managed) return PyErr_NoMemory();
    if (versioned)
        *(dl_versioned *)managed =
            (dl_versioned){DL_MAJOR_VERSION, 0, nt_retain(x), delete_versioned, 0, description};
    else *(dl_legacy *)managed = (dl_legacy){description, nt_retain(x), delete_legacy};
    PyObject *capsule =
        PyCapsule_New(managed, versioned ? versioned_name : legacy_name, drop_unconsumed);
    if (!capsule) (versioned ? release_versioned : release_legacy)(managed);
    return capsule;
}

static nt_options options_of(const dl_tensor *source) {
    nt_options options = {NT_DTYPE_DEFAULT, NT_CPU};
    for (nt_dtype dtype = NT_BOOL; dtype < NT_DTYPE_COUNT; dtype++)
        if (code_of(dtype) == source->code && 8 * nt_dtype_size(dtype) == source->bits)
            options.dtype = dtype;
    if (options.dtype == NT_DTYPE_DEFAULT || source->lanes != 1)
        nt_fail(NT_ERROR_TYPE, "from_dlpack: there is no dtype for code %d with %d bits",
                source->code, source->bits);
    if (source->device_type == DL_CUDA) options.device = NT_CUDA(source->device_index);
    else if (source->device_type != DL_CPU && source->device_type != DL_CUDA_HOST)
        nt_fail(NT_ERROR_RUNTIME, "from_dlpack: got device type %d; pass CPU or CUDA memory",
                source->device_type);
    return options;
}

static nt_tensor *from_capsule(PyObject *capsule) {
    const bool versioned = PyCapsule_IsValid(capsule, versioned_name);
    if (!versioned && !PyCapsule_IsValid(capsule, legacy_name))
        return nt_fail(NT_ERROR_RUNTIME,
                       "from_dlpack: got no DLPack capsule, or one that was used already");
    void *managed = PyCapsule_GetPointer(capsule, versioned ? versioned_name : legacy_name);
    if (versioned && ((dl_versioned *)managed)->major != DL_MAJOR_VERSION)
        return nt_fail(NT_ERROR_RUNTIME, "from_dlpack: the capsule is not of DLPack %d",
                       DL_MAJOR_VERSION);
    const dl_tensor *source =
        versioned ? &((dl_versioned *)managed)->tensor : &((dl_legacy *)managed)->tensor;
    PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
    const nt_ints strides = {source->strides, source->strides ? source->ndim : 0};
    void *data = source->data ? (char *)source->data + source->offset_bytes : NULL;
    return nt_wrap(data, (nt_ints){source->shape, source->ndim}, strides, options_of(source),
                   versioned ? release_versioned : release_legacy, managed);
}

BINDING(INTERNAL, "_to_dlpack(Tensor input, bool versioned) -> Any",
        "A capsule that shares the memory.", to_capsule(TENSOR(0), BOOL(1)))
BINDING(INTERNAL, "_from_dlpack(object capsule) -> Tensor", "A tensor that takes over the capsule.",
        from_capsule(OBJECT(0)))
BINDING(INTERNAL, "_dlpack_device(Tensor input) -> tuple[int, int]",
        "DLPack's device type and index.",
        from_ints(NT_INTS(device_type_of(TENSOR(0)), nt_device_of(TENSOR(0)).index)))

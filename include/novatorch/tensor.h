/* Tensors: dtypes, what a tensor tells about itself, making one, and reading its values. */
#ifndef NOVATORCH_TENSOR_H
#define NOVATORCH_TENSOR_H

#include "novatorch/device.h"

#define NT_MAX_DIMS 12

/* New dtypes go last: the numbers are part of the ABI. */
typedef enum {
    NT_DTYPE_DEFAULT, /* "whatever this function gives by itself" */
    NT_BOOL,
    NT_UINT8,
    NT_INT8,
    NT_INT16,
    NT_INT32,
    NT_INT64,
    NT_FLOAT16,
    NT_BFLOAT16,
    NT_FLOAT32,
    NT_FLOAT64,
    NT_COMPLEX64,
    NT_UINT16,
    NT_UINT32,
    /* These two are stored, moved, compared and converted. Scaled matmuls are their only
     * arithmetic. A value beyond the range becomes +-448 in the first and infinity in
     * the second. */
    NT_FLOAT8_E4M3FN,
    NT_FLOAT8_E5M2,
    NT_COMPLEX128,
    /* It is stored, moved and converted, and has the arithmetic that ignores signs: ==, +, -, *,
     * sums and the bitwise ops but for >>. Other ops fail. */
    NT_UINT64,
    NT_DTYPE_COUNT
} nt_dtype;

NT_API const char *nt_dtype_name(nt_dtype dtype); /* PyTorch's, such as "float32" */
NT_API size_t nt_dtype_size(nt_dtype dtype);
NT_API bool nt_dtype_is_float(nt_dtype dtype);
NT_API bool nt_dtype_is_complex(nt_dtype dtype);
NT_API bool nt_dtype_is_signed(nt_dtype dtype);
/* The dtype of a complex number's parts; any other dtype is returned as it is. */
NT_API nt_dtype nt_real_dtype(nt_dtype dtype);
/* The complex dtype that holds a float's values. Integers count as the default float. */
NT_API nt_dtype nt_complex_dtype(nt_dtype dtype);
NT_API nt_dtype nt_promote_types(nt_dtype a, nt_dtype b);
/* False, with an error that names `op`, if the value lies outside the dtype's range. */
NT_API bool nt_check_fits(const char *op, double value, nt_dtype dtype);
NT_API nt_dtype nt_default_dtype(void); /* float32 at first; process-wide */
NT_API void nt_set_default_dtype(nt_dtype dtype);

typedef struct nt_tensor nt_tensor;

/* A borrowed list of tensors. One that a function returns belongs to the current scope. */
typedef struct {
    nt_tensor *const *items;
    int count;
} nt_tensors;

#define NT_LIST(...) NT_LIST_OF(nt_tensors, nt_tensor *, __VA_ARGS__)
#define NT_NO_TENSORS ((nt_tensors){NULL, 0})

/* nt_scope_end_keeping for a list, whose items may be NULL. Empty after an error. */
NT_API nt_tensors nt_scope_end_keeping_all(nt_scope scope, nt_tensors tensors);

typedef struct {
    nt_dtype dtype;
    nt_device device;
} nt_options;

#define NT_DEFAULTS ((nt_options){NT_DTYPE_DEFAULT, {NT_DEVICE_DEFAULT, 0}})
NT_API nt_options nt_options_of(const nt_tensor *x);

typedef enum {
    NT_PRESERVE_FORMAT,
    NT_CONTIGUOUS_FORMAT,
    NT_CHANNELS_LAST /* dimension 1 varies fastest; for 4-d and 5-d tensors */
} nt_memory_format;

typedef enum {
    NT_APART,
    NT_COINCIDES,   /* each element of one lies exactly on that of the other */
    NT_OVERLAPS,    /* they have some memory in common, but do not coincide */
    NT_MAY_OVERLAP, /* their ranges of memory meet, but one has gaps or repeated elements */
} nt_overlap;

/* How the memory of two tensors is related. NULL is apart from everything. */
NT_API nt_overlap nt_overlap_of(const nt_tensor *a, const nt_tensor *b);

/* These never fail on NULL: they return zero. Dimensions may count from the end. */
NT_API int nt_ndim(const nt_tensor *x);
NT_API int64_t nt_size(const nt_tensor *x, int64_t dim);
NT_API int64_t nt_stride(const nt_tensor *x, int64_t dim); /* in elements */
NT_API nt_ints nt_shape(const nt_tensor *x);               /* borrowed */
NT_API nt_ints nt_strides(const nt_tensor *x);             /* borrowed */
NT_API int64_t nt_numel(const nt_tensor *x);
NT_API int64_t nt_storage_offset(const nt_tensor *x); /* in elements */
NT_API size_t nt_storage_bytes(const nt_tensor *x);
/* Equal for tensors that share a storage, for as long as one of them lives. */
NT_API uintptr_t nt_storage_id(const nt_tensor *x);
NT_API bool nt_same_storage(const nt_tensor *a, const nt_tensor *b);
NT_API nt_dtype nt_dtype_of(const nt_tensor *x);
NT_API bool nt_is_complex(const nt_tensor *x);
NT_API nt_device nt_device_of(const nt_tensor *x);
NT_API bool nt_is_contiguous(const nt_tensor *x, nt_memory_format format);
NT_API bool nt_is_pinned(const nt_tensor *x);
NT_API bool nt_same_shape(const nt_tensor *a, const nt_tensor *b);
NT_API nt_label nt_shape_text(const nt_tensor *x); /* "[2, 3]" */
/* The dtype of an op on these operands, by PyTorch's rules for 0-d tensors and numbers. */
NT_API nt_dtype nt_result_type(nt_tensors operands);

/* False, with an error that names `op`, if one of the tensors is NULL. Also false after
 * an error. */
#define nt_inputs_ok(op, ...) nt_all_present(op, NT_LIST(__VA_ARGS__))
NT_API bool nt_all_present(const char *op, nt_tensors tensors);

/* A number as an operand: it goes with tensors on any device and does not widen their dtype. */
NT_API nt_tensor *nt_number(double value);
NT_API nt_tensor *nt_integer(int64_t value);
NT_API nt_tensor *nt_unsigned(uint64_t value);
NT_API nt_tensor *nt_boolean(bool value);
NT_API nt_tensor *nt_complex_number(double real, double imaginary);

NT_API nt_tensor *nt_empty(nt_ints shape, nt_options options);
NT_API nt_tensor *nt_empty_strided(nt_ints shape, nt_ints strides, nt_options options);
/* Defaults in `options` stand for x's dtype and device. */
NT_API nt_tensor *nt_empty_like(const nt_tensor *x, nt_options options, nt_memory_format format);
/* Page-locked host memory, which GPU copies can use without waiting. It needs a GPU. */
NT_API nt_tensor *nt_empty_pinned(nt_ints shape, nt_dtype dtype);
NT_API nt_tensor *nt_zeros(nt_ints shape, nt_options options);
NT_API nt_tensor *nt_ones(nt_ints shape, nt_options options);
/* `value` has one element; by default the result is bool, int64 or the default float, as it is. */
NT_API nt_tensor *nt_full(nt_ints shape, nt_tensor *value, nt_options options);
NT_API nt_tensor *nt_zeros_like(const nt_tensor *x);
NT_API nt_tensor *nt_ones_like(const nt_tensor *x);
/* start, start + step, ... short of end. The default dtype is int64. */
NT_API nt_tensor *nt_arange(int64_t start, int64_t end, int64_t step, nt_options options);
NT_API nt_tensor *nt_arange_float(double start, double end, double step, nt_options options);
NT_API nt_tensor *nt_linspace(double start, double end, int64_t steps, nt_options options);
NT_API nt_tensor *nt_eye(int64_t rows, int64_t columns, nt_options options);

/* Copies row-major host values of `options.dtype` into a new tensor. */
NT_API nt_tensor *nt_from_data(const void *values, nt_ints shape, nt_options options);
/* A tensor over the caller's memory. `strides` are in elements, not negative; none means row-major.
 * `release(owner)`, if given, runs on any thread once the memory is unused, or at once
 * on failure. */
NT_API nt_tensor *nt_wrap(void *data, nt_ints shape, nt_ints strides, nt_options options,
                          void (*release)(void *owner), void *owner);

/* The address of the first element, on x's device. The caller may write through it at any time,
 * so casts of this memory are no longer cached. */
NT_API void *nt_data(nt_tensor *x);
/* Copies x to the host as row-major values of its dtype. `bytes` must be exactly their size. */
NT_API void nt_read(nt_tensor *x, void *values, size_t bytes);
/* The value of a tensor of one element. These wait for the device. */
NT_API double nt_item(nt_tensor *x);
NT_API int64_t nt_item_integer(nt_tensor *x);

/* From now on, an op that would write to x's memory fails with the message `why`, which must last.
 * It is for a computed copy that its user could take for the original. NULL undoes it, as does
 * giving the memory to another tensor with nt_set_data. */
NT_API void nt_make_read_only(nt_tensor *x, const char *why);
/* The same, for memory that must stay equal to a copy elsewhere. Only a call with NULL undoes a
 * call with a message, and nt_set_data may give x other memory. */
NT_API void nt_seal(nt_tensor *x, const char *why);

/* Tells the allocator that `stream` uses x too, so that its memory is not reused too early. */
NT_API void nt_record_stream(nt_tensor *x, nt_stream *stream);

/* Gives x another shape, dense from where it starts. Its storage grows if it must, with unset
 * values, and other views of that stay views. The same shape changes nothing. Returns x. */
NT_API nt_tensor *nt_resize_(nt_tensor *x, nt_ints shape);
/* Copies x's storage into the memory of `target`, which x and all its views use from then on.
 * `target` has at least as many bytes and no views, and is left empty. */
NT_API void nt_move_storage(nt_tensor *x, nt_tensor *target);

/* The object that stands for x in another language. If `take_over` is given, x does not die with
 * its last reference: that function gets the wrapper and a new reference, once, on any thread. */
NT_API void *nt_wrapper(const nt_tensor *x);
NT_API void nt_set_wrapper(nt_tensor *x, void *wrapper, void (*take_over)(void *wrapper));

#endif

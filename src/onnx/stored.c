#include "onnx/stored.h"

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/platform.h"
#include "tensor/layout.h"

/* The fields of TensorProto, and of its pairs of strings. */
enum {
    DIMS = 1,
    DATA_TYPE = 2,
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    INT64_DATA = 7,
    RAW_DATA = 9,
    DOUBLE_DATA = 10,
    UINT64_DATA = 11,
    EXTERNAL_DATA = 13,
    DATA_LOCATION = 14
};
enum { KEY = 1, VALUE = 2 };
/* Tensors may share external data, but a small file must not make us copy it without end. */
enum { MOST_READS_OF_A_FILE = 8 };

/* By ONNX's number, with PyTorch's name where it has the dtype. */
static const struct {
    const char *name;
    int field; /* that has the values, unless they are raw */
} types[] = {{"undefined", 0},
             {"float32", FLOAT_DATA},
             {"uint8", INT32_DATA},
             {"int8", INT32_DATA},
             {"uint16", INT32_DATA},
             {"int16", INT32_DATA},
             {"int32", INT32_DATA},
             {"int64", INT64_DATA},
             {"string", 0},
             {"bool", INT32_DATA},
             {"float16", INT32_DATA},
             {"float64", DOUBLE_DATA},
             {"uint32", UINT64_DATA},
             {"uint64", UINT64_DATA},
             {"complex64", FLOAT_DATA},
             {"complex128", DOUBLE_DATA},
             {"bfloat16", INT32_DATA},
             {"float8_e4m3fn", INT32_DATA},
             {"float8_e4m3fnuz", 0},
             {"float8_e5m2", INT32_DATA},
             {"float8_e5m2fnuz", 0},
             {"uint4", 0},
             {"int4", 0},
             {"float4_e2m1", 0},
             {"float8_e8m0", 0},
             {"uint2", 0},
             {"int2", 0}};

nt_dtype nt_onnx_dtype(int64_t code) {
    const bool is_listed = code >= 0 && code < NT_COUNT_OF(types);
    for (int dtype = NT_BOOL; is_listed && types[code].field && dtype < NT_DTYPE_COUNT; dtype++)
        if (strcmp(nt_dtype_name((nt_dtype)dtype), types[code].name) == 0) return (nt_dtype)dtype;
    nt_fail(NT_ERROR_UNSUPPORTED, "novatorch lacks ONNX's dtype %lld (%s)", (long long)code,
            is_listed ? types[code].name : "unknown");
    return NT_DTYPE_DEFAULT;
}

typedef struct {
    nt_object object;
    void *memory;
    size_t bytes;
} mapping;

static void unmap(void *object) {
    mapping *file = object;
    if (file->memory) nt_unmap_file(file->memory, file->bytes);
    free(file);
}

nt_span nt_onnx_map_file(const char *path) {
    mapping *file = nt_scope_adopt(nt_object_new(sizeof *file, unmap));
    if (file) file->memory = nt_map_file(path, &file->bytes);
    return file && file->memory ? (nt_span){file->memory, file->bytes} : (nt_span){0};
}

/* With its last separator. */
static int folder_length(const char *path) {
    int length = (int)strlen(path);
    while (length > 0 && !nt_is_path_separator(path[length - 1])) length--;
    return length;
}

static bool lies_under(const char *path, const char *folder, int length) {
    while (length > 0 && nt_is_path_separator(folder[length - 1])) length--;
    return strncmp(path, folder, (size_t)length) == 0 && nt_is_path_separator(path[length]);
}

/* Links are followed. A model hub's cache links both files into one other folder, so the folder
 * that the model's own file really lies in counts too. */
static bool find_beside(const char *model, nt_span location, char real[NT_PATH_BYTES]) {
    char path[NT_PATH_BYTES], folder[NT_PATH_BYTES];
    const int length = folder_length(model);
    if (!location.bytes || location.bytes + (size_t)length + 2 > sizeof path ||
        memchr(location.at, 0, location.bytes))
        return nt_fail(NT_ERROR_FORMAT, "the location of its external data is no path");
    if (!nt_is_path_separator((char)location.at[0])) {
        snprintf(path, sizeof path, "%.*s%.*s", length, model, (int)location.bytes,
                 (const char *)location.at);
        if (!nt_follow_links(path, real))
            return nt_fail(NT_ERROR_IO,
                           "cannot find its external data, %s; keep that file with the model",
                           path);
        snprintf(path, sizeof path, "%.*s.", length, model);
        if ((nt_follow_links(path, folder) && lies_under(real, folder, (int)strlen(folder))) ||
            (nt_follow_links(model, folder) && lies_under(real, folder, folder_length(folder))))
            return true;
    }
    return nt_fail(NT_ERROR_FORMAT, "its external data, '%.*s', lies outside the model's folder",
                   NT_SPAN_TEXT(location));
}

static size_t whole_number(nt_span digits) {
    size_t number = 0;
    for (size_t i = 0; i < digits.bytes; i++) {
        if (digits.at[i] < '0' || digits.at[i] > '9' || number > SIZE_MAX / 20)
            return (size_t)nt_fail(NT_ERROR_FORMAT,
                                   "'%.*s' is no offset or length of external data",
                                   NT_SPAN_TEXT(digits));
        number = number * 10 + (size_t)(digits.at[i] - '0');
    }
    return number;
}

typedef struct {
    nt_span contents;
    uint64_t bytes_read;
} data_file;

static nt_span external_values(nt_span proto, size_t bytes, nt_onnx_files *files) {
    nt_span location = {0};
    size_t offset = 0;
    NT_WIRE_EACH(pair, proto, EXTERNAL_DATA) {
        const nt_span key = nt_wire_span(pair.span, KEY), value = nt_wire_span(pair.span, VALUE);
        if (nt_span_is(key, "location")) location = value;
        if (nt_span_is(key, "offset")) offset = whole_number(value);
        if (nt_span_is(key, "length")) bytes = whole_number(value);
    }
    if (!files->model_path)
        nt_fail(NT_ERROR_VALUE, "it has external data, so load the model from its file");
    char path[NT_PATH_BYTES];
    if (!files->model_path || nt_failed() || !find_beside(files->model_path, location, path) ||
        !bytes)
        return (nt_span){0};
    data_file *file = nt_map_get(&files->mapped, path, strlen(path));
    if (!file) {
        file = nt_scope_alloc(1, sizeof *file);
        if (!file || !nt_map_put(&files->mapped, path, strlen(path), file)) return (nt_span){0};
        /* A pipe has no size, and opening it would wait. */
        if (nt_file_status_of(path).bytes > 0) file->contents = nt_onnx_map_file(path);
    }
    file->bytes_read += bytes;
    if (offset > file->contents.bytes || bytes > file->contents.bytes - offset)
        nt_fail(NT_ERROR_FORMAT,
                "%s is cut short: it has %zu bytes, and %zu are needed from %zu on", path,
                file->contents.bytes, bytes, offset);
    else if (file->bytes_read / MOST_READS_OF_A_FILE > file->contents.bytes)
        nt_fail(NT_ERROR_FORMAT, "the tensors in %s overlap more than %d times over", path,
                MOST_READS_OF_A_FILE);
    return nt_failed() ? (nt_span){0} : (nt_span){file->contents.at + offset, bytes};
}

static nt_span listed_values(nt_span proto, int field, size_t item_bytes) {
    nt_wire_type type = NT_WIRE_VARINT;
    if (field == FLOAT_DATA || field == DOUBLE_DATA) {
        type = field == FLOAT_DATA ? NT_WIRE_32_BITS : NT_WIRE_64_BITS;
        item_bytes = field == FLOAT_DATA ? sizeof(float) : sizeof(double); /* two to a complex */
    }
    const size_t count = nt_wire_numbers(proto, field, type, NULL, 0);
    uint8_t *values = nt_scope_alloc(count, item_bytes);
    if (values) nt_wire_numbers(proto, field, type, values, item_bytes);
    return (nt_span){values, count * item_bytes};
}

const nt_onnx_stored *nt_onnx_read_tensor(nt_span proto, nt_onnx_files *files) {
    const int64_t code = nt_wire_integer(proto, DATA_TYPE);
    const nt_dtype dtype = nt_onnx_dtype(code);
    const size_t ndim = nt_wire_numbers(proto, DIMS, NT_WIRE_VARINT, NULL, 0);
    if (ndim > NT_MAX_DIMS)
        nt_fail(NT_ERROR_FORMAT, "it has %zu dimensions, and the limit is %d", ndim, NT_MAX_DIMS);
    if (nt_failed()) return NULL;
    nt_onnx_stored *stored = nt_scope_alloc(1, sizeof *stored + ndim * sizeof(int64_t));
    if (!stored) return NULL;
    nt_wire_numbers(proto, DIMS, NT_WIRE_VARINT, stored + 1, sizeof(int64_t));
    *stored = (nt_onnx_stored){
        dtype, {(const int64_t *)(stored + 1), (int)ndim}, nt_wire_span(proto, RAW_DATA)};
    int64_t bytes = (int64_t)nt_dtype_size(dtype);
    for (size_t i = 0; i < ndim; i++)
        if (stored->shape.items[i] < 0 ||
            !nt_multiply_checked(bytes, stored->shape.items[i], &bytes))
            return nt_fail(NT_ERROR_FORMAT, "its shape, %s, is impossible",
                           nt_ints_text(stored->shape).str);
    if (nt_wire_integer(proto, DATA_LOCATION) != 0)
        stored->data = external_values(proto, (size_t)bytes, files);
    else if (!stored->data.bytes)
        stored->data = listed_values(proto, types[code].field, nt_dtype_size(dtype));
    if (stored->data.bytes != (size_t)bytes)
        nt_fail(NT_ERROR_FORMAT, "it has %zu bytes of values, and %s of %s takes %lld",
                stored->data.bytes, nt_ints_text(stored->shape).str, nt_dtype_name(dtype),
                (long long)bytes);
    return nt_failed() ? NULL : stored;
}

nt_tensor *nt_onnx_tensor(const nt_onnx_stored *stored, nt_device device) {
    const nt_scope scope = nt_scope_begin();
    /* Any byte but 0 is true, and ours must be 1. */
    const nt_dtype dtype = stored->dtype == NT_BOOL ? NT_UINT8 : stored->dtype;
    nt_tensor *x = nt_empty(stored->shape, (nt_options){dtype, device});
    if (stored->data.bytes > 0) {
        nt_tensor *bytes = nt_wrap((void *)stored->data.at, NT_SHAPE((int64_t)stored->data.bytes),
                                   NT_NO_INTS, (nt_options){NT_UINT8, NT_CPU}, NULL, NULL);
        nt_copy_(nt_view_dtype(nt_view(x, NT_SHAPE(-1)), NT_UINT8), bytes, false);
    }
    return nt_scope_end_keeping(scope, nt_cast(x, stored->dtype));
}

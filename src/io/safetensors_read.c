#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/files.h"
#include "base/json.h"
#include "base/object.h"
#include "io/safetensors.h"
#include "novatorch/autograd.h"
#include "novatorch/shape.h"

typedef struct {
    nt_stored_tensor stored; /* its shape has no items until the entries have stopped moving */
    int64_t sizes[NT_MAX_DIMS];
    int64_t begin, end; /* in bytes after the header */
} entry;

struct nt_safetensors {
    nt_object object;
    char *path;
    char *memory;
    size_t bytes, data_offset;
    nt_json_document header;
    entry *entries;
    int count;
    const char **metadata; /* the keys, then the values */
    int metadata_count;
};

static void destroy(void *object) {
    nt_safetensors *file = object;
    if (file->memory) nt_unmap_file(file->memory, file->bytes);
    nt_json_free(&file->header);
    free(file->entries);
    free((void *)file->metadata);
    free(file->path);
    free(file);
}

static bool starts_with(const nt_safetensors *file, const char *prefix) {
    return file->bytes >= strlen(prefix) && memcmp(file->memory, prefix, strlen(prefix)) == 0;
}

/* Why a file does not start with the length of a header that it holds. */
static const char *likely_cause(const nt_safetensors *file) {
    if (file->bytes == 0) return "it is empty";
    if (starts_with(file, "PK\x03\x04") || starts_with(file, "\x80\x02"))
        return "it looks like a PyTorch checkpoint, which novatorch.load reads";
    if (starts_with(file, "version https://git-lfs"))
        return "it is a Git LFS pointer; run `git lfs pull`";
    if (starts_with(file, "<!") || starts_with(file, "<html"))
        return "it is a web page; download the file itself";
    return "it is cut short or of another kind, or its header is over 100 MB";
}

static bool parse_header(nt_safetensors *file) {
    uint64_t length = 0;
    const bool has_length = file->bytes >= NT_SAFETENSORS_LENGTH_BYTES;
    for (int i = 0; has_length && i < NT_SAFETENSORS_LENGTH_BYTES; i++)
        length |= (uint64_t)(unsigned char)file->memory[i] << 8 * i;
    if (!has_length || length > NT_JSON_MAX_BYTES ||
        length > file->bytes - NT_SAFETENSORS_LENGTH_BYTES)
        return nt_fail(NT_ERROR_FORMAT, "%s is not a safetensors file: %s", file->path,
                       likely_cause(file));
    file->data_offset = NT_SAFETENSORS_LENGTH_BYTES + (size_t)length;
    file->header =
        nt_json_parse(file->memory + NT_SAFETENSORS_LENGTH_BYTES, (size_t)length, file->path);
    return nt_json_is(file->header.root, NT_JSON_OBJECT) ||
           nt_fail(NT_ERROR_FORMAT, "%s is damaged: its header is not a JSON object", file->path);
}

static bool damaged(const nt_safetensors *file, const char *name, const char *problem) {
    return nt_fail(NT_ERROR_FORMAT, "%s is damaged: '%.200s' %s", file->path, name, problem);
}

static bool read_metadata(nt_safetensors *file, const nt_json *pairs) {
    if (pairs->kind == NT_JSON_NULL) return true;
    if (file->metadata) return damaged(file, pairs->key, "appears twice");
    if (pairs->kind != NT_JSON_OBJECT) return damaged(file, pairs->key, "is not an object");
    file->metadata = nt_allocate(2 * (size_t)pairs->count + 1, sizeof *file->metadata);
    if (!file->metadata) return false;
    NT_JSON_EACH(pair, pairs) {
        if (pair->kind != NT_JSON_STRING)
            return damaged(file, pair->key, "in its metadata is not a string");
        file->metadata[pairs->count + file->metadata_count] = pair->string;
        file->metadata[file->metadata_count++] = pair->key;
    }
    return true;
}

/* The number of items of an array of at most `capacity` sizes, and -1 for anything else. */
static int read_sizes(const nt_json *array, int64_t *sizes, int capacity) {
    if (!nt_json_is(array, NT_JSON_ARRAY) || array->count > capacity) return -1;
    NT_JSON_EACH(item, array) {
        if (item->kind != NT_JSON_INTEGER || item->integer < 0) return -1;
        *sizes++ = item->integer;
    }
    return array->count;
}

static nt_dtype dtype_from(const char *code) {
    for (int i = 0; i < NT_COUNT_OF(nt_safetensors_dtypes); i++)
        if (strcmp(nt_safetensors_dtypes[i].code, code) == 0) return nt_safetensors_dtypes[i].dtype;
    return NT_DTYPE_DEFAULT;
}

static bool fills_its_bytes(const entry *item) {
    if (item->stored.dtype == NT_DTYPE_DEFAULT) return true; /* it will never be read */
    int64_t bytes = (int64_t)nt_dtype_size(item->stored.dtype);
    for (int dim = 0; dim < item->stored.shape.count; dim++)
        if (!nt_multiply_checked(bytes, item->sizes[dim], &bytes)) return false;
    return bytes == item->end - item->begin;
}

static bool read_entry(nt_safetensors *file, const nt_json *member) {
    entry *item = &file->entries[file->count++];
    const nt_json *code = nt_json_member(member, "dtype");
    const int ndim = read_sizes(nt_json_member(member, "shape"), item->sizes, NT_MAX_DIMS);
    int64_t offsets[2];
    if (!nt_json_is(code, NT_JSON_STRING)) return damaged(file, member->key, "has no dtype");
    if (ndim < 0) return damaged(file, member->key, "has no valid shape, or too many dimensions");
    if (read_sizes(nt_json_member(member, "data_offsets"), offsets, 2) != 2 ||
        offsets[1] < offsets[0])
        return damaged(file, member->key, "has no valid data_offsets");
    item->stored =
        (nt_stored_tensor){member->key, dtype_from(code->string), code->string, {NULL, ndim}};
    item->begin = offsets[0];
    item->end = offsets[1];
    return fills_its_bytes(item) ||
           damaged(file, member->key, "has a shape that does not match its data_offsets");
}

static int by_position(const void *first, const void *second) {
    const entry *a = first, *b = second;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const entry *)a)->stored.name, ((const entry *)b)->stored.name);
}

static bool entries_cover_the_data(nt_safetensors *file) {
    qsort(file->entries, (size_t)file->count, sizeof *file->entries, by_position);
    int64_t end = 0;
    for (int i = 0; i < file->count; end = file->entries[i++].end)
        if (file->entries[i].begin != end)
            return damaged(file, file->entries[i].stored.name,
                           "overlaps a tensor or follows a gap");
    const size_t present = file->bytes - file->data_offset;
    return (uint64_t)end == present ||
           nt_fail(NT_ERROR_FORMAT,
                   "%s is %s: its header describes %" PRId64 " bytes of values, and it holds %zu",
                   file->path, (uint64_t)end > present ? "cut short" : "damaged", end, present);
}

static bool index_by_name(nt_safetensors *file) {
    qsort(file->entries, (size_t)file->count, sizeof *file->entries, by_name);
    for (int i = 0; i < file->count; i++) {
        entry *item = &file->entries[i];
        item->stored.shape.items = item->sizes;
        if (i > 0 && by_name(item - 1, item) == 0)
            return damaged(file, item->stored.name, "appears twice");
    }
    return true;
}

static bool read_header(nt_safetensors *file) {
    if (!parse_header(file)) return false;
    file->entries = nt_allocate((size_t)file->header.root->count + 1, sizeof *file->entries);
    if (!file->entries) return false;
    NT_JSON_EACH(member, file->header.root) {
        const bool is_metadata = strcmp(member->key, NT_SAFETENSORS_METADATA_KEY) == 0;
        if (!(is_metadata ? read_metadata(file, member) : read_entry(file, member))) return false;
    }
    return entries_cover_the_data(file) && index_by_name(file);
}

nt_safetensors *nt_safetensors_open(const char *path) {
    nt_safetensors *file = nt_failed() ? NULL : nt_object_new(sizeof *file, destroy);
    if (!file) return NULL;
    file->path = nt_copy_string(path);
    file->memory = nt_map_file(path, &file->bytes);
    if (!nt_failed() && read_header(file)) return nt_scope_adopt(file);
    nt_release(file);
    return NULL;
}

nt_metadata nt_safetensors_metadata(const nt_safetensors *file) {
    if (!file || !file->metadata) return NT_NO_METADATA;
    const int count = file->metadata_count;
    return (nt_metadata){file->metadata, file->metadata + count, count};
}

int nt_safetensors_count(const nt_safetensors *file) { return file ? file->count : 0; }

const nt_stored_tensor *nt_safetensors_at(const nt_safetensors *file, int index) {
    return index >= 0 && index < nt_safetensors_count(file) ? &file->entries[index].stored : NULL;
}

static const entry *entry_named(const nt_safetensors *file, const char *name) {
    const entry wanted = {.stored.name = name};
    return bsearch(&wanted, file->entries, (size_t)file->count, sizeof wanted, by_name);
}

const nt_stored_tensor *nt_safetensors_find(const nt_safetensors *file, const char *name) {
    const entry *item = file ? entry_named(file, name) : NULL;
    return item ? &item->stored : NULL;
}

static const entry *readable_entry(const nt_safetensors *file, const char *name) {
    if (!file || nt_failed()) return nt_fail(NT_ERROR_VALUE, "safetensors_read: the file is NULL");
    const entry *item = entry_named(file, name);
    if (!item) return nt_fail(NT_ERROR_VALUE, "%s has no tensor named '%s'", file->path, name);
    if (item->stored.dtype == NT_DTYPE_DEFAULT)
        return nt_fail(NT_ERROR_UNSUPPORTED, "%s: '%s' has the dtype %.20s, which novatorch lacks",
                       file->path, name, item->stored.dtype_code);
    return item;
}

/* Older writers do not pad the header. Their values are copied into the current scope. */
static const void *aligned_values(const nt_safetensors *file, const entry *item) {
    const char *values = file->memory + file->data_offset + item->begin;
    if ((uintptr_t)values % nt_dtype_size(item->stored.dtype) == 0) return values;
    const size_t bytes = (size_t)(item->end - item->begin);
    void *copy = nt_scope_alloc(bytes + 1, 1);
    return copy ? memcpy(copy, values, bytes) : NULL;
}

nt_tensor *nt_safetensors_read(const nt_safetensors *file, const char *name, nt_device device) {
    const entry *item = readable_entry(file, name);
    if (!item) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_options options = {item->stored.dtype, device};
    return nt_scope_end_keeping(
        scope, nt_from_data(aligned_values(file, item), item->stored.shape, options));
}

static void check_fit(const nt_safetensors *file, const char *name, const nt_tensor *target) {
    const entry *item = readable_entry(file, name);
    if (!item) return;
    const nt_tensor *stored =
        nt_empty(item->stored.shape, (nt_options){.device = {NT_DEVICE_META, 0}});
    if (!nt_same_shape(stored, target))
        nt_fail(NT_ERROR_SHAPE,
                "load_into: '%s' is %s in %s and %s here; use the sizes it was saved with", name,
                nt_shape_text(stored).str, file->path, nt_shape_text(target).str);
}

void nt_load_into(const char *path, nt_named_tensors tensors) {
    if (!nt_all_present("load_into", (nt_tensors){tensors.items, tensors.count})) return;
    const nt_scope scope = nt_scope_begin();
    const nt_safetensors *file = nt_safetensors_open(path);
    for (int i = 0; i < tensors.count; i++) check_fit(file, tensors.names[i], tensors.items[i]);
    for (int i = 0; i < tensors.count; i++) {
        const nt_scope copy = nt_scope_begin();
        nt_copy_(nt_detach(tensors.items[i]), nt_safetensors_read(file, tensors.names[i], NT_CPU),
                 false);
        nt_scope_end(copy);
    }
    nt_scope_end(scope);
}

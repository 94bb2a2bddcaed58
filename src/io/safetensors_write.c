#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/files.h"
#include "base/json.h"
#include "base/object.h"
#include "io/safetensors.h"

#define DATA_ALIGNMENT 8

typedef struct {
    const char *name;
    nt_tensor *tensor;
    int dtype_place; /* in nt_safetensors_dtypes */
    size_t bytes;
} entry;

static int by_name(const void *a, const void *b) {
    return strcmp(((const entry *)a)->name, ((const entry *)b)->name);
}

static int by_dtype_and_name(const void *a, const void *b) {
    const int order = ((const entry *)a)->dtype_place - ((const entry *)b)->dtype_place;
    return order ? order : by_name(a, b);
}

static entry entry_for(const char *name, nt_tensor *tensor) {
    const nt_dtype dtype = nt_dtype_of(tensor);
    if (strcmp(name, NT_SAFETENSORS_METADATA_KEY) == 0)
        nt_fail(NT_ERROR_VALUE, "save: the format reserves the name '%s'; choose another", name);
    for (int i = 0; i < NT_COUNT_OF(nt_safetensors_dtypes); i++)
        if (nt_safetensors_dtypes[i].dtype == dtype)
            return (entry){name, tensor, i, (size_t)nt_numel(tensor) * nt_dtype_size(dtype)};
    nt_fail(NT_ERROR_DTYPE, "save: '%s' is %s, which safetensors cannot hold; convert it first",
            name, nt_dtype_name(dtype));
    return (entry){.name = name};
}

static entry *entries_in_file_order(nt_named_tensors tensors) {
    entry *entries = nt_scope_alloc((size_t)tensors.count + 1, sizeof *entries);
    if (!entries) return NULL;
    for (int i = 0; i < tensors.count; i++)
        entries[i] = entry_for(tensors.names[i], tensors.items[i]);
    qsort(entries, (size_t)tensors.count, sizeof *entries, by_name);
    for (int i = 1; i < tensors.count; i++)
        if (by_name(&entries[i - 1], &entries[i]) == 0)
            nt_fail(NT_ERROR_VALUE, "save: two tensors are named '%s'", entries[i].name);
    qsort(entries, (size_t)tensors.count, sizeof *entries, by_dtype_and_name);
    return nt_failed() ? NULL : entries;
}

static void add_key(nt_text *header, const char *key) {
    if (header->length && header->str[header->length - 1] != '{') nt_text_add(header, ",", 1);
    nt_json_add_string(header, key);
    nt_text_add(header, ":", 1);
}

static void add_metadata(nt_text *header, nt_metadata metadata) {
    add_key(header, NT_SAFETENSORS_METADATA_KEY);
    nt_text_add(header, "{", 1);
    for (int i = 0; i < metadata.count; i++) {
        add_key(header, metadata.keys[i]);
        nt_json_add_string(header, metadata.values[i]);
    }
    nt_text_add(header, "}", 1);
}

static void add_entry(nt_text *header, const entry *item, size_t offset) {
    add_key(header, item->name);
    nt_text_printf(header, "{\"dtype\":\"%s\",\"shape\":[",
                   nt_safetensors_dtypes[item->dtype_place].code);
    for (int dim = 0; dim < nt_ndim(item->tensor); dim++)
        nt_text_printf(header, "%s%" PRId64, dim ? "," : "", nt_size(item->tensor, dim));
    nt_text_printf(header, "],\"data_offsets\":[%zu,%zu]}", offset, offset + item->bytes);
}

static void put_header(nt_writer *writer, const entry *entries, int count, nt_metadata metadata) {
    nt_text header = {0};
    nt_text_add(&header, "{", 1);
    if (metadata.count) add_metadata(&header, metadata);
    size_t offset = 0;
    for (int i = 0; i < count; offset += entries[i++].bytes)
        add_entry(&header, &entries[i], offset);
    nt_text_add(&header, "}", 1);
    while (header.length % DATA_ALIGNMENT && !nt_failed()) nt_text_add(&header, " ", 1);
    if (header.length > NT_JSON_MAX_BYTES)
        nt_fail(NT_ERROR_VALUE, "save: names and metadata take %zu bytes, and readers accept %d",
                header.length, NT_JSON_MAX_BYTES);

    unsigned char length[NT_SAFETENSORS_LENGTH_BYTES];
    for (size_t i = 0; i < sizeof length; i++)
        length[i] = (unsigned char)((uint64_t)header.length >> 8 * i);
    nt_writer_put(writer, length, sizeof length);
    nt_writer_put(writer, header.str, header.length);
    nt_text_free(&header);
}

static void put_values(nt_writer *writer, const entry *item) {
    void *values = item->bytes && !nt_failed() ? nt_allocate(item->bytes, 1) : NULL;
    if (!values) return;
    nt_read(item->tensor, values, item->bytes);
    nt_writer_put(writer, values, item->bytes);
    free(values);
}

void nt_save(const char *path, nt_named_tensors tensors, nt_metadata metadata) {
    if (!nt_all_present("save", (nt_tensors){tensors.items, tensors.count})) return;
    const nt_scope scope = nt_scope_begin();
    const entry *entries = entries_in_file_order(tensors);
    nt_writer *writer = entries ? nt_writer_open(path) : NULL;
    if (writer) {
        put_header(writer, entries, tensors.count, metadata);
        for (int i = 0; i < tensors.count; i++) put_values(writer, &entries[i]);
        nt_writer_close(writer, true);
    }
    nt_scope_end(scope);
}

/* A safetensors file is refused as damaged, or each of its tensors reads as its header says. */
#include "scratch.h"

/* An input with a bar is a header, the bar and the values. Any other is the whole file. */
static const char *const seeds[] = {
    "{\"w\":{\"dtype\":\"F32\",\"shape\":[2,1],\"data_offsets\":[0,8]}}|abcdefgh",
    ("{\"__metadata__\":{\"k\":\"v\"},\"b\":{\"dtype\":\"BOOL\",\"shape\":[],\"data_offsets\":[0,1]"
     "}"
     ","
     "\"i\":{\"dtype\":\"I64\",\"shape\":[1],\"data_offsets\":[1,9]}}  |abcdefghi"),
    ("{\"e\":{\"dtype\":\"BF16\",\"shape\":[0,4294967296,4294967296],\"data_offsets\":[0,0]},"
     "\"u\":{\"dtype\":\"F4\",\"shape\":[9223372036854775807],\"data_offsets\":[0,2]}}|ab"),
    "version https://git-lfs.github.com/spec/v1",
};

static void write_input(const char *path, const char *data, size_t bytes) {
    nt_writer *writer = nt_writer_open(path);
    const char *bar = bytes ? memchr(data, '|', bytes) : NULL;
    if (bar) {
        const uint64_t length = (uint64_t)(bar - data);
        nt_writer_put(writer, &length, sizeof length);
        nt_writer_put(writer, data, length);
        bytes -= length + 1;
    }
    nt_writer_put(writer, bar ? bar + 1 : data, bytes);
    CHECK(nt_writer_close(writer, false));
}

static void check_tensor(const nt_safetensors *file, const nt_stored_tensor *stored, size_t limit) {
    CHECK(nt_safetensors_find(file, stored->name) == stored);
    nt_tensor *x = nt_safetensors_read(file, stored->name, NT_CPU);
    if (x) {
        CHECK(nt_dtype_of(x) == stored->dtype && nt_ndim(x) == stored->shape.count);
        CHECK((size_t)nt_numel(x) * nt_dtype_size(stored->dtype) <= limit);
        nt_to(x, (nt_options){NT_FLOAT32, NT_CPU}, NT_CONTIGUOUS_FORMAT, true);
    }
    nt_error_clear();
}

static void try_input(const char *data, size_t bytes) {
    const nt_path path = scratch_path("input.safetensors");
    write_input(path.str, data, bytes);
    const nt_safetensors *file = nt_safetensors_open(path.str);
    CHECK(file ? !nt_failed() : nt_error() == NT_ERROR_FORMAT);
    const nt_metadata metadata = nt_safetensors_metadata(file);
    for (int i = 0; i < metadata.count; i++)
        CHECK(strlen(metadata.keys[i]) + strlen(metadata.values[i]) < bytes);
    for (int i = 0; i < nt_safetensors_count(file); i++)
        check_tensor(file, nt_safetensors_at(file, i), bytes);
}

#include "fuzz.h"

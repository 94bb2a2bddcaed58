#include <stdlib.h>

#include "base/compiler.h"
#include "base/files.h"
#include "check.h"

#define PATH "test_safetensors.safetensors"
#define NAMED(name, tensor) ((nt_named_tensors){(const char *[]){name}, (nt_tensor *[]){tensor}, 1})

static void write_file(const char *header, size_t data_bytes) {
    static const char zeros[64];
    const unsigned char length[8] = {(unsigned char)strlen(header)};
    nt_writer *writer = nt_writer_open(PATH);
    nt_writer_put(writer, length, sizeof length);
    nt_writer_put(writer, header, strlen(header));
    nt_writer_put(writer, zeros, data_bytes);
    nt_writer_close(writer, false);
}

static void tensors_and_metadata_come_back(void) {
    nt_tensor *columns = nt_transpose(nt_view(FLOATS(1, 2, 3, 4, 5, 6), NT_SHAPE(2, 3)), 0, 1);
    const char *names[] = {"columns", "ids \"quoted\"", "empty"}, *key = "note", *value = "a\nb";
    nt_tensor *items[] = {columns, nt_arange(0, 5, 1, NT_DEFAULTS),
                          nt_zeros(NT_SHAPE(0, 2), NT_DEFAULTS)};
    nt_save(PATH, (nt_named_tensors){names, items, 3}, (nt_metadata){&key, &value, 1});

    const nt_safetensors *file = nt_safetensors_open(PATH);
    if (!CHECK(nt_safetensors_count(file) == 3)) return;
    CHECK(strcmp(nt_safetensors_at(file, 1)->name, "empty") == 0 && !nt_safetensors_at(file, 3));
    for (int i = 0; i < 3; i++) {
        nt_tensor *read = nt_safetensors_read(file, names[i], NT_CPU);
        CHECK(nt_dtype_of(read) == nt_dtype_of(items[i]));
        CHECK_CLOSE(read, items[i], 0);
    }
    const nt_metadata metadata = nt_safetensors_metadata(file);
    CHECK(metadata.count == 1 && !strcmp(metadata.keys[0], key) &&
          !strcmp(metadata.values[0], value));
}

static void loading_changes_all_or_nothing(void) {
    const char *names[] = {"a", "b"};
    nt_save(PATH, (nt_named_tensors){names, (nt_tensor *[]){FLOATS(1, 2), FLOATS(3)}, 2},
            NT_NO_METADATA);
    nt_tensor *a = nt_parameter(FLOATS(0, 0));
    nt_load_into(PATH, (nt_named_tensors){names, (nt_tensor *[]){a, FLOATS(0, 0)}, 2});
    CHECK_ERROR(NT_ERROR_SHAPE, "'b' is [1]");
    CHECK_CLOSE(a, FLOATS(0, 0), 0);
    nt_load_into(PATH, NAMED("c", a));
    CHECK_ERROR(NT_ERROR_VALUE, "no tensor named 'c'");
    nt_load_into(PATH, NAMED("a", a));
    CHECK_CLOSE(a, FLOATS(1, 2), 0);
}

static void a_failed_save_keeps_the_old_file(void) {
    nt_save(PATH, NAMED("a", FLOATS(7)), NT_NO_METADATA);
    nt_save(PATH, NAMED("a", nt_empty(NT_SHAPE(2), (nt_options){.device = {NT_DEVICE_META, 0}})),
            NT_NO_METADATA);
    CHECK(nt_failed());
    nt_error_clear();
    CHECK_CLOSE(nt_safetensors_read(nt_safetensors_open(PATH), "a", NT_CPU), FLOATS(7), 0);
}

#define ENTRY(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static void an_unpadded_header_is_read(void) {
    write_file("{" ENTRY("a", "F64", "2", "0,16") "," ENTRY("b", "F4", "2", "16,17") "}", 17);
    const nt_safetensors *file = nt_safetensors_open(PATH);
    CHECK_CLOSE(nt_safetensors_read(file, "a", NT_CPU), FLOATS(0, 0), 0);
    nt_safetensors_read(file, "b", NT_CPU);
    CHECK_ERROR(NT_ERROR_UNSUPPORTED, "F4");
}

static void damage_is_named(void) {
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *message;
    } cases[] = {
        {"{" ENTRY("a", "F32", "2", "0,8") "}", 4, "cut short"},
        {"{" ENTRY("a", "F32", "2", "0,8") "}", 12, "it holds 12"},
        {"{" ENTRY("a", "F32", "3", "0,8") "}", 8, "does not match"},
        {"{" ENTRY("a", "F32", "4611686018427387904,4", "0,0") "}", 0, "does not match"},
        {"{" ENTRY("a", "F32", "-2", "0,8") "}", 8, "no valid shape"},
        {"{" ENTRY("a", "F32", "1", "4,8") "}", 8, "follows a gap"},
        {"{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("b", "U8", "1", "0,1") "}", 1, "overlaps"},
        {"{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("a", "U8", "1", "1,2") "}", 2, "twice"},
        {"{\"__metadata__\":{\"step\":1}}", 0, "not a string"},
        {"{\"a\":1}", 0, "no dtype"},
        {"[]", 0, "not a JSON object"},
    };
    for (int i = 0; i < NT_COUNT_OF(cases); i++) {
        write_file(cases[i].header, cases[i].data_bytes);
        CHECK(!nt_safetensors_open(PATH));
        CHECK_ERROR(NT_ERROR_FORMAT, cases[i].message);
    }
}

int main(void) {
    RUN(tensors_and_metadata_come_back);
    RUN(loading_changes_all_or_nothing);
    RUN(a_failed_save_keeps_the_old_file);
    RUN(an_unpadded_header_is_read);
    RUN(damage_is_named);
    nt_remove_file(PATH);
    return finish();
}

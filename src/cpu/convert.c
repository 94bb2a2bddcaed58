/* Copies and conversions of any dtype, on top of the variants in vector/convert.c. */
#include "cpu/convert.h"

#include <string.h>

#include "base/compiler.h"

#define STAGE_ELEMENTS 512

void nt_copy_tile(nt_tile to, nt_tile from, int64_t rows, int64_t columns, size_t element_bytes) {
    if (element_bytes == 4) NT_FLOAT32_VARIANT(nt_cpu_copy)(to, from, rows, columns);
    else if (element_bytes == 8) NT_FOR_THIS_ISA(nt_cpu_copy_int64)(to, from, rows, columns);
    else NT_FLOAT32_VARIANT(nt_cpu_copy_narrow)(to, from, rows, columns, element_bytes);
}

static void convert_in_stages(void *to, nt_dtype to_dtype, const void *from, nt_dtype from_dtype,
                              int64_t count) {
    union {
        float floats[STAGE_ELEMENTS];
        int64_t integers[STAGE_ELEMENTS];
    } stage;
    for (int64_t done = 0; done < count; done += STAGE_ELEMENTS) {
        const int64_t length = nt_min64(STAGE_ELEMENTS, count - done);
        nt_load_function *load = NT_ANY_VARIANT(nt_cpu_load, from_dtype);
        nt_store_function *store = NT_ANY_VARIANT(nt_cpu_store, from_dtype);
        load(&stage, nt_element(from, from_dtype, done), from_dtype, length);
        store(nt_element(to, to_dtype, done), to_dtype, &stage, length);
    }
}

void nt_convert(void *to, nt_dtype to_dtype, const void *from, nt_dtype from_dtype, int64_t count) {
    if (to_dtype == from_dtype) memmove(to, from, (size_t)count * nt_dtype_size(to_dtype));
    else if (from_dtype == nt_compute_dtype(from_dtype))
        NT_ANY_VARIANT(nt_cpu_store, from_dtype)(to, to_dtype, from, count);
    else if (to_dtype == nt_compute_dtype(to_dtype))
        NT_ANY_VARIANT(nt_cpu_load, to_dtype)(to, from, from_dtype, count);
    else convert_in_stages(to, to_dtype, from, from_dtype, count);
}

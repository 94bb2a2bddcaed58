/* A stable sort of each row: values become unsigned keys, which a radix sort orders. */
#include <string.h>

#include "base/compiler.h"
#include "cpu/convert.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "dispatch/attrs/reduce.h"

#define SHORT_ROW 64 /* up to here, insertion beats counting 256 digits */
#define DIGITS 256
#define SIGN_BIT ((uint64_t)1 << 63)

typedef struct {
    uint64_t *keys;
    int64_t *positions;
} records;

/* Subtracting a negative number's magnitude makes the two zeros equal. It also keeps the low bytes
 * of a widened float zero, so that the sort can skip them. */
static uint64_t key_of_double(uint64_t bits) {
    const uint64_t magnitude = bits & ~SIGN_BIT, infinity = (uint64_t)0x7ff << 52;
    if (magnitude > infinity) return (uint64_t)0xfff8 << 48;
    return bits & SIGN_BIT ? SIGN_BIT - magnitude : SIGN_BIT + magnitude;
}

static void make_keys(records row, const void *values, nt_dtype dtype, int64_t length,
                      bool descending) {
    const bool is_float = nt_dtype_is_float(dtype);
    nt_convert(row.keys, is_float ? NT_FLOAT64 : NT_INT64, values, dtype, length);
    for (int64_t i = 0; i < length; i++) {
        const uint64_t key = is_float ? key_of_double(row.keys[i]) : row.keys[i] ^ SIGN_BIT;
        row.keys[i] = descending ? ~key : key;
        row.positions[i] = i;
    }
}

static void insertion_sort(records row, int64_t length) {
    for (int64_t i = 1; i < length; i++) {
        const uint64_t key = row.keys[i];
        int64_t j = i;
        for (; j > 0 && row.keys[j - 1] > key; j--) {
            row.keys[j] = row.keys[j - 1];
            row.positions[j] = row.positions[j - 1];
        }
        row.keys[j] = key;
        row.positions[j] = i;
    }
}

static void distribute(records to, records from, int64_t length, int shift) {
    int64_t next[DIGITS + 1] = {0};
    for (int64_t i = 0; i < length; i++) next[(from.keys[i] >> shift) % DIGITS + 1]++;
    for (int digit = 1; digit < DIGITS; digit++) next[digit] += next[digit - 1];
    for (int64_t i = 0; i < length; i++) {
        const int64_t place = next[(from.keys[i] >> shift) % DIGITS]++;
        to.keys[place] = from.keys[i];
        to.positions[place] = from.positions[i];
    }
}

/* Returns whichever of the two holds the result. */
static records radix_sort(records row, records spare, int64_t length) {
    uint64_t varying = 0;
    for (int64_t i = 1; i < length; i++) varying |= row.keys[i] ^ row.keys[0];
    for (int shift = 0; shift < 64; shift += 8) {
        if ((varying >> shift) % DIGITS == 0) continue;
        distribute(spare, row, length, shift);
        const records sorted = spare;
        spare = row;
        row = sorted;
    }
    return row;
}

static void sort_rows(const void *context, nt_share share) {
    const nt_call *call = context;
    const bool descending = ((const nt_sort_attrs *)call->attrs)->descending;
    const int64_t length = call->in->shape[call->in->ndim - 1];
    uint64_t *scratch = share.scratch;
    const records spare = {scratch + length, (int64_t *)(scratch + 2 * length)};
    for (int64_t i = share.begin; i < share.end; i++) {
        const records row = {scratch, (int64_t *)call->out->data + i * length};
        make_keys(row, nt_element(call->in->data, call->in->dtype, i * length), call->in->dtype,
                  length, descending);
        if (length <= SHORT_ROW) insertion_sort(row, length);
        else
            memmove(row.positions, radix_sort(row, spare, length).positions,
                    (size_t)length * sizeof(int64_t));
    }
}

void nt_cpu_sort(const nt_call *call) {
    const int64_t length = call->in->shape[call->in->ndim - 1];
    const nt_work work = {nt_array_count(call->in) / length, 48 * length,
                          3 * (size_t)length * sizeof(uint64_t)};
    nt_parallel_for(work, sort_rows, call);
}

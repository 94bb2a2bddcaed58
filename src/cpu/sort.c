/* A stable sort of each row: values become unsigned keys, which a radix sort orders. */
#include <string.h>

#include "base/compiler.h"
#include "cpu/convert.h"
#include "cpu/parallel.h"
#include "dispatch/attrs/reduce.h"

#define SHORT_ROW 64 /* up to here, insertion beats counting 256 digits */
#define CACHED_VALUES 512
#define FEW_OF_ROW 16 /* up to this share of a row, picking first beats sorting it all */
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
    const uint64_t negative = 0 - (bits >> 63); /* a branch on the sign could not be predicted */
    return SIGN_BIT + ((magnitude ^ negative) - negative);
}

static uint64_t key_of(uint64_t bits, bool is_float, bool descending) {
    const uint64_t key = is_float ? key_of_double(bits) : bits ^ SIGN_BIT;
    return descending ? ~key : key;
}

static void widen(uint64_t *bits, const void *values, nt_dtype dtype, int64_t count) {
    nt_convert(bits, nt_dtype_is_float(dtype) ? NT_FLOAT64 : NT_INT64, values, dtype, count);
}

static void make_keys(records row, void *values, nt_dtype dtype, int64_t length, bool descending) {
    const bool is_float = nt_dtype_is_float(dtype);
    widen(row.keys, values, dtype, length);
    for (int64_t i = 0; i < length; i++) {
        row.keys[i] = key_of(row.keys[i], is_float, descending);
        row.positions[i] = i;
    }
}

/* Puts `key` in place of the greatest of a heap. */
static void replace_greatest(uint64_t *heap, int64_t size, uint64_t key) {
    int64_t at = 0;
    for (int64_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1] > heap[child];
        if (heap[child] <= key) break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

/* Like make_keys, but drops each value that has `wanted` earlier ones ahead of it. Returns how many
 * are left: of values in no order, about wanted * ln(length / wanted). */
static int64_t make_leading_keys(records row, uint64_t *heap, void *values, nt_dtype dtype,
                                 int64_t length, const nt_sort_attrs *attrs) {
    const bool is_float = nt_dtype_is_float(dtype), descending = attrs->descending;
    const int64_t wanted = attrs->wanted;
    memset(heap, 0xff, (size_t)wanted * sizeof *heap);
    uint64_t bits[CACHED_VALUES], limit = UINT64_MAX;
    int64_t kept = 0;
    for (int64_t start = 0; start < length; start += CACHED_VALUES) {
        const int64_t count = nt_min64(CACHED_VALUES, length - start);
        widen(bits, nt_element(values, dtype, start), dtype, count);
        for (int64_t i = 0; i < count; i++) {
            const uint64_t key = key_of(bits[i], is_float, descending);
            if (key >= limit && kept >= wanted) continue;
            replace_greatest(heap, wanted, key);
            limit = heap[0];
            row.keys[kept] = key;
            row.positions[kept++] = start + i;
        }
    }
    return kept;
}

static void insertion_sort(records row, int64_t length) {
    for (int64_t i = 1; i < length; i++) {
        const uint64_t key = row.keys[i];
        const int64_t position = row.positions[i];
        int64_t j = i;
        for (; j > 0 && row.keys[j - 1] > key; j--) {
            row.keys[j] = row.keys[j - 1];
            row.positions[j] = row.positions[j - 1];
        }
        row.keys[j] = key;
        row.positions[j] = position;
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
    const nt_sort_attrs *attrs = call->attrs;
    const nt_dtype dtype = call->in->dtype;
    const int64_t length = call->in->shape[call->in->ndim - 1];
    uint64_t *scratch = share.scratch;
    const records spare = {scratch + length, (int64_t *)(scratch + 2 * length)};
    for (int64_t i = share.begin; i < share.end; i++) {
        const records row = {scratch, (int64_t *)call->out->data + i * length};
        void *values = nt_element(call->in->data, dtype, i * length);
        int64_t kept = length;
        if (attrs->wanted > 0 && attrs->wanted <= length / FEW_OF_ROW)
            kept = make_leading_keys(row, spare.keys, values, dtype, length, attrs);
        else make_keys(row, values, dtype, length, attrs->descending);
        if (kept <= SHORT_ROW) insertion_sort(row, kept);
        else
            memmove(row.positions, radix_sort(row, spare, kept).positions,
                    (size_t)kept * sizeof(int64_t));
    }
}

static void run_sort(const nt_call *call) {
    const int64_t length = call->in->shape[call->in->ndim - 1];
    const nt_work work = {nt_array_count(call->in) / length, 48 * length,
                          3 * (size_t)length * sizeof(uint64_t)};
    nt_parallel_for(work, sort_rows, call);
}

const nt_kernel nt_cpu_sort = {.run = run_sort};

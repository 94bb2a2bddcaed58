/* A stable sort of each row: values become unsigned keys, which a radix sort orders. Where only
 * a few ranks are wanted, they are selected without sorting the rest. */
#include "dispatch/attrs/sort.h"

#include <string.h>

#include "base/compiler.h"
#include "cpu/convert.h"
#include "cpu/parallel.h"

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

/* One row of a call. */
typedef struct {
    const void *values;
    nt_dtype dtype;
    int64_t length;
    bool descending;
} line;

static void make_keys(uint64_t *keys, const line *l, int64_t start, int64_t count) {
    const bool is_float = nt_dtype_is_float(l->dtype), descending = l->descending;
    nt_convert(keys, is_float ? NT_FLOAT64 : NT_INT64, nt_element(l->values, l->dtype, start),
               l->dtype, count);
    for (int64_t i = 0; i < count; i++) keys[i] = key_of(keys[i], is_float, descending);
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

/* Turns zeros into the place of the first key with each digit. */
static void count_digits(int64_t next[DIGITS + 1], const uint64_t *keys, int64_t length,
                         int shift) {
    for (int64_t i = 0; i < length; i++) next[(keys[i] >> shift) % DIGITS + 1]++;
    for (int digit = 1; digit < DIGITS; digit++) next[digit] += next[digit - 1];
}

static void distribute(records to, records from, int64_t length, int shift) {
    int64_t next[DIGITS + 1] = {0};
    count_digits(next, from.keys, length, shift);
    for (int64_t i = 0; i < length; i++) {
        const int64_t place = next[(from.keys[i] >> shift) % DIGITS]++;
        to.keys[place] = from.keys[i];
        to.positions[place] = from.positions[i];
    }
}

static uint64_t varying_bits(const uint64_t *keys, int64_t count) {
    uint64_t varying = 0;
    for (int64_t i = 1; i < count; i++) varying |= keys[i] ^ keys[0];
    return varying;
}

/* Returns whichever of the two holds the result. */
static records sort_records(records row, records spare, int64_t length) {
    if (length <= SHORT_ROW) {
        insertion_sort(row, length);
        return row;
    }
    const uint64_t varying = varying_bits(row.keys, length);
    for (int shift = 0; shift < 64; shift += 8) {
        if ((varying >> shift) % DIGITS == 0) continue;
        distribute(spare, row, length, shift);
        const records sorted = spare;
        spare = row;
        row = sorted;
    }
    return row;
}

/* The usual case: the bits in which keys differ, above `lowest`, leave room for a position in the
 * same word. That halves the memory and its traffic. The words end up as positions. */
static void sort_packed(uint64_t *words, uint64_t *spare, int64_t length, uint64_t varying,
                        int lowest, int position_bits) {
    uint64_t *from = words, *to = spare;
    for (int64_t i = 0; i < length; i++)
        words[i] = words[i] >> lowest << position_bits | (uint64_t)i;
    varying = varying >> lowest << position_bits;
    for (int shift = position_bits; shift < 64; shift += 8) {
        if ((varying >> shift) % DIGITS == 0) continue;
        int64_t next[DIGITS + 1] = {0};
        count_digits(next, from, length, shift);
        for (int64_t i = 0; i < length; i++) to[next[(from[i] >> shift) % DIGITS]++] = from[i];
        uint64_t *const sorted = to;
        to = from, from = sorted;
    }
    for (int64_t i = 0; i < length; i++) words[i] = from[i] & (((uint64_t)1 << position_bits) - 1);
}

/* Returns the sorted positions. With as much room as `out` has, those need no scratch. */
static const int64_t *sort_all(const line *l, uint64_t *scratch, int64_t *out, int64_t count) {
    const int64_t length = l->length;
    uint64_t *keys = count == length ? (uint64_t *)out : scratch + 3 * length;
    make_keys(keys, l, 0, length);
    const uint64_t varying = varying_bits(keys, length);
    int lowest = 0, position_bits = 1;
    while (length > SHORT_ROW && lowest < 63 && !(varying >> lowest & 1)) lowest++;
    while (length >> position_bits) position_bits++;
    if (length > SHORT_ROW && varying >> lowest >> (64 - position_bits) == 0) {
        sort_packed(keys, scratch, length, varying, lowest, position_bits);
        return (const int64_t *)keys;
    }
    const records row = {keys, (int64_t *)scratch};
    for (int64_t i = 0; i < length; i++) row.positions[i] = i;
    return sort_records(row, (records){scratch + length, (int64_t *)scratch + 2 * length}, length)
        .positions;
}

static int64_t candidate_room(int64_t count) { return nt_max64(2 * count, count + 16); }

/* Collects the values that may yet be among the first `count`. Whenever they fill their room they
 * are sorted and cut, and from then on a value must beat the last that is left. */
static const int64_t *sort_leading(const line *l, uint64_t *scratch, int64_t count) {
    const int64_t room = candidate_room(count);
    records row = {scratch, (int64_t *)scratch + room},
            spare = {scratch + 2 * room, (int64_t *)scratch + 3 * room};
    uint64_t keys[CACHED_VALUES], limit = UINT64_MAX;
    int64_t kept = 0;
    for (int64_t start = 0; start < l->length; start += CACHED_VALUES) {
        const int64_t run = nt_min64(CACHED_VALUES, l->length - start);
        make_keys(keys, l, start, run);
        for (int64_t i = 0; i < run; i++) {
            if (keys[i] >= limit && kept >= count) continue;
            row.keys[kept] = keys[i];
            row.positions[kept++] = start + i;
            if (kept < room) continue;
            const records sorted = sort_records(row, spare, kept);
            if (sorted.keys != row.keys) spare = row, row = sorted;
            kept = count;
            limit = row.keys[count - 1];
        }
    }
    return sort_records(row, spare, kept).positions;
}

/* Radix selection: each round keeps the keys whose highest digit that varies is that of the one at
 * `*rank`. Returns that key, and leaves its rank among its equals. */
static uint64_t select_key(uint64_t *keys, int64_t count, int64_t *rank) {
    for (uint64_t varying; (varying = varying_bits(keys, count)) != 0;) {
        int shift = 0;
        while (varying >> shift >= DIGITS) shift++;
        int64_t counts[DIGITS] = {0}, kept = 0;
        for (int64_t i = 0; i < count; i++) counts[(keys[i] >> shift) % DIGITS]++;
        uint64_t digit = 0;
        while (*rank >= counts[digit]) *rank -= counts[digit++];
        for (int64_t i = 0; i < count; i++) {
            const uint64_t key = keys[i];
            keys[kept] = key;
            kept += (key >> shift) % DIGITS == digit;
        }
        count = kept;
    }
    return keys[0];
}

static int64_t select_position(const line *l, uint64_t *keys, int64_t rank) {
    make_keys(keys, l, 0, l->length);
    const uint64_t wanted = select_key(keys, l->length, &rank);
    for (int64_t start = 0;; start += CACHED_VALUES) {
        const int64_t run = nt_min64(CACHED_VALUES, l->length - start);
        make_keys(keys, l, start, run);
        for (int64_t i = 0; i < run; i++)
            if (keys[i] == wanted && rank-- == 0) return start + i;
    }
}

static NT_ALWAYS_INLINE void pick_of_size(size_t bytes, char *to, const line *l,
                                          const int64_t *positions, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + (size_t)i * bytes, (const char *)l->values + (size_t)positions[i] * bytes,
               bytes);
}

static void pick_values(void *to, const line *l, const int64_t *positions, int64_t count) {
    const size_t bytes = nt_dtype_size(l->dtype);
    if (bytes == 4) pick_of_size(4, to, l, positions, count);
    else if (bytes == 8) pick_of_size(8, to, l, positions, count);
    else pick_of_size(bytes, to, l, positions, count);
}

typedef enum { SORT_ALL, SORT_LEADING, SELECT_ONE } method;

static method method_for(const nt_call *call) {
    const int64_t length = call->in->shape[1], count = call->out->shape[1];
    if (((const nt_sort_attrs *)call->attrs)->first > 0)
        return length > SHORT_ROW ? SELECT_ONE : SORT_ALL;
    return count <= length / FEW_OF_ROW ? SORT_LEADING : SORT_ALL;
}

static void sort_rows(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_sort_attrs *attrs = call->attrs;
    const nt_array *in = call->in;
    const int64_t length = in->shape[1], count = call->out->shape[1];
    const nt_array *values = nt_optional(call->out, call->out_count, 1);
    const method how = method_for(call);
    for (int64_t i = share.begin; i < share.end; i++) {
        const line l = {nt_element(in->data, in->dtype, i * length), in->dtype, length,
                        attrs->descending};
        int64_t *out = (int64_t *)call->out->data + i * count;
        if (how == SELECT_ONE) {
            *out = select_position(&l, share.scratch, attrs->first);
            continue;
        }
        const int64_t *sorted = how == SORT_ALL ? sort_all(&l, share.scratch, out, count)
                                                : sort_leading(&l, share.scratch, count);
        memmove(out, sorted + attrs->first, (size_t)count * sizeof *out);
        if (values->data)
            pick_values(nt_element(values->data, in->dtype, i * count), &l, out, count);
    }
}

static void sort(const nt_call *call) {
    const int64_t length = call->in->shape[1], count = call->out->shape[1];
    const int64_t words[] = {[SORT_ALL] = (3 + (count < length)) * length,
                             [SORT_LEADING] = 4 * candidate_room(count),
                             [SELECT_ONE] = length};
    const method how = method_for(call);
    const nt_work work = {call->in->shape[0], (how == SORT_ALL ? 48 : 8) * length,
                          (size_t)words[how] * sizeof(uint64_t)};
    nt_parallel_for(work, sort_rows, call);
}

const nt_kernel nt_cpu_sort = {.run = sort};

// Values of DTYPE as unsigned keys: of 64 bits with WIDE_ENTRIES, and otherwise of 32.
#pragma once

#include "cuda/sort/sort_args.h"

using T = element<DTYPE>;
using word = choose<WIDE_ENTRIES, uint64_t, uint32_t>::type;

// Keys are ordered as unsigned numbers as their values are, with NaN last and one zero.
template <class Bits, class F> NT_DEVICE Bits float_key(F value) {
    constexpr Bits SIGN = (Bits)1 << (8 * sizeof(Bits) - 1);
    if (value != value) return ~(Bits)0;
    if (value == 0) return SIGN;
    Bits bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & SIGN ? ~bits : bits | SIGN;
}
NT_DEVICE word key_of(float value) { return float_key<uint32_t>(value); }
NT_DEVICE word key_of(double value) { return (word)float_key<uint64_t>(value); }
NT_DEVICE word key_of(int64_t value) {
    return (word)value + (same_type<T, uint32_t> ? 0 : (word)1 << (8 * sizeof(word) - 1));
}

NT_DEVICE word key_of(T value, bool descending) {
    const word key = key_of(widen(value));
    return descending ? ~key : key;
}

// Undoes key_of. False for zeros and NaN, whose keys stand for several values.
NT_DEVICE bool value_of(word key, bool descending, T &value) {
    constexpr word SIGN = (word)1 << (8 * sizeof(word) - 1);
    if (descending) key = ~key;
    if constexpr (same_type<wide<T>, int64_t>) {
        value = narrow<T>((int64_t)(same_type<T, uint32_t> ? key : key - SIGN));
        return true;
    } else {
        const word bits = key & SIGN ? key ^ SIGN : ~key;
        wide<T> number;
        memcpy(&number, &bits, sizeof number);
        value = narrow<T>(number);
        return key != SIGN && key != ~(word)0;
    }
}

NT_DEVICE void write_result(const nt_sorted_rows &rows, int64_t row, int64_t rank, word key,
                            int64_t position) {
    if (rank < rows.first || rank >= rows.first + rows.count) return;
    const int64_t at = row * rows.count + rank - rows.first;
    rows.positions[at] = position;
    if (!rows.values) return;
    T value;
    if (!value_of(key, rows.descending, value))
        value = ((const T *)rows.in)[row * rows.pitch + position];
    ((T *)rows.values)[at] = value;
}

/* Division by a size known at launch, as a multiplication (Granlund and Montgomery, "Division by
 * invariant integers using multiplication"). This file is C and CUDA. */
#ifndef NT_CUDA_DEVICE_DIVISOR_H
#define NT_CUDA_DEVICE_DIVISOR_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

typedef struct {
    int64_t value;
    uint32_t multiplier, shift;
} nt_divisor;

#ifdef __CUDACC_RTC__
/* For a dividend and a divisor below 2^31. */
NT_DEVICE uint32_t quotient(uint32_t dividend, const nt_divisor &divisor) {
    return (__umulhi(dividend, divisor.multiplier) + dividend) >> divisor.shift;
}

NT_DEVICE uint64_t quotient(uint64_t dividend, const nt_divisor &divisor) {
    return dividend / (uint64_t)divisor.value;
}

/* Takes the fastest coordinate off a flat position, and leaves the position in the rest. */
template <class Position>
NT_DEVICE Position take_coordinate(Position &position, const nt_divisor &size) {
    const Position rest = quotient(position, size);
    const Position coordinate = position - rest * (Position)size.value;
    position = rest;
    return coordinate;
}
#else
/* `value` is at least 1. */
static inline nt_divisor nt_divisor_of(int64_t value) {
    nt_divisor divisor = {value, 1, 0};
    if (value > INT32_MAX) return divisor;
    while (((int64_t)1 << divisor.shift) < value) divisor.shift++;
    const uint64_t excess = ((uint64_t)1 << divisor.shift) - (uint64_t)value;
    divisor.multiplier = (uint32_t)((excess << 32) / (uint64_t)value + 1);
    return divisor;
}
#endif

#endif

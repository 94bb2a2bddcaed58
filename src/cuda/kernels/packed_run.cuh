// A run of 32 codes in registers.
#pragma once

#include "cuda/kernels/packed.h"
#include "dispatch/both/packed.h"

template <int CODES> struct alignas(NT_CODE_BITS(CODES) == 6 ? 8 : 16) packed_run {
    uint32_t words[NT_CODE_BITS(CODES)];

    NT_DEVICE float operator[](int i) const { return nt_value_in_run(CODES, words, i); }
};

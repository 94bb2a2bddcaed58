// A run of 32 codes in registers.
#pragma once

#include "cuda/quantized/packed_args.h"
#include "dispatch/both/packed.h"

template <int CODES> struct alignas(NT_CODE_BITS(CODES) == 6 ? 8 : 16) packed_run {
    uint32_t words[NT_CODE_BITS(CODES)];

    NT_DEVICE float operator[](int i) const { return nt_value_in_run(CODES, words, i); }
};

// A quarter of a run. Lanes that take one each meet coalesced runs of the unpacked values.
template <int CODES> struct packed_quarter {
    static constexpr int COUNT = NT_RUN_CODES / 4, BITS = NT_CODE_BITS(CODES);
    uint32_t words[2];

    NT_DEVICE void load(const void *codes, int64_t index) {
        if constexpr (BITS == 6) {
            const uint16_t *halves = (const uint16_t *)codes + 3 * index;
            words[0] = halves[0] | (uint32_t)halves[1] << 16, words[1] = halves[2];
        } else {
            using part = packet<uint32_t, BITS / 4>;
            const part loaded = ((const part *)codes)[index];
            memcpy(words, &loaded, sizeof loaded);
        }
    }

    NT_DEVICE float operator[](int i) const { return nt_value_in_run(CODES, words, i); }
};

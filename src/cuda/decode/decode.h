/* What the launchers of a decoding step share. */
#ifndef NT_CUDA_DECODE_DECODE_H
#define NT_CUDA_DECODE_DECODE_H

#include "base/compiler.h"
#include "cuda/decode/decode_args.h"
#include "cuda/runtime/launch.h"
#include "dispatch/attrs/decode.h"

static inline int64_t nt_power_of_two_from(int64_t least) {
    int64_t power = 1;
    while (power < least) power *= 2;
    return power;
}

#endif

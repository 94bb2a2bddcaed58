// Two values joined as COMBINE, an nt_combine, says.
#pragma once

#include "cuda/index/index_args.h"

template <class W> NT_DEVICE W combine(W held, W value) {
    if constexpr (COMBINE == NT_COMBINE_ADD) return held + value;
    else if constexpr (COMBINE == NT_COMBINE_MULTIPLY) return held * value;
    else if constexpr (COMBINE == NT_COMBINE_MAXIMUM)
        return value > held || value != value ? value : held;
    else return value < held || value != value ? value : held;
}

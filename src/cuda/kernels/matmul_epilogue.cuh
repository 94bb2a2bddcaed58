// The operands of a formula that follows a product. launch/matmul_epilogue.c writes the `delivery`
// of matmul_tile.cuh from these.
#pragma once

#include "cuda/kernels/matmul.h"

#define HAS_EPILOGUE

// N neighbouring columns of an input. They stay as loaded until `unpack`, so that nothing waits for
// one load before the next has started.
template <class T, int N, int ACCESS> struct epilogue_input {
    packet<T, N> run;
    T values[N];

    NT_DEVICE void fetch(const nt_epilogue_input &input, const result_place &at) {
        if constexpr (ACCESS == NT_ACCESS_VALUE) return;
        const T *row =
            (const T *)input.data + at.matrix * input.batch_stride + at.row * input.row_stride;
        if constexpr (ACCESS == NT_ACCESS_RUNS) run = packet<T, N>::load(row + at.column);
#pragma unroll
        for (int i = 0; ACCESS == NT_ACCESS_STRIDED && i < N; i++)
            values[i] = row[(at.column + i) * input.column_stride];
    }

    NT_DEVICE void unpack(const nt_epilogue_input &input, wide<T> *to) const {
        if constexpr (ACCESS == NT_ACCESS_RUNS) return run.unpack(to);
#pragma unroll
        for (int i = 0; i < N; i++) {
            if constexpr (ACCESS == NT_ACCESS_STRIDED) to[i] = widen(values[i]);
            else if constexpr (same_type<wide<T>, float>) to[i] = input.value.single;
            else if constexpr (same_type<wide<T>, double>) to[i] = input.value.real;
            else to[i] = input.value.integer;
        }
    }
};

template <class T, int N, class W>
NT_DEVICE void store_result(void *to, const result_place &at, const W *values) {
    packet<T, N>::pack(values).store_global((T *)to + at.offset);
}

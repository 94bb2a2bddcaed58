// A formula that follows a product: its operands, and its `delivery` for matmul_tile.cuh.
#pragma once

#include "cuda/matmul/matmul_args.h"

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

    // For a kernel that fetches whole runs in its own way.
    template <class F> NT_DEVICE void fill(F load) {
        if constexpr (ACCESS == NT_ACCESS_RUNS) load(run.parts);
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

// matmul_epilogue.c writes this for N values. It holds an epilogue_input for each operand.
//   each_input(visit)               calls visit(input, its index in the arguments)
//   evaluate(args, product, store)  calls store(j, the packet of result j)
template <int N> struct epilogue;

template <class T, int N>
NT_DEVICE void store_result(void *to, const result_place &at, const packet<T, N> &values) {
    values.store_global((T *)to + at.offset);
}

template <int N> struct delivery {
    epilogue<N> formula;

    NT_DEVICE void fetch(const nt_matmul_args &args, const result_place &at) {
        formula.each_input([&](auto &input, int i) { input.fetch(args.inputs[i], at); });
    }

    template <class P>
    NT_DEVICE void send(const nt_matmul_args &args, const result_place &at, const P &product) {
        formula.evaluate(args, product,
                         [&](int j, auto values) { store_result(args.results[j], at, values); });
    }
};

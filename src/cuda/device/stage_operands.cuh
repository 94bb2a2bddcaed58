// One operand of a prologue or an epilogue, at N neighbouring positions. stage.cuh puts them
// together.
#pragma once

#include "cuda/device/stage_args.h"

template <class T, int ACCESS, int INDEX, int DIMS, int N> struct stage_operand {
    static constexpr int count = ACCESS == NT_STAGE_REPEAT ? 1 : N;
    static constexpr bool in_memory = ACCESS != NT_STAGE_OWN && ACCESS != NT_STAGE_HOST;
    packet<T, count> held = {};

    template <class Offset> static NT_DEVICE T *address(const nt_stage_args &args, Offset at) {
        if constexpr (ACCESS == NT_STAGE_ALIKE) return (T *)args.words[INDEX] + at;
        uint32_t position = (uint32_t)at, offset = 0;
#pragma unroll
        for (int d = 0; d < DIMS - 1; d++)
            offset += take_coordinate(position, args.sizes[d]) * args.strides[INDEX][d];
        return (T *)args.words[INDEX] + (offset + position * args.strides[INDEX][DIMS - 1]);
    }

    template <class Offset> NT_DEVICE void load(const nt_stage_args &args, Offset at) {
        if constexpr (in_memory) held = held.load(address(args, at));
    }

    template <class W> static NT_DEVICE packet<T, N> rounded(const W *own) {
        return packet<T, N>::pack(own);
    }
    template <class U> static NT_DEVICE packet<U, N> rounded(packet<U, N> own) { return own; }

    template <class Own>
    NT_DEVICE void get(const nt_stage_args &args, const Own &own, wide<T> *values) const {
        if constexpr (ACCESS == NT_STAGE_OWN) {
            rounded(own).unpack(values);
        } else if constexpr (ACCESS == NT_STAGE_HOST) {
            T value;
            memcpy(&value, &args.words[INDEX], sizeof value);
            values[0] = widen(value);
        } else {
            held.unpack(values);
        }
#pragma unroll
        for (int i = 1; (ACCESS == NT_STAGE_HOST || ACCESS == NT_STAGE_REPEAT) && i < N; i++)
            values[i] = values[0];
    }

    template <class Offset, class Value, class Own, class Sum>
    static NT_DEVICE void put(const nt_stage_args &args, Offset at, const Value *values, Own &own,
                              bool stores, Sum *sums) {
        if constexpr (ACCESS == NT_STAGE_OWN) {
            wide<T> made[N];
            rounded(values).unpack(made);
#pragma unroll
            for (int i = 0; i < N; i++) own[i] = made[i];
        } else if constexpr (ACCESS == NT_STAGE_SUMMED) {
#pragma unroll
            for (int i = 0; i < N; i++) sums[i] += values[i];
        } else if (stores) {
            packet<T, N>::pack(values).store_global(address(args, at));
        }
    }
};

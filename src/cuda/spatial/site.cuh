// A thread's site: one point of the destination, in LANES channels. With PACKED they are neighbours
// that move as one packet. Otherwise they lie in consecutive slices of `outer`, and the warp's
// threads are the neighbours. Either way, the arithmetic on coordinates serves several values.
// Of the three axes, only the last RANK are looked at.
#pragma once

#include "cuda/device/walk.h"
#include "cuda/spatial/spatial_args.h"

using T = element<DTYPE>;
using W = wide<T>;
using offset = offset_type<WIDE_OFFSETS>;
constexpr int LANES = PACKED ? 16 / sizeof(T) : NT_SITE_PLANES;

NT_DEVICE constexpr bool is_real(int axis) { return axis >= NT_MAX_AXES - RANK; }

struct site {
    static constexpr int STARTS = PACKED ? 1 : LANES;
    int32_t at[NT_MAX_AXES], point; // in the destination
    offset inner, sources[STARTS], destinations[STARTS];

    // False if this thread has no site.
    NT_DEVICE bool find(const nt_sites &sites) {
        offset rest = (offset)blockIdx.x * NT_SPATIAL_THREADS + threadIdx.x;
        if (rest >= (offset)sites.count) return false;
        const offset channel = take_coordinate(rest, sites.threads_across) * (PACKED ? LANES : 1);
#pragma unroll
        for (int a = NT_MAX_AXES - 1; a >= 0; a--)
            at[a] = is_real(a) ? (int32_t)take_coordinate(rest, sites.lengths[a]) : 0;
        point =
            (at[0] * (int32_t)sites.lengths[1].value + at[1]) * (int32_t)sites.lengths[2].value +
            at[2];
        inner = (offset)sites.inner;
#pragma unroll
        for (int i = 0; i < STARTS; i++) {
            // Lanes past the last slice repeat its work, and store the same values.
            const offset wanted = rest * STARTS + i, last = (offset)sites.outer - 1;
            const offset slice = wanted < last ? wanted : last;
            sources[i] = slice * (offset)sites.source_points * inner + channel;
            destinations[i] = (slice * (offset)sites.destination_points + point) * inner + channel;
        }
        return true;
    }

    template <class U, class V>
    NT_DEVICE void load(const U *source, int32_t source_point, V (&values)[LANES]) const {
        const offset within = (offset)source_point * inner;
        wide<U> loaded[LANES];
        if constexpr (PACKED) {
            packet<U, LANES>::load(source + (sources[0] + within)).unpack(loaded);
        } else {
#pragma unroll
            for (int i = 0; i < LANES; i++) loaded[i] = widen(source[sources[i] + within]);
        }
#pragma unroll
        for (int i = 0; i < LANES; i++) values[i] = (V)loaded[i];
    }

    template <class U, class V>
    NT_DEVICE void store(U *destination, const V (&values)[LANES]) const {
        if constexpr (PACKED) {
            packet<U, LANES>::pack(values).store_global(destination + destinations[0]);
        } else {
#pragma unroll
            for (int i = 0; i < LANES; i++) destination[destinations[i]] = narrow<U>(values[i]);
        }
    }
};

// Calls visit(z, y, x) throughout a box, in row-major order.
template <class F>
NT_DEVICE void for_each_in_box(const nt_span (&box)[NT_MAX_AXES],
                               const int32_t (&steps)[NT_MAX_AXES], F visit) {
#pragma unroll 1
    for (int32_t z = box[0].begin; z < box[0].end; z += steps[0])
#pragma unroll 1
        for (int32_t y = box[1].begin; y < box[1].end; y += steps[1])
#pragma unroll 1
            for (int32_t x = box[2].begin; x < box[2].end; x += steps[2]) visit(z, y, x);
}

// How the results of a convolution leave through its epilogue, which is a plain store by default.
#pragma once

// N neighbouring channels of one pixel, at offset `at` of the result.
template <int N, class W>
NT_DEVICE void store_packet(const nt_stage_args &args, int64_t at, W (&values)[N]) {
    epilogue<N> stage;
    stage.load(args, at);
    stage.apply(args, at, values);
}

// Such a packet that waits in shared memory.
struct staged_packet {
    const char *values;
    int64_t at;
    bool exists;
};

// Stores locate(0) to locate(COUNT - 1). The other operands of up to MOST_IN_FLIGHT packets are
// loaded together, as far as they leave registers to spare.
template <class T, int N, int COUNT, int MOST_IN_FLIGHT, class Locate>
NT_DEVICE void store_packets(const nt_stage_args &args, Locate locate) {
    constexpr int BYTES = sizeof(epilogue<N>);
    constexpr int FIT = !HAS_EPILOGUE || BYTES > 256 ? 1 : BYTES > 128 ? 2 : BYTES > 48 ? 4 : 8;
    constexpr int BATCH = FIT < MOST_IN_FLIGHT ? FIT : MOST_IN_FLIGHT;
    static_assert(COUNT % BATCH == 0);
#pragma unroll 1
    for (int first = 0; first < COUNT; first += BATCH) {
        epilogue<N> stages[BATCH];
        staged_packet staged[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            staged[i] = locate(first + i);
            if (staged[i].exists) stages[i].load(args, staged[i].at);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            packet<T, N> values = packet<T, N>::load((const T *)staged[i].values);
            if (staged[i].exists) stages[i].apply(args, staged[i].at, values);
        }
    }
}

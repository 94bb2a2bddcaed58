/* Arithmetic for the launchers of kernels that use device/team.cuh. */
#ifndef NT_CUDA_RUNTIME_TEAMS_H
#define NT_CUDA_RUNTIME_TEAMS_H

#include "base/compiler.h"
#include "cuda/runtime/launch.h"

#define NT_WARP_THREADS 32

/* The least power of two that is at least `wanted`, or `most`, a power of two, if that is less. */
static inline int nt_power_of_two_for(int64_t wanted, int most) {
    int power = 1;
    while (power < wanted && power < most) power *= 2;
    return power;
}

/* The fewest threads, at least `wanted`, that can form a team. */
static inline int nt_team_for(int64_t wanted) {
    if (wanted <= NT_WARP_THREADS) return nt_power_of_two_for(wanted, NT_WARP_THREADS);
    return (int)nt_round_up(wanted, NT_WARP_THREADS);
}

/* Elements in a full-width packet: 16 bytes, but at most 8 values, which must fit in registers. */
static inline int nt_packet_elements(nt_dtype dtype) {
    return (int)nt_min64(8, 16 / (int64_t)nt_dtype_size(dtype));
}

/* Bytes past a 16-byte boundary. */
static inline int nt_misalignment(const void *address) { return (int)((uintptr_t)address % 16); }

#endif

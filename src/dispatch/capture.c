#include "dispatch/capture.h"

#include "base/system.h"

_Thread_local const nt_capture_hooks *nt_capturing;

/* The upper half of a relative offset. No generator counts that far. */
#define RELATIVE 0xffffffff00000000U

static struct {
    nt_mutex mutex;
    nt_random_state *states;
    size_t count, capacity;
} origins;

uint64_t nt_new_origin(void) {
    nt_lock(&origins.mutex);
    const size_t origin = origins.count;
    if (nt_reserve(&origins.states, &origins.capacity, origin + 1, sizeof *origins.states))
        origins.states[origins.count++] = (nt_random_state){0};
    nt_unlock(&origins.mutex);
    return origin;
}

void nt_move_origin(uint64_t origin, nt_random_state state) {
    nt_lock(&origins.mutex);
    if (origin < origins.count) origins.states[origin] = state;
    nt_unlock(&origins.mutex);
}

nt_random_state nt_relative_state(uint64_t origin, uint32_t distance) {
    return (nt_random_state){origin, RELATIVE | distance};
}

nt_random_state nt_absolute_state(nt_random_state state) {
    if (state.offset < RELATIVE) return state;
    nt_lock(&origins.mutex);
    if (state.seed < origins.count) {
        const nt_random_state origin = origins.states[state.seed];
        state = (nt_random_state){origin.seed, origin.offset + (state.offset - RELATIVE)};
    }
    nt_unlock(&origins.mutex);
    return state;
}

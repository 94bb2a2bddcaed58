/* Generators: a seed, and a count of the random ops that have used it. */
#include <stdlib.h>

#include "base/system.h"
#include "dispatch/capture.h"
#include "ops/ops.h"

struct nt_generator {
    nt_object object;
    _Atomic uint64_t seed, offset;
};

/* The first is the CPU's. */
static nt_generator defaults[1 + NT_MAX_GPUS];

static void seed_defaults(void) {
    for (int i = 0; i < NT_COUNT_OF(defaults); i++) {
        atomic_init(&defaults[i].object.references, 1);
        defaults[i].seed = nt_entropy() >> 11; /* few enough bits to survive a double, as in JSON */
    }
}

nt_generator *nt_default_generator(nt_device device) {
    static nt_once once;
    nt_run_once(&once, seed_defaults);
    if (device.type == NT_DEVICE_DEFAULT) device = nt_default_device();
    if (device.type != NT_DEVICE_CUDA) return defaults;
    if (device.index >= NT_MAX_GPUS)
        return nt_fail(NT_ERROR_DEVICE, "generator: there is no cuda:%d", device.index);
    return &defaults[1 + (device.index < 0 ? nt_cuda_current_device() : device.index)];
}

nt_generator *nt_generator_new(uint64_t seed) {
    nt_generator *generator = nt_failed() ? NULL : nt_object_new(sizeof *generator, free);
    if (generator) generator->seed = seed;
    return nt_scope_adopt(generator);
}

nt_random_state nt_generator_state(const nt_generator *generator) {
    return generator ? (nt_random_state){generator->seed, generator->offset} : (nt_random_state){0};
}

void nt_generator_set_state(nt_generator *generator, nt_random_state state) {
    if (!generator) return;
    generator->seed = state.seed;
    generator->offset = state.offset;
}

void nt_manual_seed(uint64_t seed) {
    nt_generator_set_state(nt_default_generator(NT_CPU), (nt_random_state){seed, 0});
    /* The GPUs start far from the CPU. Otherwise the first draw on one, say a dropout mask, would
     * have the very bits of the first weights that were drawn on the CPU. */
    for (int i = 1; i < NT_COUNT_OF(defaults); i++)
        nt_generator_set_state(&defaults[i], (nt_random_state){seed, (uint64_t)1 << 48});
}

nt_random_state nt_take_random(nt_generator *generator, nt_device device, int64_t count) {
    if (!generator) generator = nt_default_generator(device);
    if (nt_failed() || device.type == NT_DEVICE_META) return (nt_random_state){0};
    const nt_random_state state = {generator->seed,
                                   atomic_fetch_add(&generator->offset, (uint64_t)count)};
    return nt_capturing && device.type == NT_DEVICE_CUDA
               ? nt_capturing->take_draw(generator, state, count)
               : state;
}

nt_random_state nt_next_random(nt_generator *generator, nt_device device) {
    nt_check_shared_draws();
    return nt_take_random(generator, device, 1);
}

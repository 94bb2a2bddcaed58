/* Generators: a seed, and a count of the random ops that have used it. Some also have a twister. */
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/system.h"
#include "dispatch/capture.h"
#include "ops/ops.h"
#include "ops/twister.h"

struct nt_generator {
    nt_object object;
    _Atomic uint64_t seed, offset;
    atomic_bool has_twister;
    nt_mutex mutex; /* of the twister */
    nt_twister twister;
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
    nt_return_random(generator, state);
    generator->has_twister = false;
}

static void set_twister(nt_generator *generator, const nt_twister *twister, uint64_t offset) {
    nt_lock(&generator->mutex);
    generator->twister = *twister;
    generator->seed = twister->seed;
    generator->offset = offset;
    generator->has_twister = true;
    nt_unlock(&generator->mutex);
}

void nt_generator_seed_twister(nt_generator *generator, uint64_t seed) {
    nt_twister twister;
    nt_twister_seed(&twister, seed);
    if (generator) set_twister(generator, &twister, 0);
}

nt_generator *nt_with_twister(nt_generator *generator, nt_device device) {
    if (device.type != NT_DEVICE_CPU) return NULL;
    if (!generator) generator = nt_default_generator(device);
    return generator->has_twister ? generator : NULL;
}

nt_twister *nt_lock_twister(nt_generator *generator) {
    nt_lock(&generator->mutex);
    return &generator->twister;
}

void nt_unlock_twister(nt_generator *generator) { nt_unlock(&generator->mutex); }

size_t nt_generator_save(nt_generator *generator, void *bytes) {
    const nt_random_state state = nt_generator_state(generator);
    if (!generator || !generator->has_twister) {
        memcpy(bytes, &state, sizeof state);
        return sizeof state;
    }
    nt_twister *twister = nt_lock_twister(generator);
    twister->philox_offset = state.offset;
    twister->has_philox_offset = 1;
    memcpy(bytes, twister, sizeof *twister);
    nt_unlock_twister(generator);
    return sizeof *twister;
}

void nt_generator_load(nt_generator *generator, const void *bytes, size_t count) {
    union {
        nt_twister twister;
        nt_random_state philox;
    } saved = {0};
    if (count == sizeof saved.philox || count == sizeof saved.twister) memcpy(&saved, bytes, count);
    if (count == sizeof saved.philox) nt_generator_set_state(generator, saved.philox);
    else if (!nt_twister_is_valid(&saved.twister))
        nt_fail(NT_ERROR_RUNTIME, "generator: these %zu bytes are not a saved state", count);
    else if (generator)
        set_twister(generator, &saved.twister,
                    saved.twister.has_philox_offset ? saved.twister.philox_offset
                                                    : nt_hash(bytes, count, 0));
}

void nt_return_random(nt_generator *generator, nt_random_state state) {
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

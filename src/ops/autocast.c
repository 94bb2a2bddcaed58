/* Autocast: its modes, its conversions, and the cache of converted parameters. */
#include <stdlib.h>

#include "base/map.h"
#include "base/system.h"
#include "ops/ops.h"

typedef struct {
    nt_tensor *source, *converted;
    nt_storage *storage; /* the source's at that time, and its count of writes */
    uint64_t writes;
} cached_cast;

static _Thread_local nt_map casts; /* by the address of the source, which they keep alive */

static void free_cast(void *value) {
    cached_cast *cast = value;
    if (!cast) return;
    nt_release(cast->converted);
    nt_release(cast->storage);
    nt_release(cast->source);
    free(cast);
}

void nt_autocast_clear_cache(void) { nt_map_clear(&casts, free_cast); }

nt_autocast nt_autocast_get(nt_device_type type) {
    return (unsigned)type < NT_DEVICE_TYPE_COUNT ? nt_thread_modes.autocast[type]
                                                 : (nt_autocast){0};
}

nt_autocast nt_autocast_set(nt_device_type type, nt_autocast mode) {
    const nt_autocast old = nt_autocast_get(type);
    if (mode.dtype == NT_DTYPE_DEFAULT) mode.dtype = old.dtype;
    if (type != NT_DEVICE_CPU && type != NT_DEVICE_CUDA)
        nt_fail(NT_ERROR_VALUE, "autocast: the type of device must be the CPU or CUDA");
    else if (!nt_dtype_is_float(mode.dtype) || nt_dtype_is_float8(mode.dtype))
        nt_fail(NT_ERROR_VALUE, "autocast: got %s; pass float16 or bfloat16",
                nt_dtype_name(mode.dtype));
    else nt_thread_modes.autocast[type] = mode;
    if (!nt_autocast_get(NT_DEVICE_CPU).enabled && !nt_autocast_get(NT_DEVICE_CUDA).enabled)
        nt_autocast_clear_cache();
    return old;
}

static bool is_current(const cached_cast *cast, const nt_tensor *x, nt_dtype dtype) {
    return cast->storage == x->storage && cast->writes == x->storage->writes &&
           cast->converted->layout.dtype == dtype && nt_same_shape(cast->converted, x) &&
           (cast->converted->requires_grad || !nt_grad_enabled());
}

static nt_tensor *cast_parameter(nt_tensor *x, nt_dtype dtype) {
    cached_cast *cast = nt_map_get(&casts, &x, sizeof(nt_tensor *));
    if (cast && is_current(cast, x, dtype)) return nt_scope_hold(cast->converted);
    free_cast(nt_map_remove(&casts, &x, sizeof(nt_tensor *)));
    nt_tensor *converted = nt_cast(x, dtype);
    if (!converted || !(cast = nt_allocate(1, sizeof *cast))) return NULL;
    *cast = (cached_cast){nt_retain(x), nt_retain(converted), nt_retain(x->storage),
                          x->storage->writes};
    nt_at_thread_exit(nt_autocast_clear_cache);
    if (!nt_map_put(&casts, &x, sizeof(nt_tensor *), cast)) free_cast(cast);
    return converted;
}

static bool is_eligible(const nt_tensor *x) {
    return x && nt_thread_modes.autocast[x->storage->device.type].enabled &&
           nt_compute_dtype(x->layout.dtype) == NT_FLOAT32;
}

bool nt_autocast_widens(const nt_tensor *x, nt_autocast_rule rule) {
    if (!is_eligible(x)) return false;
    return rule == NT_AUTOCAST_FLOAT32 ||
           (rule == NT_AUTOCAST_GPU_FLOAT32 && nt_device_of(x).type != NT_DEVICE_CPU);
}

nt_tensor *nt_autocast_input(nt_tensor *x, nt_autocast_rule rule) {
    if (nt_autocast_widens(x, rule)) return nt_cast(x, NT_FLOAT32);
    if (rule != NT_AUTOCAST_LOWER || !is_eligible(x)) return x;
    const nt_dtype dtype = nt_autocast_get(nt_device_of(x).type).dtype;
    if (x->layout.dtype == dtype) return x;
    const bool is_parameter =
        x->requires_grad && !x->node && !x->storage->exposed && !nt_has_tangent(x);
    return is_parameter ? cast_parameter(x, dtype) : nt_cast(x, dtype);
}

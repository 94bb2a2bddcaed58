#include "llm/bfloat16_copy.h"

#include "base/system.h"
#include "novatorch/novatorch.h"
#include "tensor/half.h"
#include "tensor/tensor.h"

#define RUN 4096
#define SPARE_MEMORY_SHARE 4 /* copies stop when less than a quarter of memory is free */

static nt_mutex lock; /* for the `cached_cast` of all storages */

/* Each run is checked before the next is touched, so most float32 weights are refused at once. */
static bool copy_exactly(uint16_t *to, const float *from, int64_t count) {
    for (int64_t start = 0; start < count; start += RUN) {
        uint32_t all_bits = 0;
        for (int64_t i = start; i < count && i < start + RUN; i++) {
            all_bits |= nt_bits_of_float(from[i]);
            if (to) to[i] = (uint16_t)(nt_bits_of_float(from[i]) >> 16);
        }
        if (all_bits & UINT16_MAX) return false;
    }
    return true;
}

static bool has_room_for(size_t bytes) {
    size_t free_bytes, total_bytes;
    nt_memory_info(NT_CPU, &free_bytes, &total_bytes);
    return !nt_context_current() && free_bytes > bytes + total_bytes / SPARE_MEMORY_SHARE;
}

static nt_tensor *make_copy(nt_tensor *weight, const float *values) {
    const int64_t count = nt_numel(weight);
    if (!copy_exactly(NULL, values, count < RUN ? count : RUN) ||
        !has_room_for((size_t)count * sizeof(uint16_t)))
        return NULL;
    nt_tensor *copy = nt_empty(nt_shape(weight), (nt_options){NT_BFLOAT16, NT_CPU});
    uint16_t *to = copy ? nt_first_element(copy, true, "generating") : NULL;
    return to && copy_exactly(to, values, count) ? copy : NULL;
}

/* Drops a copy that the weight has outdated. */
static nt_tensor *known_copy(const nt_tensor *weight) {
    nt_storage *storage = weight->storage;
    nt_lock(&lock);
    nt_tensor *copy = storage->cached_cast;
    const bool is_current = copy && !storage->exposed && nt_same_shape(copy, weight) &&
                            storage->writes == storage->writes_when_cast;
    if (is_current) nt_scope_hold(copy);
    else storage->cached_cast = NULL;
    nt_unlock(&lock);
    if (!is_current) nt_release(copy);
    return is_current ? copy : NULL;
}

static void keep_copy(nt_storage *storage, nt_tensor *copy) {
    nt_lock(&lock);
    if (!storage->cached_cast) {
        storage->cached_cast = nt_retain(copy);
        storage->writes_when_cast = storage->writes;
    }
    nt_unlock(&lock);
}

nt_tensor *nt_weight_for_decoding(nt_tensor *weight) {
    if (nt_failed() || nt_device_of(weight).type != NT_DEVICE_CPU ||
        nt_dtype_of(weight) != NT_FLOAT32 ||
        (size_t)nt_numel(weight) * sizeof(float) != weight->storage->bytes ||
        !nt_env_integer("NOVATORCH_NARROW_WEIGHTS", 1))
        return weight;
    const float *values = nt_first_element(weight, false, "generating");
    nt_tensor *copy = values ? known_copy(weight) : NULL;
    if (values && !copy && !weight->storage->exposed) {
        copy = make_copy(weight, values);
        if (copy) keep_copy(weight->storage, copy);
    }
    return copy ? copy : weight;
}

/* Ops that change the memory under a tensor, for all its views at once. */
#include <string.h>

#include "ops/ops.h"

static nt_tensor *bytes_of(const nt_tensor *x, size_t count) {
    const nt_layout layout = {
        .dtype = NT_UINT8, .ndim = 1, .shape = {(int64_t)count}, .strides = {1}};
    nt_tensor *bytes = nt_tensor_alias(x, &layout);
    if (bytes) nt_tensor_restart_version(bytes);
    return bytes;
}

#define SWAP(type, member)           \
    do {                             \
        type const kept = a->member; \
        a->member = b->member;       \
        b->member = kept;            \
    } while (0)

static void swap_memory(nt_storage *a, nt_storage *b) {
    typedef void releaser(void *);
    SWAP(char *, data);
    SWAP(size_t, bytes);
    SWAP(bool, pinned);
    SWAP(bool, exposed);
    SWAP(nt_block *, block);
    SWAP(releaser *, release);
    SWAP(void *, owner);
    SWAP(nt_samples *, samples);
}

void nt_move_storage(nt_tensor *x, nt_tensor *target) {
    if (!nt_inputs_ok("move_storage", x, target)) return;
    nt_storage *storage = x->storage, *fresh = target->storage;
    if (fresh->bytes < storage->bytes || !nt_same_device(fresh->device, storage->device) ||
        !nt_storage_is_unshared(fresh)) {
        nt_fail(NT_ERROR_VALUE,
                "move_storage: pass a tensor with no views and at least %zu bytes on %s",
                storage->bytes, nt_device_text(storage->device).str);
        return;
    }
    const nt_scope scope = nt_scope_begin();
    nt_copy_(bytes_of(target, storage->bytes), bytes_of(x, storage->bytes), false);
    nt_storage_settle(storage, true, "a storage was moved");
    nt_storage_settle(fresh, true, "a storage was moved");
    nt_scope_end(scope);
    if (nt_failed()) return;
    swap_memory(storage, fresh);
    if (storage->data == (char *)fresh->small)
        storage->data = memcpy(storage->small, fresh->small, sizeof storage->small);
    /* Whoever was given the old address also holds a view, as a NumPy array does. */
    if (nt_storage_is_unshared(storage) || fresh->exposed) {
        fresh->former = storage->former;
        storage->former = nt_storage_is_unshared(storage) ? NULL : nt_retain(fresh);
    }
    storage->writes++;
    target->layout = (nt_layout){.dtype = target->layout.dtype, .ndim = 1, .strides = {1}};
}

nt_tensor *nt_resize_(nt_tensor *x, nt_ints shape) {
    nt_layout layout;
    if (!nt_inputs_ok("resize_", x) || !nt_layout_init(&layout, "resize_", x->layout.dtype, shape))
        return NULL;
    if (nt_same_shape(x, &(nt_tensor){.layout = layout})) return x;
    if (nt_needs_grad(x))
        return nt_fail(NT_ERROR_RUNTIME, "resize_: cannot resize a tensor that requires grad");
    const nt_scope scope = nt_scope_begin();
    layout.offset = x->layout.offset;
    const int64_t count = nt_layout_count(&layout), needed = count ? layout.offset + count : 0;
    if ((size_t)needed > x->storage->bytes / nt_dtype_size(layout.dtype))
        nt_move_storage(x, nt_empty(NT_SHAPE(needed), nt_options_of(x)));
    nt_scope_end(scope);
    if (nt_failed()) return NULL;
    x->layout = layout;
    /* A cast of the old layout is no longer x's, nor is what an op saved. */
    x->version->count++;
    x->storage->writes++;
    return x;
}

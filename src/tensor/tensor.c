/* The life of tensors and storages: making them, with no values yet, and freeing them. */
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "novatorch/sparse.h"
#include "tensor/stream.h"

static void destroy_storage(void *object) {
    nt_storage *storage = object;
    nt_block_free(storage->block);
    nt_release(storage->failure);
    nt_release(storage->cached_cast);
    nt_release(storage->former);
    nt_release(storage->samples);
    if (storage->release) storage->release(storage->owner);
    free(storage);
}

static void destroy_tensor(void *object) {
    nt_tensor *x = object;
    if (x->take_over) {
        void (*const take_over)(void *) = x->take_over;
        x->take_over = NULL;
        take_over(((nt_tensor *)nt_retain(x))->wrapper);
        return;
    }
    nt_release(x->duals);
    nt_release(x->saved_alias);
    nt_release(x->retainer);
    nt_release(x->hooks);
    nt_release(x->grad);
    nt_release(x->node);
    nt_release(x->base);
    nt_release(x->version);
    nt_release(x->storage);
    free(x);
}

_Atomic uint64_t nt_latest_level;

nt_storage *nt_storage_new(nt_device device, size_t bytes) {
    nt_storage *storage = nt_object_new(sizeof *storage, destroy_storage);
    if (!storage) return NULL;
    storage->bytes = bytes;
    storage->device = device;
    storage->birth = nt_latest_level;
    return storage;
}

/* A tensor whose storage has a size but no memory yet. */
static nt_tensor *new_hollow(const nt_layout *layout, nt_device device) {
    nt_tensor *x = nt_failed() ? NULL : nt_scope_adopt(nt_object_new(sizeof *x, destroy_tensor));
    if (!x) return NULL;
    x->layout = *layout;
    x->layout.offset = 0;
    x->version = nt_object_new(sizeof *x->version, free);
    x->storage =
        nt_storage_new(device, (size_t)nt_layout_span(layout) * nt_dtype_size(layout->dtype));
    return x->version && x->storage ? x : NULL;
}

void nt_storage_attach(nt_storage *storage, nt_block *block) {
    if (!block) return;
    atomic_store_explicit(&storage->block, block, memory_order_release);
    storage->data = nt_block_data(block);
    storage->deferred = false;
}

_Thread_local bool nt_recording;
void (*nt_run_recorded)(nt_storage *storage, const char *reason);

void nt_finish_recorded(const char *reason) {
    if (nt_recording) nt_run_recorded(NULL, reason);
}

void nt_storage_settle(nt_storage *storage, bool to_write, const char *reason) {
    if (storage->recorded && (to_write || storage->has_recorded_write))
        nt_run_recorded(storage, reason);
    if (storage->failure)
        nt_fail(storage->failure->error.kind, "this tensor has no values, since %s",
                storage->failure->error.message);
    if (storage->deferred)
        nt_storage_attach(storage, nt_block_new(storage->device, storage->bytes));
}

void nt_make_read_only(nt_tensor *x, const char *why) {
    if (nt_inputs_ok("make_read_only", x) && !x->storage->seals) x->storage->why_read_only = why;
}

void nt_seal(nt_tensor *x, const char *why) {
    if (!nt_inputs_ok("seal", x) || (!why && !x->storage->seals)) return;
    x->storage->seals += why ? 1 : -1;
    if (why || !x->storage->seals) x->storage->why_read_only = why;
}

bool nt_storage_may_change(const nt_storage *storage) {
    return !storage->why_read_only || nt_fail(NT_ERROR_RUNTIME, "%s", storage->why_read_only);
}

bool nt_refuse_reading_samples(void) {
    return nt_fail(NT_ERROR_RUNTIME,
                   "vmap: the values of a mapped tensor cannot be read, as item(), numpy(), "
                   "data-dependent control flow or a result whose shape depends on them would "
                   "need; use where() or a mask instead");
}

void *nt_first_element(const nt_tensor *x, bool to_write, const char *reason) {
    if (x->storage->samples && !nt_refuse_reading_samples()) return NULL;
    if (to_write && !nt_storage_may_change(x->storage)) return NULL;
    if (x->storage->sparse)
        return nt_fail(NT_ERROR_RUNTIME,
                       "a sparse tensor has no memory of its own; use its values, "
                       "or call to_dense() first");
    nt_storage_settle(x->storage, to_write, reason);
    if (!x->storage->data || nt_failed()) return NULL;
    return x->storage->data + (size_t)x->layout.offset * nt_dtype_size(x->layout.dtype);
}

nt_tensor *nt_tensor_new(const nt_layout *layout, nt_device device) {
    nt_tensor *x = new_hollow(layout, device);
    if (!x || !x->storage->bytes || device.type == NT_DEVICE_META) return x;
    nt_storage *storage = x->storage;
    if (device.type == NT_DEVICE_CPU && storage->bytes <= sizeof storage->small)
        storage->data = (char *)storage->small;
    else if (nt_recording) storage->deferred = true;
    else nt_storage_attach(storage, nt_block_new(device, storage->bytes));
    return storage->data || storage->deferred ? x : NULL;
}

nt_tensor *nt_tensor_alias(const nt_tensor *x, const nt_layout *layout) {
    nt_tensor *alias = nt_object_new(sizeof *alias, destroy_tensor);
    if (!alias) return NULL;
    alias->storage = nt_retain(x->storage);
    alias->version = nt_retain(x->version);
    alias->layout = *layout;
    return nt_scope_adopt(alias);
}

void nt_tensor_restart_version(nt_tensor *x) {
    nt_version_counter *fresh = nt_object_new(sizeof *fresh, free);
    if (!fresh) return;
    nt_release(x->version);
    x->version = fresh;
}

nt_options nt_options_resolve(nt_options options, nt_dtype fallback) {
    return (nt_options){options.dtype ? options.dtype : fallback,
                        nt_device_resolve(options.device)};
}

/* Defaults in `options` stand for x's dtype and device. */
static nt_options resolve_like(nt_options options, const nt_tensor *x) {
    if (options.device.type == NT_DEVICE_DEFAULT) options.device = x->storage->device;
    return nt_options_resolve(options, x->layout.dtype);
}

nt_tensor *nt_empty(nt_ints shape, nt_options options) {
    options = nt_options_resolve(options, nt_default_dtype());
    nt_layout layout;
    if (!nt_layout_init(&layout, "empty", options.dtype, shape)) return NULL;
    return nt_tensor_new(&layout, options.device);
}

nt_tensor *nt_empty_strided(nt_ints shape, nt_ints strides, nt_options options) {
    options = nt_options_resolve(options, nt_default_dtype());
    nt_layout layout;
    if (!nt_layout_init_strided(&layout, "empty_strided", options.dtype, shape, strides))
        return NULL;
    return nt_tensor_new(&layout, options.device);
}

nt_tensor *nt_empty_like(const nt_tensor *x, nt_options options, nt_memory_format format) {
    if (!nt_inputs_ok("empty_like", (nt_tensor *)x)) return NULL;
    options = resolve_like(options, x);
    nt_layout layout;
    if (!nt_layout_like(&layout, "empty_like", &x->layout, options.dtype, format)) return NULL;
    return nt_tensor_new(&layout, options.device);
}

nt_tensor *nt_empty_pinned(nt_ints shape, nt_dtype dtype) {
    nt_layout layout;
    nt_device_resolve(NT_CUDA(-1));
    if (!nt_layout_init(&layout, "empty", dtype ? dtype : nt_default_dtype(), shape)) return NULL;
    nt_tensor *x = new_hollow(&layout, NT_CPU);
    if (!x) return NULL;
    x->storage->pinned = true;
    if (x->storage->bytes) nt_storage_attach(x->storage, nt_pinned_block_new(x->storage->bytes));
    return nt_failed() ? NULL : x;
}

static nt_tensor *new_number(const void *value, nt_dtype dtype) {
    nt_startup();
    nt_tensor *x = nt_tensor_new(&(nt_layout){.dtype = dtype}, NT_CPU);
    if (!x) return NULL;
    memcpy(x->storage->small, value, nt_dtype_size(dtype));
    x->is_number = true;
    return x;
}

nt_tensor *nt_number(double value) { return new_number(&value, NT_FLOAT64); }
nt_tensor *nt_integer(int64_t value) { return new_number(&value, NT_INT64); }
nt_tensor *nt_boolean(bool value) { return new_number(&(uint8_t){value}, NT_BOOL); }
nt_tensor *nt_unsigned(uint64_t value) { return new_number(&value, NT_UINT64); }

nt_tensor *nt_complex_number(double real, double imaginary) {
    return new_number((const double[]){real, imaginary}, NT_COMPLEX128);
}

static nt_tensor *hollow_over(const void *data, nt_ints shape, nt_ints strides,
                              nt_options options) {
    options = nt_options_resolve(options, nt_default_dtype());
    nt_layout layout;
    if (!(strides.count ? nt_layout_init_strided(&layout, "wrap", options.dtype, shape, strides)
                        : nt_layout_init(&layout, "wrap", options.dtype, shape)))
        return NULL;
    const size_t alignment = nt_dtype_size(nt_real_dtype(options.dtype));
    if (nt_layout_count(&layout) && (!data || (uintptr_t)data % alignment))
        return nt_fail(
            NT_ERROR_VALUE,
            "wrap: got the address %p; %s needs a multiple of %zu. Copy the values first", data,
            nt_dtype_name(options.dtype), alignment);
    return new_hollow(&layout, options.device);
}

static void expose(nt_storage *storage) {
    storage->exposed = true;
    if (storage->device.type == NT_DEVICE_CUDA) nt_gpu->share();
    nt_await_blocking_copy(storage);
}

nt_tensor *nt_wrap(void *data, nt_ints shape, nt_ints strides, nt_options options,
                   void (*release)(void *owner), void *owner) {
    nt_tensor *x = hollow_over(data, shape, strides, options);
    if (!x) {
        if (release) release(owner);
        return NULL;
    }
    x->storage->data = data;
    expose(x->storage);
    x->storage->release = release;
    x->storage->owner = owner;
    return x;
}

void *nt_data(nt_tensor *x) {
    if (!x) return NULL;
    expose(x->storage);
    return nt_first_element(x, !x->storage->why_read_only, "a tensor's address was taken");
}

void nt_record_stream(nt_tensor *x, nt_stream *stream) {
    if (!nt_inputs_ok("record_stream", x) || !stream) return;
    const nt_sparse_parts *parts = x->storage->sparse;
    if (parts) nt_record_stream(parts->indices, stream), nt_record_stream(parts->values, stream);
    if (parts && parts->starts) nt_record_stream(parts->starts, stream);
    nt_storage_settle(x->storage, false, "another stream uses a result");
    if (x->storage->block) nt_block_used_on(x->storage->block, stream);
}

void *nt_wrapper(const nt_tensor *x) { return x ? x->wrapper : NULL; }

void nt_set_wrapper(nt_tensor *x, void *wrapper, void (*take_over)(void *wrapper)) {
    if (!x) return;
    x->wrapper = wrapper;
    x->take_over = take_over;
}

nt_tensors nt_scope_end_keeping_all(nt_scope scope, nt_tensors tensors) {
    /* The list itself may belong to the scope that ends. */
    const size_t count = nt_failed() ? 0 : (size_t)tensors.count;
    nt_tensor **held = count ? nt_allocate(count, sizeof(nt_tensor *)) : NULL;
    for (size_t i = 0; held && i < count; i++) held[i] = nt_retain(tensors.items[i]);
    nt_scope_end(scope);
    if (!held) return NT_NO_TENSORS;
    nt_tensor **items = nt_scope_alloc(count, sizeof(nt_tensor *));
    for (size_t i = 0; i < count; i++) {
        nt_tensor *kept = nt_scope_adopt(held[i]);
        if (items) items[i] = kept;
    }
    free(held);
    return nt_failed() ? NT_NO_TENSORS : (nt_tensors){items, tensors.count};
}

#include "ops/batching/levels.h"

#include <stdlib.h>

#include "dispatch/transforms.h"
#include "ops/ops.h"

static _Thread_local struct {
    int count;
    nt_level levels[NT_MAX_LEVELS];
    nt_randomness randomness[NT_MAX_LEVELS];
} open_levels;

static bool has_room(int count) {
    return count < NT_MAX_LEVELS ||
           nt_fail(NT_ERROR_UNSUPPORTED, "vmap: at most %d can be nested", NT_MAX_LEVELS);
}

nt_level nt_vmap_begin(int64_t size, nt_randomness randomness) {
    if (size < 0) nt_fail(NT_ERROR_VALUE, "vmap: got %lld samples", (long long)size);
    if (nt_failed() || !has_room(open_levels.count)) return (nt_level){0};
    open_levels.randomness[open_levels.count] = randomness;
    return open_levels.levels[open_levels.count++] = (nt_level){++nt_latest_level, size};
}

void nt_vmap_end(void) { open_levels.count -= open_levels.count > 0; }

bool nt_is_in_vmap(void) { return open_levels.count > 0; }

static int axis_of(const nt_tensor *x, nt_level level) {
    const nt_samples *samples = x ? x->storage->samples : NULL;
    for (int a = 0; samples && a < samples->count; a++)
        if (samples->axes[a].level.id == level.id) return a;
    return -1;
}

bool nt_has_level(const nt_tensor *x, nt_level level) { return axis_of(x, level) >= 0; }

nt_level nt_newest_level(const nt_tensor *x) {
    const nt_samples *samples = x ? x->storage->samples : NULL;
    nt_level newest = {0};
    for (int a = 0; samples && a < samples->count; a++)
        if (samples->axes[a].level.id > newest.id) newest = samples->axes[a].level;
    return newest;
}

static bool is_among(nt_level level, const nt_level *levels, int count) {
    for (int i = 0; i < count; i++)
        if (levels[i].id == level.id) return true;
    return false;
}

void nt_add_levels(nt_levels *levels, const nt_tensor *x) {
    const nt_samples *samples = x ? x->storage->samples : NULL;
    for (int a = 0; samples && a < samples->count; a++)
        if (!is_among(samples->axes[a].level, levels->items, levels->count) &&
            has_room(levels->count))
            levels->items[levels->count++] = samples->axes[a].level;
}

/* ---- Moving samples between a dimension and the storage ---- */

static void destroy_samples(void *object) {
    nt_release(((nt_samples *)object)->memory);
    free(object);
}

/* A storage of `bytes` a sample, over the memory and the axes that `samples` describes. */
static nt_storage *storage_for(const nt_samples *samples, int64_t bytes) {
    if (!samples->count) return nt_retain(samples->memory);
    nt_storage *storage = nt_storage_new(samples->memory->device, (size_t)nt_max64(bytes, 0));
    if (!storage || !(storage->samples = nt_object_new(sizeof *samples, destroy_samples)))
        return storage;
    storage->samples->memory = nt_retain(samples->memory);
    for (; storage->samples->count < samples->count; storage->samples->count++)
        storage->samples->axes[storage->samples->count] = samples->axes[storage->samples->count];
    return storage;
}

static nt_tensor *alias_over(const nt_tensor *x, const nt_layout *layout, const nt_samples *samples,
                             int64_t added_bytes) {
    nt_tensor *alias = nt_tensor_alias(x, layout);
    nt_storage *storage = storage_for(samples, (int64_t)x->storage->bytes + added_bytes);
    if (alias && storage) {
        nt_storage *old = alias->storage;
        alias->storage = storage;
        storage = old;
    }
    nt_release(storage);
    return nt_failed() ? NULL : alias;
}

static nt_samples samples_of(const nt_tensor *x) {
    return x->storage->samples ? *x->storage->samples : (nt_samples){.memory = x->storage};
}

static nt_tensor *exposed(const nt_tensor *x, nt_level level) {
    nt_layout layout = x->layout;
    if (!nt_layout_insert_dim(&layout, "vmap", 0)) return NULL;
    nt_samples samples = samples_of(x);
    const int axis = axis_of(x, level);
    const int64_t stride = samples.axes[axis].stride_bytes,
                  item = (int64_t)nt_dtype_size(layout.dtype);
    if (stride % item)
        return nt_fail(NT_ERROR_RUNTIME,
                       "vmap: the samples of a tensor that is viewed as %s are not aligned for it; "
                       "clone it first",
                       nt_dtype_name(layout.dtype));
    layout.shape[0] = level.size;
    layout.strides[0] = stride / item;
    for (int a = axis + 1; a < samples.count; a++) samples.axes[a - 1] = samples.axes[a];
    samples.count--;
    return alias_over(x, &layout, &samples, (level.size - 1) * stride);
}

static nt_tensor *hidden(const nt_tensor *x, nt_level level) {
    nt_samples samples = samples_of(x);
    if (!has_room(samples.count)) return NULL;
    nt_layout layout = x->layout;
    const int64_t stride = layout.strides[0] * (int64_t)nt_dtype_size(layout.dtype);
    samples.axes[samples.count++] = (nt_sample_axis){level, stride};
    nt_layout_remove_dim(&layout, 0);
    return alias_over(x, &layout, &samples, (1 - level.size) * stride);
}

static nt_level level_of(const void *attrs) { return *(const nt_level *)attrs; }

static nt_tensor *make_exposed(const nt_invocation *call) {
    return exposed(call->in.items[0], level_of(call->attrs));
}

static nt_tensor *make_hidden(const nt_invocation *call) {
    return hidden(call->in.items[0], level_of(call->attrs));
}

static void expose_gradient(nt_gradient *g) {
    g->input_gradients[0] = nt_hide_level(g->output_gradients[0], level_of(g->attrs));
}

static void hide_gradient(nt_gradient *g) {
    g->input_gradients[0] = nt_expose_level(g->output_gradients[0], level_of(g->attrs));
}

static bool expose_tangent(nt_tangents *t) {
    return (t->out[0] = nt_expose_level(t->in[0], level_of(t->call->attrs)));
}

static const nt_op expose_op = {.name = "vmap_out",
                                .attrs_bytes = sizeof(nt_level),
                                .make_alias = make_exposed,
                                .gradient = expose_gradient,
                                .tangents = expose_tangent};
static const nt_op hide_op = {.name = "vmap_in",
                              .attrs_bytes = sizeof(nt_level),
                              .make_alias = make_hidden,
                              .gradient = hide_gradient,
                              .tangents = nt_tangents_of_linear};

nt_tensor *nt_expose_level(nt_tensor *x, nt_level level) {
    if (!nt_inputs_ok("vmap", x)) return NULL;
    nt_layout layout = x->layout;
    if (nt_has_level(x, level)) return nt_apply_as(&expose_op, &level, NT_LIST(x), &layout);
    if (!nt_layout_insert_dim(&layout, "vmap", 0)) return NULL;
    layout.shape[0] = level.size;
    return nt_expand(x, nt_layout_shape(&layout));
}

nt_tensor *nt_hide_level(nt_tensor *x, nt_level level) {
    if (!nt_inputs_ok("vmap", x)) return NULL;
    nt_layout layout = x->layout;
    return nt_apply_as(&hide_op, &level, NT_LIST(x), &layout);
}

nt_tensor *nt_vmap_in(nt_tensor *x, nt_level level, int64_t dim) {
    if (!nt_inputs_ok("vmap", x)) return NULL;
    if (nt_size(x, dim) != level.size || nt_has_level(x, level))
        return nt_fail(NT_ERROR_VALUE,
                       "vmap: got %s for %lld samples along dimension %lld; pass a tensor of that "
                       "size there, which is not mapped yet",
                       nt_shape_text(x).str, (long long)level.size, (long long)dim);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *mapped = nt_hide_level(dim ? nt_movedim(x, dim, 0) : x, level);
    if (mapped) mapped->storage->birth = 0; /* a write must reach x, so it cannot be copied */
    return nt_scope_end_keeping(scope, mapped);
}

nt_tensor *nt_vmap_out(nt_tensor *x, nt_level level, int64_t dim) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *all = nt_expose_level(x, level);
    return nt_scope_end_keeping(scope, dim ? nt_movedim(all, 0, dim) : all);
}

nt_tensor *nt_all_samples(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    x = nt_detach(x);
    for (const nt_samples *samples; x && (samples = x->storage->samples);)
        x = exposed(x, samples->axes[samples->count - 1].level);
    return nt_scope_end_keeping(scope, x);
}

static int oldest_first(const void *a, const void *b) {
    const uint64_t left = ((const nt_level *)a)->id, right = ((const nt_level *)b)->id;
    return (left > right) - (left < right);
}

nt_tensor *nt_mapped_as(nt_tensor *x, const nt_levels *levels) {
    nt_levels now = {0}, then = *levels;
    nt_add_levels(&now, x);
    qsort(now.items, (size_t)now.count, sizeof(nt_level), oldest_first);
    qsort(then.items, (size_t)then.count, sizeof(nt_level), oldest_first);
    for (int i = 0; i < then.count; i++) {
        if (now.count != then.count || now.items[i].size != then.items[i].size)
            return nt_fail(NT_ERROR_RUNTIME,
                           "backward: a tensor that was saved under vmap came back with other "
                           "samples; if checkpoint recomputed random draws, put it around vmap");
        if (now.items[i].id != then.items[i].id)
            x = nt_hide_level(nt_expose_level(x, now.items[i]), then.items[i]);
    }
    return x;
}

/* ---- New mapped tensors ---- */

static nt_tensor *empty_mapped(nt_layout layout, nt_device device, const nt_levels *levels) {
    for (int i = levels->count; i-- > 0 && nt_layout_insert_dim(&layout, "vmap", 0);)
        layout.shape[0] = levels->items[i].size;
    nt_tensor *x = nt_empty(nt_layout_shape(&layout), (nt_options){layout.dtype, device});
    for (int i = 0; x && i < levels->count; i++) x = hidden(x, levels->items[i]);
    return x;
}

/* All the bytes of a storage, as the widest integers that fill it. */
static nt_layout layout_of_bytes(size_t bytes) {
    const nt_dtype dtype = bytes % 8 == 0 ? NT_INT64 : bytes % 4 == 0 ? NT_INT32 : NT_UINT8;
    return (nt_layout){dtype, 1, 0, {(int64_t)(bytes / nt_dtype_size(dtype))}, {1}};
}

bool nt_map_storage(const char *op, nt_tensor *x, const nt_levels *levels, bool keeps_values) {
    nt_storage *storage = x->storage;
    bool lacks_one = false;
    for (int i = 0; i < levels->count; i++) {
        if (nt_has_level(x, levels->items[i])) continue;
        lacks_one = true;
        if (storage->birth < levels->items[i].id)
            return nt_fail(NT_ERROR_RUNTIME,
                           "vmap: %s would write a value for each sample into a tensor %s that is "
                           "not mapped. Map that tensor too, or do not work in place; for a batch "
                           "norm use eval(), or func.replace_all_batch_norm_modules_",
                           op, nt_shape_text(x).str);
    }
    if (!lacks_one) return true;
    if (storage->exposed) return nt_refuse_reading_samples();
    const nt_layout flat = layout_of_bytes(storage->bytes);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *copies = empty_mapped(flat, storage->device, levels);
    if (keeps_values) nt_copy_(copies, nt_tensor_alias(x, &flat), false);
    if (!nt_failed()) {
        nt_release(storage->samples);
        storage->samples = nt_retain(copies->storage->samples);
    }
    nt_scope_end(scope);
    return !nt_failed();
}

static bool refuse_draw(void) {
    return nt_fail(NT_ERROR_RUNTIME,
                   "vmap: called random operation while in randomness error mode; pass "
                   "randomness='same' or 'different', or draw outside of vmap");
}

bool nt_check_shared_draws(void) {
    for (int i = 0; i < open_levels.count; i++) {
        if (open_levels.randomness[i] == NT_RANDOMNESS_ERROR) return refuse_draw();
        if (open_levels.randomness[i] == NT_RANDOMNESS_DIFFERENT)
            return nt_fail(NT_ERROR_UNSUPPORTED,
                           "vmap: this random op cannot draw different numbers for each sample");
    }
    return true;
}

nt_tensor *nt_empty_draws(const nt_tensor *x) {
    nt_levels differing = {0};
    for (int i = 0; i < open_levels.count; i++) {
        if (open_levels.randomness[i] == NT_RANDOMNESS_ERROR) refuse_draw();
        if (open_levels.randomness[i] == NT_RANDOMNESS_DIFFERENT)
            differing.items[differing.count++] = open_levels.levels[i];
    }
    return empty_mapped(x->layout, nt_device_of(x), &differing);
}

/* ---- Gradients of what the samples shared ---- */

bool nt_find_shared_level(const nt_port *operand, const nt_tensor *gradient, nt_level *level) {
    const nt_samples *samples = gradient && !nt_failed() ? gradient->storage->samples : NULL;
    for (int a = 0; samples && a < samples->count; a++) {
        *level = samples->axes[a].level;
        bool stays = is_among(*level, open_levels.levels, open_levels.count);
        for (int i = 0; i < operand->levels.count; i++)
            stays |= operand->levels.ids[i] == (uint32_t)level->id;
        if (!stays) return true;
    }
    return false;
}

static nt_tensor *folded(nt_tensor *x, nt_level level, int dim, bool other_has_level) {
    if (!nt_has_level(x, level)) return x;
    if (dim < 0) dim += nt_ndim(x);
    x = nt_expose_level(x, level);
    if (!other_has_level) return nt_sum(x, NT_INTS(0), false, NT_DTYPE_DEFAULT);
    return nt_flatten(nt_movedim(x, 0, dim), dim, dim + 1);
}

void nt_fold_shared_levels(const nt_port *operand, nt_tensor **a, int a_dim, nt_tensor **b,
                           int b_dim) {
    nt_level level;
    while (nt_find_shared_level(operand, *a, &level) || nt_find_shared_level(operand, *b, &level)) {
        const bool a_has_level = nt_has_level(*a, level);
        *a = folded(*a, level, a_dim, nt_has_level(*b, level));
        *b = folded(*b, level, b_dim, a_has_level);
    }
}

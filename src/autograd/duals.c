#include "autograd/duals.h"

#include <stdlib.h>

#include "autograd/node.h"
#include "base/system.h"
#include "ops/ops.h"

typedef struct {
    nt_tensor *values;
    int64_t shift_bytes; /* from an offset in the tensor's storage to that in the tangent's */
    const void *thread;  /* whose level it belongs to */
} shadow;

typedef struct nt_duals {
    nt_object object;
    shadow levels[NT_MAX_LEVELS];
    struct nt_duals *next, **link; /* in `filled`, once it has had a tangent */
} nt_duals;

/* A tangent's history may lead back to its own tensor, so the end of a level must find them all. */
static nt_duals *filled;
static nt_mutex filled_mutex;

static _Thread_local int open_levels;

static void unlist(nt_duals *duals) {
    if (!duals->link) return;
    if ((*duals->link = duals->next)) duals->next->link = duals->link;
    duals->link = NULL;
}

static void destroy_duals(void *object) {
    nt_duals *duals = object;
    nt_lock(&filled_mutex);
    unlist(duals);
    nt_unlock(&filled_mutex);
    for (int level = 0; level < NT_MAX_LEVELS; level++) nt_release(duals->levels[level].values);
    free(duals);
}

static void set_shadow(nt_duals *duals, int level, shadow given) {
    if (!duals || !given.values) return;
    nt_lock(&filled_mutex);
    duals->levels[level] = (shadow){nt_retain(given.values), given.shift_bytes, &open_levels};
    if (!duals->link) {
        if ((duals->next = filled)) filled->link = &duals->next;
        *(duals->link = &filled) = duals;
    }
    nt_unlock(&filled_mutex);
}

int nt_dual_level_begin(void) {
    if (open_levels == NT_MAX_LEVELS)
        nt_fail(NT_ERROR_UNSUPPORTED, "forward mode: at most %d levels can be nested",
                NT_MAX_LEVELS);
    if (nt_failed()) return -1;
    nt_thread_modes.dual_levels |= 1U << open_levels;
    return open_levels++;
}

/* Takes up to `most` tangents of the level out of their places. A release may need the mutex. */
static int take_tangents(int level, nt_tensor **taken, int most) {
    int count = 0;
    nt_lock(&filled_mutex);
    for (nt_duals *duals = filled; duals && count < most; duals = duals->next) {
        if (duals->levels[level].thread != &open_levels) continue;
        taken[count++] = duals->levels[level].values;
        duals->levels[level] = (shadow){0};
        bool is_empty = true;
        for (int other = 0; other < NT_MAX_LEVELS; other++)
            is_empty &= !duals->levels[other].values;
        if (is_empty) unlist(duals);
    }
    nt_unlock(&filled_mutex);
    return count;
}

void nt_dual_level_end(void) {
    if (!open_levels) return;
    const int level = --open_levels;
    nt_thread_modes.dual_levels &= ~(1U << level);
    nt_tensor *taken[1024];
    for (int count; (count = take_tangents(level, taken, NT_COUNT_OF(taken)));)
        while (count) nt_release(taken[--count]);
}

uint32_t nt_set_dual_levels(uint32_t levels) {
    const uint32_t old = nt_thread_modes.dual_levels;
    nt_thread_modes.dual_levels = levels & ((1U << open_levels) - 1);
    return old;
}

nt_tangent_recording nt_set_tangent_recording(nt_tangent_recording setting) {
    const nt_tangent_recording old = nt_thread_modes.tangent_recording;
    nt_thread_modes.tangent_recording = setting;
    return old;
}

nt_modes nt_enter_tangent_modes(int level) {
    const nt_tangent_recording setting = nt_thread_modes.tangent_recording;
    const nt_modes old =
        nt_suspend_modes(setting ? setting == NT_RECORD_ALWAYS : nt_grad_enabled());
    nt_thread_modes.dual_levels &= (1U << level) - 1;
    return old;
}

/* A view that is older than the level has not been given its base's. */
static const nt_tensor *keeper_of(const nt_tensor *x) {
    return !x->duals && nt_view_base(x) ? x->base : x;
}

/* Threads may run ops on a shared weight at once. */
static nt_duals *duals_of(nt_tensor *x) {
    nt_tensor *keeper = (nt_tensor *)keeper_of(x);
    if (keeper->duals) return keeper->duals;
    nt_duals *fresh = nt_object_new(sizeof *fresh, destroy_duals), *none = NULL;
    if (!atomic_compare_exchange_strong(&keeper->duals, &none, fresh)) nt_release(fresh);
    return keeper->duals;
}

void nt_share_duals(nt_tensor *alias, nt_tensor *x) {
    if (alias && alias->duals != duals_of(x))
        nt_release(atomic_exchange(&alias->duals, (nt_duals *)nt_retain(duals_of(x))));
}

static shadow shadow_of(const nt_tensor *x, int level) {
    const nt_duals *duals = x ? keeper_of(x)->duals : NULL;
    return duals && duals->levels[level].thread == &open_levels ? duals->levels[level]
                                                                : (shadow){0};
}

bool nt_find_tangent(const nt_tensor *x) {
    for (uint32_t levels = nt_thread_modes.dual_levels, level = 0; levels >> level; level++)
        if (levels >> level & 1 && shadow_of(x, (int)level).values) return true;
    return false;
}

nt_tensor *nt_without_history(nt_tensor *x) {
    nt_tensor *alias = nt_detach(x);
    if (alias && nt_thread_modes.dual_levels) nt_share_duals(alias, x);
    return alias;
}

static bool is_open(const char *op, nt_tensor *x, int level) {
    if (level >= 0 && level < open_levels) return nt_inputs_ok(op, x);
    nt_fail(NT_ERROR_RUNTIME, "%s: level %d of forward mode is not open", op, level);
    return false;
}

static int64_t offset_bytes(const nt_tensor *x) {
    return x->layout.offset * (int64_t)nt_dtype_size(x->layout.dtype);
}

nt_tensor *nt_tangent_of(nt_tensor *x, int level) {
    const shadow own = is_open("unpack_dual", x, level) ? shadow_of(x, level) : (shadow){0};
    if (!own.values) return NULL;
    nt_layout layout = x->layout;
    layout.offset += own.shift_bytes / (int64_t)nt_dtype_size(layout.dtype);
    const nt_layout *whole = &own.values->layout;
    if (layout.dtype == whole->dtype && layout.offset == whole->offset &&
        nt_same_strides(&layout, whole))
        return nt_scope_hold(own.values);
    return nt_restride(own.values, &layout);
}

/* Makes `tangent`, or a copy with x's strides, the tangent of x. */
static void attach(nt_tensor *x, int level, nt_tensor *tangent, bool may_keep) {
    if (!may_keep || nt_dtype_of(tangent) != nt_dtype_of(x) ||
        !nt_same_device(nt_device_of(tangent), nt_device_of(x)) ||
        !nt_same_strides(&tangent->layout, &x->layout))
        tangent = nt_copy_(nt_tensor_new(&x->layout, nt_device_of(x)), tangent, false);
    if (tangent)
        set_shadow(
            duals_of(x), level,
            (shadow){.values = tangent, .shift_bytes = offset_bytes(tangent) - offset_bytes(x)});
}

void nt_write_tangent(nt_tensor *x, int level, nt_tensor *tangent, bool is_new, bool may_keep) {
    const bool has_one = shadow_of(x, level).values;
    if (nt_failed() || (!has_one && !tangent)) return;
    if (!has_one && (is_new || nt_fills_storage(x))) {
        /* Without a history, the tangent is no view that autograd would have to know of. */
        attach(x, level, nt_needs_grad(tangent) ? tangent : nt_without_history(tangent), may_keep);
        return;
    }
    if (!has_one) {
        const int64_t count = (int64_t)(x->storage->bytes / nt_dtype_size(nt_dtype_of(x)));
        set_shadow(duals_of(x), level,
                   (shadow){.values = nt_zeros(NT_SHAPE(count), nt_options_of(x))});
    }
    nt_copy_(nt_tangent_of(x, level), tangent ? tangent : nt_number(0), false);
}

nt_tensor *nt_primal_of(nt_tensor *x, int level) {
    if (!is_open("unpack_dual", x, level)) return NULL;
    nt_tensor *view = nt_view(x, nt_shape(x));
    if (!view) return NULL;
    view->layout = x->layout;
    nt_release(
        atomic_exchange(&view->duals, (nt_duals *)nt_object_new(sizeof(nt_duals), destroy_duals)));
    for (int other = 0; other < open_levels; other++)
        if (other != level) set_shadow(view->duals, other, shadow_of(x, other));
    return nt_failed() ? NULL : view;
}

nt_tensor *nt_make_dual(nt_tensor *x, nt_tensor *tangent, int level) {
    if (!is_open("make_dual", x, level) || !nt_inputs_ok("make_dual", tangent)) return NULL;
    if (!nt_carries_gradient(nt_dtype_of(x)) || !nt_carries_gradient(nt_dtype_of(tangent)))
        return nt_fail(NT_ERROR_VALUE,
                       "make_dual: got %s with a tangent of %s; both must be floating point or "
                       "complex",
                       nt_dtype_name(nt_dtype_of(x)), nt_dtype_name(nt_dtype_of(tangent)));
    if (!nt_same_shape(x, tangent))
        return nt_fail(NT_ERROR_SHAPE, "make_dual: got a tangent %s for a tensor %s",
                       nt_shape_text(tangent).str, nt_shape_text(x).str);
    if (shadow_of(tangent, level).values)
        return nt_fail(NT_ERROR_RUNTIME, "make_dual: the tangent has one itself in this level");
    const nt_scope scope = nt_scope_begin();
    /* Elements in one place cannot have different tangents. */
    if (nt_layout_may_overlap(&x->layout) && !nt_same_strides(&x->layout, &tangent->layout))
        x = nt_clone(x, NT_CONTIGUOUS_FORMAT);
    nt_tensor *dual = nt_primal_of(x, level);
    const nt_modes modes = nt_enter_tangent_modes(level);
    if (dual) attach(dual, level, tangent, true);
    nt_thread_modes = modes;
    return nt_scope_end_keeping(scope, dual);
}

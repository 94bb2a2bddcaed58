/* Runs an op on mapped operands: one level at a time, by the op's rule or else by a loop. */
#include "ops/batching/levels.h"
#include "ops/batching/rules.h"

static bool is_new(const nt_invocation *call, int i) {
    return !call->out[i] && call->results[i].dtype != NT_DTYPE_DEFAULT;
}

nt_layout nt_repeated_layout(nt_layout layout, int64_t count) {
    const int64_t span = nt_layout_span(&layout);
    if (!nt_layout_insert_dim(&layout, "vmap", 0)) return layout;
    layout.shape[0] = count;
    layout.strides[0] = span;
    return layout;
}

nt_layout nt_batch_result(const nt_mapped *b, int i) {
    return nt_repeated_layout(b->call->results[i], b->size);
}

static void make_results(nt_mapped *b) {
    for (int i = 0; i < b->call->out_count; i++) {
        if (!is_new(b->call, i)) continue;
        const nt_layout layout = nt_batch_result(b, i);
        b->out[i] = nt_tensor_new(&layout, b->call->device);
    }
}

static void run_sample(const nt_mapped *b, int64_t sample) {
    nt_invocation call = *b->call;
    nt_tensor **in = nt_scope_alloc((size_t)call.in.count + 1, sizeof(nt_tensor *));
    call.out = nt_scope_alloc((size_t)call.out_count + 1, sizeof(nt_tensor *));
    if (nt_failed()) return;
    for (int i = 0; i < call.in.count; i++)
        in[i] = b->is_mapped[i] ? nt_select(b->in[i], 0, sample) : b->in[i];
    for (int i = 0; i < call.out_count; i++)
        if (b->call->out[i]) call.out[i] = nt_select(b->out[i], 0, sample);
    call.in.items = in;
    nt_apply(call);
    for (int i = 0; i < call.out_count; i++)
        if (is_new(b->call, i)) nt_copy_(nt_select(b->out[i], 0, sample), call.out[i], false);
}

static void run_in_loop(nt_mapped *b) {
    make_results(b);
    for (int64_t sample = 0; sample < b->size && !nt_failed(); sample++) {
        const nt_scope scope = nt_scope_begin();
        run_sample(b, sample);
        nt_scope_end(scope);
    }
}

static bool has_work(const nt_mapped *b) {
    const nt_invocation *call = b->call;
    bool any = call->op->has_effects;
    for (int i = 0; i < call->out_count; i++)
        any |= is_new(call, i) ? nt_layout_count(&call->results[i]) : nt_numel(call->out[i]);
    return any && b->size > 0;
}

/* Callers rely on the strides that the op gives one sample. */
static nt_tensor *laid_out(const nt_mapped *b, int i) {
    const nt_layout wanted = nt_batch_result(b, i);
    nt_tensor *result = nt_reshape(b->out[i], nt_layout_shape(&wanted));
    if (result && nt_same_strides(&result->layout, &wanted)) {
        nt_layout layout = wanted;
        layout.offset = result->layout.offset;
        return nt_tensor_alias(result, &layout);
    }
    return nt_copy_(nt_tensor_new(&wanted, b->call->device), result, false);
}

static nt_tensor **copy_of(nt_tensor *const *list, int count) {
    nt_tensor **copy = nt_scope_alloc((size_t)count + 1, sizeof(nt_tensor *));
    for (int i = 0; copy && i < count; i++) copy[i] = list[i];
    return copy;
}

/* The rule gets its own lists, so it may decline at any point, and may replace a given output. */
static bool run_by_rule(nt_mapped *b) {
    nt_mapped own = *b;
    own.in = copy_of(b->in, b->call->in.count);
    own.out = copy_of(b->out, b->call->out_count);
    if (nt_failed() || !b->call->op->batch || !b->call->op->batch(&own)) return false;
    for (int i = 0; i < b->call->out_count; i++) {
        if (!b->out[i]) b->out[i] = own.out[i];
        else if (own.out[i] != b->out[i])
            nt_copy_(b->out[i], nt_reshape(own.out[i], nt_shape(b->out[i])), false);
    }
    return true;
}

/* Leaves the new outputs in `results`, retained. */
static void run_level(const nt_invocation *call, const nt_levels *levels, nt_tensor **results) {
    const nt_level level = levels->items[levels->count - 1];
    bool *is_mapped = nt_scope_alloc((size_t)call->in.count + 1, sizeof *is_mapped);
    nt_mapped b = {.call = call,
                   .size = level.size,
                   .in = nt_scope_alloc((size_t)call->in.count + 1, sizeof(nt_tensor *)),
                   .is_mapped = is_mapped,
                   .out = nt_scope_alloc((size_t)call->out_count + 1, sizeof(nt_tensor *))};
    for (int i = 0; i < call->out_count && !nt_failed(); i++) {
        nt_tensor *given = call->out[i];
        if (given && nt_map_storage(call->name, given, levels, !nt_overwrites_storage(call, given)))
            b.out[i] = nt_expose_level(given, level);
    }
    for (int i = 0; i < call->in.count && !nt_failed(); i++) {
        is_mapped[i] = nt_has_level(call->in.items[i], level);
        b.in[i] = is_mapped[i] ? nt_expose_level(call->in.items[i], level) : call->in.items[i];
    }
    if (nt_failed()) return;
    if (!has_work(&b)) make_results(&b);
    else if (!run_by_rule(&b)) run_in_loop(&b);
    for (int i = 0; i < call->out_count && !nt_failed(); i++)
        if (is_new(call, i))
            results[i] = nt_retain(nt_unwritten(nt_hide_level(laid_out(&b, i), level)));
}

/* A decomposition would map them by writing to them, at the cost of a copy. */
static void map_results(const nt_invocation *call, const nt_levels *levels) {
    for (int i = 0; i < call->out_count; i++)
        if (is_new(call, i) && (call->out[i] = nt_tensor_new(&call->results[i], call->device)))
            nt_map_storage(call->name, call->out[i], levels, false);
}

bool nt_run_batched(const nt_invocation *call) {
    nt_levels levels = {0};
    for (int i = 0; i < call->in.count; i++) nt_add_levels(&levels, call->in.items[i]);
    for (int i = 0; i < call->out_count; i++) nt_add_levels(&levels, call->out[i]);
    if (!levels.count) return false;
    if (!call->op->kernels[NT_DEVICE_CPU] && !call->op->kernels[NT_DEVICE_CUDA]) {
        map_results(call, &levels);
        return false;
    }
    nt_tensor **results = nt_scope_alloc((size_t)call->out_count + 1, sizeof(nt_tensor *));
    if (!results) return true;
    const nt_scope scope = nt_scope_begin();
    const nt_modes modes = nt_suspend_derivatives();
    run_level(call, &levels, results);
    nt_thread_modes = modes;
    nt_scope_end(scope);
    for (int i = 0; i < call->out_count; i++)
        if (results[i]) call->out[i] = nt_scope_adopt(results[i]);
    return true;
}

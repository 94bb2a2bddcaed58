#include "dispatch/apply.h"

#include "dispatch/capture.h"
#include "dispatch/flops.h"

nt_apply_hooks nt_hooks;
atomic_bool nt_kernels_are_observed;
_Thread_local nt_modes nt_thread_modes = {
    .autocast = {[NT_DEVICE_CPU] = {false, NT_BFLOAT16}, [NT_DEVICE_CUDA] = {false, NT_FLOAT16}}};

/* Calls with more operands than this take their scratch lists from the scope. */
enum { FEW = 10 };

#define SCRATCH(local, count) \
    ((count) <= FEW ? (void *)(local) : nt_scope_alloc((size_t)(count), sizeof(local) / FEW))

void nt_fail_index(const char *op, int64_t index, int64_t size) {
    nt_fail(NT_ERROR_INDEX, "%s: index %lld is out of range for a dimension of size %lld", op,
            (long long)index, (long long)size);
}

bool nt_grad_enabled(void) { return !nt_thread_modes.no_grad; }

bool nt_set_grad_enabled(bool on) {
    const bool old = nt_grad_enabled();
    nt_thread_modes.no_grad = !on;
    return old;
}

nt_modes nt_suspend_modes(bool grad_enabled) {
    const nt_modes old = nt_thread_modes;
    nt_thread_modes.no_grad = !grad_enabled;
    for (int type = 0; type < NT_DEVICE_TYPE_COUNT; type++)
        nt_thread_modes.autocast[type].enabled = false;
    return old;
}

nt_modes nt_suspend_derivatives(void) {
    const nt_modes old = nt_suspend_modes(false);
    nt_thread_modes.dual_levels = 0;
    return old;
}

bool nt_has_tangent(const nt_tensor *x) {
    return nt_thread_modes.dual_levels && nt_hooks.has_tangent(x);
}

static bool find_device(nt_invocation *call) {
    if (call->op->crosses_devices) return true;
    nt_device device = call->device;
    for (int i = 0; i < call->in.count + call->out_count; i++) {
        const bool is_input = i < call->in.count;
        const nt_tensor *x = is_input ? call->in.items[i] : call->out[i - call->in.count];
        if (!x || (is_input && call->op->host_scalars && nt_is_host_scalar(x))) continue;
        const nt_device here = x->storage->device;
        if (device.type == NT_DEVICE_DEFAULT) device = here;
        else if (device.type != here.type || device.index != here.index)
            return nt_fail(NT_ERROR_RUNTIME,
                           "%s: expected all tensors to be on the same device, but got %s and %s; "
                           "move one with .to(device)",
                           call->name, nt_device_text(device).str, nt_device_text(here).str);
    }
    call->device = device.type == NT_DEVICE_DEFAULT ? NT_CPU : device;
    return true;
}

static bool dtypes_ok(const nt_invocation *call) {
    const nt_op *op = call->op;
    if (op->takes_float8 || (!op->kernels[NT_DEVICE_CPU] && !op->kernels[NT_DEVICE_CUDA]))
        return true;
    for (int i = 0; i < call->in.count + call->out_count; i++) {
        const nt_tensor *x = i < call->in.count ? call->in.items[i] : call->out[i - call->in.count];
        if (x && nt_dtype_is_float8(x->layout.dtype))
            return nt_refuse_float8(call->name, x->layout.dtype);
        if (x && x->layout.dtype == NT_UINT64) return nt_refuse_uint64(call->name);
    }
    return true;
}

static bool autocast_inputs(nt_invocation *call, nt_tensor **converted) {
    if (!converted) return false;
    for (int i = 0; i < call->in.count; i++)
        converted[i] = nt_hooks.autocast(call->in.items[i], call->op->autocast);
    call->in.items = converted;
    return !nt_failed();
}

static bool has_sparse_input(const nt_invocation *call) {
    for (int i = 0; i < call->in.count; i++)
        if (call->in.items[i] && call->in.items[i]->storage->sparse) return true;
    return false;
}

static bool densify_inputs(nt_invocation *call, nt_tensor **converted) {
    if (!converted) return false;
    for (int i = 0; i < call->in.count; i++) {
        nt_tensor *x = converted[i] = call->in.items[i];
        if (!x || !x->storage->sparse) continue;
        /* A write through a view of the dense form would be lost. */
        converted[i] = nt_hooks.to_dense(x);
        nt_make_read_only(converted[i], x->storage->why_read_only);
    }
    call->in.items = converted;
    return !nt_failed();
}

static bool hides_gradient(const nt_tensor *x) {
    return x && x->view_kind == NT_VIEW_HIDES_GRADIENT;
}

static bool needs_gradient(const nt_invocation *call) {
    if (nt_thread_modes.no_grad) return false;
    for (int i = 0; i < call->in.count; i++)
        if (nt_needs_grad(call->in.items[i])) return true;
    for (int i = 0; i < call->out_count; i++)
        if (nt_needs_grad(call->out[i]) || hides_gradient(call->out[i])) return true;
    return false;
}

static nt_tensor *make_view(nt_tensor *x, const nt_layout *layout) {
    nt_tensor *view = nt_tensor_alias(x, layout);
    if (!view) return NULL;
    view->view_kind = x->view_kind;
    if (nt_thread_modes.no_grad) {
        view->view_kind =
            hides_gradient(x) || nt_needs_grad(x) ? NT_VIEW_HIDES_GRADIENT : NT_VIEW_IS_UNRECORDED;
        return view;
    }
    view->base = nt_retain(x->base ? x->base : x);
    view->rewrites = view->base->rewrites;
    return view;
}

static bool make_outputs(const nt_invocation *call) {
    for (int i = 0; i < call->out_count; i++) {
        const nt_tensor *given = call->out[i];
        if (given && nt_layout_is_expanded(&given->layout))
            return nt_fail(NT_ERROR_RUNTIME,
                           "%s: cannot write to an expanded tensor, in which more than one element "
                           "refers to one memory location; clone it first",
                           call->name);
        if (given || call->results[i].dtype == NT_DTYPE_DEFAULT) continue;
        call->out[i] = call->op->make_alias ? call->op->make_alias(call)
                       : call->op->is_view  ? make_view(call->in.items[0], &call->results[i])
                                            : nt_tensor_new(&call->results[i], call->device);
        if (!call->out[i]) return false;
    }
    return true;
}

void nt_run_kernel(const nt_op *op, nt_call *call) {
    if (call->device.type == NT_DEVICE_CUDA && nt_capturing) {
        nt_capturing->take_kernel(op, call);
        return;
    }
    const nt_kernel *kernel = op->kernels[call->device.type];
    const size_t bytes =
        kernel->workspace_bytes && !nt_failed() ? kernel->workspace_bytes(call) : 0;
    nt_block *workspace = bytes ? nt_block_new(call->device, bytes) : NULL;
    if (workspace) call->workspace = nt_block_data(workspace);
    if (!nt_failed() && nt_kernels_are_observed) nt_hooks.run_observed(op, call);
    else if (!nt_failed()) kernel->run(call);
    nt_block_free(workspace); /* the stream's later work comes after this kernel */
}

bool nt_overwrites_storage(const nt_invocation *call, const nt_tensor *out) {
    if (!call->op->overwrites) return false;
    for (int i = 0; i < call->in.count; i++)
        if (nt_same_storage(call->in.items[i], out)) return false;
    return nt_fills_storage(out);
}

nt_array nt_array_of(const nt_tensor *x, bool is_output, const nt_invocation *call) {
    if (!x) return (nt_array){0};
    if (x->storage->failure && is_output && nt_overwrites_storage(call, x)) {
        nt_release(x->storage->failure);
        x->storage->failure = NULL;
    }
    const nt_layout *layout = &x->layout;
    const char *reason = call->op->crosses_devices ? "a value was copied to another device"
                                                   : "an op that cannot be recorded needed it";
    const bool on_host = call->device.type == NT_DEVICE_CUDA && nt_is_host_scalar(x);
    return (nt_array){.data = nt_first_element(x, is_output, reason),
                      .shape = layout->shape,
                      .strides = layout->strides,
                      .ndim = layout->ndim,
                      .dtype = layout->dtype,
                      .on_host = on_host};
}

static void run_now(const nt_invocation *call) {
    nt_array few[FEW], *arrays = SCRATCH(few, call->in.count + call->out_count);
    if (!arrays) return;
    nt_array *outputs = arrays + call->in.count;
    for (int i = 0; i < call->in.count; i++)
        arrays[i] = nt_array_of(call->in.items[i], false, call);
    for (int i = 0; i < call->out_count; i++) outputs[i] = nt_array_of(call->out[i], true, call);
    nt_run_kernel(call->op, &(nt_call){.name = call->name,
                                       .attrs = call->attrs,
                                       .in = arrays,
                                       .out = outputs,
                                       .in_count = call->in.count,
                                       .out_count = call->out_count,
                                       .device = call->device,
                                       .stream = nt_stream_for(call->device)});
}

static void run(const nt_invocation *call, const bool *in_place) {
    if (call->op->cost) nt_count_flops(call);
    bool has_elements = call->op->has_effects;
    for (int i = 0; i < call->out_count; i++) has_elements |= nt_numel(call->out[i]) > 0;
    if (!has_elements || call->op->is_view || call->op->make_alias ||
        call->device.type == NT_DEVICE_META)
        return;
    if (call->op->kernels[call->device.type]) {
        if (nt_capturing) nt_capturing->keep_operands(call);
        if (!nt_recording || !nt_hooks.record(call, in_place)) run_now(call);
    } else if (call->op->decompose) {
        const nt_scope scope = nt_scope_begin();
        const nt_modes modes = nt_suspend_derivatives();
        call->op->decompose(call);
        nt_thread_modes = modes;
        nt_scope_end(scope);
    } else {
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: there is no kernel for %s", call->name,
                nt_device_text(call->device).str);
    }
}

static _Thread_local nt_result_hook result_hook;

nt_result_hook nt_set_result_hook(nt_result_hook hook) {
    const nt_result_hook old = result_hook;
    result_hook = hook;
    return old;
}

static bool is_for_result_hook(const nt_invocation *call, const bool *in_place) {
    const nt_op *op = call->op;
    bool makes_all = !op->is_view && !op->make_alias && !op->crosses_devices && !op->has_effects;
    for (int i = 0; i < call->out_count; i++) makes_all &= !in_place[i];
    return makes_all && !nt_expr_among(op, call->attrs);
}

static void take_memory(const nt_invocation *call, nt_tensor *result, const nt_tensor *given) {
    if (!result) return;
    if (!given || !nt_same_shape(given, result) || given->layout.dtype != result->layout.dtype ||
        !nt_same_strides(&given->layout, &result->layout) ||
        !nt_same_device(given->storage->device, result->storage->device)) {
        nt_fail(NT_ERROR_VALUE, "%s: a hook gave a tensor that is not like the result", call->name);
        return;
    }
    nt_release(result->storage);
    result->storage = nt_retain(given->storage);
    result->layout = given->layout;
}

/* The hook sees neither its own ops nor those of a decomposition. */
static void run_with_result_hook(const nt_invocation *call, const bool *in_place) {
    const nt_result_hook hook = nt_set_result_hook((nt_result_hook){0});
    const nt_tensors results = {call->out, call->out_count};
    const nt_tensors given = hook.runs_before
                                 ? hook.run(hook.context, call->op->name, call->in, results)
                                 : NT_NO_TENSORS;
    for (int i = 0; given.count && i < results.count; i++)
        take_memory(call, results.items[i], i < given.count ? given.items[i] : NULL);
    if (!given.count && !nt_failed()) run(call, in_place);
    if (!hook.runs_before && !nt_failed())
        hook.run(hook.context, call->op->name, call->in, results);
    result_hook = hook;
}

static bool runs_batched(const nt_invocation *call) {
    const nt_op *op = call->op;
    return nt_latest_level && !op->is_view && !op->make_alias && nt_hooks.run_batched(call);
}

bool nt_apply(nt_invocation call) {
    nt_tensor *few_inputs[FEW];
    nt_layout few_results[FEW];
    bool few_flags[FEW];
    if (!call.name) call.name = call.op->name;
    if (nt_failed() || !find_device(&call)) return false;
    if (has_sparse_input(&call) && !densify_inputs(&call, SCRATCH(few_inputs, call.in.count)))
        return false;
    if (call.op->autocast && nt_thread_modes.autocast[call.device.type].enabled &&
        !autocast_inputs(&call, SCRATCH(few_inputs, call.in.count)))
        return false;
    if (!dtypes_ok(&call)) return false;

    if (call.op->infer) {
        call.results = SCRATCH(few_results, call.out_count);
        if (!call.results) return false;
        for (int i = 0; i < call.out_count; i++) call.results[i].dtype = NT_DTYPE_DEFAULT;
        if (!call.op->infer(&call) || nt_failed()) return false;
    }
    bool *in_place = SCRATCH(few_flags, call.out_count);
    if (!in_place) return false;
    for (int i = 0; i < call.out_count; i++) in_place[i] = call.out[i] != NULL;

    nt_node *node = needs_gradient(&call) ? nt_hooks.note_before(&call) : NULL;
    const bool has_duals = nt_thread_modes.dual_levels;
    const nt_tensors primals = has_duals ? nt_hooks.keep_primals(&call) : call.in;
    if (nt_failed()) return false;
    if (!runs_batched(&call)) {
        if (!make_outputs(&call)) return false;
        if (result_hook.run && is_for_result_hook(&call, in_place))
            run_with_result_hook(&call, in_place);
        else run(&call, in_place);
    }
    for (int i = 0; i < call.out_count; i++) {
        if (!in_place[i]) continue;
        call.out[i]->version->count++;
        call.out[i]->storage->writes++;
    }
    if (node && !nt_failed()) nt_hooks.note_after(node, &call, in_place);
    call.in = primals;
    if (has_duals && !nt_failed()) nt_hooks.push_tangents(&call, in_place);
    return !nt_failed();
}

nt_tensor *nt_apply_one(const nt_op *op, const void *attrs, nt_tensors in) {
    nt_tensor *out = NULL;
    const nt_invocation call = {.op = op, .attrs = attrs, .in = in, .out = &out, .out_count = 1};
    return nt_apply(call) ? out : NULL;
}

/* Batch, instance and group norm: three cuts of one op. */
#include "dispatch/attrs/norm.h"
#include "ops/spatial.h"

enum { INPUT_COUNT = NT_BATCHES + 1 };

static nt_memory_format format_of(const nt_layout *layout) {
    return nt_layout_is_contiguous(layout, NT_CONTIGUOUS_FORMAT) ? NT_CONTIGUOUS_FORMAT
                                                                 : NT_CHANNELS_LAST;
}

/* The strides of sizes of 1 are kept too, since they tell later ops the format. */
static void infer_like(nt_layout *result, const nt_tensor *x) {
    *result = x->layout;
    result->offset = 0;
}

/* `width` values of the compute dtype for each sample. */
static void layout_of_sums(nt_layout *layout, const nt_channel_norm_attrs *attrs,
                           const nt_tensor *x, int64_t width) {
    const nt_ints shape = attrs->batch == 1 ? NT_SHAPE(width) : NT_SHAPE(attrs->batch, width);
    nt_layout_init(layout, "channel_norm", nt_compute_dtype(nt_dtype_of(x)), shape);
}

static bool to_channels_last(void *attrs, const nt_layout *image) {
    (void)image;
    nt_channel_norm_attrs *sizes = attrs;
    sizes->outer *= sizes->inner;
    sizes->inner = 1;
    return true;
}

/* ---- The gradient ---- */

/* `vector` [channels], to broadcast against x. */
static nt_tensor *along_channels(nt_tensor *vector, const nt_tensor *x) {
    for (int d = 2; d < nt_ndim(x); d++) vector = nt_unsqueeze(vector, -1);
    return vector;
}

static nt_tensor *forward_result(const nt_invocation *backward) {
    const nt_channel_norm_attrs *attrs = backward->attrs;
    nt_tensor *const *in = backward->in.items, *x = in[NT_SAVED_X];
    nt_tensor *y = nt_reshape(x, NT_SHAPE(nt_size(x, 0), attrs->groups, -1));
    y = nt_mul(nt_sub(y, nt_unsqueeze(in[NT_SAVED_MEAN], -1)), nt_unsqueeze(in[NT_SAVED_RSTD], -1));
    y = nt_reshape(y, nt_shape(x));
    if (in[NT_SAVED_WEIGHT]) y = nt_mul(y, along_channels(in[NT_SAVED_WEIGHT], x));
    if (backward->in.count > NT_SAVED_BIAS && in[NT_SAVED_BIAS])
        y = nt_add(y, along_channels(in[NT_SAVED_BIAS], x));
    return nt_cast(y, nt_dtype_of(x));
}

const nt_op nt_op_channel_norm_backward = {
    .name = "channel_norm_backward",
    .inputs = "dy x weight? mean rstd bias?",
    .outputs = "dx? dweight? dbias?",
    NT_ATTRS(nt_channel_norm_attrs, batch, outer, channels, inner, groups, frozen),
    .takes_prologue = true,
    .takes_epilogue = true,
    .forward_result = forward_result,
    .images = {NT_BIT(NT_DY) | NT_BIT(NT_SAVED_X), NT_BIT(NT_DX)},
    .to_channels_last = to_channels_last,
    NT_KERNELS(channel_norm_backward)};

static void fused_gradient(nt_gradient *g) {
    const nt_channel_norm_attrs *attrs = g->attrs;
    nt_tensor *x = g->in[NT_NORM_X];
    nt_tensor *dy = nt_packed_as(g->output_gradients[NT_NORM_Y], format_of(&x->layout));
    nt_layout results[3] = {0};
    if (g->needed[NT_NORM_X]) infer_like(&results[NT_NORM_X], x);
    for (int i = NT_NORM_WEIGHT; i <= NT_NORM_BIAS; i++)
        if (g->needed[i]) layout_of_sums(&results[i], attrs, x, attrs->channels);
    nt_apply((nt_invocation){
        .op = &nt_op_channel_norm_backward,
        .attrs = attrs,
        .in = NT_LIST(dy, x, g->in[NT_NORM_WEIGHT], g->out[NT_NORM_MEAN], g->out[NT_NORM_RSTD]),
        .out = g->input_gradients,
        .out_count = 3,
        .results = results});
}

/* The same through other ops, so that it has a gradient itself. */
static void composite_gradient(nt_gradient *g) {
    const nt_channel_norm_attrs *attrs = g->attrs;
    const nt_dtype wide = nt_dtype_of(g->out[NT_NORM_MEAN]);
    const int64_t samples = nt_size(g->in[NT_NORM_X], 0);
    const nt_ints by_group = NT_SHAPE(samples, attrs->groups, -1);
    const nt_ints by_channel = NT_SHAPE(samples, attrs->channels, -1);
    const nt_ints dims = attrs->batch == 1 ? NT_INTS(0, 2) : NT_INTS(2);
    nt_tensor *x = nt_reshape(nt_cast(g->in[NT_NORM_X], wide), by_group);
    nt_tensor *dy = nt_reshape(nt_cast(g->output_gradients[NT_NORM_Y], wide), by_channel);
    nt_tensor *mean =
        attrs->frozen ? nt_unsqueeze(g->out[NT_NORM_MEAN], -1) : nt_mean(x, dims, true, wide);
    nt_tensor *rstd = attrs->frozen
                          ? nt_unsqueeze(g->out[NT_NORM_RSTD], -1)
                          : nt_rsqrt(nt_add(nt_var(x, dims, 0, true), nt_number(attrs->eps)));
    nt_tensor *unit = nt_mul(nt_sub(x, mean), rstd), *weight = g->in[NT_NORM_WEIGHT];
    if (g->needed[NT_NORM_WEIGHT])
        g->input_gradients[NT_NORM_WEIGHT] =
            nt_sum(nt_mul(dy, nt_reshape(unit, by_channel)), NT_INTS(0, 2), false, wide);
    if (g->needed[NT_NORM_BIAS])
        g->input_gradients[NT_NORM_BIAS] = nt_sum(dy, NT_INTS(0, 2), false, wide);
    if (!g->needed[NT_NORM_X]) return;
    nt_tensor *dunit = nt_reshape(weight ? nt_mul(dy, nt_unsqueeze(weight, -1)) : dy, by_group);
    if (!attrs->frozen) {
        nt_tensor *slope = nt_mean(nt_mul(dunit, unit), dims, true, wide);
        dunit = nt_sub(nt_sub(dunit, nt_mean(dunit, dims, true, wide)), nt_mul(unit, slope));
    }
    g->input_gradients[NT_NORM_X] = nt_reshape(nt_mul(dunit, rstd), nt_shape(g->in[NT_NORM_X]));
}

static void gradient(nt_gradient *g) {
    if (nt_grad_enabled()) composite_gradient(g);
    else fused_gradient(g);
}

/* ---- The op ---- */

static bool infer(nt_invocation *call) {
    const nt_channel_norm_attrs *attrs = call->attrs;
    const nt_tensor *x = call->in.items[NT_NORM_X];
    infer_like(&call->results[NT_NORM_Y], x);
    layout_of_sums(&call->results[NT_NORM_MEAN], attrs, x, attrs->groups);
    call->results[NT_NORM_RSTD] = call->results[NT_NORM_MEAN];
    return true;
}

const nt_op nt_op_channel_norm = {
    .name = "channel_norm",
    .inputs = "x weight? bias? running_mean? running_var? batches?",
    .outputs = "y mean rstd running_mean? running_var? batches?",
    NT_ATTRS(nt_channel_norm_attrs, batch, outer, channels, inner, groups, frozen),
    .infer = infer,
    .batch = nt_batch_norm_of_channels,
    .gradient = gradient,
    .saved = {NT_BIT(NT_NORM_X) | NT_BIT(NT_NORM_WEIGHT),
              NT_BIT(NT_NORM_MEAN) | NT_BIT(NT_NORM_RSTD)},
    .constant_outputs = ~NT_BIT(NT_NORM_Y),
    .takes_prologue = true,
    .takes_epilogue = true,
    .images = {NT_BIT(NT_NORM_X), NT_BIT(NT_NORM_Y)},
    .to_channels_last = to_channels_last,
    NT_KERNELS(channel_norm)};

/* The operands of the op, in its order. */
typedef struct {
    nt_tensor *in[INPUT_COUNT];
} operands;

static bool running_stats_ok(const char *op, const operands *o) {
    nt_tensor *mean = o->in[NT_RUNNING_MEAN], *var = o->in[NT_RUNNING_VAR],
              *batches = o->in[NT_BATCHES];
    if (!mean != !var || (batches && !mean))
        return nt_fail(NT_ERROR_VALUE,
                       "%s: pass both running_mean and running_var, or no running statistics", op);
    if (batches && (nt_dtype_of(batches) != NT_INT64 || nt_numel(batches) != 1))
        return nt_fail(NT_ERROR_DTYPE, "%s: got a count of batches of %s %s; pass one int64", op,
                       nt_dtype_name(nt_dtype_of(batches)), nt_shape_text(batches).str);
    if (!mean) return true;
    if (nt_dtype_of(mean) != nt_dtype_of(var) || !nt_is_contiguous(mean, NT_CONTIGUOUS_FORMAT) ||
        !nt_is_contiguous(var, NT_CONTIGUOUS_FORMAT))
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: running_mean and running_var must be contiguous, and of one dtype", op);
    if (nt_grad_enabled() && (nt_needs_grad(mean) || nt_needs_grad(var)))
        return nt_fail(
            NT_ERROR_RUNTIME,
            "%s: running statistics have no gradient; pass tensors that do not require one", op);
    return true;
}

static bool operands_ok(const char *op, const operands *o) {
    static const char *const names[] = {"input", "weight", "bias", "running_mean", "running_var"};
    nt_tensor *x = o->in[NT_NORM_X];
    if (!nt_inputs_ok(op, x) || !nt_takes_floats(op, x, false)) return false;
    if (nt_ndim(x) < 2)
        return nt_fail(NT_ERROR_SHAPE, "%s: got input %s; pass [batch, channels, ...]", op,
                       nt_shape_text(x).str);
    for (int i = NT_NORM_WEIGHT; i <= NT_RUNNING_VAR; i++) {
        if (!o->in[i]) continue;
        if (!nt_same_ints(nt_shape(o->in[i]), NT_SHAPE(nt_size(x, 1))))
            return nt_fail(
                NT_ERROR_SHAPE,
                "%s: got input %s and %s %s; %s should contain %lld elements, one for each channel",
                op, nt_shape_text(x).str, names[i], nt_shape_text(o->in[i]).str, names[i],
                (long long)nt_size(x, 1));
        if (!nt_takes_floats(op, o->in[i], false)) return false;
    }
    return running_stats_ok(op, o);
}

/* With no values there are no statistics, but the batch still counts, and the parameters still get
 * their zero gradients. */
static nt_tensor *normalise_nothing(const operands *o) {
    if (o->in[NT_BATCHES]) nt_add_(o->in[NT_BATCHES], nt_integer(1));
    nt_tensor *x = o->in[NT_NORM_X], *y = nt_clone(x, NT_PRESERVE_FORMAT);
    for (int i = NT_NORM_WEIGHT; i <= NT_NORM_BIAS; i++)
        if (o->in[i]) y = nt_add(y, along_channels(o->in[i], x));
    return nt_cast(y, nt_dtype_of(x));
}

/* `attrs` comes with all but the four sizes of x. */
static nt_tensor *normalise(const char *op, operands o, nt_channel_norm_attrs attrs,
                            bool by_sample) {
    nt_tensor *x = o.in[NT_NORM_X], *out[INPUT_COUNT] = {0};
    if (attrs.frozen) o.in[NT_BATCHES] = NULL;
    if (nt_numel(x) == 0) return normalise_nothing(&o);
    const nt_memory_format format = nt_nearest_format(x);
    attrs.batch = by_sample ? nt_size(x, 0) : 1;
    attrs.channels = nt_size(x, 1);
    attrs.inner = format == NT_CHANNELS_LAST ? 1 : nt_numel(x) / nt_size(x, 0) / attrs.channels;
    attrs.outer = nt_numel(x) / (attrs.batch * attrs.channels * attrs.inner);
    o.in[NT_NORM_X] = nt_packed_as(x, format);

    const nt_dtype dtype =
        nt_dtype_of(o.in[NT_RUNNING_MEAN] ? o.in[NT_RUNNING_MEAN] : o.in[NT_NORM_WEIGHT]);
    for (int i = NT_NORM_WEIGHT; i <= NT_NORM_BIAS; i++)
        if (o.in[i])
            o.in[i] = nt_to(o.in[i], (nt_options){.dtype = dtype}, NT_CONTIGUOUS_FORMAT, false);
    for (int i = NT_RUNNING_MEAN; i < INPUT_COUNT && !attrs.frozen; i++) out[i] = o.in[i];
    nt_apply((nt_invocation){.op = &nt_op_channel_norm,
                             .name = op,
                             .attrs = &attrs,
                             .in = {o.in, INPUT_COUNT},
                             .out = out,
                             .out_count = INPUT_COUNT});
    return out[NT_NORM_Y];
}

static nt_tensor *normalise_over_batch(const char *op, operands o, bool training, double momentum,
                                       double eps) {
    nt_tensor *x = o.in[NT_NORM_X];
    if (!training && !o.in[NT_RUNNING_MEAN])
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: running_mean and running_var must be given unless training", op);
    if (!training &&
        (nt_is_differentiated(o.in[NT_RUNNING_MEAN]) || nt_is_differentiated(o.in[NT_RUNNING_VAR])))
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s is not differentiable wrt running_mean and running_var; detach them",
                       op);
    if (training && nt_numel(x) == nt_size(x, 1) && nt_numel(x) > 0)
        return nt_fail(
            NT_ERROR_VALUE,
            "%s: Expected more than 1 value per channel when training, got input size %s; "
            "use a larger batch, drop_last=True or eval()",
            op, nt_shape_text(x).str);
    const nt_channel_norm_attrs attrs = {
        .groups = nt_size(x, 1), .eps = eps, .momentum = momentum, .frozen = !training};
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, normalise(op, o, attrs, false));
}

nt_tensor *nt_batch_norm(nt_tensor *x, nt_tensor *weight, nt_tensor *bias, nt_running_stats running,
                         bool training, double eps) {
    const operands o = {{x, weight, bias, running.mean, running.var, running.batches}};
    if (!operands_ok("batch_norm", &o)) return NULL;
    return normalise_over_batch("batch_norm", o, training, running.momentum, eps);
}

static void follow_instances(nt_tensor *x, const nt_running_stats *running) {
    const nt_modes modes = nt_suspend_modes(false);
    nt_tensor *planes = nt_flatten(nt_cast(x, nt_compute_dtype(nt_dtype_of(x))), 2, -1);
    nt_tensor *mean = nt_mean(planes, NT_INTS(0, 2), false, NT_DTYPE_DEFAULT);
    nt_tensor *var =
        nt_mean(nt_var(planes, NT_INTS(2), 1, false), NT_INTS(0), false, NT_DTYPE_DEFAULT);
    nt_lerp_(running->mean, mean, nt_number(running->momentum));
    nt_lerp_(running->var, var, nt_number(running->momentum));
    if (running->batches) nt_add_(running->batches, nt_integer(1));
    nt_thread_modes = modes;
}

nt_tensor *nt_instance_norm(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                            nt_running_stats running, bool training, double eps) {
    const operands o = {{x, weight, bias, running.mean, running.var, running.batches}};
    if (!operands_ok("instance_norm", &o)) return NULL;
    if (!training) return normalise_over_batch("instance_norm", o, false, 0, eps);
    if (nt_numel(x) > 0 && nt_numel(x) == nt_size(x, 0) * nt_size(x, 1))
        return nt_fail(
            NT_ERROR_VALUE,
            "instance_norm: Expected more than 1 spatial element when training, got input size %s",
            nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    const nt_channel_norm_attrs attrs = {.groups = nt_size(x, 1), .eps = eps};
    nt_tensor *y = normalise("instance_norm", (operands){{x, weight, bias}}, attrs, true);
    if (running.mean && nt_numel(x) > 0) follow_instances(x, &running);
    return nt_scope_end_keeping(scope, y);
}

nt_tensor *nt_group_norm(nt_tensor *x, int64_t groups, nt_tensor *weight, nt_tensor *bias,
                         double eps) {
    operands o = {{x, weight, bias}};
    if (!operands_ok("group_norm", &o)) return NULL;
    if (groups < 1 || nt_size(x, 1) % groups != 0)
        return nt_fail(NT_ERROR_SHAPE,
                       "group_norm: got input %s and %lld groups; the number of channels must be "
                       "divisible by the groups",
                       nt_shape_text(x).str, (long long)groups);
    const nt_scope scope = nt_scope_begin();
    const nt_channel_norm_attrs attrs = {.groups = groups, .eps = eps};
    for (int i = NT_NORM_X; i <= NT_NORM_BIAS; i++)
        o.in[i] = nt_autocast_input(o.in[i], NT_AUTOCAST_GPU_FLOAT32);
    return nt_scope_end_keeping(scope, normalise("group_norm", o, attrs, true));
}

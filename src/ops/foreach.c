/* Multi-tensor ops: one formula, or one norm, over lists of tensors in few launches. */
#include "dispatch/attrs/elementwise.h"
#include "expr/builder.h"
#include "ops/ops.h"

const nt_op nt_op_foreach = {.name = "foreach_update",
                             .inputs = "inputs...",
                             .outputs = "outputs...",
                             NT_ATTRS(nt_pointwise_attrs, expr, shared),
                             .host_scalars = true,
                             .takes_float8 = true,
                             .may_coincide = {~0U, ~0U},
                             NT_KERNELS(foreach)};
const nt_op nt_op_foreach_norm = {.name = "foreach_norm",
                                  .inputs = "inputs...",
                                  .outputs = "norms",
                                  NT_ATTRS(nt_foreach_norm_attrs, order),
                                  NT_KERNELS(foreach_norm)};

typedef struct {
    const char *text, *names;
    nt_tensors shared;
    const nt_tensors *lists;
    int list_count;
} update;

static bool lists_ok(const update *u) {
    if (u->list_count < 1) return nt_fail(NT_ERROR_VALUE, "foreach_update: pass at least one list");
    if (!nt_all_present("foreach_update", u->shared)) return false;
    for (int i = 0; i < u->shared.count; i++)
        if (nt_ndim(u->shared.items[i]))
            return nt_fail(NT_ERROR_SHAPE, "foreach_update: a shared operand is %s; pass it 0-d",
                           nt_shape_text(u->shared.items[i]).str);
    for (const nt_tensors *list = u->lists; list < u->lists + u->list_count; list++) {
        if (list->count != u->lists->count)
            return nt_fail(NT_ERROR_SHAPE, "foreach_update: got lists of %d and of %d tensors",
                           u->lists->count, list->count);
        if (!nt_all_present("foreach_update", *list)) return false;
        for (int i = 0; i < list->count; i++) {
            const nt_tensor *a = u->lists->items[i], *b = list->items[i];
            if (!nt_same_shape(a, b) || !nt_same_device(nt_device_of(a), nt_device_of(b)))
                return nt_fail(
                    NT_ERROR_SHAPE,
                    "foreach_update: item %d is %s on %s in one list and %s on %s in another", i,
                    nt_shape_text(a).str, nt_device_text(nt_device_of(a)).str, nt_shape_text(b).str,
                    nt_device_text(nt_device_of(b)).str);
        }
    }
    return true;
}

static bool groups_alike(const update *u, int a, int b) {
    for (int k = 0; k < u->list_count; k++)
        if (nt_dtype_of(u->lists[k].items[a]) != nt_dtype_of(u->lists[k].items[b])) return false;
    return nt_same_device(nt_device_of(u->lists->items[a]), nt_device_of(u->lists->items[b]));
}

/* The expression for groups like this one. `written` gets the list that each result goes to. */
static const nt_expr *build(const update *u, int group, int *written) {
    nt_builder builder;
    nt_names names;
    nt_builder_init(&builder, "foreach_update");
    if (!nt_names_init(&names, builder.op, u->names, u->shared.count + u->list_count)) return NULL;
    for (int i = 0; i < u->shared.count; i++)
        nt_builder_input(&builder, nt_dtype_of(u->shared.items[i]), nt_rank_of(u->shared.items[i]));
    for (int k = 0; k < u->list_count; k++)
        nt_builder_input(&builder, nt_dtype_of(u->lists[k].items[group]), NT_RANK_TENSOR);
    nt_parse_assignments(&builder, u->text, &names);
    int results[NT_EXPR_MAX_INPUTS], count = 0;
    for (int k = 0; k < u->list_count && !nt_failed(); k++) {
        const int input = u->shared.count + k, node = names.items[input].node;
        if (node == input) continue;
        const nt_dtype from = builder.nodes[node].dtype, to = builder.nodes[input].dtype;
        if (nt_kind_of(from) > nt_kind_of(to))
            return nt_fail(NT_ERROR_DTYPE, "foreach_update: a result of %s can't be cast to %s",
                           nt_dtype_name(from), nt_dtype_name(to));
        written[count] = k;
        results[count++] = node;
    }
    return nt_builder_finish(&builder, results, count, NULL);
}

/* x itself if it is a flat run in the model's order, and otherwise a copy that is. */
static nt_tensor *laid_out_like(nt_tensor *x, const nt_tensor *model) {
    if (!model || nt_same_strides(&x->layout, &model->layout)) return x;
    return nt_copy_(nt_empty_like(model, nt_options_of(x), NT_PRESERVE_FORMAT), x, false);
}

static nt_tensor *dense(nt_tensor *x) {
    return nt_layout_is_dense(&x->layout) ? x : nt_clone(x, NT_PRESERVE_FORMAT);
}

static void update_groups(const update *u, const int *groups, int count) {
    int written[NT_EXPR_MAX_INPUTS] = {0};
    const nt_pointwise_attrs attrs = {build(u, groups[0], written), u->shared.count};
    if (!attrs.expr) return;
    const int results = attrs.expr->result_count, in_count = attrs.shared + count * u->list_count;
    nt_tensor **in = nt_scope_alloc((size_t)in_count, sizeof(nt_tensor *));
    nt_tensor **out = nt_scope_alloc((size_t)count * (size_t)results, sizeof(nt_tensor *));
    if (!in || !out) return;
    const nt_options place = {.device = nt_device_of(u->lists->items[groups[0]])};
    for (int i = 0; i < attrs.shared; i++) {
        nt_tensor *x = u->shared.items[i];
        in[i] = nt_is_host_scalar(x) ? x : nt_to(x, place, NT_PRESERVE_FORMAT, false);
    }
    for (int i = 0; i < count; i++) {
        nt_tensor **group = in + attrs.shared + (ptrdiff_t)i * u->list_count;
        group[0] = dense(u->lists->items[groups[i]]);
        for (int k = 1; k < u->list_count; k++)
            group[k] = laid_out_like(u->lists[k].items[groups[i]], group[0]);
        for (int r = 0; r < results; r++) out[i * results + r] = group[written[r]];
    }
    nt_apply((nt_invocation){.op = &nt_op_foreach,
                             .attrs = &attrs,
                             .in = {in, in_count},
                             .out = out,
                             .out_count = count * results});
    for (int i = 0; i < count * results; i++) {
        nt_tensor *target = u->lists[written[i % results]].items[groups[i / results]];
        if (out[i] != target) nt_copy_(target, out[i], false);
    }
}

void nt_foreach_update(const char *text, const char *names, nt_tensors shared,
                       const nt_tensors *lists, int list_count) {
    const update u = {text, names, shared, lists, list_count};
    if (nt_failed() || !lists_ok(&u)) return;
    const nt_scope scope = nt_scope_begin();
    const nt_modes modes = nt_suspend_modes(false);
    bool *done = nt_scope_alloc((size_t)lists->count, sizeof *done);
    int *groups = nt_scope_alloc((size_t)lists->count, sizeof *groups);
    for (int first = 0; first < lists->count && !nt_failed(); first++) {
        int count = 0;
        for (int i = first; !done[first] && i < lists->count; i++)
            if (groups_alike(&u, first, i)) groups[count++] = i;
        for (int i = 0; i < count; i++) done[groups[i]] = true;
        if (count) update_groups(&u, groups, count);
    }
    nt_thread_modes = modes;
    nt_scope_end(scope);
}

/* One launch for each run of tensors of one dtype. */
static nt_tensor *norms_by_run(nt_tensors tensors, double order) {
    nt_tensor **flat = nt_scope_alloc((size_t)tensors.count, sizeof(nt_tensor *));
    nt_tensor **parts = nt_scope_alloc((size_t)tensors.count, sizeof(nt_tensor *));
    const nt_foreach_norm_attrs attrs = {order};
    int part_count = 0;
    for (int start = 0, end; start < tensors.count && !nt_failed(); start = end) {
        const nt_dtype dtype = nt_dtype_of(tensors.items[start]);
        nt_check_float("foreach_norm", "a tensor", tensors.items[start]);
        for (end = start; end < tensors.count && nt_dtype_of(tensors.items[end]) == dtype; end++)
            flat[end] = dense(tensors.items[end]);
        nt_layout result;
        nt_layout_init(&result, "foreach_norm", nt_compute_dtype(dtype), NT_SHAPE(end - start));
        parts[part_count++] = nt_apply_as(&nt_op_foreach_norm, &attrs,
                                          (nt_tensors){flat + start, end - start}, &result);
    }
    if (nt_failed()) return NULL;
    return part_count == 1 ? parts[0] : nt_cat((nt_tensors){parts, part_count}, 0);
}

nt_tensor *nt_foreach_norm(nt_tensors tensors, double order) {
    if (!nt_all_present("foreach_norm", tensors)) return NULL;
    if (!(order > 0))
        return nt_fail(NT_ERROR_VALUE, "foreach_norm: got the order %g; pass a positive one",
                       order);
    if (!tensors.count) return nt_empty(NT_SHAPE(0), (nt_options){.dtype = NT_FLOAT32});
    const nt_scope scope = nt_scope_begin();
    const nt_modes modes = nt_suspend_modes(false);
    nt_tensor *norms = norms_by_run(tensors, order);
    nt_thread_modes = modes;
    return nt_scope_end_keeping(scope, norms);
}

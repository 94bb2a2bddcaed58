/* Reducing the values that an index sends to each element. */
#include <math.h>

#include "ops/index.h"

enum { X, INDEX, SOURCE };

typedef struct {
    int dim;
    nt_combine combine;
    bool include_self;
} attributes;

/* Where x's own value counts. */
static nt_tensor *own_places(nt_tensor *x, nt_tensor *index, const attributes *attrs) {
    if (attrs->include_self) return nt_boolean(true);
    nt_tensor *all = nt_ones(nt_shape(x), (nt_options){NT_BOOL, nt_device_of(x)});
    return nt_scatter_(all, attrs->dim, index, nt_boolean(false));
}

static nt_tensor *neutral_value(nt_combine combine, nt_dtype dtype) {
    if (combine == NT_COMBINE_MULTIPLY) return nt_integer(1);
    const bool lowest = combine == NT_COMBINE_MAXIMUM;
    if (dtype == NT_INT64) return nt_integer(lowest ? INT64_MIN : INT64_MAX);
    return nt_number((double)(lowest ? -INFINITY : INFINITY));
}

static void decompose(const nt_invocation *call) {
    const attributes *attrs = call->attrs;
    nt_tensor *const *in = call->in.items, *y = nt_copy_(call->out[0], in[X], false);
    if (!attrs->include_self)
        nt_scatter_(y, attrs->dim, in[INDEX], neutral_value(attrs->combine, nt_dtype_of(y)));
    nt_scatter_combining(call->name, y, attrs->dim, in[INDEX], in[SOURCE], attrs->combine);
    nt_unwritten(y);
}

static void gradient(nt_gradient *g);

static const nt_op reduce_op = {.name = "scatter_reduce",
                                .inputs = "x index source",
                                .outputs = "y",
                                NT_ATTRS(attributes, dim, combine, include_self),
                                .infer = nt_infer_like_first,
                                .decompose = decompose,
                                .gradient = gradient,
                                .saved = {.in = ~0U, .out = NT_BIT(0)}};

/* The sum of `own` and of what is sent there, in the dtype of the result. */
static nt_tensor *total(const nt_gradient *g, nt_tensor *own, nt_tensor *sent) {
    const nt_dtype dtype = nt_dtype_of(g->out[0]);
    return nt_scatter_add_(nt_clone(nt_cast(own, dtype), NT_PRESERVE_FORMAT),
                           ((const attributes *)g->attrs)->dim, g->in[INDEX], nt_cast(sent, dtype));
}

/* For each value of the source, that of x where it is sent. */
static nt_tensor *at_targets(const nt_gradient *g, nt_tensor *x) {
    return nt_gather(x, ((const attributes *)g->attrs)->dim, g->in[INDEX]);
}

/* Values that tie share the gradient. */
static void extreme_gradient(nt_gradient *g, nt_tensor *own) {
    const char *wins = "counts && (x == y || isnan(x))";
    nt_tensor *y = g->out[0];
    nt_tensor *stays = nt_evaluate(wins, "counts x y", NT_LIST(own, g->in[X], y));
    nt_tensor *arrives =
        nt_evaluate(wins, "counts x y", NT_LIST(nt_boolean(true), g->in[SOURCE], at_targets(g, y)));
    nt_tensor *share = nt_div(g->output_gradients[0], total(g, stays, arrives));
    g->input_gradients[X] = nt_where(stays, share, nt_integer(0));
    g->input_gradients[SOURCE] = nt_where(arrives, at_targets(g, share), nt_integer(0));
}

/* As in prod's gradient, the product of the other values never divides by zero. */
static void product_gradient(nt_gradient *g, nt_tensor *own) {
    enum { DY, Y, ZEROS, REST, SUM, VALUE, OPERANDS };
    const char *others = "dy * (x != 0 ? y / (x != 0 ? x : 1) : zeros == 1 ? rest : "
                         "zeros == 2 ? rest * (sum - x) : 0)",
               *names = "dy y zeros rest sum x";
    nt_tensor *zero = nt_integer(0), *one = nt_integer(1);
    nt_tensor *x = nt_where(own, g->in[X], one), *source = g->in[SOURCE];
    nt_tensor *x_is_zero = nt_eq(x, zero), *source_is_zero = nt_eq(source, zero);
    const nt_tensors without_zeros =
        NT_LIST(nt_where(x_is_zero, one, x), g->in[INDEX], nt_where(source_is_zero, one, source));
    nt_tensor *operands[OPERANDS] = {
        [DY] = g->output_gradients[0],
        [Y] = g->out[0],
        [ZEROS] = total(g, x_is_zero, source_is_zero),
        [REST] = nt_apply_one(&reduce_op, g->attrs, without_zeros),
        [SUM] = total(g, nt_where(x_is_zero, x, zero), nt_where(source_is_zero, source, zero)),
        [VALUE] = x};
    g->input_gradients[X] =
        nt_where(own, nt_evaluate(others, names, (nt_tensors){operands, OPERANDS}), zero);
    for (int i = 0; i < VALUE; i++) operands[i] = at_targets(g, operands[i]);
    operands[VALUE] = source;
    g->input_gradients[SOURCE] = nt_evaluate(others, names, (nt_tensors){operands, OPERANDS});
}

static void gradient(nt_gradient *g) {
    const attributes *attrs = g->attrs;
    nt_tensor *own = own_places(g->in[X], g->in[INDEX], attrs);
    (attrs->combine == NT_COMBINE_MULTIPLY ? product_gradient : extreme_gradient)(g, own);
}

static nt_tensor *sum_or_mean(nt_tensors in, const attributes *attrs, bool is_mean) {
    nt_tensor *x = in.items[X], *index = in.items[INDEX], *own = own_places(x, index, attrs);
    nt_tensor *sums =
        nt_scatter_add_(nt_where(own, x, nt_boolean(false)), attrs->dim, index, in.items[SOURCE]);
    if (!is_mean) return sums;
    nt_tensor *counts =
        nt_copy_(nt_empty(nt_shape(x), (nt_options){NT_INT64, nt_device_of(x)}), own, false);
    nt_scatter_add_(counts, attrs->dim, index, nt_integer(1));
    return nt_dtype_is_float(nt_dtype_of(x)) ? nt_div(sums, counts) : nt_floor_divide(sums, counts);
}

nt_tensor *nt_scatter_reduce(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source,
                             nt_scatter_kind kind, bool include_self) {
    static const nt_combine combines[] = {[NT_SCATTER_SUM] = NT_COMBINE_ADD,
                                          [NT_SCATTER_MEAN] = NT_COMBINE_ADD,
                                          [NT_SCATTER_AMAX] = NT_COMBINE_MAXIMUM,
                                          [NT_SCATTER_AMIN] = NT_COMBINE_MINIMUM,
                                          [NT_SCATTER_PROD] = NT_COMBINE_MULTIPLY};
    const char *op = reduce_op.name;
    if (!nt_inputs_ok(op, x, index, source) || !nt_check_real(op, x)) return NULL;
    if (nt_dtype_of(x) == NT_UINT64 && kind != NT_SCATTER_SUM && kind != NT_SCATTER_PROD) {
        nt_refuse_uint64(op);
        return NULL;
    }
    if ((unsigned)kind > NT_SCATTER_PROD)
        return nt_fail(NT_ERROR_VALUE, "%s: got the kind %d; pass an nt_scatter_kind", op,
                       (int)kind);
    const nt_scope scope = nt_scope_begin();
    const attributes attrs = {nt_dim_index(op, dim, nt_ndim(x)), combines[kind], include_self};
    index = nt_atleast(nt_index_for(op, x, index), 1);
    source = nt_atleast(nt_values_for(op, x, source), 1);
    for (int i = 0; i < nt_ndim(index); i++) source = nt_narrow(source, i, 0, nt_size(index, i));
    const nt_dtype dtype =
        kind == NT_SCATTER_SUM ? nt_dtype_of(x) : nt_compute_dtype(nt_dtype_of(x));
    const nt_tensors in = NT_LIST(nt_cast(nt_atleast(x, 1), dtype), index, nt_cast(source, dtype));
    nt_tensor *y = attrs.combine == NT_COMBINE_ADD
                       ? sum_or_mean(in, &attrs, kind == NT_SCATTER_MEAN)
                       : nt_apply_one(&reduce_op, &attrs, in);
    y = nt_cast(y, nt_dtype_of(x));
    return nt_scope_end_keeping(scope, nt_ndim(x) == 0 ? nt_view(y, NT_NO_INTS) : y);
}

/* The sum, mean or maximum of each bag of rows of a table. */
#include "dispatch/attrs/bag.h"
#include "ops/ops.h"

static void gradient(nt_gradient *g) {
    nt_tensor *ids = g->in[NT_BAG_IDS], *bounds = g->in[NT_BAG_BOUNDS],
              *factors = g->in[NT_BAG_FACTORS];
    nt_tensor *places = nt_arange(0, nt_numel(ids), 1, nt_options_of(ids));
    /* What no bag counts gets the gradient of one more bag, which is zero. */
    nt_tensor *bags =
        nt_evaluate("id == padding ? none : bag", "id padding none bag",
                    NT_LIST(ids, nt_integer(((const nt_bag_attrs *)g->attrs)->padding_index),
                            nt_integer(nt_numel(bounds) - 1),
                            nt_searchsorted(nt_slice(bounds, 0, 1, INT64_MAX, 1), places, true)));
    nt_tensor *rows = nt_index_select(
        nt_pad(g->output_gradients[0], NT_INTS(0, 0, 0, 1), NT_PAD_CONSTANT, 0), 0, bags);
    if (g->needed[NT_BAG_FACTORS])
        g->input_gradients[NT_BAG_FACTORS] =
            nt_sum(nt_mul(rows, nt_index_select(g->in[NT_BAG_TABLE], 0, ids)), NT_INTS(1), false,
                   NT_DTYPE_DEFAULT);
    if (!g->needed[NT_BAG_TABLE]) return;
    if (factors) rows = nt_mul(rows, nt_unsqueeze(factors, 1));
    const nt_port *table = &g->in_ports[NT_BAG_TABLE];
    g->input_gradients[NT_BAG_TABLE] =
        nt_index_add_(nt_zeros_for(table), 0, ids, nt_cast(rows, table->layout.dtype));
}

static nt_operand_set saves(const void *attrs, uint32_t needed) {
    (void)attrs;
    return (nt_operand_set){.in = needed & NT_BIT(NT_BAG_FACTORS) ? ~0U : ~NT_BIT(NT_BAG_TABLE)};
}

const nt_op nt_op_bag = {.name = "embedding_bag",
                         .inputs = "table ids bounds factors?",
                         .outputs = "y",
                         NT_ATTRS(nt_bag_attrs, finds_maxima, padding_index),
                         .checks_values = true,
                         .gradient = gradient,
                         .saves = saves,
                         NT_KERNELS(bag)};

static bool is_index(const nt_tensor *x) {
    return nt_dtype_of(x) == NT_INT64 || nt_dtype_of(x) == NT_INT32;
}

static bool operands_ok(nt_tensor *ids, nt_tensor *weight, const nt_bag_options *options) {
    const char *op = nt_op_bag.name;
    nt_tensor *offsets = options->offsets, *factors = options->per_sample_weights;
    if (!nt_inputs_ok(op, ids, weight) || !nt_check_float(op, "a weight", weight)) return false;
    if (nt_ndim(weight) != 2 || nt_ndim(ids) != (offsets ? 1 : 2) ||
        (offsets && (nt_ndim(offsets) != 1 || nt_numel(offsets) < options->include_last_offset)) ||
        (factors && !nt_same_shape(factors, ids)))
        return nt_fail(
            NT_ERROR_VALUE,
            "%s: got input %s and weight %s; pass a matrix as the weight, a 2-d input or a 1-d one "
            "with a vector of offsets, and per_sample_weights shaped like the input",
            op, nt_shape_text(ids).str, nt_shape_text(weight).str);
    if (!is_index(ids) || (offsets && !is_index(offsets)))
        return nt_fail(NT_ERROR_DTYPE, "%s: pass the input and the offsets as int64 or int32", op);
    if ((unsigned)options->mode > NT_BAG_MAX)
        return nt_fail(NT_ERROR_VALUE, "%s: pass an nt_bag_mode", op);
    if (factors && options->mode != NT_BAG_SUM)
        return nt_fail(NT_ERROR_UNSUPPORTED, "%s: per_sample_weights needs mode='sum'", op);
    if (!nt_check_same_dtype(op, "a weight", weight, "per_sample_weights", factors)) return false;
    const int64_t padding = options->padding_index, rows = nt_size(weight, 0);
    return padding == NT_NO_PADDING_INDEX || (padding >= -rows && padding < rows) ||
           nt_fail(NT_ERROR_RUNTIME, "%s: got padding_idx %lld for %lld rows", op,
                   (long long)padding, (long long)rows);
}

static nt_tensor *bounds_of(nt_tensor *ids, const nt_bag_options *options) {
    const nt_options integers = {NT_INT64, nt_device_of(ids)};
    if (!options->offsets)
        return nt_mul(nt_arange(0, nt_size(ids, 0) + 1, 1, integers), nt_integer(nt_size(ids, 1)));
    nt_tensor *end = nt_full(NT_SHAPE(1), nt_integer(nt_numel(ids)), integers);
    nt_tensor *bounds =
        nt_cat(NT_LIST(nt_to(options->offsets, integers, NT_PRESERVE_FORMAT, false), end), 0);
    nt_tensor *starts = nt_slice(bounds, 0, 0, -1, 1);
    nt_assert_all(
        nt_evaluate(
            "start <= end && first == 0", "start end first",
            NT_LIST(starts, nt_slice(bounds, 0, 1, INT64_MAX, 1), nt_narrow(bounds, 0, 0, 1))),
        "embedding_bag: the offsets must start at 0, never fall, and not pass the input's length");
    return options->include_last_offset ? starts : bounds;
}

/* How many ids of each bag are not padding. */
static nt_tensor *sizes_of(nt_tensor *ids, nt_tensor *bounds, int64_t padding_index) {
    if (padding_index >= 0) {
        nt_tensor *counted = nt_cumsum(nt_ne(ids, nt_integer(padding_index)), 0, NT_DTYPE_DEFAULT);
        bounds = nt_index_select(nt_pad(counted, NT_INTS(1, 0), NT_PAD_CONSTANT, 0), 0, bounds);
    }
    return nt_unsqueeze(nt_diff(bounds, 1, 0), 1);
}

/* The values are gathered, and so have a gradient. */
static nt_tensor *values_at(nt_tensor *weight, nt_tensor *winners) {
    if (nt_size(weight, 0) == 0) return nt_zeros(nt_shape(winners), nt_options_of(weight));
    nt_tensor *is_empty = nt_lt(nt_slice(winners, 1, 0, 1, 1), nt_integer(0));
    return nt_masked_fill(nt_gather(weight, 0, nt_maximum_(winners, nt_integer(0))), is_empty,
                          nt_integer(0));
}

nt_tensor *nt_embedding_bag(nt_tensor *ids, nt_tensor *weight, const nt_bag_options *options) {
    const nt_bag_options defaults = NT_BAG_DEFAULTS;
    if (!options) options = &defaults;
    if (!operands_ok(ids, weight, options)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int64_t rows = nt_size(weight, 0), padding = options->padding_index;
    const nt_bag_attrs attrs = {.finds_maxima = options->mode == NT_BAG_MAX,
                                .padding_index =
                                    padding == NT_NO_PADDING_INDEX ? -1 : (padding + rows) % rows};
    const nt_options wide = {.dtype = nt_compute_dtype(nt_dtype_of(weight))};
    nt_tensor *bounds = bounds_of(ids, options), *factors = options->per_sample_weights;
    ids =
        nt_flatten(nt_to(ids, (nt_options){.dtype = NT_INT64}, NT_CONTIGUOUS_FORMAT, false), 0, -1);
    if (factors) factors = nt_flatten(nt_to(factors, wide, NT_CONTIGUOUS_FORMAT, false), 0, -1);
    nt_layout result;
    nt_layout_init(&result, "embedding_bag", attrs.finds_maxima ? NT_INT64 : wide.dtype,
                   NT_SHAPE(nt_numel(bounds) - 1, nt_size(weight, 1)));
    nt_tensor *table = nt_contiguous(attrs.finds_maxima ? nt_detach(weight) : weight);
    nt_tensor *y = nt_apply_as(&nt_op_bag, &attrs, NT_LIST(table, ids, bounds, factors), &result);
    if (options->mode == NT_BAG_MAX) y = values_at(weight, y);
    if (options->mode == NT_BAG_MEAN)
        y = nt_evaluate("sum / maximum(size, 1)", "sum size",
                        NT_LIST(y, sizes_of(ids, bounds, attrs.padding_index)));
    return nt_scope_end_keeping(scope, nt_cast(y, nt_dtype_of(weight)));
}

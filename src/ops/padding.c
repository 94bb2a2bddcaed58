/* Padding: with a constant by a fill and a copy, and in the other modes by gathering. */
#include "ops/spatial.h"

typedef struct {
    int64_t before[NT_MAX_DIMS], after[NT_MAX_DIMS];
    double value;
} padding;

static int64_t padded_size(const nt_tensor *x, const padding *p, int d) {
    return nt_size(x, d) + p->before[d] + p->after[d];
}

/* Carries out the negative amounts, and leaves the others. */
static nt_tensor *crop(nt_tensor *x, padding *p) {
    for (int d = 0; d < nt_ndim(x); d++) {
        const int64_t start = nt_max64(-p->before[d], 0), dropped = nt_max64(-p->after[d], 0);
        if (start || dropped) x = nt_slice(x, d, start, nt_max64(nt_size(x, d) - dropped, 0), 1);
        p->before[d] += start;
        p->after[d] += dropped;
    }
    return x;
}

/* ---- With a constant ---- */

static nt_tensor *pad_with_constant(nt_tensor *x, const padding *p);

static bool infer_padded(nt_invocation *call) {
    const nt_tensor *x = call->in.items[0];
    nt_layout model = x->layout;
    for (int d = 0; d < model.ndim; d++) model.shape[d] = padded_size(x, call->attrs, d);
    return nt_layout_like(&call->results[0], call->name, &model, model.dtype, nt_nearest_format(x));
}

static void fill_and_copy(const nt_invocation *call) {
    padding p = *(const padding *)call->attrs;
    nt_tensor *from = crop(call->in.items[0], &p), *to = call->out[0];
    for (int d = 0; d < nt_ndim(to); d++)
        if (p.before[d] || p.after[d])
            to = nt_slice(to, d, p.before[d], p.before[d] + nt_size(from, d), 1);
    if (nt_numel(to) < nt_numel(call->out[0])) nt_fill_(call->out[0], p.value);
    nt_copy_(to, from, false);
}

static void constant_gradient(nt_gradient *g) {
    const padding *p = g->attrs;
    padding opposite = {0};
    for (int d = 0; d < NT_MAX_DIMS; d++) {
        opposite.before[d] = -p->before[d];
        opposite.after[d] = -p->after[d];
    }
    g->input_gradients[0] = pad_with_constant(g->output_gradients[0], &opposite);
}

static const nt_op constant_pad_op = {.name = "pad",
                                      .attrs_bytes = sizeof(padding),
                                      .infer = infer_padded,
                                      .decompose = fill_and_copy,
                                      .gradient = constant_gradient};

static nt_tensor *pad_with_constant(nt_tensor *x, const padding *p) {
    return nt_apply_one(&constant_pad_op, p, NT_LIST(x));
}

/* ---- With x's own values ---- */

/* Each formula takes position i, which may lie outside, to one in [0, last]. */
static const struct {
    const char *name, *formula;
} MODES[] = {[NT_PAD_REFLECT] = {"reflect", "last - abs(last - abs(i))"},
             [NT_PAD_REPLICATE] = {"replicate", "clamp(i, 0, last)"},
             [NT_PAD_CIRCULAR] = {"circular", "i % (last + 1)"}};

static bool has_enough_values(const nt_tensor *x, const padding *p, int d, nt_pad_mode mode) {
    const int64_t size = nt_size(x, d), wanted = nt_max64(p->before[d], p->after[d]);
    if (size == 0)
        return nt_fail(NT_ERROR_SHAPE,
                       "pad: dimension %d of input %s is empty; only a constant can pad it", d,
                       nt_shape_text(x).str);
    const int64_t most = mode == NT_PAD_REFLECT ? size - 1 : size;
    if (mode == NT_PAD_REPLICATE || wanted <= most) return true;
    return nt_fail(NT_ERROR_SHAPE,
                   "pad: got %s padding of %lld for dimension %d of input %s; pass at most %lld",
                   MODES[mode].name, (long long)wanted, d, nt_shape_text(x).str, (long long)most);
}

/* Where the positions of dimension d come from, shaped to broadcast against later dimensions. */
static nt_tensor *source_positions(const nt_tensor *x, const padding *p, int d, nt_pad_mode mode) {
    const int64_t size = nt_size(x, d);
    const nt_options options = {NT_INT64, nt_device_of(x)};
    nt_tensor *wanted = nt_arange(-p->before[d], size + p->after[d], 1, options);
    nt_tensor *sources =
        nt_evaluate(MODES[mode].formula, "i last", NT_LIST(wanted, nt_integer(size - 1)));
    for (int later = d + 1; later < nt_ndim(x); later++) sources = nt_unsqueeze(sources, -1);
    return sources;
}

/* The CPU copies runs far faster than it gathers, so there only the borders are gathered. */
static nt_tensor *add_borders(nt_tensor *x, const padding *p, int d, nt_pad_mode mode) {
    if (!x || !has_enough_values(x, p, d, mode)) return NULL;
    nt_tensor *sources = nt_flatten(source_positions(x, p, d, mode), 0, -1);
    nt_tensor *before = nt_index_select(x, d, nt_narrow(sources, 0, 0, p->before[d]));
    nt_tensor *after = nt_index_select(x, d, nt_narrow(sources, 0, -p->after[d], p->after[d]));
    return nt_cat(NT_LIST(before, x, after), d);
}

static bool only_grows(const padding *p) {
    for (int d = 0; d < NT_MAX_DIMS; d++)
        if (p->before[d] < 0 || p->after[d] < 0) return false;
    return true;
}

static nt_tensor *pad_from_itself(nt_tensor *x, padding *p, int first_dim, nt_pad_mode mode) {
    const int ndim = nt_ndim(x);
    if (mode == NT_PAD_CIRCULAR) x = crop(x, p); /* the circle closes over what is left */
    if (!x) return NULL;
    /* Gathered with the channels last, they stay last and move in whole packets. */
    const bool channels_last = first_dim >= 2 && nt_nearest_format(x) == NT_CHANNELS_LAST;
    if (nt_device_of(x).type == NT_DEVICE_CPU && !channels_last && only_grows(p)) {
        for (int d = ndim - 1; d >= first_dim; d--) x = add_borders(x, p, d, mode);
        return x;
    }
    nt_subscript items[NT_MAX_DIMS];
    int count = 0;
    while (count < first_dim - channels_last)
        items[count++] = (nt_subscript){.kind = NT_INDEX_SLICE, .end = INT64_MAX, .step = 1};
    for (int d = first_dim; d < ndim; d++) {
        if (!has_enough_values(x, p, d, mode)) return NULL;
        items[count++] =
            (nt_subscript){.kind = NT_INDEX_TENSOR, .tensor = source_positions(x, p, d, mode)};
    }
    if (!channels_last) return nt_index(x, items, count);
    return nt_movedim(nt_index(nt_movedim(x, 1, -1), items, count), -1, 1);
}

static bool read_padding(padding *p, const nt_tensor *x, nt_ints pad) {
    const int64_t limit = INT64_MAX / 4; /* sums of three stay in range */
    if (pad.count % 2 != 0 || pad.count > 2 * nt_ndim(x))
        return nt_fail(NT_ERROR_SHAPE,
                       "pad: got pad %s for input %s; pass a pair for each of its last dimensions",
                       nt_ints_text(pad).str, nt_shape_text(x).str);
    for (int i = 0; i < pad.count; i += 2) {
        const int d = nt_ndim(x) - 1 - i / 2;
        p->before[d] = pad.items[i];
        p->after[d] = pad.items[i + 1];
        const bool modest = nt_max64(p->before[d], p->after[d]) < limit &&
                            nt_min64(p->before[d], p->after[d]) > -limit;
        if (!modest || padded_size(x, p, d) < 0)
            return nt_fail(
                NT_ERROR_SHAPE,
                "pad: pad %s gives dimension %d of input %s a size that is negative or too large",
                nt_ints_text(pad).str, d, nt_shape_text(x).str);
    }
    return true;
}

nt_tensor *nt_pad(nt_tensor *x, nt_ints pad, nt_pad_mode mode, double value) {
    padding p = {.value = value};
    if (!nt_inputs_ok("pad", x) || !read_padding(&p, x, pad)) return NULL;
    if ((unsigned)mode > NT_PAD_CIRCULAR)
        return nt_fail(NT_ERROR_VALUE, "pad: got mode %d; pass an nt_pad_mode", (int)mode);
    if (!nt_check_fits("pad", value, nt_dtype_of(x))) return NULL;
    if (mode == NT_PAD_CONSTANT || pad.count == 0) return pad_with_constant(x, &p);
    if (mode != NT_PAD_CIRCULAR && !nt_has_channels("pad", x, pad.count / 2)) return NULL;
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, pad_from_itself(x, &p, nt_ndim(x) - pad.count / 2, mode));
}

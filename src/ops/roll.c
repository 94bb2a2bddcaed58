/* roll. It copies each element once for every two dimensions, and its gradient rolls back. */
#include "ops/ops.h"

enum { MOST_ROLLED = 2 };

typedef struct {
    int count;
    int64_t dims[MOST_ROLLED], shifts[MOST_ROLLED];
} roll_attrs;

/* `to` becomes `from`, rolled along the dimensions from the one of this index on. */
static void copy_blocks(nt_tensor *to, nt_tensor *from, const roll_attrs *attrs, int index) {
    if (index == attrs->count) {
        nt_copy_(to, from, false);
        return;
    }
    const int64_t dim = attrs->dims[index], length = nt_size(from, dim);
    if (length == 0 || nt_failed()) return;
    const int64_t shift = (attrs->shifts[index] + length) % length, rest = length - shift;
    copy_blocks(nt_narrow(to, dim, shift, rest), nt_narrow(from, dim, 0, rest), attrs, index + 1);
    if (shift == 0) return;
    copy_blocks(nt_narrow(to, dim, 0, shift), nt_narrow(from, dim, rest, shift), attrs, index + 1);
}

static void decompose(const nt_invocation *call) {
    copy_blocks(call->out[0], call->in.items[0], call->attrs, 0);
    nt_unwritten(call->out[0]);
}

static bool infer(nt_invocation *call) {
    const nt_tensor *x = call->in.items[0];
    const bool channels_last =
        !nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT) && nt_is_contiguous(x, NT_CHANNELS_LAST);
    return nt_layout_like(call->results, "roll", &x->layout, x->layout.dtype,
                          channels_last ? NT_CHANNELS_LAST : NT_CONTIGUOUS_FORMAT);
}

static void gradient(nt_gradient *g);

static const nt_op roll_op = {.name = "roll",
                              .attrs_bytes = sizeof(roll_attrs),
                              .infer = infer,
                              .decompose = decompose,
                              .tangents = nt_tangents_of_linear,
                              .gradient = gradient};

static void gradient(nt_gradient *g) {
    roll_attrs back = *(const roll_attrs *)g->attrs;
    for (int i = 0; i < back.count; i++) back.shifts[i] = -back.shifts[i];
    g->input_gradients[0] = nt_apply_one(&roll_op, &back, NT_LIST(g->output_gradients[0]));
}

nt_tensor *nt_roll(nt_tensor *x, nt_ints shifts, nt_ints dims) {
    if (!nt_inputs_ok("roll", x)) return NULL;
    if (shifts.count != (dims.count ? dims.count : 1))
        return nt_fail(NT_ERROR_SHAPE, "roll: got shifts %s for dims %s; pass one for each",
                       nt_ints_text(shifts).str, nt_ints_text(dims).str);
    const nt_scope scope = nt_scope_begin();
    if (dims.count == 0)
        x = nt_view(nt_roll(nt_flatten(x, 0, -1), shifts, NT_INTS(0)), nt_shape(x));
    roll_attrs attrs = {0};
    for (int i = 0; i < dims.count && !nt_failed(); i++) {
        const int64_t dim = nt_dim_index("roll", dims.items[i], nt_ndim(x)),
                      length = nt_size(x, dim);
        attrs.dims[attrs.count] = dim;
        attrs.shifts[attrs.count++] = length > 0 ? shifts.items[i] % length : 0;
        if (attrs.count < MOST_ROLLED && i + 1 < dims.count &&
            nt_dim_index("roll", dims.items[i + 1], nt_ndim(x)) != dim)
            continue;
        x = nt_apply_one(&roll_op, &attrs, NT_LIST(x));
        attrs.count = 0;
    }
    return nt_scope_end_keeping(scope, x);
}

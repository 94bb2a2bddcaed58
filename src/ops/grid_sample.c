/* Reading images at the points of a grid. The result is linear in the image, and its derivative by
 * a coordinate is the same op with derived weights, so there are gradients of every order. */
#include "dispatch/attrs/grid.h"
#include "ops/ops.h"

static nt_tensor *sample(nt_tensor *x, nt_tensor *grid, const nt_grid_attrs *attrs) {
    if (nt_failed()) return NULL;
    int64_t shape[NT_MAX_DIMS] = {nt_size(x, 0), nt_size(x, 1)};
    for (int d = 2; d < nt_ndim(x); d++) shape[d] = nt_size(grid, d - 1);
    nt_layout result;
    nt_layout_init(&result, "grid_sample", nt_dtype_of(x), (nt_ints){shape, nt_ndim(x)});
    return nt_apply_as(&nt_op_grid_sample, attrs, NT_LIST(nt_contiguous(x), grid), &result);
}

/* In ops that have gradients of their own. */
static nt_tensor *grid_gradient(nt_tensor *x, nt_tensor *grid, nt_tensor *dy,
                                const nt_grid_attrs *attrs) {
    nt_tensor *slopes[3];
    const int rank = nt_ndim(x) - 2;
    for (int a = 0; a < rank; a++) {
        nt_grid_attrs derived = *attrs;
        derived.orders[a]++;
        slopes[a] =
            nt_sum(nt_mul(dy, sample(x, grid, &derived)), NT_INTS(1), false, NT_DTYPE_DEFAULT);
    }
    return nt_failed() ? NULL : nt_stack((nt_tensors){slopes, rank}, -1);
}

static void gradient(nt_gradient *g) {
    nt_tensor *x = g->in[NT_GRID_X], *grid = g->in[NT_GRID_POINTS],
              *dy = nt_contiguous(g->output_gradients[0]);
    const bool is_fused[] = {g->needed[NT_GRID_X], g->needed[NT_GRID_POINTS] && !nt_grad_enabled()};
    nt_layout results[2] = {0};
    for (int i = 0; i < NT_COUNT_OF(results); i++)
        if (is_fused[i]) nt_layout_init(&results[i], g->name, nt_dtype_of(x), nt_shape(g->in[i]));
    nt_apply((nt_invocation){.op = &nt_op_grid_sample_backward,
                             .attrs = g->attrs,
                             .in = NT_LIST(x, grid, dy),
                             .out = g->input_gradients,
                             .out_count = NT_COUNT_OF(results),
                             .results = results});
    if (g->needed[NT_GRID_POINTS] && nt_grad_enabled())
        g->input_gradients[NT_GRID_POINTS] = grid_gradient(x, grid, dy, g->attrs);
}

/* With gradients on, the op gave only dx. */
static void backward_gradient(nt_gradient *g) {
    nt_tensor *ddx = g->output_gradients[0], *grid = g->in[NT_GRID_POINTS];
    if (g->needed[NT_GRID_DY]) g->input_gradients[NT_GRID_DY] = sample(ddx, grid, g->attrs);
    if (g->needed[NT_GRID_POINTS])
        g->input_gradients[NT_GRID_POINTS] = grid_gradient(ddx, grid, g->in[NT_GRID_DY], g->attrs);
}

const nt_op nt_op_grid_sample = {.name = "grid_sample",
                                 .inputs = "x grid",
                                 .outputs = "y",
                                 NT_ATTRS(nt_grid_attrs, taps, padding, align_corners, orders),
                                 .batch = nt_batch_rows,
                                 .gradient = gradient,
                                 .saved = {.in = ~0U},
                                 NT_KERNELS(grid_sample)};

const nt_op nt_op_grid_sample_backward = {
    .name = "grid_sample_backward",
    .inputs = "x grid dy",
    .outputs = "dx? dgrid?",
    NT_ATTRS(nt_grid_attrs, taps, padding, align_corners, orders),
    .batch = nt_batch_rows,
    .gradient = backward_gradient,
    .saved = {.in = ~NT_BIT(NT_GRID_X)},
    NT_KERNELS(grid_sample_backward)};

static bool shapes_ok(nt_tensor *x, nt_tensor *grid) {
    const int rank = nt_ndim(x) - 2;
    bool fits = rank >= 1 && rank <= 3 && nt_ndim(grid) == rank + 2 &&
                nt_size(grid, 0) == nt_size(x, 0) && nt_size(grid, -1) == rank;
    int64_t pixels = 1;
    for (int a = 0; fits && a < rank; a++)
        fits = nt_multiply_checked(pixels, nt_size(x, 2 + a), &pixels) && pixels > 0 &&
               pixels <= INT32_MAX;
    return fits ||
           nt_fail(NT_ERROR_SHAPE,
                   "grid_sample: the grid %s does not suit the input %s; pass [batch, channels, "
                   "height, width] with 1 to 2^31 - 1 pixels and [batch, rows, columns, 2], or the "
                   "same for volumes",
                   nt_shape_text(grid).str, nt_shape_text(x).str);
}

nt_tensor *nt_grid_sample(nt_tensor *x, nt_tensor *grid, nt_interpolate_mode mode,
                          nt_grid_padding padding, bool align_corners) {
    const char *op = nt_op_grid_sample.name;
    if (!nt_inputs_ok(op, x, grid) || !nt_check_real(op, x) ||
        !nt_check_float(op, "a grid", grid) || !shapes_ok(x, grid))
        return NULL;
    const int taps = mode == NT_INTERPOLATE_NEAREST ? 1 : mode == NT_INTERPOLATE_LINEAR ? 2 : 4;
    if ((taps == 4 && mode != NT_INTERPOLATE_CUBIC) || (unsigned)padding > NT_GRID_REFLECTION)
        return nt_fail(NT_ERROR_VALUE,
                       "%s: pass the nearest, linear or cubic mode, and an nt_grid_padding", op);
    const nt_scope scope = nt_scope_begin();
    /* A 16-bit float cannot tell the pixels of a large image apart. */
    const nt_options wide = {
        .dtype = nt_compute_dtype(nt_promote_types(nt_dtype_of(x), nt_dtype_of(grid)))};
    const nt_grid_attrs attrs = {
        .taps = taps, .padding = (int)padding, .align_corners = align_corners};
    nt_tensor *y = sample(nt_to(x, wide, NT_CONTIGUOUS_FORMAT, false),
                          nt_to(grid, wide, NT_CONTIGUOUS_FORMAT, false), &attrs);
    return nt_scope_end_keeping(
        scope, nt_autocast_widens(x, NT_AUTOCAST_FLOAT32) ? y : nt_cast(y, nt_dtype_of(x)));
}

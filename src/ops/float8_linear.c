/* A linear layer whose three matmuls are all in float8.
 *
 * Each operand is scaled by its own largest value at this step, so the layer has no state. Tensor
 * cores want float8 to lie along the summed dimension, so one cast also writes the transpose that
 * a matmul of the backward pass needs. */
#include <float.h>

#include "dispatch/attrs/matmul.h"
#include "ops/scaled_matmul.h"

#define NAME "float8_linear"

/* ---- The cast ---- */

static void fill_padded(nt_tensor *out, nt_tensor *values) {
    if (out) nt_convert_into(nt_narrow(nt_fill_(out, 0), 1, 0, nt_size(values, 1)), values);
}

static void decompose_cast(const nt_invocation *call) {
    nt_tensor *straight = call->out[NT_FLOAT8_STRAIGHT], *turned = call->out[NT_FLOAT8_TURNED];
    const nt_dtype dtype = nt_dtype_of(straight ? straight : turned);
    nt_tensor *x = nt_cast(call->in.items[0], NT_FLOAT32);
    nt_tensor *peak = nt_amax(nt_abs(x), NT_INTS(0, 1), false);
    nt_tensor *scale = nt_maximum(nt_div(peak, nt_number((double)nt_float8_largest(dtype))),
                                  nt_number((double)FLT_MIN));
    nt_tensor *codes = nt_cast(nt_mul(x, nt_reciprocal(scale)), dtype);
    fill_padded(straight, codes);
    fill_padded(turned, nt_transpose(codes, 0, 1));
    nt_convert_into(call->out[NT_FLOAT8_SCALE], scale);
}

const nt_op nt_op_float8_cast = {.name = "float8_cast",
                                 .inputs = "x",
                                 .outputs = "straight? turned? scale",
                                 .takes_float8 = true,
                                 .decompose = decompose_cast,
                                 NT_CUDA_KERNEL(float8_cast)};

typedef struct {
    nt_tensor *straight, *turned, *scale;
} scaled_matrix;

static scaled_matrix cast(nt_tensor *x, nt_dtype dtype, bool straight, bool turned) {
    const int64_t rows = nt_size(x, 0), columns = nt_size(x, 1);
    nt_layout results[NT_FLOAT8_CAST_RESULTS] = {0};
    nt_tensor *out[NT_FLOAT8_CAST_RESULTS] = {0};
    if (straight)
        nt_layout_init(&results[NT_FLOAT8_STRAIGHT], NAME, dtype,
                       NT_SHAPE(rows, nt_round_up(columns, NT_FLOAT8_RUN)));
    if (turned)
        nt_layout_init(&results[NT_FLOAT8_TURNED], NAME, dtype,
                       NT_SHAPE(columns, nt_round_up(rows, NT_FLOAT8_RUN)));
    nt_layout_init(&results[NT_FLOAT8_SCALE], NAME, NT_FLOAT32, (nt_ints){0});
    nt_apply((nt_invocation){.op = &nt_op_float8_cast,
                             .in = NT_LIST(nt_contiguous(x)),
                             .out = out,
                             .out_count = NT_FLOAT8_CAST_RESULTS,
                             .results = results});
    return (scaled_matrix){out[NT_FLOAT8_STRAIGHT], out[NT_FLOAT8_TURNED], out[NT_FLOAT8_SCALE]};
}

/* ---- The layer ---- */

enum { X, WEIGHT, BIAS };
enum { X_TURNED, X_SCALE, WEIGHT_TURNED, WEIGHT_SCALE };

static nt_tensor *flipped(nt_tensor *x) { return nt_transpose(x, 0, 1); }

/* The weight's gradient is a sum over all rows of the batch, too long for fast sums. */
static void backward(void *weight_dtype, nt_tensors output_gradients, nt_tensors saved,
                     nt_tensor **gradients) {
    if (nt_grad_enabled()) {
        nt_fail(NT_ERROR_UNSUPPORTED,
                NAME ": it has no second gradient; use linear with create_graph");
        return;
    }
    nt_tensor *dy = gradients[BIAS] = output_gradients.items[0];
    nt_tensor *x = saved.items[X_TURNED], *weight = saved.items[WEIGHT_TURNED];
    if (!dy || (!x && !weight)) return;
    const scaled_matrix g = cast(dy, NT_FLOAT8_E5M2, weight, x);
    if (weight)
        gradients[X] = nt_multiply_scaled(
            (nt_scaled_product){NAME, g.straight, flipped(weight), NULL, g.scale,
                                saved.items[WEIGHT_SCALE], nt_dtype_of(dy), .fast_sums = true});
    if (x)
        gradients[WEIGHT] = nt_multiply_scaled(
            (nt_scaled_product){NAME, g.turned, flipped(x), NULL, g.scale, saved.items[X_SCALE],
                                *(nt_dtype *)weight_dtype, .fast_sums = false});
}

static nt_tensor *forward(nt_tensor *x, nt_tensor *weight, nt_tensor *bias) {
    static nt_dtype dtypes[] = {
        [NT_FLOAT16] = NT_FLOAT16, [NT_BFLOAT16] = NT_BFLOAT16, [NT_FLOAT32] = NT_FLOAT32};
    if (nt_failed()) return NULL;
    const bool learns = nt_set_grad_enabled(false);
    const scaled_matrix a = cast(x, NT_FLOAT8_E4M3FN, true, learns && nt_needs_grad(weight));
    const scaled_matrix b = cast(weight, NT_FLOAT8_E4M3FN, true, learns && nt_needs_grad(x));
    nt_tensor *y = nt_multiply_scaled((nt_scaled_product){
        NAME, a.straight, flipped(b.straight), bias, a.scale, b.scale, nt_dtype_of(x), true});
    nt_set_grad_enabled(learns);
    const nt_function function = {.name = NAME,
                                  .backward = backward,
                                  .context = &dtypes[nt_dtype_of(weight)],
                                  .saved = NT_LIST(a.turned, a.scale, b.turned, b.scale)};
    const nt_tensors outputs =
        nt_hooks.note_function(&function, NT_LIST(x, weight, bias), NT_LIST(y));
    return nt_failed() ? NULL : outputs.items[0];
}

static bool dtype_ok(const char *name, const nt_tensor *x) {
    const nt_dtype dtype = x ? nt_dtype_of(x) : NT_FLOAT32;
    return nt_dtype_is_half(dtype) || dtype == NT_FLOAT32 ||
           nt_fail(NT_ERROR_RUNTIME, NAME ": got %s of %s; pass float32, bfloat16 or float16", name,
                   nt_dtype_name(dtype));
}

nt_tensor *nt_float8_linear(nt_tensor *x, nt_tensor *weight, nt_tensor *bias) {
    if (!nt_inputs_ok(NAME, x, weight) || !dtype_ok("x", x) || !dtype_ok("weight", weight) ||
        !dtype_ok("bias", bias))
        return NULL;
    if (nt_ndim(x) < 1 || nt_ndim(weight) != 2 || nt_size(x, -1) != nt_size(weight, 1) ||
        (bias && !nt_same_ints(nt_shape(bias), NT_SHAPE(nt_size(weight, 0)))))
        return nt_fail(NT_ERROR_SHAPE,
                       NAME
                       ": got x %s, weight %s and bias %s; pass [..., in], [out, in] and [out]",
                       nt_shape_text(x).str, nt_shape_text(weight).str,
                       bias ? nt_shape_text(bias).str : "None");
    if (nt_numel(x) == 0 || nt_numel(weight) == 0) return nt_linear(x, weight, bias);
    const nt_scope scope = nt_scope_begin();
    nt_layout shape = x->layout;
    shape.shape[shape.ndim - 1] = nt_size(weight, 0);
    x = nt_reshape(nt_autocast_input(x, NT_AUTOCAST_LOWER), NT_SHAPE(-1, nt_size(x, -1)));
    nt_tensor *y = forward(x, weight, nt_autocast_input(bias, NT_AUTOCAST_LOWER));
    return nt_scope_end_keeping(scope, nt_reshape_result(y, nt_layout_shape(&shape)));
}

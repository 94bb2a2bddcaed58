/* The pointwise op: a primitive or a formula, on operands that broadcast. */
#include "dispatch/attrs/elementwise.h"
#include "expr/builder.h"
#include "ops/composite/complex.h"
#include "ops/ops.h"

static bool fail_to_broadcast(const char *op, nt_tensors operands, int misfit) {
    int other = misfit - 1;
    for (; other > 0; other--) {
        nt_layout pair = operands.items[misfit]->layout;
        if (!nt_layout_broadcast(&pair, nt_shape(operands.items[other]))) break;
    }
    return nt_fail(NT_ERROR_SHAPE,
                   "%s: got shapes %s and %s, which do not broadcast; counted from the last "
                   "dimension, sizes must match or be 1",
                   op, nt_shape_text(operands.items[other]).str,
                   nt_shape_text(operands.items[misfit]).str);
}

static bool broadcast_all(const char *op, nt_tensors operands, nt_layout *shape) {
    shape->ndim = 0;
    for (int i = 0; i < operands.count; i++)
        if (!nt_layout_broadcast(shape, nt_shape(operands.items[i])))
            return fail_to_broadcast(op, operands, i);
    return true;
}

nt_ints nt_broadcast_shape(nt_tensors tensors) {
    nt_layout *shape = nt_scope_alloc(1, sizeof *shape);
    if (!nt_all_present("broadcast", tensors) || !broadcast_all("broadcast", tensors, shape))
        return NT_NO_INTS;
    return nt_layout_shape(shape);
}

static const nt_expr *expr_of(const void *attrs) {
    return ((const nt_pointwise_attrs *)attrs)->expr;
}

static bool infer(nt_invocation *call) {
    nt_layout shape, *result = call->results;
    if (!broadcast_all(call->name, call->in, &shape)) return false;
    if (call->out[0])
        return nt_broadcasts_to(nt_layout_shape(&shape), nt_shape(call->out[0])) ||
               nt_fail(NT_ERROR_SHAPE, "%s: a result of shape %s does not fit the output's %s",
                       call->name, nt_ints_text(nt_layout_shape(&shape)).str,
                       nt_shape_text(call->out[0]).str);
    const nt_expr *expr = expr_of(call->attrs);
    if (!nt_layout_init(result, call->name, expr->nodes[expr->results[0]].dtype,
                        nt_layout_shape(&shape)))
        return false;
    const nt_layout *models[NT_EXPR_MAX_INPUTS];
    bool primitive_major = true;
    for (int i = 0; i < call->in.count; i++) {
        models[i] = &call->in.items[i]->layout;
        primitive_major &= nt_layout_is_contiguous(models[i], NT_CONTIGUOUS_FORMAT);
    }
    if (!primitive_major) nt_layout_pack_like(result, models, call->in.count);
    return true;
}

static nt_operand_set saves(const void *attrs, uint32_t needed) {
    const nt_expr *expr = expr_of(attrs);
    nt_operand_set saved = {0};
    for (int i = 0; i < expr->input_count; i++) {
        const nt_derivative *derivative = needed & NT_BIT(i) ? nt_expr_derivative(expr, i) : NULL;
        for (int k = 0; derivative && derivative->expr && k < derivative->expr->input_count; k++) {
            const int source = derivative->sources[k];
            if (source < expr->input_count) saved.in |= NT_BIT(source);
            else if (source == expr->input_count + NT_SOURCE_RESULT) saved.out = NT_BIT(0);
        }
    }
    return saved;
}

static void gradient(nt_gradient *g);

const nt_op nt_op_pointwise = {.name = "pointwise",
                               .inputs = "input...",
                               .outputs = "result...",
                               NT_ATTRS(nt_pointwise_attrs, expr),
                               .host_scalars = true,
                               .infer = infer,
                               .saves = saves,
                               .tangents = nt_tangents_of_pointwise,
                               .batch = nt_batch_pointwise,
                               .gradient = gradient,
                               .takes_float8 = true,
                               .overwrites = true,
                               .may_coincide = {~0U, ~0U},
                               NT_KERNELS(pointwise)};

static nt_tensor *run(const char *name, const nt_expr *expr, nt_tensors in, nt_tensor *out) {
    const nt_pointwise_attrs attrs = {expr, 0};
    const nt_invocation call = {.op = &nt_op_pointwise,
                                .name = name,
                                .attrs = &attrs,
                                .in = in,
                                .out = &out,
                                .out_count = 1};
    return nt_apply(call) ? out : NULL;
}

static void gradient(nt_gradient *g) {
    for (int i = 0; i < g->in_count; i++) {
        const nt_derivative *derivative =
            g->needed[i] ? nt_expr_derivative(expr_of(g->attrs), i) : NULL;
        if (!derivative) continue;
        if (!derivative->expr) {
            g->input_gradients[i] = g->output_gradients[0];
            continue;
        }
        nt_tensor *operands[NT_EXPR_MAX_INPUTS];
        for (int k = 0; k < derivative->expr->input_count; k++) {
            const int source = derivative->sources[k];
            operands[k] = source < g->in_count                       ? g->in[source]
                          : source == g->in_count + NT_SOURCE_RESULT ? g->out[0]
                                                                     : g->output_gradients[0];
        }
        const nt_tensors in = {operands, derivative->expr->input_count};
        g->input_gradients[i] = run(g->name, derivative->expr, in, NULL);
    }
}

static void start(nt_builder *builder, const char *name, nt_tensors operands) {
    nt_builder_init(builder, name);
    for (int i = 0; i < operands.count; i++)
        nt_builder_input(builder, operands.items[i]->layout.dtype, nt_rank_of(operands.items[i]));
}

static const nt_expr *expr_for(nt_builder *builder, int result, const nt_tensor *out) {
    result = nt_builder_cast(builder, result,
                             out ? out->layout.dtype : nt_builder_dtype(builder, result));
    return nt_builder_finish(builder, &result, 1, NULL);
}

static nt_tensor *run_unaliased(const char *name, const nt_expr *expr, nt_tensors operands,
                                nt_tensor *out) {
    if (!out) return run(name, expr, operands, NULL);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *safe[NT_EXPR_MAX_INPUTS];
    for (int i = 0; i < operands.count; i++) safe[i] = nt_unaliased(operands.items[i], out);
    out = run(name, expr, (nt_tensors){safe, operands.count}, out);
    nt_scope_end(scope);
    return out;
}

static nt_tensor *finish(nt_builder *builder, int result, nt_tensors operands, nt_tensor *out) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *made = run_unaliased(builder->op, expr_for(builder, result, out), operands, out);
    if (!out) return nt_scope_end_keeping(scope, made);
    nt_scope_end(scope);
    return made;
}

/* The primitives that autocast runs in float32 on a GPU, as PyTorch does. */
static bool needs_range(nt_primitive primitive) {
    static const nt_primitive primitives[] = {
        NT_PRIMITIVE_acos,  NT_PRIMITIVE_asin,       NT_PRIMITIVE_cosh,     NT_PRIMITIVE_erfinv,
        NT_PRIMITIVE_exp,   NT_PRIMITIVE_expm1,      NT_PRIMITIVE_log,      NT_PRIMITIVE_log10,
        NT_PRIMITIVE_log2,  NT_PRIMITIVE_log1p,      NT_PRIMITIVE_pow,      NT_PRIMITIVE_square,
        NT_PRIMITIVE_rsqrt, NT_PRIMITIVE_reciprocal, NT_PRIMITIVE_softplus, NT_PRIMITIVE_sinh,
        NT_PRIMITIVE_tan};
    for (int i = 0; i < NT_COUNT_OF(primitives); i++)
        if (primitives[i] == primitive) return true;
    return false;
}

/* Small constant powers are common, and far cheaper as products. Returns -1 for any other. */
static int cheap_power(nt_builder *builder, int base, nt_tensor *exponent) {
    if (!exponent->is_number || !nt_dtype_is_float(builder->nodes[base].dtype)) return -1;
    const double power = nt_item(exponent);
    if (power == 0.5) return nt_builder_call(builder, NT_PRIMITIVE_sqrt, &base);
    if (power == -0.5) return nt_builder_call(builder, NT_PRIMITIVE_rsqrt, &base);
    if (power == -1) return nt_builder_call(builder, NT_PRIMITIVE_reciprocal, &base);
    if (power != 2 && power != 3) return -1;
    const int square = nt_builder_call(builder, NT_PRIMITIVE_square, &base);
    return power == 2 ? square : nt_builder_call(builder, NT_PRIMITIVE_mul, (int[]){square, base});
}

/* A GPU gives 0 instead, since the check would cost a launch. */
static bool check_divisor(const char *op, nt_tensors operands) {
    nt_tensor *divisor = operands.items[1];
    if (nt_kind_of(nt_result_type(operands)) > NT_KIND_INTEGER ||
        nt_device_of(divisor).type != NT_DEVICE_CPU || !nt_numel(operands.items[0]))
        return true;
    const nt_scope scope = nt_scope_begin();
    if (!nt_item(divisor->is_number ? divisor : nt_all(nt_all_samples(divisor), NT_NO_INTS, false)))
        nt_fail(NT_ERROR_RUNTIME, "%s: ZeroDivisionError: an integer was divided by zero", op);
    nt_scope_end(scope);
    return !nt_failed();
}

/* Some primitives store an operand as it is, and others divide by one. */
static bool values_ok(nt_primitive primitive, nt_tensors operands) {
    const char *op = nt_primitives[primitive].name;
    switch (primitive) {
    case NT_PRIMITIVE_floor_divide:
    case NT_PRIMITIVE_trunc_divide:
    case NT_PRIMITIVE_remainder:
    case NT_PRIMITIVE_fmod: return check_divisor(op, operands);
    case NT_PRIMITIVE_add_scaled:
        return nt_check_element(op, operands.items[2], nt_result_type(operands));
    case NT_PRIMITIVE_clamp:
    case NT_PRIMITIVE_clamp_min:
    case NT_PRIMITIVE_clamp_max:
    case NT_PRIMITIVE_where: break;
    default: return true;
    }
    const int first = primitive == NT_PRIMITIVE_where;
    const nt_dtype dtype =
        nt_result_type((nt_tensors){operands.items + first, operands.count - first});
    for (int i = 1; i < operands.count; i++) nt_check_element(op, operands.items[i], dtype);
    return !nt_failed();
}

static bool primitive_accepts(nt_primitive primitive, nt_tensors operands) {
    const nt_primitive_info *info = &nt_primitives[primitive];
    if (operands.count != info->arity)
        return nt_fail(NT_ERROR_VALUE, "%s: got %d operands; it takes %d", info->name,
                       operands.count, info->arity);
    if (!nt_all_present(info->name, operands)) return false;
    const nt_dtype first = operands.items[0]->layout.dtype;
    if (info->takes == NT_TAKES_SELECT && first != NT_BOOL && first != NT_UINT8)
        return nt_fail(NT_ERROR_DTYPE, "%s: got a condition of %s; pass a bool tensor", info->name,
                       nt_dtype_name(first));
    if (primitive == NT_PRIMITIVE_pow && operands.items[1]->is_number &&
        nt_kind_of(nt_result_type(operands)) < NT_KIND_FLOAT && nt_item(operands.items[1]) < 0)
        return nt_fail(NT_ERROR_RUNTIME,
                       "pow: integers to negative integer powers are not allowed");
    return values_ok(primitive, operands);
}

static bool is_widened(nt_primitive primitive, nt_tensor *operand, const nt_tensor *out) {
    return !out && nt_autocast_widens(operand, NT_AUTOCAST_GPU_FLOAT32) && needs_range(primitive);
}

static const nt_expr *build_primitive(nt_primitive primitive, nt_tensors operands, nt_tensor *out) {
    nt_builder builder;
    start(&builder, nt_primitives[primitive].name, operands);
    int arguments[NT_SLOT_Y] = {0, 1, 2};
    for (int i = 0; i < operands.count; i++)
        if (is_widened(primitive, operands.items[i], out))
            arguments[i] = nt_builder_cast(&builder, i, NT_FLOAT32);
    if (primitive == NT_PRIMITIVE_square && !out && operands.items[0]->layout.dtype == NT_BOOL)
        arguments[0] = nt_builder_cast(&builder, 0, NT_INT64);
    int result =
        primitive == NT_PRIMITIVE_pow ? cheap_power(&builder, arguments[0], operands.items[1]) : -1;
    if (result < 0) result = nt_builder_call(&builder, primitive, arguments);
    const nt_dtype dtype = nt_builder_dtype(&builder, result);
    if (out && nt_check_real(builder.op, out) && nt_kind_of(dtype) > nt_kind_of(out->layout.dtype))
        return nt_fail(NT_ERROR_DTYPE, "%s: a result of %s can't be cast to the output's %s",
                       builder.op, nt_dtype_name(dtype), nt_dtype_name(out->layout.dtype));
    const nt_scope scope =
        nt_scope_begin(); /* the table's expressions are few, and are kept for good */
    const nt_expr *expr = nt_retain((void *)expr_for(&builder, result, out));
    nt_scope_end(scope);
    return expr;
}

/* Building takes a good part of a small op's time, so each thread remembers its latest. The key has
 * all that build_primitive looks at, but for the value of pow's exponent. */
static const nt_expr *primitive_expression(nt_primitive primitive, nt_tensors operands,
                                           nt_tensor *out) {
    enum { REMEMBERED = 61 };
    static _Thread_local struct remembered {
        uint64_t key;
        const nt_expr *expr;
    } latest[REMEMBERED];
    if (primitive == NT_PRIMITIVE_pow) return build_primitive(primitive, operands, out);
    uint64_t key = (uint64_t)primitive << 16 | (uint64_t)nt_default_dtype() << 8 |
                   (out ? out->layout.dtype : NT_DTYPE_DEFAULT);
    for (int i = 0; i < NT_SLOT_Y; i++) {
        nt_tensor *x = i < operands.count ? operands.items[i] : NULL;
        key <<= 11;
        if (x) key |= x->layout.dtype << 3 | nt_rank_of(x) << 1 | is_widened(primitive, x, out);
    }
    struct remembered *entry = &latest[key % REMEMBERED];
    if (entry->key != key || !entry->expr)
        *entry = (struct remembered){key, build_primitive(primitive, operands, out)};
    return entry->expr;
}

nt_tensor *nt_pointwise(nt_primitive primitive, nt_tensors operands, nt_tensor *out) {
    if ((unsigned)primitive >= NT_PRIMITIVE_COUNT)
        return nt_fail(NT_ERROR_VALUE, "pointwise: no primitive %d", primitive);
    if (!primitive_accepts(primitive, operands)) return NULL;
    for (int i = 0; i < operands.count; i++)
        if (nt_is_complex(operands.items[i]))
            return nt_complex_pointwise(nt_primitives[primitive].name, primitive, operands, out);
    const nt_expr *expr = primitive_expression(primitive, operands, out);
    return expr ? run_unaliased(nt_primitives[primitive].name, expr, operands, out) : NULL;
}

nt_tensor *nt_convert_into(nt_tensor *out, nt_tensor *source) {
    if (!nt_inputs_ok("copy", out, source) || !nt_check_element("copy", source, out->layout.dtype))
        return NULL;
    nt_builder builder;
    start(&builder, "copy", NT_LIST(source));
    return finish(&builder, 0, NT_LIST(source), out);
}

nt_tensor *nt_widened_times(nt_tensor *x, nt_tensor *factors, nt_dtype dtype) {
    return nt_evaluate_as(nt_dtype_of(factors), dtype, "x * f", "x f", NT_LIST(x, factors));
}

nt_tensor *nt_evaluate_as(nt_dtype compute, nt_dtype result, const char *text, const char *names,
                          nt_tensors operands) {
    nt_names bound;
    nt_startup();
    if (!nt_all_present("evaluate", operands)) return NULL;
    for (int i = 0; i < operands.count; i++)
        if (nt_is_complex(operands.items[i]))
            return nt_complex_evaluate(compute, result, text, names, operands);
    if (!nt_names_init(&bound, "evaluate", names, operands.count)) return NULL;
    nt_builder builder;
    start(&builder, "evaluate", operands);
    for (int i = 0; compute && i < operands.count; i++)
        if (!operands.items[i]->is_number)
            bound.items[i].node = nt_builder_cast(&builder, i, compute);
    const int node = nt_parse_formula(&builder, text, &bound);
    return finish(&builder, result ? nt_builder_cast(&builder, node, result) : node, operands,
                  NULL);
}

nt_tensor *nt_evaluate(const char *text, const char *names, nt_tensors operands) {
    return nt_evaluate_as(NT_DTYPE_DEFAULT, NT_DTYPE_DEFAULT, text, names, operands);
}

#define DEFINE(name, parameters, ...)                                         \
    nt_tensor *nt_##name parameters {                                         \
        return nt_pointwise(NT_PRIMITIVE_##name, NT_LIST(__VA_ARGS__), NULL); \
    }                                                                         \
    nt_tensor *nt_##name##_ parameters {                                      \
        return nt_pointwise(NT_PRIMITIVE_##name, NT_LIST(__VA_ARGS__), a);    \
    }
#define DEFINE_UNARY(name, ...) DEFINE(name, (nt_tensor * a), a)
#define DEFINE_BINARY(name, ...) DEFINE(name, (nt_tensor * a, nt_tensor * b), a, b)
#define DEFINE_TERNARY(name, ...) \
    DEFINE(name, (nt_tensor * a, nt_tensor * b, nt_tensor * c), a, b, c)
NT_UNARY_PRIMITIVES(DEFINE_UNARY)
NT_BINARY_PRIMITIVES(DEFINE_BINARY)
NT_TERNARY_PRIMITIVES(DEFINE_TERNARY)

/* Builds expressions node by node, with their types. */
#include "expr/builder.h"

#include <string.h>

#include "expr/intern.h"

void nt_builder_init(nt_builder *builder, const char *op) {
    builder->op = op;
    builder->input_count = builder->node_count = 0;
    /* What is read after an error, when every node's number is 0. */
    builder->nodes[0] = (nt_expr_node){.dtype = NT_FLOAT32};
    builder->ranks[0] = NT_RANK_TENSOR;
}

static int append(nt_builder *builder, nt_expr_node node, nt_operand_rank rank) {
    if (builder->node_count == NT_EXPR_MAX_NODES)
        nt_fail(NT_ERROR_VALUE,
                "%s: the expression, or its gradient, has over %d operations; split it",
                builder->op, NT_EXPR_MAX_NODES);
    if (nt_failed()) return 0;
    builder->nodes[builder->node_count] = node;
    builder->ranks[builder->node_count] = (uint8_t)rank;
    return builder->node_count++;
}

static bool same_node(const nt_expr_node *a, const nt_expr_node *b) {
    return memcmp(a, b, offsetof(nt_expr_node, value)) == 0 && a->value.integer == b->value.integer;
}

int nt_builder_add(nt_builder *builder, nt_expr_node node, nt_operand_rank rank) {
    for (int i = builder->input_count; i < builder->node_count; i++)
        if (same_node(&builder->nodes[i], &node)) return i;
    return append(builder, node, rank);
}

int nt_builder_input(nt_builder *builder, nt_dtype dtype, nt_operand_rank rank) {
    if (nt_kind_of(dtype) == NT_KIND_COMPLEX)
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: got a complex tensor; work on its view_as_real",
                builder->op);
    builder->input_count++;
    return append(builder, (nt_expr_node){.kind = NT_NODE_INPUT, .dtype = (uint8_t)dtype}, rank);
}

int nt_builder_real(nt_builder *builder, double value) {
    const nt_expr_node node = {.kind = NT_NODE_CONSTANT, .dtype = NT_FLOAT64, .value.real = value};
    return nt_builder_add(builder, node, NT_RANK_NUMBER);
}

int nt_builder_integer(nt_builder *builder, int64_t value) {
    const nt_expr_node node = {.kind = NT_NODE_CONSTANT, .dtype = NT_INT64, .value.integer = value};
    return nt_builder_add(builder, node, NT_RANK_NUMBER);
}

static nt_expr_node call_node(nt_primitive primitive, const int *arguments, nt_dtype operands,
                              nt_dtype result) {
    nt_expr_node node = {.kind = NT_NODE_CALL,
                         .dtype = (uint8_t)result,
                         .compute = (uint8_t)nt_compute_dtype(operands),
                         .primitive = (uint16_t)primitive};
    for (int i = 0; i < NT_SLOT_COUNT; i++)
        node.arguments[i] =
            i < nt_primitives[primitive].arity ? (uint8_t)arguments[i] : NT_NO_ARGUMENT;
    return node;
}

int nt_builder_cast(nt_builder *builder, int node, nt_dtype dtype) {
    const nt_dtype from = builder->nodes[node].dtype;
    if (from == dtype) return node;
    /* An integer is converted once, straight to the type that its target computes in. */
    const nt_dtype through = nt_dtype_is_float(from) ? from : dtype;
    const nt_operand_rank rank = builder->ranks[node];
    return nt_builder_add(builder, call_node(NT_PRIMITIVE_identity, &node, through, dtype),
                          rank == NT_RANK_NUMBER ? NT_RANK_ZERO_DIM : rank);
}

void nt_builder_inline(nt_builder *builder, const nt_expr *expr, const int *inputs, int *results) {
    uint8_t moved_to[NT_EXPR_MAX_NODES] = {0};
    for (int i = 0; i < expr->node_count; i++) {
        const nt_expr_node node = nt_renumbered(expr->nodes[i], moved_to);
        moved_to[i] =
            (uint8_t)(i < expr->input_count ? inputs[i]
                                            : nt_builder_add(builder, node, NT_RANK_TENSOR));
    }
    for (int i = 0; i < expr->result_count; i++) results[i] = moved_to[expr->results[i]];
}

nt_dtype nt_builder_dtype(const nt_builder *builder, int node) {
    const nt_dtype dtype = builder->nodes[node].dtype;
    const bool is_number = builder->ranks[node] == NT_RANK_NUMBER;
    return is_number && nt_dtype_is_float(dtype) ? nt_default_dtype() : dtype;
}

static void check_dtype(const nt_primitive_info *primitive, nt_dtype dtype) {
    if (primitive->takes == NT_TAKES_INTEGER && nt_dtype_is_float(dtype))
        nt_fail(NT_ERROR_DTYPE, "%s: got %s; it takes integers and bool", primitive->name,
                nt_dtype_name(dtype));
    if (primitive->takes == NT_TAKES_NUMERIC && dtype == NT_BOOL)
        nt_fail(NT_ERROR_DTYPE, "%s: got bool; convert it to a number, or use a logical op",
                primitive->name);
}

/* Tests, choices and signs need no rounding, so they are all that float8 takes. */
static void check_float8(nt_primitive primitive, nt_dtype dtype) {
    const nt_primitive_info *info = &nt_primitives[primitive];
    if (nt_dtype_is_float8(dtype) && info->takes != NT_TAKES_TEST &&
        info->takes != NT_TAKES_SELECT && primitive != NT_PRIMITIVE_identity &&
        primitive != NT_PRIMITIVE_abs)
        nt_refuse_float8(info->name, dtype);
}

/* uint64 is computed as the int64 of the same bits, so it takes the primitives that ignore signs.
 */
static void check_uint64(nt_primitive primitive) {
    static const bool ignores_signs[NT_PRIMITIVE_COUNT] = {[NT_PRIMITIVE_identity] = true,
                                                           [NT_PRIMITIVE_where] = true,
                                                           [NT_PRIMITIVE_add] = true,
                                                           [NT_PRIMITIVE_sub] = true,
                                                           [NT_PRIMITIVE_mul] = true,
                                                           [NT_PRIMITIVE_square] = true,
                                                           [NT_PRIMITIVE_add_scaled] = true,
                                                           [NT_PRIMITIVE_eq] = true,
                                                           [NT_PRIMITIVE_ne] = true,
                                                           [NT_PRIMITIVE_isnan] = true,
                                                           [NT_PRIMITIVE_isinf] = true,
                                                           [NT_PRIMITIVE_isfinite] = true,
                                                           [NT_PRIMITIVE_logical_not] = true,
                                                           [NT_PRIMITIVE_logical_and] = true,
                                                           [NT_PRIMITIVE_logical_or] = true,
                                                           [NT_PRIMITIVE_logical_xor] = true,
                                                           [NT_PRIMITIVE_bitwise_not] = true,
                                                           [NT_PRIMITIVE_bitwise_and] = true,
                                                           [NT_PRIMITIVE_bitwise_or] = true,
                                                           [NT_PRIMITIVE_bitwise_xor] = true,
                                                           [NT_PRIMITIVE_bitwise_left_shift] =
                                                               true};
    if (!ignores_signs[primitive]) nt_refuse_uint64(nt_primitives[primitive].name);
}

int nt_builder_call(nt_builder *builder, nt_primitive primitive, const int *arguments) {
    const nt_primitive_info *info = &nt_primitives[primitive];
    int operands[NT_SLOT_Y] = {0};
    nt_promotion promotion = {0};
    nt_operand_rank rank = NT_RANK_NUMBER;
    for (int i = 0; i < info->arity; i++) {
        const int node = operands[i] = arguments[i];
        check_float8(primitive, builder->nodes[node].dtype);
        if (builder->ranks[node] > rank) rank = builder->ranks[node];
        if (i == 0 && info->takes == NT_TAKES_SELECT)
            operands[i] = nt_builder_cast(builder, node, NT_BOOL);
        else nt_promotion_add(&promotion, builder->nodes[node].dtype, builder->ranks[node]);
    }
    nt_dtype dtype = nt_promotion_result(&promotion);
    check_dtype(info, dtype);
    if (info->takes == NT_TAKES_FLOAT && !nt_dtype_is_float(dtype)) dtype = nt_default_dtype();
    if (dtype == NT_UINT64) check_uint64(primitive);
    for (int i = 0; dtype != NT_UINT64 && !nt_dtype_is_float(dtype) && i < info->arity; i++)
        if (builder->nodes[operands[i]].dtype == NT_UINT64)
            nt_fail(NT_ERROR_RUNTIME,
                    "%s: a value of uint64 cannot be converted to %s without "
                    "overflow; convert one of the operands",
                    info->name, nt_dtype_name(dtype));
    /* Arithmetic on numbers alone is done in double, as Python would have done it. */
    if (rank == NT_RANK_NUMBER && nt_dtype_is_float(dtype)) dtype = NT_FLOAT64;
    if (primitive == NT_PRIMITIVE_bitwise_not && dtype == NT_BOOL)
        primitive = NT_PRIMITIVE_logical_not;
    const bool is_test = info->takes == NT_TAKES_TEST;
    const bool is_narrow = nt_dtype_is_float(dtype) && nt_dtype_size(dtype) < 4;
    if (is_test && is_narrow) /* 0.1 equals float16's 0.1 */
        for (int i = 0; i < info->arity; i++)
            operands[i] = nt_builder_cast(builder, operands[i], dtype);
    return nt_builder_add(builder, call_node(primitive, operands, dtype, is_test ? NT_BOOL : dtype),
                          rank);
}

static void mark_used(const nt_builder *builder, bool *used) {
    for (int i = builder->node_count - 1; i >= builder->input_count; i--) {
        const nt_expr_node *node = &builder->nodes[i];
        for (int slot = 0; used[i] && node->kind == NT_NODE_CALL && slot < NT_SLOT_COUNT; slot++)
            if (node->arguments[slot] != NT_NO_ARGUMENT) used[node->arguments[slot]] = true;
    }
}

const nt_expr *nt_builder_finish(nt_builder *builder, const int *results, int result_count,
                                 uint8_t *sources) {
    if (result_count > NT_EXPR_MAX_RESULTS)
        nt_fail(NT_ERROR_VALUE, "%s: got %d results; an expression has %d at most", builder->op,
                result_count, NT_EXPR_MAX_RESULTS);
    if (nt_failed()) return NULL;
    bool used[NT_EXPR_MAX_NODES] = {false};
    for (int i = 0; !sources && i < builder->input_count; i++) used[i] = true;
    for (int i = 0; i < result_count; i++) used[results[i]] = true;
    mark_used(builder, used);

    nt_expr_key key;
    memset(&key, 0, offsetof(nt_expr_key, nodes));
    uint8_t moved_to[NT_EXPR_MAX_NODES] = {0};
    int count = 0;
    for (int i = 0; i < builder->node_count; i++) {
        if (!used[i]) continue;
        const nt_expr_node node = nt_renumbered(builder->nodes[i], moved_to);
        if (i < builder->input_count && sources) sources[count] = (uint8_t)i;
        key.input_count += i < builder->input_count;
        moved_to[i] = (uint8_t)count;
        key.nodes[count++] = node;
    }
    if (key.input_count > NT_EXPR_MAX_INPUTS)
        return nt_fail(NT_ERROR_VALUE, "%s: the expression, or its gradient, has over %d operands",
                       builder->op, NT_EXPR_MAX_INPUTS);
    key.result_count = result_count;
    for (int i = 0; i < result_count; i++) key.results[i] = moved_to[results[i]];
    return nt_intern(&key, count);
}

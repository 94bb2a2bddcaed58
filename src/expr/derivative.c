/* The gradient of an expression, as another expression. Since that one has gradients in turn, a
 * pointwise op can be differentiated any number of times. */
#include <stdlib.h>
#include <string.h>

#include "base/object.h"
#include "expr/builder.h"

enum { NONE = -1 };

/* A gradient form has no gradient of its own, so it is spelled out in primitives that do. */
static int spell_out(nt_builder *builder, const nt_expr_node *node) {
    nt_names names;
    nt_names_init(&names, builder->op, "a b c y g", NT_SLOT_COUNT);
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++) {
        if (node->arguments[slot] == NT_NO_ARGUMENT) continue;
        names.items[slot].node = nt_builder_cast(builder, node->arguments[slot], node->compute);
    }
    return nt_parse_formula(builder, nt_primitives[node->primitive].formulas[node->form], &names);
}

/* Copies the expression's steps into the builder. Returns the node of its result. */
static int copy_steps(nt_builder *builder, const nt_expr *expr) {
    uint8_t moved_to[NT_EXPR_MAX_NODES] = {0};
    for (int i = 0; i < expr->node_count; i++) {
        const nt_expr_node node = nt_renumbered(expr->nodes[i], moved_to);
        if (node.kind == NT_NODE_INPUT) moved_to[i] = (uint8_t)i;
        else if (node.form) moved_to[i] = (uint8_t)spell_out(builder, &node);
        else
            moved_to[i] = (uint8_t)nt_builder_add(
                builder, node, node.kind == NT_NODE_CONSTANT ? NT_RANK_NUMBER : NT_RANK_TENSOR);
    }
    return moved_to[expr->results[0]];
}

/* What flows from a call, whose value is node `y` and gradient node `g`, to one operand. */
static int flow_to(nt_builder *builder, nt_expr_node call, int operand, int y, int g) {
    const char *formula = nt_primitives[call.primitive].formulas[1 + operand];
    if (strcmp(formula, "0") == 0) return NONE;
    if (strcmp(formula, "g") == 0) return g;
    call.form = (uint8_t)(1 + operand);
    call.arguments[NT_SLOT_Y] = (uint8_t)y;
    call.arguments[NT_SLOT_G] = (uint8_t)g;
    const unsigned named = nt_formula_slots(formula);
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++)
        if (!(named >> slot & 1)) call.arguments[slot] = NT_NO_ARGUMENT;
    return nt_builder_add(builder, call, NT_RANK_TENSOR);
}

static void find_dependents(const nt_builder *builder, int input, bool *depends) {
    depends[input] = true;
    for (int i = builder->input_count; i < builder->node_count; i++) {
        const nt_expr_node *node = &builder->nodes[i];
        if (node->kind != NT_NODE_CALL || !nt_dtype_is_float(node->dtype)) continue;
        for (int k = 0; k < nt_primitives[node->primitive].arity; k++)
            depends[i] |= depends[node->arguments[k]];
    }
}

static int accumulate_backwards(nt_builder *builder, int input, int result, int y, int g) {
    bool depends[NT_EXPR_MAX_NODES] = {false};
    int gradients[NT_EXPR_MAX_NODES];
    find_dependents(builder, input, depends);
    for (int i = 0; i < NT_EXPR_MAX_NODES; i++) gradients[i] = i == result ? g : NONE;
    for (int i = result; i >= builder->input_count && !nt_failed(); i--) {
        const nt_expr_node node = builder->nodes[i];
        if (!depends[i] || gradients[i] == NONE) continue;
        for (int k = 0; k < nt_primitives[node.primitive].arity; k++) {
            if (!depends[node.arguments[k]]) continue;
            const int flow = flow_to(builder, node, k, i == result ? y : i, gradients[i]);
            int *total = &gradients[node.arguments[k]];
            if (flow == NONE) continue;
            *total = *total == NONE
                         ? flow
                         : nt_builder_call(builder, NT_PRIMITIVE_add, (int[]){*total, flow});
        }
    }
    return gradients[input];
}

static bool derive(const nt_expr *expr, int input, nt_derivative *derivative) {
    nt_builder builder;
    nt_builder_init(&builder, "gradient");
    for (int i = 0; i < expr->input_count; i++)
        nt_builder_input(&builder, expr->nodes[i].dtype, NT_RANK_TENSOR);
    const nt_dtype result_dtype = expr->nodes[expr->results[0]].dtype;
    const int y = nt_builder_input(&builder, result_dtype, NT_RANK_TENSOR);
    const int g = nt_builder_input(&builder, result_dtype, NT_RANK_TENSOR);
    int gradient = accumulate_backwards(&builder, input, copy_steps(&builder, expr), y, g);
    if (gradient == g) return !nt_failed();
    if (gradient == NONE) { /* zeros, in the shape of g */
        const int zero = nt_builder_integer(&builder, 0);
        gradient = nt_builder_call(&builder, NT_PRIMITIVE_where, (int[]){zero, g, zero});
    }
    gradient = nt_builder_cast(&builder, gradient, expr->nodes[input].dtype);
    derivative->expr = nt_builder_finish(&builder, &gradient, 1, derivative->sources);
    return derivative->expr != NULL;
}

const nt_derivative *nt_expr_derivative(const nt_expr *expr, int input) {
    _Atomic(nt_derivative *) *slot = &((nt_expr *)expr)->derivatives[input];
    nt_derivative *known = atomic_load(slot);
    if (known) return known;
    const nt_scope scope = nt_scope_begin();
    nt_derivative *fresh = nt_allocate(1, sizeof *fresh);
    if (fresh && derive(expr, input, fresh) &&
        atomic_compare_exchange_strong(slot, &known, fresh)) {
        if (fresh->expr != expr) nt_retain((void *)fresh->expr);
        known = fresh;
        fresh = NULL;
    }
    nt_scope_end(scope);
    free(fresh);
    return known;
}

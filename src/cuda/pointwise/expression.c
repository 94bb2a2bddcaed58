#include "cuda/pointwise/expression.h"

#include <inttypes.h>

#include "tensor/dtype.h"

static const char SLOT_NAMES[NT_SLOT_COUNT] = {'a', 'b', 'c', 'y', 'g'};

static const char *wide_type(nt_dtype dtype) {
    const nt_dtype compute = nt_compute_dtype(dtype);
    if (compute == NT_FLOAT32) return "float";
    return compute == NT_FLOAT64 ? "double" : "int64_t";
}

static const char *namespace_of(const nt_expr_node *node) {
    return nt_dtype_is_half(node->dtype) && node->compute == NT_FLOAT32 ? "formulas::coarse"
                                                                        : "formulas";
}

/* A function whose parameters are the names in the primitive's formula, so that its text stands as
 * is. */
static void write_formula(nt_text *source, const nt_expr_node *node, const char *name, int number) {
    const char *type = wide_type(node->compute), *separator = "";
    nt_text_printf(source, "namespace %s { NT_DEVICE %s %s_step%d(", namespace_of(node), type, name,
                   number);
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++) {
        if (node->arguments[slot] == NT_NO_ARGUMENT) continue;
        nt_text_printf(source, "%s%s %c", separator, type, SLOT_NAMES[slot]);
        separator = ", ";
    }
    nt_text_printf(source, ") { using number = %s; return (number)(%s); } }\n", type,
                   nt_primitives[node->primitive].formulas[node->form]);
}

static void write_call(nt_text *source, const nt_expr_node *nodes, const char *name, int number) {
    const nt_expr_node *node = &nodes[number];
    const bool stays_unrounded =
        nt_dtype_is_half(node->dtype) && node->primitive != NT_PRIMITIVE_identity;
    const char *separator = "";
    nt_text_printf(source, "widen(narrow<element<%d>>(%s::%s_step%d(",
                   stays_unrounded ? NT_FLOAT32 : node->dtype, namespace_of(node), name, number);
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++) {
        if (node->arguments[slot] == NT_NO_ARGUMENT) continue;
        const int argument = node->arguments[slot];
        nt_text_printf(source, "%s(%s)%sv%d", separator, wide_type(node->compute),
                       nodes[argument].dtype == NT_UINT64 ? "(uint64_t)" : "", argument);
        separator = ", ";
    }
    nt_text_printf(source, ")))");
}

static void write_value(nt_text *source, const nt_expr_node *nodes, const char *name, int number) {
    const nt_expr_node *node = &nodes[number];
    nt_text_printf(source, "        const %s v%d = ", wide_type(node->dtype), number);
    if (node->kind == NT_NODE_INPUT) {
        nt_text_printf(source, "input%d", number);
    } else if (node->kind == NT_NODE_CONSTANT) {
        /* As bits: that is exact, covers NaN, and does not depend on the locale. */
        nt_text_printf(source, "%s((int64_t)0x%" PRIx64 "ull)",
                       node->dtype == NT_FLOAT64 ? "__longlong_as_double" : "",
                       (uint64_t)node->value.integer);
    } else {
        write_call(source, nodes, name, number);
    }
    nt_text_printf(source, ";\n");
}

void nt_cuda_write_expression(nt_text *source, const nt_expr *expr, const char *name) {
    /* Its address is the key of a kernel, which stays loaded. A static one has no count. */
    if (expr->object.destroy) nt_retain((void *)expr);
    const nt_expr_node *nodes = expr->nodes;
    nt_text_printf(source, "#include \"cuda/pointwise/formulas.cuh\"\n");
    for (int i = 0; i < expr->node_count; i++)
        if (nodes[i].kind == NT_NODE_CALL) write_formula(source, &nodes[i], name, i);

    nt_text_printf(source, "struct %s {\n", name);
    for (int i = 0; i < expr->input_count; i++)
        nt_text_printf(source, "    %s input%d;\n", wide_type(nodes[i].dtype), i);
    for (int j = 0; j < expr->result_count; j++)
        nt_text_printf(source, "    %s result%d;\n", wide_type(nodes[expr->results[j]].dtype), j);
    nt_text_printf(source, "    NT_DEVICE void evaluate() {\n");
    for (int i = 0; i < expr->node_count; i++) write_value(source, nodes, name, i);
    for (int j = 0; j < expr->result_count; j++)
        nt_text_printf(source, "        result%d = v%d;\n", j, expr->results[j]);
    nt_text_printf(source, "    }\n};\n");
}

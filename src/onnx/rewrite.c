/* Exporters spell a linear layer, GELU and attention as several nodes. These rules join them again,
 * so that a file gets the kernels that the program it came from had. */
#include <math.h>
#include <string.h>

#include "onnx/operator.h"
#include "onnx/stored.h"

static nt_onnx_value *input(const nt_onnx_node *node, int at) {
    return node ? node->in.items[at] : NULL;
}

/* The node that makes the value, if it is that operator and the value has so many readers. */
static nt_onnx_node *made_by(const nt_onnx_value *value, const char *name, int readers) {
    return value && value->readers == readers && value->producer &&
                   strcmp(value->producer->op->name, name) == 0
               ? value->producer
               : NULL;
}

/* The nodes that it no longer reads are dropped later. */
static void replace(nt_onnx *model, nt_onnx_node *node, const nt_onnx_operator *op,
                    nt_onnx_value *const *inputs, int count) {
    nt_onnx_value **items = nt_onnx_allocate(model, (size_t)count, sizeof(nt_onnx_value *));
    if (!items) return;
    for (int i = 0; i < node->in.count; i++) node->in.items[i]->readers--;
    for (int i = 0; i < count; i++) {
        items[i] = inputs[i];
        if (items[i]) items[i]->readers++;
    }
    node->op = op;
    node->in = (nt_onnx_values){items, count};
}

/* x @ weight + bias */
static void join_linear(nt_onnx *model, nt_onnx_node *add) {
    for (int side = 0; side < 2; side++) {
        const nt_onnx_node *product = made_by(input(add, side), "MatMul", 1);
        nt_onnx_value *bias = input(add, !side);
        if (!product || !bias->is_parameter || bias->stored->shape.count != 1) continue;
        replace(model, add, &nt_onnx_linear,
                (nt_onnx_value *[]){input(product, 0), input(product, 1), bias}, 3);
        return;
    }
}

/* Steps back over a Mul or a Div by a small value, which it returns. */
static nt_onnx_value *take_factor(nt_onnx_value **value, const char *name) {
    const nt_onnx_node *node = made_by(*value, name, 1);
    for (int side = 1; node && side >= (strcmp(name, "Div") == 0); side--) {
        if (!input(node, side)->is_small) continue;
        *value = input(node, !side);
        return input(node, side);
    }
    return NULL;
}

/* Whether it is a constant of one float that is `number`, as nearly as its dtype can be. */
static bool is_number(const nt_onnx_value *value, double number) {
    if (!value || !value->is_small || !value->stored || nt_onnx_count(value->stored) != 1 ||
        value->stored->shape.count > 1 || !nt_dtype_is_float(value->stored->dtype))
        return false;
    const nt_scope scope = nt_scope_begin();
    const double own = nt_item(nt_onnx_tensor(value->stored, NT_CPU));
    nt_scope_end(scope);
    return fabs(own - number) <= number * (nt_dtype_size(value->stored->dtype) > 2 ? 1e-7 : 4e-3);
}

/* The other input of the node of that operator that makes the value from a scalar `number`. */
static nt_onnx_value *operand_beside(const nt_onnx_value *value, const char *name, double number) {
    const nt_onnx_node *node = made_by(value, name, 1);
    for (int side = 1; node && side >= (strcmp(name, "Div") == 0); side--)
        if (is_number(input(node, side), number) && input(node, side)->stored->shape.count == 0)
            return input(node, !side);
    return NULL;
}

/* The x of 1 + erf(x / sqrt(2)). */
static nt_onnx_value *gated_value(const nt_onnx_value *gate) {
    const nt_onnx_value *scaled = input(made_by(operand_beside(gate, "Add", 1), "Erf", 1), 0);
    nt_onnx_value *x = operand_beside(scaled, "Div", sqrt(2));
    return x ? x : operand_beside(scaled, "Mul", sqrt(0.5));
}

/* x * gate * 0.5, grouped in any way. */
static void join_gelu(nt_onnx *model, nt_onnx_node *last) {
    for (int side = 0; side < 2; side++) {
        const nt_onnx_node *first = made_by(input(last, side), "Mul", 1);
        nt_onnx_value *factors[] = {input(first, 0), input(first, 1), input(last, !side)};
        for (int i = 0; first && i < 6; i++) {
            const int gate = i / 2, half = (gate + 1 + i % 2) % 3;
            nt_onnx_value *x = factors[3 - gate - half];
            if (gated_value(factors[gate]) != x || !is_number(factors[half], 0.5) ||
                factors[half]->stored->shape.count > 0)
                continue;
            replace(model, last, nt_onnx_operator_named("Gelu"), &x, 1);
            return;
        }
    }
}

/* PyTorch replaces the NaN of a row that is masked whole by 0, as our attention does. */
static const nt_onnx_node *softmax_behind(const nt_onnx_value *weights) {
    const nt_onnx_node *guard = made_by(weights, "Where", 1);
    if (!guard) return made_by(weights, "Softmax", 1);
    const bool clears_nan = input(made_by(input(guard, 0), "IsNaN", 1), 0) == input(guard, 2) &&
                            is_number(input(guard, 1), 0);
    return clears_nan ? made_by(input(guard, 2), "Softmax", 2) : NULL;
}

/* softmax((q * a) @ (k * b) * c / d + mask) @ v, where the factors and the mask are optional. */
static void join_attention(nt_onnx *model, nt_onnx_node *output) {
    const nt_onnx_node *softmax = softmax_behind(input(output, 0));
    const nt_onnx_node *masking = made_by(input(softmax, 0), "Add", 1);
    for (int side = 0; softmax && side < (masking ? 2 : 1); side++) {
        nt_onnx_value *scores = masking ? input(masking, side) : input(softmax, 0);
        nt_onnx_value *divisor = take_factor(&scores, "Div"), *factor = take_factor(&scores, "Mul");
        const nt_onnx_node *product = made_by(scores, "MatMul", 1);
        if (!product) continue;
        nt_onnx_value *query = input(product, 0), *key = input(product, 1);
        nt_onnx_value *query_factor = take_factor(&query, "Mul"),
                      *key_factor = take_factor(&key, "Mul");
        nt_onnx_value *const inputs[] = {
            query,        key,        input(output, 1), input(masking, !side),
            query_factor, key_factor, factor,           divisor};
        replace(model, output, &nt_onnx_fused_attention[input(output, 0)->producer != softmax],
                inputs, NT_COUNT_OF(inputs));
        output->attributes = softmax->attributes;
        output->attribute_count = softmax->attribute_count;
        output->opset = softmax->opset;
        return;
    }
}

static bool is_dead(const nt_onnx_node *node) {
    for (int i = 0; i < node->out.count; i++)
        if (node->out.items[i] && node->out.items[i]->readers > 0) return false;
    return true;
}

/* It goes backwards, so that what a rule leaves unread is dropped in the same pass. */
void nt_onnx_rewrite(nt_onnx *model, nt_onnx_graph *graph) {
    for (nt_onnx_node *node = graph->last; node && !nt_failed(); node = node->previous) {
        if (is_dead(node)) {
            for (int i = 0; i < node->in.count; i++)
                if (node->in.items[i]) node->in.items[i]->readers--;
            *(node->previous ? &node->previous->next : &graph->first) = node->next;
            *(node->next ? &node->next->previous : &graph->last) = node->previous;
            continue;
        }
        if (strcmp(node->op->name, "Add") == 0) join_linear(model, node);
        else if (strcmp(node->op->name, "Mul") == 0) join_gelu(model, node);
        else if (strcmp(node->op->name, "MatMul") == 0) join_attention(model, node);
        for (int i = 0; i < node->attribute_count; i++)
            if (node->attributes[i].graph) nt_onnx_rewrite(model, node->attributes[i].graph);
    }
}

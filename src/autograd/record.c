/* Notes the gradient of each op, and of the user's own functions, as the forward pass runs. */
#include <string.h>

#include "autograd/duals.h"
#include "autograd/node.h"
#include "ops/ops.h"

bool nt_output_has_gradient(const nt_invocation *call, int i) {
    const nt_dtype dtype = call->out[i] ? call->out[i]->layout.dtype : call->results[i].dtype;
    return nt_carries_gradient(dtype) && !(call->op->constant_outputs & NT_BIT(i));
}

static nt_operand_set operands_to_save(const nt_node *node) {
    if (!node->op->saves) return node->op->saved;
    uint32_t needed = 0;
    for (int i = 0; i < node->in_count; i++)
        if (node->edges[i].node || node->edges[i].leaf) needed |= NT_BIT(i);
    return node->op->saves(node->attrs, needed);
}

nt_tensor *nt_preserved(nt_tensor *x, const nt_invocation *call) {
    for (int i = 0; i < call->out_count; i++)
        if (nt_same_storage(x, call->out[i])) return nt_clone(x, NT_PRESERVE_FORMAT);
    return x;
}

static nt_node *note_before(const nt_invocation *call) {
    const nt_op *op = call->op;
    bool any = false;
    for (int i = 0; i < call->out_count; i++) {
        if (!nt_output_has_gradient(call, i)) continue;
        if (call->out[i] && !nt_may_overwrite(call->name, call->out[i])) return NULL;
        any = true;
    }
    if (!any) return NULL;
    const int slots =
        op->saves || op->saved.in || op->saved.out ? call->in.count + call->out_count : 0;
    nt_node *node = nt_node_new(call->name, call->in, call->out_count, slots, op->attrs_bytes);
    if (!node) return NULL;
    node->op = op;
    if (op->attrs_bytes) memcpy(node->attrs, call->attrs, op->attrs_bytes);
    nt_retain(nt_expr_among(op, node->attrs));
    const nt_operand_set saved = operands_to_save(node);
    for (int i = 0; i < call->in.count; i++)
        if (saved.in & NT_BIT(i))
            nt_save_tensor(&node->saved[i], nt_preserved(call->in.items[i], call), -1);
    return node;
}

static void note_after(nt_node *node, const nt_invocation *call, const bool *in_place) {
    const nt_operand_set saved = operands_to_save(node);
    for (int i = 0; i < call->out_count; i++) {
        nt_tensor *out = call->out[i];
        if (!out) continue;
        const bool has_gradient = nt_output_has_gradient(call, i);
        node->out_ports[i] = nt_port_of(out);
        if (has_gradient && in_place[i]) nt_rewrite_history(out, node, i);
        else if (has_gradient) nt_set_history(out, node, i);
        if (saved.out & NT_BIT(i))
            nt_save_tensor(&node->saved[call->in.count + i], out, has_gradient ? i : -1);
    }
}

void nt_autograd_register(void) {
    nt_hooks.note_before = note_before;
    nt_hooks.note_after = note_after;
    nt_hooks.has_tangent = nt_find_tangent;
    nt_hooks.keep_primals = nt_keep_primals;
    nt_hooks.push_tangents = nt_push_tangents;
    nt_hooks.note_function = nt_record_function;
}

int nt_position_in(nt_tensors list, const nt_tensor *x) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i] == x) return i;
    return -1;
}

static bool is_differentiable(const nt_function *function, const nt_tensor *out) {
    return out && nt_carries_gradient(out->layout.dtype) &&
           nt_position_in(function->non_differentiable, out) < 0;
}

/* The tensor that stands for output `i` of a user's function, with any history set. */
static nt_tensor *adopt_output(nt_node *node, const nt_function *function, nt_tensor *out, int i) {
    if (node) node->out_ports[i] = nt_port_of(out);
    if (!is_differentiable(function, out))
        return nt_needs_grad(out) || nt_has_tangent(out) ? nt_detach(out) : out;
    if (nt_position_in(function->dirty, out) >= 0) {
        if (node && nt_may_overwrite(node->name, out)) nt_rewrite_history(out, node, i);
        return out;
    }
    /* It may be an input, or a tensor that the function keeps, whose own history must stay. */
    nt_tensor *fresh = nt_detach(out);
    if (fresh && node) nt_set_history(fresh, node, i);
    return fresh;
}

/* There is no node if only tangents are wanted. */
static nt_tensors record_function(nt_node *node, const nt_function *function, nt_tensors inputs,
                                  nt_tensors outputs) {
    for (int k = 0; k < function->dirty.count; k++)
        if (nt_position_in(outputs, function->dirty.items[k]) < 0)
            nt_fail(NT_ERROR_RUNTIME,
                    "%s: a tensor was marked as dirty but not returned; return each tensor that "
                    "forward changes in place",
                    node ? node->name : "function");
    nt_tensor **results = nt_scope_alloc((size_t)outputs.count, sizeof(nt_tensor *));
    nt_tensor **saved = nt_scope_alloc((size_t)function->saved.count, sizeof(nt_tensor *));
    bool *carries = nt_scope_alloc((size_t)outputs.count, sizeof *carries);
    for (int i = 0; i < outputs.count && !nt_failed(); i++) {
        const int first = nt_position_in(outputs, outputs.items[i]); /* it may be returned twice */
        results[i] = first < i ? results[first] : adopt_output(node, function, outputs.items[i], i);
        if (node) node->out_ports[i] = node->out_ports[first];
        carries[i] = first == i && is_differentiable(function, outputs.items[i]);
        /* Writing to it would change that input unknown to autograd. */
        for (int k = 0; results[i] && results[i] != outputs.items[i] && k < inputs.count; k++)
            if (nt_same_storage(results[i], inputs.items[k]))
                results[i]->view_kind = NT_VIEW_IS_UNRECORDED;
    }
    for (int k = 0; k < function->saved.count && !nt_failed(); k++) {
        nt_tensor *x = function->saved.items[k];
        const bool is_input =
            nt_position_in(inputs, x) >= 0 && nt_position_in(function->dirty, x) < 0;
        const int i = !x || is_input ? -1 : nt_position_in(outputs, x);
        saved[k] = i < 0 ? x : results[i];
        if (!node) continue;
        nt_save_tensor(&node->saved[k], saved[k], i >= 0 && results[i]->requires_grad ? i : -1);
        /* A frozen weight comes back as itself too, with what its owner has attached to it. */
        if (is_input && node->saved[k].values && !nt_needs_grad(x))
            node->saved[k].history.leaf = nt_retain(x);
    }
    outputs.items = results;
    if (nt_thread_modes.dual_levels && !nt_failed())
        nt_push_function_tangents(function, inputs, outputs,
                                  (nt_tensors){saved, function->saved.count}, carries);
    return outputs;
}

nt_tensors nt_record_function(const nt_function *function, nt_tensors inputs, nt_tensors outputs) {
    const nt_scope scope = nt_scope_begin();
    bool needed = false, has_tangents = false;
    for (int i = 0; i < inputs.count; i++) {
        needed |= nt_needs_grad(inputs.items[i]);
        has_tangents |= nt_has_tangent(inputs.items[i]);
    }
    const char *name = function->name ? function->name : "function";
    nt_node *node =
        needed && nt_grad_enabled() && !nt_failed()
            ? nt_node_new(name, inputs, outputs.count, function->saved.count, strlen(name) + 1)
            : NULL;
    if (node) {
        node->name = memcpy(node->attrs, name, strlen(name) + 1);
        node->function = (nt_function){.backward = function->backward,
                                       .release = function->release,
                                       .context = function->context};
    }
    if (node || has_tangents) outputs = record_function(node, function, inputs, outputs);
    if (!node && function->release) function->release(function->context);
    return nt_scope_end_keeping_all(scope, outputs);
}

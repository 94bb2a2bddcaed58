/* Looking up rows of a table. */
#include "dispatch/attrs/indexing.h"
#include "ops/ops.h"

enum { WEIGHT, IDS };

static bool infer(nt_invocation *call) {
    const nt_tensor *weight = call->in.items[WEIGHT];
    return nt_layout_init(call->results, call->name, weight->layout.dtype,
                          NT_SHAPE(nt_numel(call->in.items[IDS]), nt_size(weight, 1)));
}

const nt_op nt_op_embedding_backward = {.name = "embedding_backward",
                                        .inputs = "dy ids",
                                        .outputs = "dweight",
                                        NT_ATTRS(nt_embedding_attrs, padding_index),
                                        NT_KERNELS(embedding_backward)};

/* The gradient in ops that have gradients of their own. */
static nt_tensor *differentiable_gradient(const nt_gradient *g) {
    nt_tensor *padding = nt_integer(((const nt_embedding_attrs *)g->attrs)->padding_index);
    nt_tensor *dy = g->output_gradients[0], *ids = g->in[IDS];
    nt_fold_shared_levels(&g->in_ports[WEIGHT], &dy, 0, &ids, 0);
    return nt_index_add_(nt_zeros_for(&g->in_ports[WEIGHT]), 0, ids,
                         nt_masked_fill(dy, nt_unsqueeze(nt_eq(ids, padding), 1), nt_number(0)));
}

static void gradient(nt_gradient *g) {
    if (nt_grad_enabled()) {
        g->input_gradients[WEIGHT] = differentiable_gradient(g);
        return;
    }
    nt_layout result;
    const nt_layout *weight = &g->in_ports[WEIGHT].layout;
    nt_layout_init(&result, g->name, weight->dtype, nt_layout_shape(weight));
    g->input_gradients[WEIGHT] =
        nt_apply_as(&nt_op_embedding_backward, g->attrs,
                    NT_LIST(nt_contiguous(g->output_gradients[0]), g->in[IDS]), &result);
}

const nt_op nt_op_embedding = {.name = "embedding",
                               .inputs = "weight ids",
                               .outputs = "y",
                               NT_ATTRS(nt_embedding_attrs, padding_index),
                               .infer = infer,
                               .tangents = nt_tangents_of_linear,
                               .batch = nt_batch_embedding,
                               .gradient = gradient,
                               .saved = {.in = NT_BIT(IDS)},
                               .takes_float8 = true,
                               .cost = nt_cost_of_lookup,
                               .checks_values = true,
                               NT_KERNELS(embedding)};

nt_tensor *nt_embedding(nt_tensor *ids, nt_tensor *weight, int64_t padding_index) {
    if (!nt_inputs_ok("embedding", ids, weight)) return NULL;
    if (weight->layout.ndim != 2)
        return nt_fail(NT_ERROR_SHAPE, "embedding: got a weight %s; pass it as [rows, width]",
                       nt_shape_text(weight).str);
    if (ids->layout.dtype != NT_INT64 && ids->layout.dtype != NT_INT32)
        return nt_fail(
            NT_ERROR_DTYPE,
            "embedding: got indices of %s; pass int64 or int32, for instance with .long()",
            nt_dtype_name(ids->layout.dtype));
    const int64_t rows = nt_size(weight, 0);
    if (padding_index != NT_NO_PADDING_INDEX && (padding_index < -rows || padding_index >= rows))
        return nt_fail(NT_ERROR_VALUE, "embedding: got padding_idx %lld for %lld rows",
                       (long long)padding_index, (long long)rows);
    const nt_embedding_attrs attrs = {
        padding_index == NT_NO_PADDING_INDEX ? -1 : (padding_index + rows) % rows};
    nt_layout shape = ids->layout;
    if (!nt_layout_insert_dim(&shape, "embedding", shape.ndim)) return NULL;
    shape.shape[shape.ndim - 1] = nt_size(weight, 1);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *flat =
        nt_flatten(nt_to(ids, (nt_options){.dtype = NT_INT64}, NT_CONTIGUOUS_FORMAT, false), 0, -1);
    nt_tensor *picked =
        nt_dtype_is_float(weight->layout.dtype)
            ? nt_apply_one(&nt_op_embedding, &attrs, NT_LIST(nt_contiguous(weight), flat))
            : nt_index_select(weight, 0, flat);
    return nt_scope_end_keeping(scope, nt_reshape_result(picked, nt_layout_shape(&shape)));
}

/* Between logits and token ids: the loss of a language model, and drawing from it. */
#include "base/compiler.h"
#include "novatorch/novatorch.h"

nt_tensor *nt_as_ids(nt_tensor *x) {
    if (!nt_inputs_ok("as_ids", x)) return NULL;
    if (!nt_dtype_is_float(nt_dtype_of(x))) return nt_cast(x, NT_INT64);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *values = nt_detach(x);
    nt_tensor *broken = nt_evaluate("x != trunc(x) || isinf(x)", "x", NT_LIST(values));
    if (nt_item_integer(nt_any(broken, NT_NO_INTS, false)))
        nt_fail(NT_ERROR_VALUE, "ids and class labels must be whole numbers, and these hold %g",
                nt_item(nt_select(nt_masked_select(values, broken), 0, 0)));
    return nt_scope_end_keeping(scope, nt_cast(values, NT_INT64));
}

nt_tensor *nt_token_loss(nt_tensor *logits, nt_tensor *targets) {
    if (!nt_inputs_ok("token_loss", logits, targets)) return NULL;
    const int64_t tokens = nt_numel(targets);
    if (nt_ndim(logits) < 1 || nt_numel(logits) != tokens * nt_size(logits, -1))
        return nt_fail(NT_ERROR_SHAPE,
                       "token_loss: got logits %s and targets %s; pass one target for each row of "
                       "logits",
                       nt_shape_text(logits).str, nt_shape_text(targets).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *rows = nt_reshape(logits, NT_SHAPE(tokens, nt_size(logits, -1)));
    nt_tensor *ids = nt_reshape(nt_as_ids(targets), NT_SHAPE(tokens));
    return nt_scope_end_keeping(scope, nt_cross_entropy(rows, ids, NULL));
}

static nt_tensor *probabilities(nt_tensor *logits, double temperature) {
    return nt_softmax(nt_div(nt_cast(logits, NT_FLOAT32), nt_number(temperature)), -1);
}

static nt_tensor *draw_among_likeliest(nt_tensor *logits, const nt_sampling *sampling) {
    const int64_t vocabulary = nt_size(logits, -1);
    const int64_t kept = sampling->top_k ? nt_min64(sampling->top_k, vocabulary) : vocabulary;
    const nt_ranked best = nt_topk(logits, kept, -1, true);
    nt_tensor *weights = probabilities(best.values, sampling->temperature);
    if (sampling->top_p > 0)
        weights = nt_evaluate(
            "total - p < top_p ? p : 0", "p total top_p",
            NT_LIST(weights, nt_cumsum(weights, -1, NT_DTYPE_DEFAULT), nt_number(sampling->top_p)));
    return nt_gather(best.indices, -1, nt_multinomial(weights, 1, false, sampling->generator));
}

static nt_tensor *draw(nt_tensor *logits, const nt_sampling *sampling) {
    if (sampling->temperature == 0) return nt_argmax(logits, NT_INTS(-1), true);
    if (sampling->top_k > 0 || sampling->top_p > 0) return draw_among_likeliest(logits, sampling);
    return nt_multinomial(probabilities(logits, sampling->temperature), 1, false,
                          sampling->generator);
}

nt_tensor *nt_sample(nt_tensor *logits, const nt_sampling *sampling) {
    if (!nt_inputs_ok("sample", logits)) return NULL;
    if (nt_ndim(logits) != 2)
        return nt_fail(NT_ERROR_SHAPE, "sample: got logits %s; pass them as [batch, vocabulary]",
                       nt_shape_text(logits).str);
    if (!(sampling->temperature >= 0 && sampling->top_k >= 0 && sampling->top_p >= 0 &&
          sampling->top_p <= 1))
        return nt_fail(NT_ERROR_VALUE,
                       "sample: got temperature %g, top_k %lld and top_p %g; none may be negative, "
                       "and top_p is at most 1",
                       sampling->temperature, (long long)sampling->top_k, sampling->top_p);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, draw(nt_detach(logits), sampling));
}

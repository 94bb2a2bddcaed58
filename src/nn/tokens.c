/* Token ids, and the loss of a language model. */
#include "ops/ops.h"

nt_tensor *nt_as_ids(nt_tensor *x) {
    if (!nt_inputs_ok("as_ids", x) || !nt_check_real("as_ids", x)) return NULL;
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

/* The binding of novatorch.nn.functional.embedding_bag. */
#include "bindings.h"

static nt_tensor *embedding_bag(const argument *arguments) {
    const nt_bag_options options = {
        .mode = (nt_bag_mode)choose("embedding_bag", "mode", TEXT(3), "sum mean max"),
        .offsets = TENSOR(2),
        .per_sample_weights = TENSOR(4),
        .include_last_offset = BOOL(5),
        .padding_index = GIVEN(6) ? INT(6) : NT_NO_PADDING_INDEX};
    return nt_embedding_bag(TENSOR(0), TENSOR(1), &options);
}

BINDING(INTERNAL,
        "_embedding_bag(Tensor input, Tensor weight, Tensor? offsets, str mode, Tensor? "
        "per_sample_weights, bool include_last_offset, int? padding_idx) -> Tensor",
        "The sum, mean or maximum of the rows in each bag.", embedding_bag(arguments))

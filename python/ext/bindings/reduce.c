/* Bindings for reductions, running totals and sorting. With no `dim`, a reduction takes them all.
 */
#include "bindings.h"

#define ALONG "Tensor input, int[]? dim=None, bool keepdim=False"

BINDING(FUNCTION | METHOD, "sum(" ALONG ", *, dtype? dtype=None) -> Tensor",
        "The sum along `dim`. Integers and bool give int64.",
        nt_sum(TENSOR(0), INTS(1), BOOL(2), DTYPE(3)))
BINDING(FUNCTION | METHOD, "prod(" ALONG ", *, dtype? dtype=None) -> Tensor",
        "The product along `dim`.", nt_prod(TENSOR(0), INTS(1), BOOL(2), DTYPE(3)))
BINDING(FUNCTION | METHOD, "mean(" ALONG ", *, dtype? dtype=None) -> Tensor",
        "The mean along `dim`.", nt_mean(TENSOR(0), INTS(1), BOOL(2), DTYPE(3)))
BINDING(METHOD, "sum_to_size(Tensor input, int... size) -> Tensor",
        "Undoes a broadcast from `size`.", nt_sum_to_size(TENSOR(0), INTS(1)))

#define REDUCTION_BINDING(name, description)                               \
    BINDING(FUNCTION | METHOD, #name "(" ALONG ") -> Tensor", description, \
            nt_##name(TENSOR(0), INTS(1), BOOL(2)))
REDUCTION_BINDING(amax, "The largest value along `dim`. Ties share the gradient.")
REDUCTION_BINDING(amin, "The smallest value along `dim`. Ties share the gradient.")
REDUCTION_BINDING(argmax, "The first position of the largest value along `dim`.")
REDUCTION_BINDING(argmin, "The first position of the smallest value along `dim`.")
REDUCTION_BINDING(any, "Whether any value along `dim` is not zero.")
REDUCTION_BINDING(all, "Whether no value along `dim` is zero.")
REDUCTION_BINDING(logsumexp, "log(sum(exp(input))) along `dim`, computed stably.")

#define EXTREME_BINDINGS(name, extreme)                                                           \
    BINDING(FUNCTION | METHOD, #name "(Tensor input) -> Tensor",                                  \
            "The " extreme " of all values; of those along `dim`, with its position; or of each " \
            "value and that of `other`.",                                                         \
            nt_a##name(TENSOR(0), NT_NO_INTS, false))                                             \
    BINDING(FUNCTION | METHOD, #name "(Tensor input, Tensor other) -> Tensor", "",                \
            nt_##name##imum(TENSOR(0), TENSOR(1)))                                                \
    BINDING(FUNCTION | METHOD, #name "(Tensor input, int dim, bool keepdim=False) -> Ranked", "", \
            nt_##name(TENSOR(0), INT(1), BOOL(2)))
EXTREME_BINDINGS(max, "largest")
EXTREME_BINDINGS(min, "smallest")

static nt_tensors with_mean(nt_tensor *spread, nt_tensor *x, nt_ints dims, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *mean = nt_mean(x, dims, keepdim, NT_DTYPE_DEFAULT);
    return nt_scope_end_keeping_all(scope, NT_LIST(spread, mean));
}

#define SPREAD_PARAMETERS                                                               \
    "Tensor input, int[]? dim=None, bool unbiased=True, bool keepdim=False, *, float? " \
    "correction=None"
#define SPREAD(name) nt_##name(TENSOR(0), INTS(1), GIVEN(4) ? FLOAT(4) : BOOL(2), BOOL(3))
#define SPREAD_BINDINGS(name, what)                                                                \
    BINDING(FUNCTION | METHOD, #name "(" SPREAD_PARAMETERS ") -> Tensor",                          \
            "The " what " along `dim`. The divisor is the count less `correction`, by default 1.", \
            SPREAD(name))                                                                          \
    BINDING(FUNCTION | METHOD, #name "(Tensor input, bool unbiased) -> Tensor", "",                \
            nt_##name(TENSOR(0), NT_NO_INTS, BOOL(1), false))                                      \
    BINDING(FUNCTION, #name "_mean(" SPREAD_PARAMETERS ") -> tuple[Tensor, Tensor]",               \
            "The " what " and the mean along `dim`.",                                              \
            with_mean(SPREAD(name), TENSOR(0), INTS(1), BOOL(3)))                                  \
    BINDING(                                                                                       \
        FUNCTION, #name "_mean(Tensor input, bool unbiased) -> tuple[Tensor, Tensor]", "",         \
        with_mean(nt_##name(TENSOR(0), NT_NO_INTS, BOOL(1), false), TENSOR(0), NT_NO_INTS, false))
SPREAD_BINDINGS(var, "variance")
SPREAD_BINDINGS(std, "standard deviation")

BINDING(FUNCTION | METHOD | IN_PLACE,
        "cumsum(Tensor input, int dim, *, dtype? dtype=None) -> Tensor",
        "The running sum along `dim`.", nt_cumsum(TENSOR(0), INT(1), DTYPE(2)))
BINDING(FUNCTION | METHOD | IN_PLACE,
        "cumprod(Tensor input, int dim, *, dtype? dtype=None) -> Tensor",
        "The running product along `dim`.", nt_cumprod(TENSOR(0), INT(1), DTYPE(2)))

#define SORT_PARAMETERS "Tensor input, int dim=-1, bool descending=False, *, bool? stable=None"
BINDING(FUNCTION | METHOD, "sort(" SORT_PARAMETERS ") -> Ranked",
        "The values in order along `dim`, and where they came from. It is always stable.",
        nt_sort(TENSOR(0), INT(1), BOOL(2)))
BINDING(FUNCTION | METHOD, "argsort(" SORT_PARAMETERS ") -> Tensor",
        "The indices that sort() gives.", nt_sort(nt_detach(TENSOR(0)), INT(1), BOOL(2)).indices)
BINDING(FUNCTION | METHOD,
        "topk(Tensor input, int k, int dim=-1, bool largest=True, bool sorted=True) -> Ranked",
        "The k largest or smallest values along `dim`, in order, and their positions.",
        nt_topk(TENSOR(0), INT(1), INT(2), BOOL(3)))

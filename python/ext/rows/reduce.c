/* Rows for reductions, running totals and sorting. With no `dim`, a reduction takes them all. */
#include "rows.h"

#define ALONG "Tensor input, int[]? dim=None, bool keepdim=False"

ROW(FUNCTION | METHOD, "sum(" ALONG ", *, dtype? dtype=None) -> Tensor",
    "The sum along `dim`. Integers and bool give int64.",
    nt_sum(TENSOR(0), INTS(1), BOOL(2), DTYPE(3)))
ROW(FUNCTION | METHOD, "prod(" ALONG ", *, dtype? dtype=None) -> Tensor",
    "The product along `dim`.", nt_prod(TENSOR(0), INTS(1), BOOL(2), DTYPE(3)))
ROW(FUNCTION | METHOD, "mean(" ALONG ", *, dtype? dtype=None) -> Tensor", "The mean along `dim`.",
    nt_mean(TENSOR(0), INTS(1), BOOL(2), DTYPE(3)))
ROW(METHOD, "sum_to_size(Tensor input, int... size) -> Tensor", "Undoes a broadcast from `size`.",
    nt_sum_to_size(TENSOR(0), INTS(1)))

#define REDUCTION_ROW(name, description)                               \
    ROW(FUNCTION | METHOD, #name "(" ALONG ") -> Tensor", description, \
        nt_##name(TENSOR(0), INTS(1), BOOL(2)))
REDUCTION_ROW(amax, "The largest value along `dim`. Ties share the gradient.")
REDUCTION_ROW(amin, "The smallest value along `dim`. Ties share the gradient.")
REDUCTION_ROW(argmax, "The first position of the largest value along `dim`.")
REDUCTION_ROW(argmin, "The first position of the smallest value along `dim`.")
REDUCTION_ROW(any, "Whether any value along `dim` is not zero.")
REDUCTION_ROW(all, "Whether no value along `dim` is zero.")
REDUCTION_ROW(logsumexp, "log(sum(exp(input))) along `dim`, computed stably.")

#define EXTREME_ROWS(name, extreme)                                                           \
    ROW(FUNCTION | METHOD, #name "(Tensor input) -> Tensor",                                  \
        "The " extreme " of all values; of those along `dim`, with its position; or of each " \
        "value and that of `other`.",                                                         \
        nt_a##name(TENSOR(0), NT_NO_INTS, false))                                             \
    ROW(FUNCTION | METHOD, #name "(Tensor input, Tensor other) -> Tensor", "",                \
        nt_##name##imum(TENSOR(0), TENSOR(1)))                                                \
    ROW(FUNCTION | METHOD, #name "(Tensor input, int dim, bool keepdim=False) -> Ranked", "", \
        nt_##name(TENSOR(0), INT(1), BOOL(2)))
EXTREME_ROWS(max, "largest")
EXTREME_ROWS(min, "smallest")

static nt_tensors with_mean(nt_tensor *spread, nt_tensor *x, nt_ints dims, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *mean = nt_mean(x, dims, keepdim, NT_DTYPE_DEFAULT);
    return nt_scope_end_keeping_all(scope, NT_LIST(spread, mean));
}

#define SPREAD_PARAMETERS                                                               \
    "Tensor input, int[]? dim=None, bool unbiased=True, bool keepdim=False, *, float? " \
    "correction=None"
#define SPREAD(name) nt_##name(TENSOR(0), INTS(1), GIVEN(4) ? FLOAT(4) : BOOL(2), BOOL(3))
#define SPREAD_ROWS(name, what)                                                                \
    ROW(FUNCTION | METHOD, #name "(" SPREAD_PARAMETERS ") -> Tensor",                          \
        "The " what " along `dim`. The divisor is the count less `correction`, by default 1.", \
        SPREAD(name))                                                                          \
    ROW(FUNCTION | METHOD, #name "(Tensor input, bool unbiased) -> Tensor", "",                \
        nt_##name(TENSOR(0), NT_NO_INTS, BOOL(1), false))                                      \
    ROW(FUNCTION, #name "_mean(" SPREAD_PARAMETERS ") -> tuple[Tensor, Tensor]",               \
        "The " what " and the mean along `dim`.",                                              \
        with_mean(SPREAD(name), TENSOR(0), INTS(1), BOOL(3)))                                  \
    ROW(FUNCTION, #name "_mean(Tensor input, bool unbiased) -> tuple[Tensor, Tensor]", "",     \
        with_mean(nt_##name(TENSOR(0), NT_NO_INTS, BOOL(1), false), TENSOR(0), NT_NO_INTS, false))
SPREAD_ROWS(var, "variance")
SPREAD_ROWS(std, "standard deviation")

ROW(FUNCTION | METHOD | IN_PLACE, "cumsum(Tensor input, int dim, *, dtype? dtype=None) -> Tensor",
    "The running sum along `dim`.", nt_cumsum(TENSOR(0), INT(1), DTYPE(2)))
ROW(FUNCTION | METHOD | IN_PLACE, "cumprod(Tensor input, int dim, *, dtype? dtype=None) -> Tensor",
    "The running product along `dim`.", nt_cumprod(TENSOR(0), INT(1), DTYPE(2)))

#define SORT_PARAMETERS "Tensor input, int dim=-1, bool descending=False, *, bool? stable=None"
ROW(FUNCTION | METHOD, "sort(" SORT_PARAMETERS ") -> Ranked",
    "The values in order along `dim`, and where they came from. It is always stable.",
    nt_sort(TENSOR(0), INT(1), BOOL(2)))
ROW(FUNCTION | METHOD, "argsort(" SORT_PARAMETERS ") -> Tensor", "The indices that sort() gives.",
    nt_sort(nt_detach(TENSOR(0)), INT(1), BOOL(2)).indices)
ROW(FUNCTION | METHOD,
    "topk(Tensor input, int k, int dim=-1, bool largest=True, bool sorted=True) -> Ranked",
    "The k largest or smallest values along `dim`, in order, and their positions.",
    nt_topk(TENSOR(0), INT(1), INT(2), BOOL(3)))

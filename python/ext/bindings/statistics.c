/* Bindings for norms, order statistics, counting and searching. */
#include "bindings.h"

#include <math.h>

static nt_tensor *flat(nt_tensor *x) { return nt_flatten(x, 0, -1); }

static nt_tensor *vector_norm(const argument *arguments, double order) {
    return nt_vector_norm(nt_cast(TENSOR(0), DTYPE(4)), order, INTS(2), BOOL(3));
}

static nt_tensor *nuclear_norm(nt_tensor *x, nt_ints dims, bool keepdim) {
    const nt_ints last = NT_INTS(-2, -1);
    if (dims.count == 0 && nt_ndim(x) == 2) dims = last;
    if (dims.count != 2)
        return nt_fail(NT_ERROR_SHAPE, "norm: got p='nuc' for %s; pass a matrix, or two dimensions",
                       nt_shape_text(x).str);
    const nt_tensors parts = nt_svd(nt_movedims(x, dims, last), false);
    if (!parts.count) return NULL;
    nt_tensor *norms = nt_sum(parts.items[1], NT_INTS(-1), keepdim, NT_DTYPE_DEFAULT);
    return keepdim ? nt_movedims(nt_unsqueeze(norms, -1), last, dims) : norms;
}

static nt_tensor *named_norm(const argument *arguments) {
    if (choose("norm", "p", TEXT(1), "fro nuc") == 0) return vector_norm(arguments, 2);
    return nuclear_norm(nt_cast(TENSOR(0), DTYPE(4)), INTS(2), BOOL(3));
}

static nt_tensor *diff(const argument *arguments) {
    nt_tensor *x = TENSOR(0);
    if (INT(1) == 0) return nt_clone(x, NT_PRESERVE_FORMAT);
    if (GIVEN(3)) x = nt_cat(NT_LIST(TENSOR(3), x), INT(2));
    if (GIVEN(4)) x = nt_cat(NT_LIST(x, TENSOR(4)), INT(2));
    return nt_diff(x, INT(1), INT(2));
}

static nt_tensor *median_of_all(nt_tensor *x) {
    if (nt_numel(x) == 0) return nt_mean(x, NT_NO_INTS, false, NT_DTYPE_DEFAULT); /* NaN */
    nt_tensor *middle = nt_median(flat(x), 0, false).values;
    if (!nt_requires_grad(middle)) return middle;
    /* As the largest of the lower half, so that equal values share the gradient. */
    return nt_amax(nt_masked_fill(x, nt_gt(x, middle), nt_number(-(double)INFINITY)), NT_NO_INTS,
                   false);
}

static nt_tensor *quantile(const argument *arguments) {
    const nt_quantile_method method =
        choose("quantile", "interpolation", TEXT(4), "linear lower higher nearest midpoint");
    if (GIVEN(2)) return nt_quantile(TENSOR(0), TENSOR(1), INT(2), BOOL(3), method);
    nt_tensor *y = nt_quantile(flat(TENSOR(0)), TENSOR(1), 0, false, method);
    for (int i = 0; BOOL(3) && i < nt_ndim(TENSOR(0)); i++) y = nt_unsqueeze(y, -1);
    return y;
}

static nt_tensor *trapezoid(nt_tensor *y, nt_tensor *x, int64_t dim) {
    if (nt_dtype_of(x) == NT_UINT8 || nt_dtype_of(x) == NT_INT8) x = nt_cast(x, NT_INT32);
    if (nt_ndim(x) == 1) return nt_trapezoid(nt_movedim(y, dim, -1), nt_diff(x, 1, 0), -1);
    return nt_trapezoid(y, nt_diff(x, 1, dim), dim);
}

static nt_tensor *in_order(nt_tensor *x, nt_tensor *sorter) {
    if (!sorter) return x;
    if (nt_same_shape(x, sorter)) return nt_gather(x, -1, sorter);
    return nt_fail(NT_ERROR_SHAPE,
                   "searchsorted: got a sorter %s for a sequence %s; pass one shape",
                   nt_shape_text(sorter).str, nt_shape_text(x).str);
}

static nt_tensor *search(nt_tensor *sorted, nt_tensor *values, bool as_int32, bool right) {
    return nt_cast(nt_searchsorted(sorted, values, right), as_int32 ? NT_INT32 : NT_INT64);
}

/* `options` are return_inverse, return_counts and dim. */
static PyObject *unique(nt_tensor *x, const argument *options, bool consecutive) {
    const nt_tensors found = (options[0].flag ? nt_unique : nt_unique_counts)(
        options[2].given ? x : flat(x), options[2].integer, consecutive);
    if (nt_failed()) return NULL;
    nt_tensor *wanted[3] = {found.items[0]};
    int count = 1;
    if (options[0].flag)
        wanted[count++] = options[2].given ? found.items[1] : nt_view(found.items[1], nt_shape(x));
    if (options[1].flag) wanted[count++] = found.items[found.count - 1];
    return count == 1 ? from_tensor(wanted[0]) : from_tensors((nt_tensors){wanted, count});
}

#define NORM_TAIL "int[]? dim=None, bool keepdim=False, *, dtype? dtype=None) -> Tensor"
BINDING(FUNCTION | METHOD, "norm(Tensor input, float? p=None, " NORM_TAIL,
        "The p-norm of the values along `dim`, by default the Euclidean one of them all.",
        vector_norm(arguments, GIVEN(1) ? FLOAT(1) : 2))
BINDING(FUNCTION | METHOD, "norm(Tensor input, str p, " NORM_TAIL, "", named_norm(arguments))
BINDING(FUNCTION | METHOD, "dist(Tensor input, Tensor other, float p=2) -> Tensor",
        "norm(input - other, p).",
        nt_vector_norm(nt_sub(TENSOR(0), TENSOR(1)), FLOAT(2), NT_NO_INTS, false))
BINDING(FUNCTION | METHOD, "nansum(Tensor input, " NORM_TAIL,
        "The sum along `dim` of what is not NaN.", nt_nansum(TENSOR(0), INTS(1), BOOL(2), DTYPE(3)))
BINDING(FUNCTION | METHOD, "nanmean(Tensor input, " NORM_TAIL,
        "The mean along `dim` of what is not NaN.",
        nt_nanmean(TENSOR(0), INTS(1), BOOL(2), DTYPE(3)))
BINDING(FUNCTION | METHOD, "count_nonzero(Tensor input, int[]? dim=None) -> Tensor",
        "How many values along `dim` are not zero.", nt_count_nonzero(TENSOR(0), INTS(1)))
BINDING(FUNCTION | METHOD,
        "aminmax(Tensor input, *, int[]? dim=None, bool keepdim=False) -> Extremes",
        "amin() and amax().",
        from_named("Extremes", NT_LIST(nt_amin(TENSOR(0), INTS(1), BOOL(2)),
                                       nt_amax(TENSOR(0), INTS(1), BOOL(2)))))
BINDING(
    FUNCTION | METHOD,
    "diff(Tensor input, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor",
    "The differences between neighbours along `dim`, taken n times.", diff(arguments))

BINDING(FUNCTION | METHOD, "logcumsumexp(Tensor input, int dim) -> Tensor",
        "log(cumsum(exp(input))), computed stably.", nt_logcumsumexp(TENSOR(0), INT(1)))
BINDING(FUNCTION, "trapezoid(Tensor y, Tensor x, *, int dim=-1) -> Tensor",
        "The area under y along `dim`, sampled at the points x or every `dx`.",
        trapezoid(TENSOR(0), TENSOR(1), INT(2)))
BINDING(FUNCTION, "trapezoid(Tensor y, *, Operand dx=1, int dim=-1) -> Tensor", "",
        nt_trapezoid(TENSOR(0), TENSOR(1), INT(2)))
ALIAS(trapz, trapezoid)
BINDING(INTERNAL, "_cov(Tensor input, int correction) -> Tensor", "The covariances of the rows.",
        nt_cov(TENSOR(0), (double)INT(1)))
BINDING(FUNCTION | METHOD, "corrcoef(Tensor input) -> Tensor",
        "Pearson's correlations of the rows.", nt_corrcoef(TENSOR(0)))
BINDING(FUNCTION | METHOD | IN_PLACE,
        "renorm(Tensor input, float p, int dim, float maxnorm) -> Tensor",
        "Scales down each slice along `dim` whose p-norm exceeds `maxnorm`.",
        nt_renorm(TENSOR(0), FLOAT(1), INT(2), FLOAT(3)))

BINDING(FUNCTION | METHOD, "mode(Tensor input, int dim=-1, bool keepdim=False) -> Ranked",
        "The most frequent value along `dim`, and a position of it.",
        nt_mode(TENSOR(0), INT(1), BOOL(2)))
BINDING(FUNCTION | METHOD, "median(Tensor input) -> Tensor",
        "The middle value, or the lower of two: of them all, or along `dim` with its position.",
        median_of_all(TENSOR(0)))
BINDING(FUNCTION | METHOD, "median(Tensor input, int dim, bool keepdim=False) -> Ranked", "",
        nt_median(TENSOR(0), INT(1), BOOL(2)))
BINDING(FUNCTION | METHOD,
        "kthvalue(Tensor input, int k, int dim=-1, bool keepdim=False) -> Ranked",
        "The k-th smallest value along `dim`, counting from 1, and its position.",
        nt_kthvalue(TENSOR(0), INT(1), INT(2), BOOL(3)))
BINDING(FUNCTION | METHOD,
        "quantile(Tensor input, Operand q, int? dim=None, bool keepdim=False, *, str "
        "interpolation='linear') -> Tensor",
        "The value below which the fraction `q` of the values lies.", quantile(arguments))
BINDING(FUNCTION | METHOD, "cummax(Tensor input, int dim) -> Ranked",
        "The running maximum and its position.", nt_cummax(TENSOR(0), INT(1)))
BINDING(FUNCTION | METHOD, "cummin(Tensor input, int dim) -> Ranked",
        "The running minimum and its position.", nt_cummin(TENSOR(0), INT(1)))

BINDING(
    FUNCTION,
    "searchsorted(Tensor sorted_sequence, Operand input, *, bool out_int32=False, "
    "bool right=False, str side='left', Tensor? sorter=None) -> Tensor",
    "Where each value would go in the sorted sequence: before its equals, or on the right after "
    "them. `sorter` has the indices that sort a sequence which is not.",
    search(in_order(TENSOR(0), TENSOR(5)), TENSOR(1), BOOL(2),
           choose("searchsorted", "side", TEXT(4), "left right") || BOOL(3)))
BINDING(FUNCTION,
        "bucketize(Operand input, Tensor boundaries, *, bool out_int32=False, bool right=False) -> "
        "Tensor",
        "searchsorted(boundaries, input).", search(TENSOR(1), TENSOR(0), BOOL(2), BOOL(3)))
BINDING(
    FUNCTION,
    "isin(Operand elements, Operand test_elements, *, bool assume_unique=False, bool invert=False) "
    "-> Tensor",
    "Whether each element is among the test elements.",
    nt_ne(nt_isin(TENSOR(0), TENSOR(1)), nt_boolean(BOOL(3))))
#define UNIQUE_TAIL "bool return_inverse=False, bool return_counts=False, int? dim=None) -> Any"
BINDING(FUNCTION | METHOD, "unique(Tensor input, bool sorted=True, " UNIQUE_TAIL,
        "The distinct values, or slices along `dim`, in order; if asked, also where each of the "
        "input's went, and their counts.",
        unique(TENSOR(0), arguments + 2, false))
BINDING(FUNCTION | METHOD, "unique_consecutive(Tensor input, " UNIQUE_TAIL,
        "Like unique(), but it merges only equal neighbours.",
        unique(TENSOR(0), arguments + 1, true))
BINDING(FUNCTION | METHOD,
        "bincount(Tensor input, Tensor? weights=None, int minlength=0) -> Tensor",
        "How often each integer from 0 occurs, or the sum of its weights.",
        nt_bincount(TENSOR(0), TENSOR(1), INT(2)))
BINDING(FUNCTION | METHOD, "histc(Tensor input, int bins=100, float min=0, float max=0) -> Tensor",
        "Counts in equal bins. If `min` equals `max`, the range is that of the values.",
        nt_histc(TENSOR(0), INT(1), FLOAT(2), FLOAT(3)))

/* The logarithm of the gamma function, and its derivative. Stirling's series is exact to float64
 * from 8.5 on, the recurrence gamma(z + 1) = z gamma(z) gets there from z >= 0.5, and the
 * reflection formula covers the rest. */
#include <math.h>

#include "ops/ops.h"

#define PI "3.141592653589793"

/* `from_half` is a formula over z >= 0.5, w = z + 8 and r = 1 / w^2. `reflected` is one over x,
 * that formula's value y, and nan. */
static nt_tensor *through_series(const char *op, nt_tensor *input, const char *from_half,
                                 const char *reflected) {
    if (!nt_inputs_ok(op, input) || !nt_check_real(op, input)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_dtype dtype =
        nt_dtype_is_float(nt_dtype_of(input)) ? nt_dtype_of(input) : nt_default_dtype();
    nt_tensor *x = nt_cast(input, NT_FLOAT64);
    nt_tensor *z = nt_evaluate("x < 0.5 ? 1 - x : x", "x", NT_LIST(x));
    nt_tensor *w = nt_add(z, nt_integer(8));
    nt_tensor *y = nt_evaluate(from_half, "z w r", NT_LIST(z, w, nt_reciprocal(nt_square(w))));
    return nt_scope_end_keeping(
        scope,
        nt_cast(nt_evaluate(reflected, "x y nan", NT_LIST(x, y, nt_number((double)NAN))), dtype));
}

nt_tensor *nt_lgamma(nt_tensor *x) {
    return through_series(
        "lgamma", x,
        "(w - 0.5) * log(w) - w + 0.9189385332046728 + "
        "(1 - r * (1 - r * (2 - r * (1.5 - r * (70 - r * 159.46153846153845) / 33)) / 7) / 30) / "
        "(12 * w) - "
        "log(z * (z + 1) * (z + 2) * (z + 3)) - log((z + 4) * (z + 5) * (z + 6) * (z + 7))",
        "isinf(x) ? abs(x) : x >= 0.5 ? y : log(" PI " / abs(sin(" PI
        " * (x < 0.5 ? x - round(x) : 0.5)))) - y");
}

nt_tensor *nt_digamma(nt_tensor *x) {
    return through_series(
        "digamma", x,
        "log(w) - 0.5 / w - "
        "r * (1 - r * (1 - r * (10 - r * (10.5 - r * (210 - r * 584.6923076923077) / 11)) / 21) / "
        "10) / 12 - "
        "1 / z - 1 / (z + 1) - 1 / (z + 2) - 1 / (z + 3) - "
        "1 / (z + 4) - 1 / (z + 5) - 1 / (z + 6) - 1 / (z + 7)",
        "x >= 0.5 ? y : x == 0 ? -1 / x : x == round(x) ? nan : y - " PI " * cos(" PI
        " * (x - round(x))) / sin(" PI " * (x < 0.5 ? x - round(x) : 0.5))");
}

/* Parameters and their first values. Filling a detached alias leaves autograd out of it. */
#include <math.h>

#include "novatorch/novatorch.h"

nt_tensor *nt_parameter(nt_tensor *x) { return nt_requires_grad_(nt_detach(x), true); }

double nt_fan(const nt_tensor *weight, nt_fan_mode mode) {
    if (nt_ndim(weight) < 2) {
        nt_fail(NT_ERROR_VALUE, "fan: got a weight %s; pass one of at least 2 dimensions",
                nt_shape_text(weight).str);
        return 0;
    }
    double field = 1;
    for (int dim = 2; dim < nt_ndim(weight); dim++) field *= (double)nt_size(weight, dim);
    const double in = field * (double)nt_size(weight, 1), out = field * (double)nt_size(weight, 0);
    if (mode == NT_FAN_MEAN) return (in + out) / 2;
    return mode == NT_FAN_IN ? in : out;
}

static double fan_std(const nt_tensor *x, double gain, nt_fan_mode mode) {
    return gain / sqrt(fmax(nt_fan(x, mode), 1)); /* a fan of 0 has no values to fill */
}

nt_tensor *nt_fan_uniform_(nt_tensor *x, double gain, nt_fan_mode mode, nt_generator *generator) {
    if (!nt_inputs_ok("fan_uniform_", x)) return NULL;
    const double bound = sqrt(3) * fan_std(x, gain, mode);
    const nt_scope scope = nt_scope_begin();
    nt_uniform_(nt_detach(x), -bound, bound, generator);
    return nt_scope_end_keeping(scope, x);
}

nt_tensor *nt_fan_normal_(nt_tensor *x, double gain, nt_fan_mode mode, nt_generator *generator) {
    if (!nt_inputs_ok("fan_normal_", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_normal_(nt_detach(x), 0, fan_std(x, gain, mode), generator);
    return nt_scope_end_keeping(scope, x);
}

nt_tensor *nt_trunc_normal_(nt_tensor *x, double mean, double std, double low, double high,
                            nt_generator *generator) {
    if (!nt_inputs_ok("trunc_normal_", x)) return NULL;
    if (!(std > 0 && low <= high))
        return nt_fail(NT_ERROR_VALUE,
                       "trunc_normal_: got std %g and bounds [%g, %g]; pass a positive std and the "
                       "lower bound first",
                       std, low, high);
    /* The inverse of the distribution function, on uniform draws. Float32 tells them apart well
     * enough unless they all lie in a tail. A draw of -1 would land on a bound, however far. */
    const double unit = std * sqrt(2), first = erf((low - mean) / unit),
                 last = erf((high - mean) / unit);
    const bool in_double = nt_dtype_of(x) == NT_FLOAT64 || last - first < 0.5;
    const double limit = 1 - (in_double ? 0x1p-53 : 0x1p-24);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *draws = nt_empty_like(x, (nt_options){.dtype = in_double ? NT_FLOAT64 : NT_FLOAT32},
                                     NT_CONTIGUOUS_FORMAT);
    nt_uniform_(draws, fmin(fmax(first, -limit), limit), fmax(fmin(last, limit), -limit),
                generator);
    nt_tensor *values = nt_evaluate(
        "clamp(mean + unit * erfinv(u), low, high)", "u mean unit low high",
        NT_LIST(draws, nt_number(mean), nt_number(unit), nt_number(low), nt_number(high)));
    nt_copy_(nt_detach(x), values, false);
    return nt_scope_end_keeping(scope, x);
}

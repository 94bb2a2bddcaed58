/* Random draws. */
#include <math.h>

#include "ops/ops.h"
#include "ops/twister.h"

const nt_op nt_op_random = {.name = "random",
                            .inputs = "",
                            .outputs = "y",
                            NT_ATTRS(nt_random_attrs, distribution),
                            .overwrites = true,
                            NT_KERNELS(random)};

static nt_tensor *draw(const char *op, nt_tensor *x, nt_random_attrs attrs,
                       nt_generator *generator) {
    if (!nt_inputs_ok(op, x)) return NULL;
    const bool integers = attrs.distribution == NT_DRAW_INTEGER;
    if (integers ? !nt_check_real(op, x) : !nt_is_complex(x) && !nt_check_float(op, "a tensor", x))
        return NULL;
    const nt_scope scope = nt_scope_begin();
    if (nt_is_complex(x) || nt_dtype_of(x) == NT_UINT64) {
        /* The two parts of a normal value share its variance. */
        if (attrs.distribution == NT_DRAW_NORMAL) attrs.scale *= sqrt(0.5);
        draw(op, integers ? nt_view_dtype(x, NT_INT64) : nt_view_as_real(x), attrs, generator);
        nt_scope_end(scope);
        return nt_failed() ? NULL : x;
    }
    /* The copy knows strides, and what overwriting means to autograd. */
    const bool direct = nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT) && !nt_is_differentiated(x) &&
                        !nt_is_in_vmap() && !x->storage->samples;
    nt_tensor *out = direct ? x : nt_empty_draws(x), *all = direct ? x : nt_all_samples(out);
    nt_generator *twisting = nt_with_twister(generator, nt_device_of(x));
    if (twisting) {
        nt_copy_(all, nt_twister_draw(twisting, nt_is_in_vmap() ? all : x, &attrs), false);
    } else {
        attrs.random = nt_take_random(generator, nt_device_of(x), 1);
        nt_apply((nt_invocation){
            .op = &nt_op_random, .name = op, .attrs = &attrs, .out = &all, .out_count = 1});
    }
    if (!direct) nt_copy_(x, out, false);
    nt_scope_end(scope);
    return nt_failed() ? NULL : x;
}

nt_tensor *nt_uniform_(nt_tensor *x, double low, double high, nt_generator *generator) {
    if (!(low <= high) || !isfinite(high - low))
        return nt_fail(NT_ERROR_RUNTIME,
                       "uniform_: got the range from %g to %g; it must be finite and not descend",
                       low, high);
    if (nt_dtype_is_float(nt_dtype_of(x)) &&
        !nt_check_fits("uniform_", fmax(-low, high), nt_dtype_of(x)))
        return NULL;
    return draw(
        "uniform_", x,
        (nt_random_attrs){.distribution = NT_DRAW_UNIFORM, .shift = low, .scale = high - low},
        generator);
}

nt_tensor *nt_normal_(nt_tensor *x, double mean, double std, nt_generator *generator) {
    if (!(std >= 0)) return nt_fail(NT_ERROR_RUNTIME, "normal_: got std %g; pass 0 or more", std);
    return draw("normal_", x,
                (nt_random_attrs){.distribution = NT_DRAW_NORMAL, .shift = mean, .scale = std},
                generator);
}

static bool holds(nt_dtype dtype, int64_t low, int64_t high) {
    const size_t bits = dtype == NT_BOOL ? 1 : 8 * nt_dtype_size(dtype);
    if (nt_kind_of(dtype) > NT_KIND_INTEGER || dtype == NT_INT64) return true;
    if (bits == 64) return low >= 0;
    const int64_t least = nt_dtype_is_signed(dtype) ? -((int64_t)1 << (bits - 1)) : 0;
    return low >= least && high <= least + ((int64_t)1 << bits);
}

nt_tensor *nt_random_(nt_tensor *x, int64_t low, int64_t high, nt_generator *generator) {
    if (low >= high || (x && !holds(x->layout.dtype, low, high)))
        return nt_fail(
            NT_ERROR_RUNTIME,
            "random_: got the range from %lld up to %lld; it must not be empty, and must fit %s",
            (long long)low, (long long)high, nt_dtype_name(nt_dtype_of(x)));
    const nt_random_attrs attrs = {
        .distribution = NT_DRAW_INTEGER, .low = low, .span = (uint64_t)high - (uint64_t)low};
    return draw("random_", x, attrs, generator);
}

static nt_tensor *unit_draws_for(const nt_tensor *x, nt_generator *generator) {
    const nt_dtype dtype = nt_dtype_of(x) == NT_FLOAT64 ? NT_FLOAT64 : NT_FLOAT32;
    return nt_rand(nt_shape(x), (nt_options){dtype, nt_device_of(x)}, generator);
}

nt_tensor *nt_exponential_(nt_tensor *x, double rate, nt_generator *generator) {
    if (!nt_inputs_ok("exponential_", x) || !nt_check_float("exponential_", "a tensor", x))
        return NULL;
    if (!(rate > 0))
        return nt_fail(NT_ERROR_RUNTIME, "exponential_: got the rate %g; pass a positive one",
                       rate);
    const nt_scope scope = nt_scope_begin();
    /* A draw of 0 counts as half a step, since programs divide by the result. */
    nt_tensor *least = nt_number(x->layout.dtype == NT_FLOAT64 ? 0x1p-54 : 0x1p-25);
    nt_tensor *values = nt_evaluate("-log1p(-clamp_min(u, least)) / rate", "u least rate",
                                    NT_LIST(unit_draws_for(x, generator), least, nt_number(rate)));
    x = nt_copy_(x, values, false);
    nt_scope_end(scope);
    return x;
}

nt_tensor *nt_bernoulli_(nt_tensor *x, nt_tensor *probability, nt_generator *generator) {
    if (!nt_inputs_ok("bernoulli_", x, probability)) return NULL;
    const double p = probability->is_number ? nt_item(probability) : 0;
    if (!(p >= 0 && p <= 1))
        return nt_fail(NT_ERROR_RUNTIME,
                       "bernoulli_: the probability has to be between 0 and 1, but got %g", p);
    const nt_scope scope = nt_scope_begin();
    x = nt_copy_(x, nt_lt(unit_draws_for(x, generator), probability), false);
    nt_scope_end(scope);
    return x;
}

nt_tensor *nt_rand(nt_ints shape, nt_options options, nt_generator *generator) {
    return nt_unwritten(nt_uniform_(nt_empty(shape, options), 0, 1, generator));
}

nt_tensor *nt_randn(nt_ints shape, nt_options options, nt_generator *generator) {
    return nt_unwritten(nt_normal_(nt_empty(shape, options), 0, 1, generator));
}

nt_tensor *nt_randint(int64_t low, int64_t high, nt_ints shape, nt_options options,
                      nt_generator *generator) {
    return nt_unwritten(
        nt_random_(nt_empty(shape, nt_options_resolve(options, NT_INT64)), low, high, generator));
}

nt_tensor *nt_randperm(int64_t count, nt_options options, nt_generator *generator) {
    const nt_scope scope = nt_scope_begin();
    options = nt_options_resolve(options, NT_INT64);
    if (count > 0) nt_check_fits("randperm", (double)(count - 1), options.dtype);
    nt_generator *twisting = nt_with_twister(generator, options.device);
    if (twisting && count >= 0 && !nt_is_in_vmap()) {
        nt_tensor *order = nt_twister_permutation(twisting, count);
        return nt_scope_end_keeping(
            scope, nt_unwritten(nt_copy_(nt_empty(NT_SHAPE(count), options), order, false)));
    }
    nt_tensor *keys = nt_randint(0, INT64_MAX, NT_SHAPE(count),
                                 (nt_options){NT_INT64, options.device}, generator);
    /* Each byte of a key costs the sort a pass. With these, a tie is still unlikely. */
    const double bits = fmax(2 * log2((double)count + 1) + 2, 32);
    keys = nt_bitwise_right_shift_(keys, nt_integer((int64_t)fmax(63 - bits, 0) / 8 * 8));
    return nt_scope_end_keeping(scope, nt_cast(nt_sort(keys, 0, false).indices, options.dtype));
}

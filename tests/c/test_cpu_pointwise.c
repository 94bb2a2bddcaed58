/* The CPU's pointwise kernel: accuracy, corner cases and layouts, with every instruction set. */
#include <float.h>

#include "cpu_variants.h"

#define INTEGERS(...) \
    nt_from_data(NT_INTS(__VA_ARGS__).items, NT_SHAPE(NT_INTS(__VA_ARGS__).count), on_cpu(NT_INT64))

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double ndtr(double x) { return erfc(-x / sqrt(2)) / 2; }

/* Every exponent with both signs, the range where the functions bend, and the special values. */
static nt_tensor *all_kinds_of_float(void) {
    enum { COUNT = 20011 };
    static float spread[COUNT];
    for (uint32_t i = 0; i < COUNT; i++)
        memcpy(&spread[i], &(uint32_t){i * (UINT32_MAX / COUNT)}, 4);
    const nt_options floats = on_cpu(NT_FLOAT32);
    return nt_cat(
        NT_LIST(nt_from_data(spread, NT_SHAPE(COUNT), floats), nt_linspace(-16, 16, COUNT, floats),
                nt_linspace(-110, 90, COUNT, floats),
                nt_mul(nt_arange(-600000, 600000, 61, floats), nt_number(1.5707963267948966)),
                FLOATS(0, -0.0F, 1, -1, INFINITY, -INFINITY, NAN, FLT_MAX, FLT_TRUE_MIN)),
        0);
}

static double ulps_between(float got, double want) {
    if (isnan(want) || isinf((float)want))
        return got == (float)want || (isnan(got) && isnan(want)) ? 0 : HUGE_VAL;
    if (isnan(got) || (want == 0 && signbit(got) && !signbit(want))) return HUGE_VAL;
    const int exponent = want == 0 ? -126 : ilogb(want);
    return fabs((double)got - want) / ldexp(1, (exponent < -126 ? -126 : exponent) - 23);
}

static void inline_functions_are_accurate(void) {
    static const struct {
        nt_primitive primitive;
        double (*exact)(double);
        double ulps;
    } cases[] = {{NT_PRIMITIVE_exp, exp, 2},     {NT_PRIMITIVE_expm1, expm1, 3},
                 {NT_PRIMITIVE_log, log, 2},     {NT_PRIMITIVE_log1p, log1p, 2},
                 {NT_PRIMITIVE_tanh, tanh, 3},   {NT_PRIMITIVE_erf, erf, 3},
                 {NT_PRIMITIVE_erfc, erfc, 7},   {NT_PRIMITIVE_sigmoid, sigmoid, 3},
                 {NT_PRIMITIVE_ndtr, ndtr, 7},   {NT_PRIMITIVE_sin, sin, 1},
                 {NT_PRIMITIVE_cos, cos, 1},     {NT_PRIMITIVE_tan, tan, 3},
                 {NT_PRIMITIVE_exp2, exp2, 1},   {NT_PRIMITIVE_log2, log2, 1},
                 {NT_PRIMITIVE_log10, log10, 1}, {NT_PRIMITIVE_sinh, sinh, 1},
                 {NT_PRIMITIVE_cosh, cosh, 1},   {NT_PRIMITIVE_asin, asin, 1},
                 {NT_PRIMITIVE_acos, acos, 1},   {NT_PRIMITIVE_atan, atan, 1},
                 {NT_PRIMITIVE_asinh, asinh, 1}, {NT_PRIMITIVE_acosh, acosh, 1},
                 {NT_PRIMITIVE_atanh, atanh, 1}};
    nt_tensor *inputs = all_kinds_of_float();
    const float *x = nt_data(inputs);
    for (int c = 0; c < NT_COUNT_OF(cases); c++) {
        const float *y = nt_data(nt_pointwise(cases[c].primitive, NT_LIST(inputs), NULL));
        for (int64_t i = 0; y && i < nt_numel(inputs); i++) {
            /* As in PyTorch, 1 / (1 + e^-x) is zero once the exponential overflows. */
            if (cases[c].primitive == NT_PRIMITIVE_sigmoid && x[i] < -88) continue;
            const double ulps = ulps_between(y[i], cases[c].exact((double)x[i]));
            if (CHECK(ulps <= cases[c].ulps)) continue;
            printf("function %d at %.9g is off by %g ulp\n", c, (double)x[i], ulps);
            break;
        }
    }
}

/* The reference may itself be a double, with up to 2 units of error. */
static bool is_accurate_double(double got, long double want) {
    if (isnan(want) || isinf((double)want) || want == 0)
        return isnan(want) ? isnan(got) : got == (double)want && !signbit(got) == !signbit(want);
    const int exponent = (int)nt_max64(ilogbl(want), DBL_MIN_EXP - 1) - (DBL_MANT_DIG - 1);
    return fabsl((long double)got - want) <= ldexpl(LDBL_MANT_DIG > DBL_MANT_DIG ? 3 : 5, exponent);
}

static void inline_functions_of_doubles_are_accurate(void) {
    static const struct {
        nt_primitive primitive;
        long double (*exact)(long double);
    } cases[] = {{NT_PRIMITIVE_exp, expl},   {NT_PRIMITIVE_expm1, expm1l},
                 {NT_PRIMITIVE_log, logl},   {NT_PRIMITIVE_log1p, log1pl},
                 {NT_PRIMITIVE_sin, sinl},   {NT_PRIMITIVE_cos, cosl},
                 {NT_PRIMITIVE_sinh, sinhl}, {NT_PRIMITIVE_cosh, coshl},
                 {NT_PRIMITIVE_tanh, tanhl}, {NT_PRIMITIVE_atanh, atanhl}};
    const nt_options doubles = on_cpu(NT_FLOAT64);
    nt_tensor *inputs =
        nt_cat(NT_LIST(nt_cast(all_kinds_of_float(), NT_FLOAT64), nt_linspace(-1, 1, 5003, doubles),
                       nt_linspace(-750, 712, 5003, doubles),
                       nt_exp2(nt_linspace(-1074, 1023.9, 5003, doubles)),
                       nt_mul(nt_arange(0, 5003, 1, doubles), nt_number(1.5707963267948966))),
               0);
    const double *x = nt_data(inputs);
    for (int c = 0; c < NT_COUNT_OF(cases); c++) {
        const double *y = nt_data(nt_pointwise(cases[c].primitive, NT_LIST(inputs), NULL));
        for (int64_t i = 0; y && i < nt_numel(inputs); i++) {
            if (CHECK(is_accurate_double(y[i], cases[c].exact((long double)x[i])))) continue;
            printf("function %d at %.17g gives %.17g\n", c, x[i], y[i]);
            break;
        }
    }
}

static void check_angles_and_remainders(nt_tensor *first, nt_tensor *second) {
    const nt_tensors both = nt_broadcast_tensors(NT_LIST(nt_unsqueeze(first, 1), second));
    nt_tensor *as = nt_contiguous(both.items[0]), *bs = nt_contiguous(both.items[1]);
    const float *a = nt_data(as), *b = nt_data(bs);
    const float *angles = nt_data(nt_atan2(as, bs)), *left = nt_data(nt_fmod(as, bs));
    for (int64_t i = 0; left && i < nt_numel(as); i++) {
        if (CHECK(ulps_between(angles[i], atan2((double)a[i], (double)b[i])) <= 1) &&
            CHECK(ulps_between(left[i], fmod((double)a[i], (double)b[i])) == 0))
            continue;
        printf("at %.9g and %.9g\n", (double)a[i], (double)b[i]);
        break;
    }
}

/* One large quotient sends a whole run to the C library, so the moderate ones come apart. */
static void functions_of_two_floats_are_accurate(void) {
    nt_tensor *special = FLOATS(0, -0.0F, 1, -3, 1e30F, FLT_TRUE_MIN, INFINITY, -INFINITY, NAN);
    check_angles_and_remainders(special, special);
    nt_tensor *moderate = FLOATS(0.1F, -0.1F, 1, -3, 0.7F, 16777215, -2.5e7F);
    check_angles_and_remainders(moderate, moderate);
    check_angles_and_remainders(nt_linspace(-20, 20, 4001, NT_DEFAULTS), moderate);
}

static void erfinv_undoes_erf(void) {
    nt_tensor *x = nt_linspace(-4, 4, 401, on_cpu(NT_FLOAT64));
    CHECK_CLOSE(nt_erfinv(nt_erf(x)), x, 1e-9);
    nt_tensor *y = nt_linspace(-0.999999, 0.999999, 401, on_cpu(NT_FLOAT64));
    CHECK_CLOSE(nt_erf(nt_erfinv(y)), y, 3e-16);
    CHECK_CLOSE(nt_erfinv(FLOATS(-1, 0, 1, 2, NAN)), FLOATS(-INFINITY, 0, INFINITY, NAN, NAN), 0);
}

static void integers_wrap_and_never_trap(void) {
    nt_tensor *a = INTEGERS(7, -7, 7, INT64_MIN, 5), *b = INTEGERS(2, 2, -2, -1, 0);
    CHECK(same_bytes(nt_evaluate("floor_divide(a, b)", "a b", NT_LIST(a, b)),
                     INTEGERS(3, -4, -4, INT64_MIN, 0)));
    CHECK(same_bytes(nt_evaluate("trunc_divide(a, b)", "a b", NT_LIST(a, b)),
                     INTEGERS(3, -3, -3, INT64_MIN, 0)));
    CHECK(
        same_bytes(nt_evaluate("remainder(a, b)", "a b", NT_LIST(a, b)), INTEGERS(1, 1, -1, 0, 0)));
    CHECK(same_bytes(nt_evaluate("fmod(a, b)", "a b", NT_LIST(a, b)), INTEGERS(1, -1, 1, 0, 0)));
    CHECK(!nt_floor_divide(a, b)); /* only a formula gives 0 */
    CHECK_ERROR(NT_ERROR_RUNTIME, "ZeroDivisionError");
    CHECK(same_bytes(nt_add(a, b), INTEGERS(9, -5, 5, INT64_MAX, 5)));
    CHECK(same_bytes(nt_abs(a), INTEGERS(7, 7, 7, INT64_MIN, 5)));
    CHECK(same_bytes(nt_pow(INTEGERS(3, -1, -1, 2, 2, 0), INTEGERS(4, -3, -2, -1, 64, 0)),
                     INTEGERS(81, -1, 1, 0, 0, 1)));
    nt_tensor *counts = INTEGERS(1, 63, 64, -1), *values = INTEGERS(-3, 1, -1, 1);
    CHECK(same_bytes(nt_bitwise_left_shift(values, counts), INTEGERS(-6, INT64_MIN, 0, 0)));
    CHECK(same_bytes(nt_bitwise_right_shift(values, counts), INTEGERS(-2, 0, -1, 0)));
    nt_tensor *bytes = nt_cast(INTEGERS(200), NT_UINT8);
    CHECK_CLOSE(nt_evaluate("(x + x) / 2", "x", NT_LIST(bytes)), FLOATS(72), 0);
}

/* Runs of 32-bit values are divided as doubles, and the others as integers. */
static void integers_divide_exactly_at_every_size(void) {
    static const int64_t sizes[] = {1000, INT32_MAX, (int64_t)INT32_MAX + 1, INT64_MAX / 3};
    static const int64_t divisors[] = {1, -1, 3, -7, 46341, INT32_MAX, -INT32_MAX, INT32_MIN};
    for (int i = 0; i < NT_COUNT_OF(sizes) * NT_COUNT_OF(divisors); i++) {
        const int64_t size = sizes[i / NT_COUNT_OF(divisors)],
                      b = divisors[i % NT_COUNT_OF(divisors)];
        nt_tensor *as =
            nt_cat(NT_LIST(nt_randint(-size, size, NT_SHAPE(99), on_cpu(NT_INT64), NULL),
                           INTEGERS(-size, 0, size)),
                   0);
        const int64_t *a = nt_data(as), *quotients = nt_data(nt_floor_divide(as, nt_integer(b)));
        const int64_t *left = nt_data(nt_remainder(as, nt_integer(b)));
        for (int64_t j = 0; left && j < nt_numel(as); j++) {
            const int64_t want = a[j] / b - (a[j] % b != 0 && (a[j] < 0) != (b < 0));
            if (!CHECK(quotients[j] == want && left[j] == a[j] - want * b)) break;
        }
    }
}

static void masks_and_small_integers_combine(void) {
    nt_tensor *a = nt_cast(INTEGERS(0, 0, 1, 1), NT_BOOL),
              *b = nt_cast(INTEGERS(0, 1, 0, 1), NT_BOOL);
    CHECK_CLOSE(nt_evaluate("(a & b) * 4 + (a | b) * 2 + (a ^ b)", "a b", NT_LIST(a, b)),
                FLOATS(0, 3, 3, 6), 0);
    nt_tensor *small = nt_cast(INTEGERS(-32768, 2, 1, 32767), NT_INT16);
    CHECK_CLOSE(nt_bitwise_and(small, b), FLOATS(0, 0, 0, 1), 0);
    CHECK_CLOSE(nt_lt(small, b), FLOATS(1, 0, 0, 0), 0);
}

static void floats_divide_as_in_python(void) {
    nt_tensor *a = FLOATS(1, -5.5F, 5, -5, 1, INFINITY),
              *b = FLOATS(0.1F, 2, INFINITY, INFINITY, 0, 2);
    CHECK_CLOSE(nt_floor_divide(a, b), FLOATS(9, -3, 0, -1, INFINITY, NAN), 0);
    CHECK_CLOSE(nt_remainder(a, b), FLOATS(0.1F, 0.5F, 5, INFINITY, NAN, NAN), 1e-7);
    CHECK_CLOSE(nt_round(FLOATS(0.5F, 1.5F, -2.5F)), FLOATS(0, 2, -2), 0);
}

static void casts_are_guarded(void) {
    nt_tensor *x = FLOATS(-1.9F, 300.5F, 1e30F, NAN);
    CHECK(same_bytes(nt_cast(x, NT_INT64), INTEGERS(-1, 300, INT64_MIN, INT64_MIN)));
    CHECK_CLOSE(nt_cast(x, NT_UINT8), FLOATS(255, 44, 0, 0), 0);
    CHECK_CLOSE(nt_cast(FLOATS(0.25F, -0.0F, NAN), NT_BOOL), FLOATS(1, 0, 1), 0);
    for (nt_dtype from = NT_UINT8; from <= NT_FLOAT64; from++) {
        for (nt_dtype to = NT_UINT8; to <= NT_FLOAT64; to++) {
            nt_tensor *small = nt_remainder(nt_arange(0, 1100, 1, NT_DEFAULTS), nt_integer(127));
            CHECK_CLOSE(nt_cast(nt_cast(small, from), to), small, 0);
        }
    }
}

static void check_permutation(nt_dtype dtype, nt_ints order) {
    nt_tensor *numbers = nt_remainder(nt_arange(0, 37 * 35 * 67, 1, NT_DEFAULTS), nt_integer(101));
    nt_tensor *view = nt_permute(nt_view(nt_cast(numbers, dtype), NT_SHAPE(37, 35, 67)), order);
    nt_tensor *want = nt_empty(nt_shape(view), on_cpu(NT_INT64));
    int64_t *next = nt_data(want);
    const int64_t *shape = nt_shape(view).items, *strides = nt_strides(view).items;
    for (int64_t i = 0; i < shape[0]; i++)
        for (int64_t j = 0; j < shape[1]; j++)
            for (int64_t k = 0; k < shape[2]; k++)
                *next++ = (i * strides[0] + j * strides[1] + k * strides[2]) % 101;
    CHECK(same_bytes(nt_contiguous(view), nt_cast(want, dtype)));
    CHECK(same_bytes(nt_add(want, view), nt_add(want, nt_cast(want, dtype))));
}

static void transposed_operands_are_read_right(void) {
    const nt_dtype dtypes[] = {NT_UINT8, NT_BFLOAT16, NT_FLOAT32, NT_FLOAT64};
    for (int i = 0; i < NT_COUNT_OF(dtypes); i++) {
        check_permutation(dtypes[i], NT_INTS(2, 1, 0));
        check_permutation(dtypes[i], NT_INTS(1, 0, 2));
        check_permutation(dtypes[i], NT_INTS(0, 2, 1));
    }
}

static void strided_outputs_leave_their_gaps_alone(void) {
    nt_tensor *x = nt_zeros(NT_SHAPE(3000, 6), NT_DEFAULTS);
    nt_add_(nt_slice(x, 1, 0, 6, 2), FLOATS(1, 2, 3));
    nt_fill_(nt_select(x, 1, 5), 9);
    CHECK_CLOSE(x, nt_expand(FLOATS(1, 0, 2, 0, 3, 9), NT_SHAPE(3000, 6)), 0);
}

static void updates_read_before_they_write(void) {
    nt_tensor *a = normal(NT_SHAPE(70001), NT_FLOAT32), *b = normal(NT_SHAPE(70001), NT_FLOAT32);
    nt_tensor *old_a = nt_clone(a, NT_PRESERVE_FORMAT), *old_b = nt_clone(b, NT_PRESERVE_FORMAT);
    nt_tensor *c = FLOATS(1, 2), *d = FLOATS(3, 4);
    const nt_tensors lists[] = {NT_LIST(c, a), NT_LIST(d, b)};
    nt_foreach_update("t = x; x = y * (s + 1); y = t", "s x y", NT_LIST(nt_number(1)), lists, 2);
    CHECK(same_bytes(a, nt_add(old_b, old_b)) && same_bytes(b, old_a));
    CHECK(same_bytes(c, FLOATS(6, 8)) && same_bytes(d, FLOATS(1, 2)));
}

/* All thirty products are alive at once, so the blocks must shrink for the registers to fit. */
static void long_expressions_fit(void) {
    char text[2048];
    size_t length = 0;
    for (int i = 1; i <= 30; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, "x * %d + (", i);
    text[length++] = 'x';
    memset(text + length, ')', 30);
    text[length + 30] = '\0';
    nt_tensor *x = nt_slice(normal(NT_SHAPE(50, 90), NT_FLOAT64), 1, 0, 70, 1);
    CHECK_CLOSE(nt_evaluate(text, "x", NT_LIST(x)), nt_mul(x, nt_number(466)), 1e-13);
}

static void run_all(void) {
    RUN(inline_functions_are_accurate);
    RUN(inline_functions_of_doubles_are_accurate);
    RUN(functions_of_two_floats_are_accurate);
    RUN(erfinv_undoes_erf);
    RUN(integers_wrap_and_never_trap);
    RUN(integers_divide_exactly_at_every_size);
    RUN(masks_and_small_integers_combine);
    RUN(floats_divide_as_in_python);
    RUN(casts_are_guarded);
    RUN(transposed_operands_are_read_right);
    RUN(strided_outputs_leave_their_gaps_alone);
    RUN(updates_read_before_they_write);
    RUN(long_expressions_fit);
}

int main(void) {
    with_every_isa(run_all);
    return finish();
}

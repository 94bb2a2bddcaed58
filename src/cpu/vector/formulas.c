/* This file is built also for int64. */
/* A loop for each formula of the pointwise table. */
#include "cpu/formulas.h"

#include "cpu/vector/real_math.h"

#define K(literal) ((real)(literal))

/* These take arguments, so that a primitive's bare name is left alone. */
#undef isnan
#undef isinf
#define abs(...) real_abs(__VA_ARGS__)
#define floor(...) real_floor(__VA_ARGS__)
#define ceil(...) real_ceil(__VA_ARGS__)
#define trunc(...) real_trunc(__VA_ARGS__)
#define round(...) real_round(__VA_ARGS__)
#define sqrt(...) real_sqrt(__VA_ARGS__)
#define rsqrt(...) real_rsqrt(__VA_ARGS__)
#define exp(...) real_exp(__VA_ARGS__)
#define exp2(...) real_exp2(__VA_ARGS__)
#define expm1(...) real_expm1(__VA_ARGS__)
#define log(...) real_log(__VA_ARGS__)
#define log2(...) real_log2(__VA_ARGS__)
#define log10(...) real_log10(__VA_ARGS__)
#define log1p(...) real_log1p(__VA_ARGS__)
#define sin(...) real_sin(__VA_ARGS__, inlined)
#define cos(...) real_cos(__VA_ARGS__, inlined)
#define tan(...) real_tan(__VA_ARGS__, inlined)
#define asin(...) real_asin(__VA_ARGS__)
#define acos(...) real_acos(__VA_ARGS__)
#define atan(...) real_atan(__VA_ARGS__)
#define sinh(...) real_sinh(__VA_ARGS__)
#define cosh(...) real_cosh(__VA_ARGS__)
#define tanh(...) real_tanh(__VA_ARGS__)
#define asinh(...) real_asinh(__VA_ARGS__)
#define acosh(...) real_acosh(__VA_ARGS__)
#define atanh(...) real_atanh(__VA_ARGS__)
#define erf(...) real_erf(__VA_ARGS__)
#define erfc(...) real_erfc(__VA_ARGS__)
#define erfinv(...) real_erfinv(__VA_ARGS__)
#define ndtr(...) real_ndtr(__VA_ARGS__)
#define sigmoid(...) real_sigmoid(__VA_ARGS__)
#define floor_divide(...) real_floor_divide(__VA_ARGS__, inlined)
#define trunc_divide(...) real_trunc_divide(__VA_ARGS__, inlined)
#define remainder(...) real_remainder(__VA_ARGS__, inlined)
#define fmod(...) real_fmod(__VA_ARGS__, inlined)
#define pow(...) real_pow(__VA_ARGS__)
#define atan2(...) real_atan2(__VA_ARGS__)
#define bitwise_left_shift(...) real_bitwise_left_shift(__VA_ARGS__)
#define bitwise_right_shift(...) real_bitwise_right_shift(__VA_ARGS__)
/* GCC does not vectorise the conversion of a bool to a float. */
#define isnan(...) (real_isnan(__VA_ARGS__) ? K(1) : K(0))
#define isinf(...) (real_isinf(__VA_ARGS__) ? K(1) : K(0))

/* Each keeps its text only if this variant has such loops. */
#ifdef NT_BUILDING_INT64
#define IF_FLOAT(...)
#define IF_INTEGER(...) __VA_ARGS__
#else
#define IF_FLOAT(...) __VA_ARGS__
#define IF_INTEGER(...)
#endif
#define IF_ANY(...) __VA_ARGS__
#define IF_NUMERIC(...) __VA_ARGS__
#define IF_SELECT(...) __VA_ARGS__
#define IF_TEST(...) __VA_ARGS__
#define GRADIENTS_IF_FLOAT IF_FLOAT
#define GRADIENTS_IF_ANY IF_FLOAT
#define GRADIENTS_IF_NUMERIC IF_FLOAT
#define GRADIENTS_IF_SELECT IF_FLOAT
#define GRADIENTS_IF_TEST(...)
#define GRADIENTS_IF_INTEGER(...)

/* Whether the primitive has an inline form for some operands only, and these are such. */
static NT_ALWAYS_INLINE bool can_inline(nt_primitive primitive, const real *as, const real *bs,
                                        int64_t count) {
    real_bits all = 1;
    switch (primitive) {
#ifndef NT_BUILDING_INT64
    case NT_PRIMITIVE_sin:
    case NT_PRIMITIVE_cos:
    case NT_PRIMITIVE_tan:
        for (int64_t i = 0; i < count; i++) all &= real_turns_inline(as[i]);
        return all;
#endif
    case NT_PRIMITIVE_floor_divide:
    case NT_PRIMITIVE_trunc_divide:
    case NT_PRIMITIVE_remainder:
    case NT_PRIMITIVE_fmod:
        for (int64_t i = 0; i < count; i++) all &= real_divides_inline(as[i], bs[i]);
        return all;
    default: return false;
    }
}

/* Every name is loaded before the formula, since a load under a condition would keep the loop
 * scalar. The compiler drops the unused ones. */
#define EACH(formula, is_inlined)                                         \
    NT_VECTOR_LOOP for (int64_t i = 0; i < count; i++) {                  \
        const real a = as[i], b = bs[i], c = cs[i], y = ys[i], g = gs[i]; \
        const bool inlined = (is_inlined);                                \
        (void)a, (void)b, (void)c, (void)y, (void)g, (void)inlined;       \
        ((real *)out)[i] = (real)(formula);                               \
    }
#define LOOP(name, form, formula)                                                  \
    static void name##_##form(void *out, void *const arguments[], int64_t count) { \
        const real *as = arguments[NT_SLOT_A], *bs = arguments[NT_SLOT_B];         \
        const real *cs = arguments[NT_SLOT_C], *ys = arguments[NT_SLOT_Y];         \
        const real *gs = arguments[NT_SLOT_G];                                     \
        if (can_inline(NT_PRIMITIVE_##name, as, bs, count)) {                      \
            EACH(formula, true)                                                    \
        } else {                                                                   \
            EACH(formula, false)                                                   \
        }                                                                          \
    }
#define ENTRY(name, form, formula) [NT_PRIMITIVE_##name][form] = name##_##form,

#define UNARY(name, takes, value, of_a) \
    IF_##takes(FORM(name, 0, value)) GRADIENTS_IF_##takes(FORM(name, 1, of_a))
#define BINARY(name, takes, value, of_a, of_b) \
    UNARY(name, takes, value, of_a) GRADIENTS_IF_##takes(FORM(name, 2, of_b))
#define TERNARY(name, takes, value, of_a, of_b, of_c) \
    BINARY(name, takes, value, of_a, of_b) GRADIENTS_IF_##takes(FORM(name, 3, of_c))
#define EVERY_FORM \
    NT_UNARY_PRIMITIVES(UNARY) NT_BINARY_PRIMITIVES(BINARY) NT_TERNARY_PRIMITIVES(TERNARY)

#define FORM LOOP
EVERY_FORM
#undef FORM

#define FORM ENTRY
const nt_formula_table NT_VARIANT(nt_cpu_formulas) = {{EVERY_FORM}};

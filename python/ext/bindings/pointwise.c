/* Bindings for pointwise ops: first those with keywords of their own, then the tables of
 * pointwise.h.
 */
#include "bindings.h"

#include <string.h>

/* Rows of pointwise.h that PyTorch offers under nn.functional or special, if at all. */
static int forms_of(const char *spaced_name) {
    const char *internal = " identity ndtr logsigmoid silu mish gelu gelu_tanh hardsigmoid "
                           "hardswish trunc_divide leaky_relu elu ";
    return ELEMENTWISE | (strstr(internal, spaced_name) ? INTERNAL : FUNCTION | METHOD);
}

static nt_tensor *apply_primitive(nt_primitive primitive, nt_tensors operands, bool in_place) {
    return nt_pointwise(primitive, operands, in_place ? operands.items[0] : NULL);
}

static nt_tensor *add(const argument *arguments, bool in_place) {
    if (nt_dtype_of(TENSOR(0)) == NT_BOOL && nt_dtype_of(TENSOR(1)) == NT_BOOL) {
        nt_tensor *added = nt_logical_and(TENSOR(1), TENSOR(2));
        return apply_primitive(NT_PRIMITIVE_add, NT_LIST(TENSOR(0), added), in_place);
    }
    return apply_primitive(NT_PRIMITIVE_add_scaled, NT_LIST(TENSOR(0), TENSOR(1), TENSOR(2)),
                           in_place);
}

static nt_tensor *negated(nt_tensor *alpha) {
    if (nt_is_complex(alpha))
        return nt_complex_number(-nt_item(nt_real(alpha)), -nt_item(nt_imag(alpha)));
    return nt_dtype_is_float(nt_dtype_of(alpha)) ? nt_number(-nt_item(alpha))
                                                 : nt_integer(-nt_item_integer(alpha));
}

static nt_tensor *sub(const argument *arguments, bool in_place) {
    return apply_primitive(NT_PRIMITIVE_add_scaled,
                           NT_LIST(TENSOR(0), TENSOR(1), negated(TENSOR(2))), in_place);
}

static nt_tensor *divide(const argument *arguments, bool in_place) {
    const nt_primitive rounded[] = {NT_PRIMITIVE_trunc_divide, NT_PRIMITIVE_floor_divide};
    const nt_primitive primitive =
        GIVEN(2) ? rounded[choose("div", "rounding_mode", TEXT(2), "trunc floor")]
                 : NT_PRIMITIVE_div;
    return apply_primitive(primitive, NT_LIST(TENSOR(0), TENSOR(1)), in_place);
}

static nt_tensor *clamp(const argument *arguments, bool in_place) {
    if (GIVEN(1) && GIVEN(2))
        return apply_primitive(NT_PRIMITIVE_clamp, NT_LIST(TENSOR(0), TENSOR(1), TENSOR(2)),
                               in_place);
    if (GIVEN(1))
        return apply_primitive(NT_PRIMITIVE_clamp_min, NT_LIST(TENSOR(0), TENSOR(1)), in_place);
    if (GIVEN(2))
        return apply_primitive(NT_PRIMITIVE_clamp_max, NT_LIST(TENSOR(0), TENSOR(2)), in_place);
    return nt_fail(NT_ERROR_RUNTIME, "clamp: at least one of 'min' or 'max' must not be None");
}

/* A binding and its in-place form, both by `function(arguments, in_place)`. */
#define BINDING_PAIR(forms, in_place_forms, name, parameters, description, function) \
    BINDING((forms) | ELEMENTWISE, name "(" parameters ") -> Tensor", description,   \
            function(arguments, false))                                              \
    BINDING((in_place_forms) | ELEMENTWISE, name "_(" parameters ") -> Tensor",      \
            "In place: " description, function(arguments, true))

BINDING_PAIR(FUNCTION | METHOD, METHOD, "add", "Operand input, Operand other, *, Operand alpha",
             "input + alpha * other.", add)
BINDING_PAIR(FUNCTION | METHOD, METHOD, "sub", "Operand input, Operand other, *, Operand alpha",
             "input - alpha * other.", sub)
BINDING_PAIR(FUNCTION | METHOD, METHOD, "div",
             "Operand input, Operand other, *, str? rounding_mode",
             "input / other, rounded if `rounding_mode` is 'trunc' or 'floor'.", divide)
BINDING_PAIR(FUNCTION | METHOD, FUNCTION | METHOD, "clamp",
             "Tensor input, Operand? min=None, Operand? max=None",
             "Limits each value to the range from `min` to `max`.", clamp)

/* The same for an op whose parameters alone differ from the table's. */
#define NAMED_OPERANDS(forms, name, parameters, description, ...)                               \
    BINDING(forms, #name "(" parameters ") -> Tensor", description, nt_##name(__VA_ARGS__))     \
    BINDING((forms) & ~FUNCTION, #name "_(" parameters ") -> Tensor", "In place: " description, \
            nt_##name##_(__VA_ARGS__))

NAMED_OPERANDS(FUNCTION | METHOD | ELEMENTWISE, pow, "Operand input, Operand exponent",
               "input ** exponent.", TENSOR(0), TENSOR(1))
NAMED_OPERANDS(FUNCTION | METHOD | ELEMENTWISE, clamp_min, "Tensor input, Operand min",
               "Raises the values below `min` to it.", TENSOR(0), TENSOR(1))
NAMED_OPERANDS(FUNCTION | METHOD | ELEMENTWISE, clamp_max, "Tensor input, Operand max",
               "Lowers the values above `max` to it.", TENSOR(0), TENSOR(1))
NAMED_OPERANDS(FUNCTION | METHOD | ELEMENTWISE, lerp, "Tensor input, Tensor end, Operand weight",
               "input + weight * (end - input).", TENSOR(0), TENSOR(1), TENSOR(2))
NAMED_OPERANDS(INTERNAL, leaky_relu, "Tensor input, Operand negative_slope=0.01",
               "Scales the negative values.", TENSOR(0), TENSOR(1))
NAMED_OPERANDS(INTERNAL, elu, "Tensor input, Operand alpha=1.0",
               "alpha * (exp(input) - 1) for the negative values.", TENSOR(0), TENSOR(1))
NAMED_OPERANDS(INTERNAL, hardtanh, "Tensor input, Operand min_val=-1, Operand max_val=1",
               "clamp, with no gradient at the bounds.", TENSOR(0), TENSOR(1), TENSOR(2))
NAMED_OPERANDS(INTERNAL, softplus, "Tensor input, Operand beta=1.0, Operand threshold=20.0",
               "log(1 + exp(beta * input)) / beta, and linear past the threshold.", TENSOR(0),
               TENSOR(1), TENSOR(2))

BINDING(FUNCTION | ELEMENTWISE, "where(Tensor condition, Operand input, Operand other) -> Tensor",
        "", nt_where(TENSOR(0), TENSOR(1), TENSOR(2)))
BINDING(METHOD, "where(Tensor input, Tensor condition, Operand other) -> Tensor", "",
        nt_where(TENSOR(1), TENSOR(0), TENSOR(2)))
BINDING(FUNCTION, "rsub(Tensor input, Operand other, *, Operand? alpha=None) -> Tensor",
        "other - alpha * input.",
        GIVEN(2) ? nt_add_scaled(TENSOR(1), TENSOR(0), negated(TENSOR(2)))
                 : nt_sub(TENSOR(1), TENSOR(0)))
BINDING(FUNCTION | METHOD, "positive(Tensor input) -> Tensor", "`input` itself.", TENSOR(0))

#define UNARY_BINDING(name, dtypes, formula, ...)                                              \
    BINDING(forms_of(" " #name " "), #name "(Tensor input) -> Tensor",                         \
            "For each value a of `input`: " #formula, nt_##name(TENSOR(0)))                    \
    BINDING(forms_of(" " #name " "), #name "_(Tensor input) -> Tensor", #name "(), in place.", \
            nt_##name##_(TENSOR(0)))
NT_UNARY_PRIMITIVES(UNARY_BINDING)

#define BINARY_BINDING(name, dtypes, formula, ...)                                                 \
    BINDING(forms_of(" " #name " "), #name "(Operand input, Operand other) -> Tensor",             \
            "For each value a of `input` and b of `other`, which broadcast: " #formula,            \
            nt_##name(TENSOR(0), TENSOR(1)))                                                       \
    BINDING(forms_of(" " #name " ") & ~FUNCTION, #name "_(Tensor input, Operand other) -> Tensor", \
            #name "(), in place.", nt_##name##_(TENSOR(0), TENSOR(1)))
NT_BINARY_PRIMITIVES(BINARY_BINDING)

/* The spelling with the factor first, which older optimizers use. */
BINDING(METHOD | ELEMENTWISE, "add_(Tensor input, Operand alpha, Tensor other) -> Tensor", "",
        nt_add_scaled_(TENSOR(0), TENSOR(2), TENSOR(1)))

ALIAS(absolute, abs)
ALIAS(negative, neg)
ALIAS(fix, trunc)
ALIAS(sgn, sign)
ALIAS(arcsin, asin)
ALIAS(arccos, acos)
ALIAS(arctan, atan)
ALIAS(arctan2, atan2)
ALIAS(arcsinh, asinh)
ALIAS(arccosh, acosh)
ALIAS(arctanh, atanh)
ALIAS(subtract, sub)
ALIAS(multiply, mul)
ALIAS(divide, div)
ALIAS(true_divide, div)
ALIAS(clip, clamp)
ALIAS(not_equal, ne)
ALIAS(less, lt)
ALIAS(less_equal, le)
ALIAS(greater, gt)
ALIAS(greater_equal, ge)

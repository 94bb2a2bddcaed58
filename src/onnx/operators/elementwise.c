/* Arithmetic, comparisons, activations and casts. */
#include <math.h>

#include "onnx/operator.h"
#include "ops/ops.h"

static nt_tensor *primitive(nt_onnx_call *call) {
    return nt_pointwise((nt_primitive)call->node->op->variant, ALL_INPUTS, NULL);
}

/* A binary primitive over any number of inputs. */
static nt_tensor *folded(nt_onnx_call *call) {
    nt_tensor *y = IN(0);
    for (int i = 1; i < call->node->in.count; i++)
        y = nt_pointwise((nt_primitive)call->node->op->variant, NT_LIST(y, IN(i)), NULL);
    return y;
}

static nt_tensor *mean(nt_onnx_call *call) {
    return nt_div(folded(call), nt_integer(call->node->in.count));
}

static nt_tensor *formula(nt_onnx_call *call) {
    const nt_onnx_operator *op = call->node->op;
    nt_tensor *operands[] = {IN(0), IN(1) ? IN(1) : nt_integer(0), NULL, NULL};
    for (int i = 0; i < 2; i++)
        operands[2 + i] = nt_number(op->operands[i] ? REAL(op->operands[i], op->defaults[i]) : 0);
    return nt_cast(nt_evaluate(op->formula, "x z a b", (nt_tensors){operands, 4}),
                   nt_result_type(ALL_INPUTS));
}

static nt_tensor *divide(nt_onnx_call *call) {
    return (nt_dtype_is_float(nt_dtype_of(IN(0))) ? nt_div : nt_trunc_divide)(IN(0), IN(1));
}

static nt_tensor *modulo(nt_onnx_call *call) {
    return (INT("fmod", 0) ? nt_fmod : nt_remainder)(IN(0), IN(1));
}

/* The exponent may have another dtype. A known one goes as a number, for which nt_pow has
 * shortcuts. */
static nt_tensor *power(nt_onnx_call *call) {
    const nt_dtype dtype = nt_dtype_of(IN(0));
    const bool is_number = call->node->in.items[1]->is_small && nt_ndim(IN(1)) == 0 &&
                           nt_dtype_is_float(dtype) && nt_device_of(IN(1)).type == NT_DEVICE_CPU;
    nt_tensor *y = nt_pow(IN(0), is_number ? nt_number(nt_item(IN(1))) : IN(1));
    return dtype == nt_dtype_of(IN(1)) ? y : nt_cast(y, dtype);
}

static nt_tensor *shift(nt_onnx_call *call) {
    return (CHOICE("direction") ? nt_bitwise_right_shift : nt_bitwise_left_shift)(IN(0), IN(1));
}

static nt_tensor *clip(nt_onnx_call *call) {
    nt_tensor *y = IN(0);
    if (IN(1) || HAS("min")) y = nt_clamp_min(y, IN(1) ? IN(1) : nt_number(REAL("min", 0)));
    if (IN(2) || HAS("max")) y = nt_clamp_max(y, IN(2) ? IN(2) : nt_number(REAL("max", 0)));
    return y;
}

static nt_tensor *gelu(nt_onnx_call *call) {
    nt_tensor *y = (CHOICE("approximate") ? nt_gelu_tanh : nt_gelu)(IN(0));
    return IN(1) ? nt_mul(y, IN(1)) : y;
}

static nt_tensor *is_infinite(nt_onnx_call *call) {
    return nt_logical_or(nt_logical_and(nt_isposinf(IN(0)), nt_boolean(INT("detect_positive", 1))),
                         nt_logical_and(nt_isneginf(IN(0)), nt_boolean(INT("detect_negative", 1))));
}

nt_tensor *nt_onnx_convert(const nt_onnx_node *node, nt_tensor *x, nt_dtype dtype) {
    if (!nt_onnx_require(dtype != NT_DTYPE_DEFAULT, "a dtype")) return NULL;
    const bool saturates = nt_onnx_int(node, "saturate", 1);
    if (dtype == NT_FLOAT8_E5M2 && saturates) {
        const double largest = nt_largest_finite(dtype);
        x = nt_hardtanh(nt_cast(x, NT_FLOAT32), nt_number(-largest), nt_number(largest));
    } else if (dtype == NT_FLOAT8_E4M3FN && !saturates) { /* 464 is the last to round down */
        x = nt_cast(x, NT_FLOAT32);
        x = nt_where(nt_gt(nt_abs(x), nt_number(464)), nt_number((double)NAN), x);
    }
    return nt_cast(x, dtype);
}

static nt_tensor *cast(nt_onnx_call *call) {
    return nt_onnx_convert(call->node, IN(0),
                           nt_onnx_dtype_in(call->node, "to", nt_dtype_of(IN(1))));
}

static nt_tensor *bit_cast(nt_onnx_call *call) {
    const nt_dtype dtype = nt_onnx_dtype_in(call->node, "to", nt_dtype_of(IN(0)));
    if (!nt_onnx_require(nt_dtype_size(dtype) == nt_dtype_size(nt_dtype_of(IN(0))),
                         "dtypes of one size"))
        return NULL;
    return nt_cast(nt_view_dtype(IN(0), dtype == NT_BOOL ? NT_UINT8 : dtype), dtype);
}

/* clang-format off */
#define UNARY(title, op) {.name = #title, .run = primitive, .inputs = "t", .variant = NT_PRIMITIVE_##op}
#define BINARY(title, op) {.name = #title, .run = primitive, .inputs = "ee", .variant = NT_PRIMITIVE_##op}
#define FOLDED(title, op) {.name = #title, .run = folded, .inputs = "e*", .variant = NT_PRIMITIVE_##op}
#define FORMULA(title, kinds, text) {.name = #title, .run = formula, .inputs = (kinds), .formula = (text)}
#define FORMULA_1(title, kinds, text, a, a_default) \
    {.name = #title, .run = formula, .inputs = (kinds), .formula = (text), .attributes = #a, .operands = {#a}, .defaults = {a_default}}
#define FORMULA_2(title, text, a, a_default, b, b_default) \
    {.name = #title, .run = formula, .inputs = "t", .formula = (text), .attributes = #a " " #b, .operands = {#a, #b}, .defaults = {a_default, b_default}}

const nt_onnx_operator nt_onnx_elementwise[] = {
    BINARY(Add, add), BINARY(Sub, sub), BINARY(Mul, mul),
    OPERATOR(Div, divide, "ee", ""),
    OPERATOR(Pow, power, "te", ""),
    OPERATOR(Mod, modulo, "ee", "fmod"),
    OPERATOR(Cast, cast, "t", "to saturate round_mode=up|down|nearest"),
    OPERATOR(CastLike, cast, "tm", "saturate round_mode=up|down|nearest"),
    OPERATOR(BitCast, bit_cast, "t", "to"),
    OPERATOR(Clip, clip, "t|ee", "min max"),
    OPERATOR(Where, primitive, "eee", "", .variant = NT_PRIMITIVE_where),
    OPERATOR(Mean, mean, "e*", "", .variant = NT_PRIMITIVE_add),
    FOLDED(Sum, add), FOLDED(Max, maximum), FOLDED(Min, minimum),

    BINARY(Equal, eq), BINARY(Less, lt), BINARY(LessOrEqual, le), BINARY(Greater, gt),
    BINARY(GreaterOrEqual, ge), UNARY(IsNaN, isnan),
    OPERATOR(IsInf, is_infinite, "t", "detect_negative detect_positive"),
    BINARY(And, logical_and), BINARY(Or, logical_or), BINARY(Xor, logical_xor),
    UNARY(Not, logical_not), BINARY(BitwiseAnd, bitwise_and), BINARY(BitwiseOr, bitwise_or),
    BINARY(BitwiseXor, bitwise_xor), UNARY(BitwiseNot, bitwise_not),
    OPERATOR(BitShift, shift, "ee", "direction=LEFT|RIGHT"),

    UNARY(Abs, abs), UNARY(Neg, neg), UNARY(Sign, sign), UNARY(Floor, floor), UNARY(Ceil, ceil),
    UNARY(Round, round), UNARY(Reciprocal, reciprocal), UNARY(Sqrt, sqrt), UNARY(Exp, exp),
    UNARY(Expm1, expm1), UNARY(Log, log), UNARY(Log1p, log1p), UNARY(Erf, erf), UNARY(Sin, sin),
    UNARY(Cos, cos), UNARY(Tan, tan), UNARY(Asin, asin), UNARY(Acos, acos), UNARY(Atan, atan),
    UNARY(Sinh, sinh), UNARY(Cosh, cosh), UNARY(Tanh, tanh), UNARY(Asinh, asinh),
    UNARY(Acosh, acosh), UNARY(Atanh, atanh),

    UNARY(Relu, relu), UNARY(Sigmoid, sigmoid), UNARY(HardSwish, hardswish), UNARY(Mish, mish),
    OPERATOR(Gelu, gelu, "t", "approximate=none|tanh"),
    OPERATOR(GeGLU, gelu, "tt", "approximate=none|tanh"),
    FORMULA(PRelu, "tw", "x < 0 ? x * z : x"),
    FORMULA(Softplus, "t", "-logsigmoid(-x)"),
    FORMULA(Softsign, "t", "x / (1 + abs(x))"),
    FORMULA_1(LeakyRelu, "t", "leaky_relu(x, a)", alpha, 0.01),
    FORMULA_1(Elu, "t", "elu(x, a)", alpha, 1),
    FORMULA_1(Celu, "t", "x > 0 ? x : a * expm1(minimum(x, 0) / a)", alpha, 1),
    FORMULA_1(ThresholdedRelu, "t", "x > a ? x : 0", alpha, 1),
    FORMULA_1(Swish, "t", "x * sigmoid(a * x)", alpha, 1),
    FORMULA_1(SwiGLU, "tt", "x * sigmoid(a * x) * z", alpha, 1),
    FORMULA_2(Selu, "b * elu(x, a)", alpha, 1.6732632423543772, gamma, 1.0507009873554805),
    FORMULA_2(HardSigmoid, "hardtanh(a * x + b, 0, 1)", alpha, 0.2, beta, 0.5),
    FORMULA_2(Shrink, "x < -a ? x + b : x > a ? x - b : 0", lambd, 0.5, bias, 0),
    {0}};
/* clang-format on */

/* Constants, ranges and random numbers. */
#include <math.h>

#include "base/map.h"
#include "onnx/operator.h"

static nt_tensor *constant_of_shape(nt_onnx_call *call) {
    const nt_onnx_attribute *value = nt_onnx_attribute_of(call->node, "value");
    const nt_options options = {value ? nt_dtype_of(value->tensor) : NT_FLOAT32, call->device};
    return nt_full(nt_onnx_read_ints(IN(0)), value ? value->tensor : nt_integer(0), options);
}

static nt_tensor *range(nt_onnx_call *call) {
    const nt_options options = {nt_dtype_of(IN(0)), call->device};
    if (nt_dtype_is_float(options.dtype)) {
        const double start = nt_item(IN(0)), end = nt_item(IN(1)), step = nt_item(IN(2));
        return nt_arange_float(start, step > 0 ? fmax(start, end) : fmin(start, end), step,
                               options);
    }
    const int64_t start = nt_item_integer(IN(0)), end = nt_item_integer(IN(1)),
                  step = nt_item_integer(IN(2));
    return nt_arange(start, step > 0 ? nt_max64(start, end) : nt_min64(start, end), step, options);
}

static nt_options options_like(const nt_onnx_call *call) {
    return (nt_options){
        nt_onnx_dtype_in(call->node, "dtype", IN(0) ? nt_dtype_of(IN(0)) : NT_FLOAT32),
        call->device};
}

static nt_tensor *eye_like(nt_onnx_call *call) {
    return nt_tril(nt_triu(nt_ones(nt_shape(IN(0)), options_like(call)), INT("k", 0)), INT("k", 0));
}

/* A node with a seed draws the same on every run. */
static nt_generator *generator_of(const nt_onnx_call *call) {
    if (!HAS("seed")) return NULL;
    const nt_onnx_attribute *seed = nt_onnx_attribute_of(call->node, "seed");
    return nt_generator_new(seed->reals ? nt_hash(seed->reals, sizeof(float), 0)
                                        : (uint64_t)INT("seed", 0));
}

static nt_tensor *unset(const nt_onnx_call *call) {
    return nt_empty(IN(0) ? nt_shape(IN(0)) : INTS("shape"), options_like(call));
}

static nt_tensor *normal(nt_onnx_call *call) {
    return nt_normal_(unset(call), REAL("mean", 0), REAL("scale", 1), generator_of(call));
}

static nt_tensor *uniform(nt_onnx_call *call) {
    return nt_uniform_(unset(call), REAL("low", 0), REAL("high", 1), generator_of(call));
}

static nt_tensor *bernoulli(nt_onnx_call *call) {
    return nt_bernoulli_(unset(call), IN(0), generator_of(call));
}

static nt_tensor *multinomial(nt_onnx_call *call) {
    return nt_cast(
        nt_multinomial(nt_softmax(IN(0), -1), INT("sample_size", 1), true, generator_of(call)),
        nt_onnx_dtype_in(call->node, "dtype", NT_INT32));
}

static nt_tensor *dropout(nt_onnx_call *call) {
    const double p = !IN(2) || !nt_item_integer(IN(2)) ? 0 : IN(1) ? nt_item(IN(1)) : 0.5;
    if (p == 0 && !WANTS(1)) return IN(0);
    nt_tensor *kept = call->out[1] = nt_ones(nt_shape(IN(0)), (nt_options){NT_BOOL, call->device});
    if (p == 0) return IN(0);
    nt_bernoulli_(kept, nt_number(1 - p), generator_of(call));
    return nt_mul(nt_mul(IN(0), kept), nt_number(1 / (1 - p)));
}

const nt_onnx_operator nt_onnx_factories[] = {
    /* parse.c makes it a value with no node */
    OPERATOR(Constant, NULL, "", "value value_float value_floats value_int value_ints"),
    OPERATOR(ConstantOfShape, constant_of_shape, "h", "value", .grows = true),
    OPERATOR(Range, range, "hhh", "stash_type", .grows = true),
    OPERATOR(EyeLike, eye_like, "m", "dtype k", .grows = true),
    OPERATOR(RandomNormal, normal, "", "shape dtype seed mean scale", .varies = true),
    OPERATOR(RandomNormalLike, normal, "m", "dtype seed mean scale", .varies = true),
    OPERATOR(RandomUniform, uniform, "", "shape dtype seed low high", .varies = true),
    OPERATOR(RandomUniformLike, uniform, "m", "dtype seed low high", .varies = true),
    OPERATOR(Bernoulli, bernoulli, "t", "dtype seed", .varies = true),
    OPERATOR(Multinomial, multinomial, "t", "dtype seed sample_size", .varies = true),
    OPERATOR(Dropout, dropout, "t|hh", "seed ratio", .outputs = 2, .varies = true),
    {0}};

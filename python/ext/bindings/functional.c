/* Bindings for the ops of neural networks. novatorch.nn.functional offers the internal ones. */
#include "bindings.h"

#include <float.h>

static nt_tensor *cast_if_given(nt_tensor *x, nt_dtype dtype) {
    return dtype == NT_DTYPE_DEFAULT ? x : nt_cast(x, dtype);
}

static double machine_epsilon(const nt_tensor *x) {
    return nt_dtype_of(x) == NT_FLOAT64 ? DBL_EPSILON : (double)FLT_EPSILON;
}

static nt_tensor *gelu(nt_tensor *x, const char *approximate) {
    return choose("gelu", "approximate", approximate, "none tanh") ? nt_gelu_tanh(x) : nt_gelu(x);
}

static nt_tensor *cross_entropy(const argument *arguments) {
    const nt_cross_entropy_options options = {
        .weight = TENSOR(2),
        .ignore_index = INT(3),
        .reduction = (nt_reduction)choose("cross_entropy", "reduction", TEXT(4), "mean sum none"),
        .label_smoothing = FLOAT(5),
    };
    return nt_cross_entropy(TENSOR(0), TENSOR(1), &options);
}

static nt_tensor *attention(const argument *arguments) {
    const nt_attention_options options = {
        .mask = TENSOR(3),
        .dropout = FLOAT(4),
        .causal = BOOL(5),
        .has_scale = GIVEN(6),
        .scale = FLOAT(6),
        .grouped = BOOL(7),
        .decompose = BOOL(8),
    };
    return nt_scaled_dot_product_attention(TENSOR(0), TENSOR(1), TENSOR(2), &options);
}

BINDING(INTERNAL, "linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
        "input @ weight.T + bias.", nt_linear(TENSOR(0), TENSOR(1), TENSOR(2)))
BINDING(INTERNAL, "gelu(Tensor input, str approximate='none') -> Tensor",
        "input times the normal distribution's CDF, exactly or by the 'tanh' approximation.",
        gelu(TENSOR(0), TEXT(1)))
BINDING(FUNCTION | METHOD, "softmax(Tensor input, int dim, dtype? dtype=None) -> Tensor",
        "exp(input), scaled to sum to 1 along `dim`.",
        nt_softmax(cast_if_given(TENSOR(0), DTYPE(2)), INT(1)))
BINDING(FUNCTION | METHOD, "log_softmax(Tensor input, int dim, dtype? dtype=None) -> Tensor",
        "The logarithm of softmax, computed stably.",
        nt_log_softmax(cast_if_given(TENSOR(0), DTYPE(2)), INT(1)))
BINDING(FUNCTION,
        "layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
        "float eps=1e-5) -> Tensor",
        "Gives the last dimensions mean 0 and variance 1, then scales and shifts them.",
        nt_layer_norm(TENSOR(0), INTS(1), TENSOR(2), TENSOR(3), FLOAT(4)))
BINDING(FUNCTION,
        "rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None) -> "
        "Tensor",
        "Divides the last dimensions by their root mean square, then scales them.",
        nt_rms_norm(TENSOR(0), INTS(1), TENSOR(2),
                    GIVEN(3) ? FLOAT(3) : machine_epsilon(TENSOR(0))))
BINDING(INTERNAL, "embedding(Tensor input, Tensor weight, int? padding_idx=None) -> Tensor",
        "The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.",
        nt_embedding(TENSOR(0), TENSOR(1), GIVEN(2) ? INT(2) : NT_NO_PADDING_INDEX))
BINDING(FUNCTION, "dropout(Tensor input, float p, bool train) -> Tensor",
        "While training, zeroes each value with probability p and scales the rest by 1 / (1 - p).",
        nt_dropout(TENSOR(0), FLOAT(1), BOOL(2)))
BINDING(INTERNAL,
        "cross_entropy(Tensor input, Tensor target, Tensor? weight=None, int ignore_index=-100, "
        "str reduction='mean', float label_smoothing=0.0) -> Tensor",
        "The cross-entropy of logits against class numbers or probabilities.",
        cross_entropy(arguments))
BINDING(
    INTERNAL,
    "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
    "float dropout_p=0.0, bool is_causal=False, float? scale=None, bool enable_gqa=False, *, "
    "bool decompose=False) -> Tensor",
    "softmax(query @ key.mT * scale + mask) @ value. True in a bool mask means attend.",
    attention(arguments))

static void foreach_update(const char *text, const char *names, nt_tensors shared,
                           PyObject *lists) {
    const Py_ssize_t count = PySequence_Size(lists);
    nt_tensors *converted = count < 0 ? NULL : nt_scope_alloc((size_t)count + 1, sizeof *converted);
    bool done = converted != NULL;
    for (Py_ssize_t i = 0; i < count && done; i++) {
        PyObject *list = PySequence_GetItem(lists, i);
        done = list && convert_tensor_list(list, &converted[i]);
        Py_XDECREF(list);
    }
    if (done) nt_foreach_update(text, names, shared, converted, (int)count);
    else fail_with_exception();
}

BINDING(INTERNAL, "evaluate(str text, str names, Operand[] operands) -> Tensor",
        "An expression of the operands as one kernel, with gradients. `names` names each.",
        nt_evaluate(TEXT(0), TEXT(1), TENSORS(2)))
ACTION(INTERNAL, "foreach_update(str text, str names, Operand[] shared, object lists)",
       "Runs assignments over lists of tensors. `names` names `shared`, then each of `lists`.",
       foreach_update(TEXT(0), TEXT(1), TENSORS(2), OBJECT(3)))

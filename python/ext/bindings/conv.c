/* Bindings for convolutions. */
#include "bindings.h"

typedef nt_tensor *conv_function(nt_tensor *, nt_tensor *, nt_tensor *, const nt_conv_options *);

/* To the C API, zero groups would stand for the default. */
static nt_tensor *call_with(const char *op, conv_function *function, const argument *arguments,
                            const nt_conv_options *options) {
    if (options->groups == 0)
        return nt_fail(NT_ERROR_RUNTIME, "%s: got groups 0; pass 1 or more", op);
    return function(TENSOR(0), TENSOR(1), TENSOR(2), options);
}

static nt_tensor *convolve(const char *op, conv_function *function, const argument *arguments,
                           bool padding_is_named) {
    nt_conv_options options = {.stride = INTS(3), .dilation = INTS(5), .groups = INT(6)};
    if (padding_is_named) options.same = choose(op, "padding", TEXT(4), "valid same");
    else options.padding = INTS(4);
    return call_with(op, function, arguments, &options);
}

static nt_tensor *convolve_transposed(const char *op, conv_function *function,
                                      const argument *arguments) {
    return call_with(op, function, arguments,
                     &(nt_conv_options){.stride = INTS(3),
                                        .padding = INTS(4),
                                        .output_padding = INTS(5),
                                        .groups = INT(6),
                                        .dilation = INTS(7)});
}

#define SIGNATURE(name, rest) \
#name "(Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, " rest ") -> Tensor"

#define CONV_BINDINGS(name)                                                                       \
    BINDING(FUNCTION, SIGNATURE(name, "int[] padding=0, int[] dilation=1, int groups=1"),         \
            "Slides weight [filters, channels / groups, ...] over input [batch, channels, ...].", \
            convolve(#name, nt_##name, arguments, false))                                         \
    BINDING(FUNCTION, SIGNATURE(name, "str padding='valid', int[] dilation=1, int groups=1"),     \
            "The same, with the padding 'valid' (none) or 'same' (what keeps the size).",         \
            convolve(#name, nt_##name, arguments, true))

#define TRANSPOSED_BINDING(name)                                                                  \
    BINDING(FUNCTION,                                                                             \
            SIGNATURE(name,                                                                       \
                      "int[] padding=0, int[] output_padding=0, int groups=1, int[] dilation=1"), \
            "The transpose of a convolution, with weight [channels, filters / groups, ...].",     \
            convolve_transposed(#name, nt_##name, arguments))

CONV_BINDINGS(conv1d)
CONV_BINDINGS(conv2d)
CONV_BINDINGS(conv3d)
TRANSPOSED_BINDING(conv_transpose1d)
TRANSPOSED_BINDING(conv_transpose2d)
TRANSPOSED_BINDING(conv_transpose3d)

BINDING(INTERNAL, "cudnn_version() -> int", "The version of cuDNN, or 0.", nt_cudnn_version())

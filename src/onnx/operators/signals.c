/* Fourier transforms and windows. A signal's last axis has its real and perhaps imaginary part. */
#include "onnx/operator.h"

/* In float32, a value that should be tiny may come out as 0, and exporters compute a phase by
 * dividing the two parts. */
static nt_tensor *transform(nt_tensor *signal, int64_t length, int axis, bool is_inverse,
                            bool is_one_sided) {
    nt_tensor *parts = nt_cast(signal, NT_FLOAT64);
    const bool is_real = nt_size(signal, -1) == 1;
    if (!nt_onnx_require(is_real || nt_size(signal, -1) == 2, "a last axis of size 1 or 2"))
        return NULL;
    nt_tensor *x =
        nt_complex(nt_select(parts, -1, 0),
                   is_real ? nt_zeros(NT_NO_INTS, nt_options_of(parts)) : nt_select(parts, -1, 1));
    nt_tensor *y;
    if (is_inverse && is_one_sided)
        y = nt_unsqueeze(nt_irfft(x, length, axis, 1 / (double)length), -1);
    else if (is_inverse) y = nt_view_as_real(nt_ifft(x, length, axis, 1 / (double)length));
    else
        y = nt_narrow(nt_view_as_real(nt_fft(x, length, axis, 1)), axis, 0,
                      is_one_sided ? length / 2 + 1 : length);
    return nt_cast(y, nt_dtype_of(signal));
}

static nt_tensor *fourier(nt_onnx_call *call) {
    const int axis = nt_onnx_axis(IN(0), IN(2) ? nt_item_integer(IN(2))
                                               : INT("axis", call->node->opset < 20 ? 1 : -2));
    const bool is_inverse = INT("inverse", 0), is_one_sided = INT("onesided", 0);
    const int64_t size = nt_size(IN(0), axis);
    return transform(IN(0),
                     IN(1)                        ? nt_item_integer(IN(1))
                     : is_inverse && is_one_sided ? 2 * (size - 1)
                                                  : size,
                     axis, is_inverse, is_one_sided);
}

static nt_tensor *short_time_fourier(nt_onnx_call *call) {
    nt_tensor *signal = nt_ndim(IN(0)) == 2 ? nt_unsqueeze(IN(0), -1) : IN(0);
    const int64_t length = IN(3)   ? nt_item_integer(IN(3))
                           : IN(2) ? nt_size(IN(2), 0)
                                   : nt_size(signal, 1);
    nt_tensor *frames = nt_unfold(signal, 1, length, nt_item_integer(IN(1)));
    if (IN(2)) frames = nt_mul(frames, IN(2));
    return transform(nt_transpose(frames, 2, 3), length, 2, false, INT("onesided", 1));
}

enum { HANN, HAMMING, BLACKMAN };

static nt_tensor *window(nt_onnx_call *call) {
    const double hamming = call->node->opset < 29 ? 25.0 / 46 : 0.54;
    const double weights[][3] = {[HANN] = {0.5, 0.5},
                                 [HAMMING] = {REAL("alpha", hamming), REAL("beta", 1 - hamming)},
                                 [BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *w = weights[call->node->op->variant];
    const nt_options options = {nt_onnx_dtype_in(call->node, "output_datatype", NT_FLOAT32),
                                call->device};
    return nt_cosine_window(nt_item_integer(IN(0)), INT("periodic", 1), w[0], w[1], w[2], options);
}

const nt_onnx_operator nt_onnx_signals[] = {
    OPERATOR(DFT, fourier, "t|hh", "axis inverse onesided", .grows = true),
    OPERATOR(STFT, short_time_fourier, "th|sh", "onesided", .grows = true),
    OPERATOR(HannWindow, window, "h", "periodic output_datatype", .variant = HANN, .grows = true),
    OPERATOR(HammingWindow, window, "h", "periodic output_datatype alpha beta", .variant = HAMMING,
             .grows = true),
    OPERATOR(BlackmanWindow, window, "h", "periodic output_datatype", .variant = BLACKMAN,
             .grows = true),
    {0}};

/* Bindings for pointwise formulas and complex numbers. */
#include "bindings.h"

/* One formula, since 1 - margin would round to 1 in 16 bits. */
static nt_tensor *clamped_logit(nt_tensor *x, double margin) {
    return nt_evaluate("log(clamp(x, low, high) / (1 - clamp(x, low, high)))", "x low high",
                       NT_LIST(x, nt_number(margin), nt_number(1 - margin)));
}

BINDING(FUNCTION | METHOD | IN_PLACE | ELEMENTWISE,
        "addcmul(Tensor input, Tensor tensor1, Tensor tensor2, *, Operand value=1) -> Tensor",
        "input + value * tensor1 * tensor2.",
        nt_addcmul(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3)))
BINDING(FUNCTION | METHOD | IN_PLACE | ELEMENTWISE,
        "addcdiv(Tensor input, Tensor tensor1, Tensor tensor2, *, Operand value=1) -> Tensor",
        "input + value * tensor1 / tensor2.",
        nt_addcdiv(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3)))
BINDING(
    FUNCTION | METHOD | IN_PLACE,
    "nan_to_num(Tensor input, Operand? nan=None, Operand? posinf=None, Operand? neginf=None) -> "
    "Tensor",
    "Replaces NaN, by default with 0, and infinities, by default with the dtype's limits.",
    nt_nan_to_num(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3)))
BINDING(FUNCTION | METHOD, "round(Tensor input, *, int decimals) -> Tensor",
        "Rounds to whole numbers or to that many decimals. Halves go to even.",
        nt_round_to(TENSOR(0), INT(1)))
BINDING(METHOD, "round_(Tensor input, *, int decimals) -> Tensor", "`round` in place.",
        nt_copy_(TENSOR(0), nt_round_to(TENSOR(0), INT(1)), false))
BINDING(FUNCTION | METHOD | IN_PLACE, "logit(Tensor input, float eps) -> Tensor",
        "log(input / (1 - input)), with `input` kept `eps` away from 0 and 1 if that is given.",
        clamped_logit(TENSOR(0), FLOAT(1)))

/* The spellings with the factor first, which older optimizers use. */
BINDING(FUNCTION | METHOD | IN_PLACE | ELEMENTWISE,
        "addcmul(Tensor input, Operand value, Tensor tensor1, Tensor tensor2) -> Tensor", "",
        nt_addcmul(TENSOR(0), TENSOR(2), TENSOR(3), TENSOR(1)))
BINDING(FUNCTION | METHOD | IN_PLACE | ELEMENTWISE,
        "addcdiv(Tensor input, Operand value, Tensor tensor1, Tensor tensor2) -> Tensor", "",
        nt_addcdiv(TENSOR(0), TENSOR(2), TENSOR(3), TENSOR(1)))

BINDING(FUNCTION | METHOD | IN_PLACE, "lgamma(Tensor input) -> Tensor", "log(abs(gamma(input))).",
        nt_lgamma(TENSOR(0)))
BINDING(FUNCTION | METHOD | IN_PLACE, "digamma(Tensor input) -> Tensor",
        "The derivative of lgamma().", nt_digamma(TENSOR(0)))

#define WINDOW_BINDING(name, ...)                                                      \
    BINDING(FUNCTION,                                                                  \
            name "_window(int window_length, bool periodic=True, *, " FACTORY_KEYWORDS \
                 ") -> Tensor",                                                        \
            "The " name " window of signal processing.",                               \
            FACTORY(2, nt_cosine_window(INT(0), BOOL(1), __VA_ARGS__, OPTIONS(2))))
WINDOW_BINDING("hann", 0.5, 0.5, 0)
BINDING(FUNCTION,
        "hamming_window(int window_length, bool periodic=True, float alpha=0.54, float beta=0.46, "
        "*, " FACTORY_KEYWORDS ") -> Tensor",
        "The hamming window of signal processing: alpha - beta * cos.",
        FACTORY(4, nt_cosine_window(INT(0), BOOL(1), FLOAT(2), FLOAT(3), 0, OPTIONS(4))))
WINDOW_BINDING("blackman", 0.42, 0.5, 0.08)

#define CLOSENESS \
    "Tensor input, Tensor other, float rtol=1e-5, float atol=1e-8, bool equal_nan=False"
BINDING(FUNCTION | METHOD, "isclose(" CLOSENESS ") -> Tensor",
        "Where abs(input - other) <= atol + rtol * abs(other).",
        nt_isclose(TENSOR(0), TENSOR(1), FLOAT(2), FLOAT(3), BOOL(4)))
BINDING(FUNCTION | METHOD, "allclose(" CLOSENESS ") -> bool", "Whether isclose() holds everywhere.",
        nt_allclose(TENSOR(0), TENSOR(1), FLOAT(2), FLOAT(3), BOOL(4)))
BINDING(FUNCTION | METHOD, "equal(Tensor input, Tensor other) -> bool",
        "Whether the shapes and all the values are equal.", nt_equal(TENSOR(0), TENSOR(1)))

#define UNARY_FORMULA_BINDING(name, as_floats, formula)                                   \
    BINDING(FUNCTION | METHOD | IN_PLACE | ELEMENTWISE, #name "(Tensor input) -> Tensor", \
            "For each value a of `input`: " formula, nt_##name(TENSOR(0)))
NT_UNARY_FORMULAS(UNARY_FORMULA_BINDING)

#define BINARY_FORMULA_BINDING(name, as_floats, formula)                               \
    BINDING(FUNCTION | METHOD | IN_PLACE | ELEMENTWISE,                                \
            #name "(Operand input, Operand other) -> Tensor",                          \
            "For each value a of `input` and b of `other`, which broadcast: " formula, \
            nt_##name(TENSOR(0), TENSOR(1)))
NT_BINARY_FORMULAS(BINARY_FORMULA_BINDING)
BINDING(FUNCTION | METHOD | IN_PLACE, "heaviside(Tensor input, *, Tensor values) -> Tensor", "",
        nt_heaviside(TENSOR(0), TENSOR(1)))

BINDING(FUNCTION | PROPERTY, "real(Tensor input) -> Tensor", "A view of the real parts.",
        nt_real(TENSOR(0)))
BINDING(FUNCTION | PROPERTY, "imag(Tensor input) -> Tensor", "A view of the imaginary parts.",
        nt_imag(TENSOR(0)))
ACTION(PROPERTY, "real(Tensor input, Operand value)", "",
       nt_copy_(nt_real(TENSOR(0)), TENSOR(1), false))
ACTION(PROPERTY, "imag(Tensor input, Operand value)", "",
       nt_copy_(nt_imag(TENSOR(0)), TENSOR(1), false))
BINDING(FUNCTION, "complex(Tensor real, Tensor imag) -> Tensor",
        "real + imag * 1j, from float32 or float64 parts.", nt_complex(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION, "polar(Tensor abs, Tensor angle) -> Tensor",
        "abs * exp(angle * 1j), from float32 or float64 parts.", nt_polar(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "conj(Tensor input) -> Tensor",
        "The complex conjugate, as a copy; a real tensor itself.", nt_conj(TENSOR(0)))
ALIAS(conj_physical, conj)
BINDING(FUNCTION | METHOD, "resolve_conj(Tensor input) -> Tensor",
        "The tensor itself, since conj() is never lazy.", TENSOR(0))
BINDING(FUNCTION | METHOD, "adjoint(Tensor input) -> Tensor", "conj().mT.",
        nt_transpose(nt_conj(TENSOR(0)), -2, -1))
BINDING(PROPERTY, "mH(Tensor input) -> Tensor", "conj().mT.",
        nt_transpose(nt_conj(TENSOR(0)), -2, -1))
BINDING(FUNCTION | METHOD, "angle(Tensor input) -> Tensor",
        "The angle from the real axis, in radians.", nt_angle(TENSOR(0)))

#define FOURIER_BINDING(name)                                                                 \
    BINDING(INTERNAL, "_" #name "(Tensor input, int length, int dim, float scale) -> Tensor", \
            "The " #name " along one dimension, times `scale`.",                              \
            nt_##name(TENSOR(0), INT(1), INT(2), FLOAT(3)))
FOURIER_BINDING(fft)
FOURIER_BINDING(ifft)
FOURIER_BINDING(rfft)
FOURIER_BINDING(irfft)

/* Bindings that make tensors. */
#include "bindings.h"

nt_tensor *finish_factory(nt_tensor *x, bool requires_grad, bool pin_memory) {
    if (!x) return NULL;
    if (pin_memory) x = nt_pin_memory(x);
    return requires_grad ? nt_requires_grad_(x, true) : x;
}

static nt_options options_like(const nt_tensor *x, nt_options options) {
    if (options.dtype == NT_DTYPE_DEFAULT) options.dtype = nt_dtype_of(x);
    if (options.device.type == NT_DEVICE_DEFAULT) options.device = nt_device_of(x);
    return options;
}

static nt_tensor *as_tensor(PyObject *data, nt_options options) {
    if (is_tensor(data)) return nt_to(tensor_of(data), options, NT_PRESERVE_FORMAT, false);
    if (is_gpu_array(data))
        return nt_to(tensor_over_gpu_array(data), options, NT_PRESERVE_FORMAT, false);
    if (!is_array(data) || !PySequence_Check(data)) return tensor_from_data(data, options);
    if (options.device.type == NT_DEVICE_DEFAULT) options.device = nt_default_device();
    nt_tensor *shared = tensor_over_array(data, true);
    return shared ? nt_to(shared, options, NT_PRESERVE_FORMAT, false) : NULL;
}

static nt_tensor *arange(nt_tensor *start, nt_tensor *end, nt_tensor *step, nt_options options) {
    if (!nt_dtype_is_float(nt_result_type(NT_LIST(start, end, step))))
        return nt_arange(nt_item_integer(start), nt_item_integer(end), nt_item_integer(step),
                         options);
    return nt_arange_float(nt_item(start), nt_item(end), nt_item(step), options);
}

static nt_tensor *logspace(const argument *arguments) {
    const nt_options wide = {NT_FLOAT64, DEVICE(5)};
    nt_tensor *powers = nt_pow(nt_number(FLOAT(3)),
                               nt_linspace(nt_item(TENSOR(0)), nt_item(TENSOR(1)), INT(2), wide));
    return nt_cast(powers, GIVEN(4) ? DTYPE(4) : nt_default_dtype());
}

BINDING(FUNCTION, "tensor(object data, *, " FACTORY_KEYWORDS ") -> Tensor",
        "A new tensor with a copy of a number, an array, a tensor or nested sequences of them.",
        FACTORY(1, tensor_from_data(OBJECT(0), OPTIONS(1))))
BINDING(FUNCTION, "as_tensor(object data, dtype? dtype=None, device? device=None) -> Tensor",
        "Like tensor(), but it shares the memory of a tensor or an array where it can.",
        as_tensor(OBJECT(0), OPTIONS(1)))
BINDING(FUNCTION, "scalar_tensor(float value, *, " FACTORY_KEYWORDS ") -> Tensor", "A 0-d tensor.",
        FACTORY(1, nt_full(NT_NO_INTS, nt_number(FLOAT(0)), OPTIONS(1))))

BINDING(FUNCTION, "empty(int... size, " LIKE_KEYWORDS ") -> Tensor", "A tensor of unset values.",
        FACTORY(1, nt_to(nt_empty(INTS(0), OPTIONS(1)), NT_DEFAULTS, FORMAT(6), false)))
BINDING(FUNCTION, "empty_strided(int[] size, int[] stride, *, " FACTORY_KEYWORDS ") -> Tensor",
        "A tensor of unset values with these strides.",
        FACTORY(2, nt_empty_strided(INTS(0), INTS(1), OPTIONS(2))))
BINDING(FUNCTION, "zeros(int... size, " FACTORY_KEYWORDS ") -> Tensor", "A tensor of zeros.",
        FACTORY(1, nt_zeros(INTS(0), OPTIONS(1))))
BINDING(FUNCTION, "ones(int... size, " FACTORY_KEYWORDS ") -> Tensor", "A tensor of ones.",
        FACTORY(1, nt_ones(INTS(0), OPTIONS(1))))
BINDING(FUNCTION, "full(int[] size, Operand fill_value, *, " FACTORY_KEYWORDS ") -> Tensor",
        "A tensor of one value, whose kind gives the default dtype.",
        FACTORY(2, nt_full(INTS(0), TENSOR(1), OPTIONS(2))))
BINDING(FUNCTION, "arange(Operand end, *, Operand step=1, " FACTORY_KEYWORDS ") -> Tensor",
        "start, start + step, ... short of `end`. They are int64 unless an argument is a float.",
        FACTORY(2, arange(nt_integer(0), TENSOR(0), TENSOR(1), OPTIONS(2))))
BINDING(FUNCTION,
        "arange(Operand start, Operand end, Operand step=1, *, " FACTORY_KEYWORDS ") -> Tensor", "",
        FACTORY(3, arange(TENSOR(0), TENSOR(1), TENSOR(2), OPTIONS(3))))
BINDING(FUNCTION,
        "linspace(Operand start, Operand end, int steps, *, " FACTORY_KEYWORDS ") -> Tensor",
        "`steps` evenly spaced values from `start` to `end`, both included.",
        FACTORY(3, nt_linspace(nt_item(TENSOR(0)), nt_item(TENSOR(1)), INT(2), OPTIONS(3))))
BINDING(FUNCTION,
        "logspace(Operand start, Operand end, int steps, float base=10.0, *, " FACTORY_KEYWORDS
        ") -> Tensor",
        "base ** linspace(start, end, steps).", FACTORY(4, logspace(arguments)))
BINDING(FUNCTION, "eye(int n, int? m=None, *, " FACTORY_KEYWORDS ") -> Tensor",
        "A matrix with ones on the diagonal and zeros elsewhere.",
        FACTORY(2, nt_eye(INT(0), GIVEN(1) ? INT(1) : INT(0), OPTIONS(2))))

BINDING(FUNCTION, "empty_like(Tensor input, *, " LIKE_KEYWORDS ") -> Tensor",
        "Unset values, with the shape, and by default the dtype and device, of `input`.",
        FACTORY(1, EMPTY_LIKE(1)))
BINDING(FUNCTION, "zeros_like(Tensor input, *, " LIKE_KEYWORDS ") -> Tensor",
        "Zeros, with the shape, and by default the dtype and device, of `input`.",
        FACTORY(1, nt_fill_(EMPTY_LIKE(1), 0)))
BINDING(FUNCTION, "ones_like(Tensor input, *, " LIKE_KEYWORDS ") -> Tensor",
        "Ones, with the shape, and by default the dtype and device, of `input`.",
        FACTORY(1, nt_fill_(EMPTY_LIKE(1), 1)))
BINDING(FUNCTION, "full_like(Tensor input, Operand fill_value, *, " LIKE_KEYWORDS ") -> Tensor",
        "One value, with the shape, and by default the dtype and device, of `input`.",
        FACTORY(2, nt_detach_(nt_fill_with_(EMPTY_LIKE(2), TENSOR(1)))))

#define NEW_OPTIONS(at) options_like(TENSOR(0), OPTIONS(at))

BINDING(METHOD, "new_empty(Tensor input, int... size, " FACTORY_KEYWORDS ") -> Tensor",
        "Like empty(), with this tensor's dtype and device by default.",
        FACTORY(2, nt_empty(INTS(1), NEW_OPTIONS(2))))
BINDING(METHOD,
        "new_empty_strided(Tensor input, int[] size, int[] stride, *, " FACTORY_KEYWORDS
        ") -> Tensor",
        "Like empty_strided(), with this tensor's dtype and device by default.",
        FACTORY(3, nt_empty_strided(INTS(1), INTS(2), NEW_OPTIONS(3))))
BINDING(METHOD, "new_zeros(Tensor input, int... size, " FACTORY_KEYWORDS ") -> Tensor",
        "Like zeros(), with this tensor's dtype and device by default.",
        FACTORY(2, nt_zeros(INTS(1), NEW_OPTIONS(2))))
BINDING(METHOD, "new_ones(Tensor input, int... size, " FACTORY_KEYWORDS ") -> Tensor",
        "Like ones(), with this tensor's dtype and device by default.",
        FACTORY(2, nt_ones(INTS(1), NEW_OPTIONS(2))))
BINDING(METHOD,
        "new_full(Tensor input, int[] size, Operand fill_value, *, " FACTORY_KEYWORDS ") -> Tensor",
        "Like full(), with this tensor's dtype and device by default.",
        FACTORY(3, nt_full(INTS(1), TENSOR(2), NEW_OPTIONS(3))))
BINDING(METHOD, "new_tensor(Tensor input, object data, *, " FACTORY_KEYWORDS ") -> Tensor",
        "Like tensor(), with this tensor's dtype and device by default.",
        FACTORY(2, tensor_from_data(OBJECT(1), NEW_OPTIONS(2))))

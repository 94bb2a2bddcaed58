/* The operators of TensorBase. They skip the argument parser, since small ops are host-bound. */
#include "extension.h"

typedef nt_tensor *unary_op(nt_tensor *a);
typedef nt_tensor *binary_op(nt_tensor *a, nt_tensor *b);

static nt_tensor *operand_or_array(PyObject *object) {
    if (Py_TYPE(object) == classes.tensor) return tensor_of(object);
    nt_tensor *operand = operand_of(object);
    if (operand || PyErr_Occurred() || !is_array(object)) return operand;
    return tensor_over_array(object, true);
}

/* The methods that `__torch_function__` is given for an operator, which are PyTorch's choice. */
typedef struct {
    const char *direct, *reflected;
} method_names;

static bool is_taken_over(PyObject *self, PyObject *other, PyObject *third) {
    return overrides_exist && is_overridden((PyObject *[]){self, other, third}, 3);
}

static PyObject *override_binary(method_names names, PyObject *left, PyObject *right) {
    if (is_tensor(left)) return call_method_override(names.direct, left, &right, 1);
    return call_method_override(names.reflected, right, &left, 1);
}

/* Numbers, arrays and whatever has `__torch_function__`. Others have operators of their own. */
static bool is_offered(PyObject *operand) {
    return PyNumber_Check(operand) || PyObject_HasAttrString(operand, "__torch_function__");
}

static PyObject *apply_binary(binary_op *op, method_names names, PyObject *left, PyObject *right) {
    if (is_taken_over(left, right, NULL) && is_offered(left) && is_offered(right))
        return override_binary(names, left, right);
    const nt_scope scope = begin_call();
    nt_tensor *a = operand_or_array(left), *b = a ? operand_or_array(right) : NULL;
    if (b) return finish_call(scope, from_tensor(op(a, b)));
    PyObject *result = finish_call(scope, PyErr_Occurred() ? NULL : Py_NewRef(Py_NotImplemented));
    /* An object that is no tensor may have `__torch_function__` too. */
    if (!result || !is_offered(a ? right : left) || !is_overridden(a ? &right : &left, 1))
        return result;
    Py_DECREF(result);
    return override_binary(names, left, right);
}

static PyObject *apply_unary(unary_op *op, const char *name, PyObject *self) {
    if (is_taken_over(self, NULL, NULL)) return call_method_override(name, self, NULL, 0);
    const nt_scope scope = begin_call();
    return finish_call(scope, from_tensor(op(tensor_of(self))));
}

#define BINARY_OPERATORS(X) /* slot, op, and its methods: direct, reflected and in place */ \
    X(add, add, "add", "add", "add_")                                                       \
    X(subtract, sub, "sub", "__rsub__", "sub_")                                             \
    X(multiply, mul, "mul", "mul", "mul_")                                                  \
    X(true_divide, div, "div", "__rtruediv__", "div_")                                      \
    X(floor_divide, floor_divide, "__floordiv__", "__rfloordiv__", "floor_divide_")         \
    X(remainder, remainder, "remainder", "__rmod__", "remainder_")                          \
    X(and, bitwise_and, "__and__", "bitwise_and", "__iand__")                               \
    X(or, bitwise_or, "__or__", "bitwise_or", "__ior__")                                    \
    X(xor, bitwise_xor, "__xor__", "bitwise_xor", "__ixor__")                               \
    X(lshift, bitwise_left_shift, "__lshift__", "__rlshift__", "__ilshift__")               \
    X(rshift, bitwise_right_shift, "__rshift__", "__rrshift__", "__irshift__")

#define DEFINE_WRITE(op)                                                     \
    static nt_tensor *write_##op(nt_tensor *a, nt_tensor *b) {               \
        return check_overlap(#op "_", a, b, true) ? nt_##op##_(a, b) : NULL; \
    }

#define DEFINE_OPERATOR(slot, op, direct, reflected, in_place)                        \
    DEFINE_WRITE(op)                                                                  \
    static PyObject *operator_##slot(PyObject *left, PyObject *right) {               \
        return apply_binary(nt_##op, (method_names){direct, reflected}, left, right); \
    }                                                                                 \
    static PyObject *in_place_##slot(PyObject *left, PyObject *right) {               \
        return apply_binary(write_##op, (method_names){in_place, NULL}, left, right); \
    }
BINARY_OPERATORS(DEFINE_OPERATOR)
DEFINE_WRITE(pow)

static PyObject *operator_matmul(PyObject *left, PyObject *right) {
    return apply_binary(nt_matmul, (method_names){"matmul", "__rmatmul__"}, left, right);
}

static PyObject *operator_power(PyObject *left, PyObject *right, PyObject *modulus) {
    if (modulus != Py_None) return Py_NewRef(Py_NotImplemented);
    return apply_binary(nt_pow, (method_names){"pow", "__rpow__"}, left, right);
}

static PyObject *in_place_power(PyObject *left, PyObject *right, PyObject *modulus) {
    if (modulus != Py_None) return Py_NewRef(Py_NotImplemented);
    return apply_binary(write_pow, (method_names){"pow_", NULL}, left, right);
}

static PyObject *operator_compare(PyObject *left, PyObject *right, int comparison) {
    static binary_op *const ops[] = {[Py_LT] = nt_lt, [Py_LE] = nt_le, [Py_EQ] = nt_eq,
                                     [Py_NE] = nt_ne, [Py_GT] = nt_gt, [Py_GE] = nt_ge};
    static const char *const names[] = {[Py_LT] = "lt", [Py_LE] = "le", [Py_EQ] = "__eq__",
                                        [Py_NE] = "ne", [Py_GT] = "gt", [Py_GE] = "ge"};
    return apply_binary(ops[comparison], (method_names){names[comparison], NULL}, left, right);
}

static PyObject *operator_negative(PyObject *self) { return apply_unary(nt_neg, "neg", self); }
static PyObject *operator_positive(PyObject *self) { return Py_NewRef(self); }
static PyObject *operator_absolute(PyObject *self) { return apply_unary(nt_abs, "abs", self); }

static PyObject *operator_invert(PyObject *self) {
    return apply_unary(nt_bitwise_not, "__invert__", self);
}

/* Calls the override of a slot that returns a C number, and converts its result. -1 on failure. */
static Py_ssize_t number_from_override(const char *name, PyObject *self) {
    PyObject *result = call_method_override(name, self, NULL, 0);
    const Py_ssize_t number = result ? PyLong_AsSsize_t(result) : -1;
    Py_XDECREF(result);
    return number;
}

static PyObject *convert_item(PyObject *self, unaryfunc convert) {
    const nt_scope scope = begin_call();
    PyObject *item = finish_call(scope, tensor_to_item(tensor_of(self)));
    PyObject *result = item ? convert(item) : NULL;
    Py_XDECREF(item);
    return result;
}

static PyObject *convert_single(PyObject *self, const char *name, unaryfunc convert) {
    if (is_taken_over(self, NULL, NULL)) return call_method_override(name, self, NULL, 0);
    if (nt_numel(tensor_of(self)) == 1) return convert_item(self, convert);
    return PyErr_Format(PyExc_ValueError,
                        "only one element tensors can be converted to Python scalars, but got %s",
                        nt_shape_text(tensor_of(self)).str);
}

static PyObject *operator_float(PyObject *self) {
    return convert_single(self, "__float__", PyNumber_Float);
}
static PyObject *operator_int(PyObject *self) {
    return convert_single(self, "__int__", PyNumber_Long);
}

static PyObject *operator_index(PyObject *self) {
    if (is_taken_over(self, NULL, NULL)) return call_method_override("__index__", self, NULL, 0);
    const nt_dtype dtype = nt_dtype_of(tensor_of(self));
    if (nt_numel(tensor_of(self)) == 1 && !nt_dtype_is_float(dtype) && !nt_dtype_is_complex(dtype))
        return convert_item(self, PyNumber_Long);
    return PyErr_Format(PyExc_TypeError,
                        "only integer tensors of a single element can be converted to an index");
}

static int operator_bool(PyObject *self) {
    if (is_taken_over(self, NULL, NULL)) return (int)number_from_override("__bool__", self);
    const int64_t count = nt_numel(tensor_of(self));
    if (count != 1) {
        PyErr_Format(PyExc_RuntimeError,
                     "Boolean value of Tensor with %s is ambiguous; use any() or all()",
                     count == 0 ? "no values" : "more than one value");
        return -1;
    }
    PyObject *item = convert_item(self, operator_positive);
    const int truth = item ? PyObject_IsTrue(item) : -1;
    Py_XDECREF(item);
    return truth;
}

static Py_ssize_t operator_length(PyObject *self) {
    if (is_taken_over(self, NULL, NULL)) return number_from_override("__len__", self);
    if (nt_ndim(tensor_of(self)) > 0) return (Py_ssize_t)nt_size(tensor_of(self), 0);
    PyErr_SetString(PyExc_TypeError, "len() of a 0-d tensor");
    return -1;
}

static PyObject *operator_get_item(PyObject *self, PyObject *key) {
    if (is_taken_over(self, key, NULL)) return call_method_override("__getitem__", self, &key, 1);
    return tensor_subscript(self, key);
}

static int operator_set_item(PyObject *self, PyObject *key, PyObject *value) {
    if (!value || !is_taken_over(self, key, value))
        return tensor_assign_subscript(self, key, value);
    PyObject *result = call_method_override("__setitem__", self, (PyObject *[]){key, value}, 2);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

#define OPERATOR_SLOTS(slot, ...) \
    {Py_nb_##slot, operator_##slot}, {Py_nb_inplace_##slot, in_place_##slot},

const PyType_Slot operator_slots[] = {
    {Py_nb_matrix_multiply, operator_matmul},
    {Py_nb_power, operator_power},
    {Py_nb_inplace_power, in_place_power},
    {Py_tp_richcompare, operator_compare},
    {Py_nb_negative, operator_negative},
    {Py_nb_positive, operator_positive},
    {Py_nb_absolute, operator_absolute},
    {Py_nb_invert, operator_invert},
    {Py_nb_float, operator_float},
    {Py_nb_int, operator_int},
    {Py_nb_index, operator_index},
    {Py_nb_bool, operator_bool},
    {Py_mp_length, operator_length},
    {Py_mp_subscript, operator_get_item},
    {Py_mp_ass_subscript, operator_set_item},
    BINARY_OPERATORS(OPERATOR_SLOTS){0},
};

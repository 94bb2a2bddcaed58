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

static PyObject *apply_binary(binary_op *op, PyObject *left, PyObject *right) {
    const nt_scope scope = begin_call();
    nt_tensor *a = operand_or_array(left), *b = a ? operand_or_array(right) : NULL;
    if (!b) return finish_call(scope, PyErr_Occurred() ? NULL : Py_NewRef(Py_NotImplemented));
    return finish_call(scope, from_tensor(op(a, b)));
}

static PyObject *apply_unary(unary_op *op, PyObject *self) {
    const nt_scope scope = begin_call();
    return finish_call(scope, from_tensor(op(tensor_of(self))));
}

#define BINARY_OPERATORS(X) /* slot, op */ \
    X(add, add)                            \
    X(subtract, sub)                       \
    X(multiply, mul)                       \
    X(true_divide, div)                    \
    X(floor_divide, floor_divide)          \
    X(remainder, remainder)                \
    X(and, bitwise_and)                    \
    X(or, bitwise_or)                      \
    X(xor, bitwise_xor)                    \
    X(lshift, bitwise_left_shift)          \
    X(rshift, bitwise_right_shift)

#define DEFINE_OPERATOR(slot, op)                                       \
    static PyObject *operator_##slot(PyObject *left, PyObject *right) { \
        return apply_binary(nt_##op, left, right);                      \
    }                                                                   \
    static PyObject *in_place_##slot(PyObject *left, PyObject *right) { \
        return apply_binary(nt_##op##_, left, right);                   \
    }
BINARY_OPERATORS(DEFINE_OPERATOR)

static PyObject *operator_matmul(PyObject *left, PyObject *right) {
    return apply_binary(nt_matmul, left, right);
}

static PyObject *operator_power(PyObject *left, PyObject *right, PyObject *modulus) {
    return modulus == Py_None ? apply_binary(nt_pow, left, right) : Py_NewRef(Py_NotImplemented);
}

static PyObject *in_place_power(PyObject *left, PyObject *right, PyObject *modulus) {
    return modulus == Py_None ? apply_binary(nt_pow_, left, right) : Py_NewRef(Py_NotImplemented);
}

static PyObject *operator_compare(PyObject *left, PyObject *right, int comparison) {
    static binary_op *const ops[] = {[Py_LT] = nt_lt, [Py_LE] = nt_le, [Py_EQ] = nt_eq,
                                     [Py_NE] = nt_ne, [Py_GT] = nt_gt, [Py_GE] = nt_ge};
    return apply_binary(ops[comparison], left, right);
}

static PyObject *operator_negative(PyObject *self) { return apply_unary(nt_neg, self); }
static PyObject *operator_positive(PyObject *self) { return Py_NewRef(self); }
static PyObject *operator_absolute(PyObject *self) { return apply_unary(nt_abs, self); }
static PyObject *operator_invert(PyObject *self) { return apply_unary(nt_bitwise_not, self); }

static PyObject *convert_item(PyObject *self, unaryfunc convert) {
    const nt_scope scope = begin_call();
    PyObject *item = finish_call(scope, tensor_to_item(tensor_of(self)));
    PyObject *result = item ? convert(item) : NULL;
    Py_XDECREF(item);
    return result;
}

static PyObject *convert_single(PyObject *self, unaryfunc convert) {
    if (nt_numel(tensor_of(self)) == 1) return convert_item(self, convert);
    return PyErr_Format(PyExc_ValueError,
                        "only one element tensors can be converted to Python scalars, but got %s",
                        nt_shape_text(tensor_of(self)).str);
}

static PyObject *operator_float(PyObject *self) { return convert_single(self, PyNumber_Float); }
static PyObject *operator_int(PyObject *self) { return convert_single(self, PyNumber_Long); }

static PyObject *operator_index(PyObject *self) {
    const nt_dtype dtype = nt_dtype_of(tensor_of(self));
    if (nt_numel(tensor_of(self)) == 1 && !nt_dtype_is_float(dtype) && dtype != NT_COMPLEX64)
        return convert_item(self, PyNumber_Long);
    return PyErr_Format(PyExc_TypeError,
                        "only integer tensors of a single element can be converted to an index");
}

static int operator_bool(PyObject *self) {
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
    if (nt_ndim(tensor_of(self)) > 0) return (Py_ssize_t)nt_size(tensor_of(self), 0);
    PyErr_SetString(PyExc_TypeError, "len() of a 0-d tensor");
    return -1;
}

#define OPERATOR_SLOTS(slot, op) \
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
    {Py_mp_subscript, tensor_subscript},
    {Py_mp_ass_subscript, tensor_assign_subscript},
    BINARY_OPERATORS(OPERATOR_SLOTS){0},
};

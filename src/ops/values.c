/* Checks on values: that a number fits the dtype it is stored in, and that a condition holds. */
#include <float.h>
#include <math.h>

#include "dispatch/attrs/assertion.h"
#include "ops/ops.h"

double nt_largest_finite(nt_dtype dtype) {
    switch (dtype) {
    case NT_BOOL: return 1;
    case NT_UINT8: return UINT8_MAX;
    case NT_INT8: return INT8_MAX;
    case NT_UINT16: return UINT16_MAX;
    case NT_INT16: return INT16_MAX;
    case NT_UINT32: return UINT32_MAX;
    case NT_INT32: return INT32_MAX;
    case NT_INT64: return 0x1p63;
    case NT_UINT64: return 0x1p64;
    case NT_FLOAT8_E4M3FN: return 448;
    case NT_FLOAT8_E5M2: return 57344;
    case NT_FLOAT16: return 0x1.ffcp15;
    case NT_BFLOAT16: return 0x1.fep127;
    case NT_COMPLEX128:
    case NT_FLOAT64: return DBL_MAX;
    default: return (double)FLT_MAX;
    }
}

static bool fits(double value, nt_dtype dtype) {
    const double largest = nt_largest_finite(dtype);
    if (nt_kind_of(dtype) != NT_KIND_INTEGER)
        return dtype == NT_BOOL || !isfinite(value) || fabs(value) <= largest;
    /* A small negative integer stands for its bits, as in a mask of -1. */
    const double lowest = nt_dtype_is_signed(dtype) ? -largest - 1
                          : value == trunc(value)   ? -largest
                                                    : 0;
    return value >= lowest && value <= largest;
}

bool nt_check_fits(const char *op, double value, nt_dtype dtype) {
    return fits(value, dtype) ||
           nt_fail(NT_ERROR_RUNTIME,
                   "%s: the value %.15g cannot be converted to type %s without overflow; pass one "
                   "within its range, or use a wider dtype",
                   op, value, nt_dtype_name(dtype));
}

bool nt_check_number(const char *op, nt_tensor *value, nt_dtype dtype) {
    if (nt_failed()) return false;
    if (!nt_is_complex(value)) return !value->is_number || nt_check_fits(op, nt_item(value), dtype);
    if (nt_dtype_is_complex(dtype) || dtype == NT_BOOL || !nt_is_host_scalar(value)) return true;
    const nt_scope scope = nt_scope_begin();
    if (nt_item(nt_imag(value)) != 0)
        nt_fail(NT_ERROR_RUNTIME,
                "%s: a value with an imaginary part cannot be converted to type %s; pass its real "
                "part, or use a complex dtype",
                op, nt_dtype_name(dtype));
    nt_scope_end(scope);
    return !nt_failed();
}

bool nt_check_element(const char *op, nt_tensor *value, nt_dtype dtype) {
    const bool rounds = nt_dtype_is_half(dtype) || nt_dtype_is_float8(dtype);
    return nt_check_number(op, value, rounds ? NT_FLOAT64 : dtype);
}

const nt_op nt_op_assertion = {.name = "assertion",
                               .inputs = "holds",
                               .outputs = "",
                               .has_effects = true,
                               .checks_values = true,
                               .batch = nt_batch_assertion,
                               NT_KERNELS(assertion)};

void nt_assert_all(nt_tensor *flags, const char *message) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *holds = nt_all(nt_cast(flags, NT_BOOL), NT_NO_INTS, false);
    nt_apply((nt_invocation){.op = &nt_op_assertion, .name = message, .in = NT_LIST(holds)});
    nt_scope_end(scope);
}

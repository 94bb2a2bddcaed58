/* The table of dtypes, and PyTorch's rules for combining them. */
#include "tensor/dtype.h"

#include <stdatomic.h>

#include "tensor/half.h"
#include "tensor/minifloat.h"

static const struct {
    const char *name;
    size_t bytes;
    nt_dtype_kind kind;
    bool is_signed;
} dtypes[NT_DTYPE_COUNT] = {
    [NT_DTYPE_DEFAULT] = {"no dtype", 0, NT_KIND_BOOL, false},
    [NT_BOOL] = {"bool", 1, NT_KIND_BOOL, false},
    [NT_UINT8] = {"uint8", 1, NT_KIND_INTEGER, false},
    [NT_INT8] = {"int8", 1, NT_KIND_INTEGER, true},
    [NT_INT16] = {"int16", 2, NT_KIND_INTEGER, true},
    [NT_INT32] = {"int32", 4, NT_KIND_INTEGER, true},
    [NT_INT64] = {"int64", 8, NT_KIND_INTEGER, true},
    [NT_FLOAT16] = {"float16", 2, NT_KIND_FLOAT, true},
    [NT_BFLOAT16] = {"bfloat16", 2, NT_KIND_FLOAT, true},
    [NT_FLOAT32] = {"float32", 4, NT_KIND_FLOAT, true},
    [NT_FLOAT64] = {"float64", 8, NT_KIND_FLOAT, true},
    [NT_COMPLEX64] = {"complex64", 8, NT_KIND_COMPLEX, true},
    [NT_UINT16] = {"uint16", 2, NT_KIND_INTEGER, false},
    [NT_UINT32] = {"uint32", 4, NT_KIND_INTEGER, false},
    [NT_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, NT_KIND_FLOAT, true},
    [NT_FLOAT8_E5M2] = {"float8_e5m2", 1, NT_KIND_FLOAT, true},
    [NT_COMPLEX128] = {"complex128", 16, NT_KIND_COMPLEX, true},
    [NT_UINT64] = {"uint64", 8, NT_KIND_INTEGER, false},
};

static nt_dtype known(nt_dtype dtype) {
    return (unsigned)dtype < NT_DTYPE_COUNT ? dtype : NT_DTYPE_DEFAULT;
}

const char *nt_dtype_name(nt_dtype dtype) { return dtypes[known(dtype)].name; }
size_t nt_dtype_size(nt_dtype dtype) { return dtypes[known(dtype)].bytes; }
nt_dtype_kind nt_kind_of(nt_dtype dtype) { return dtypes[known(dtype)].kind; }
bool nt_dtype_is_float(nt_dtype dtype) { return nt_kind_of(dtype) == NT_KIND_FLOAT; }
bool nt_dtype_is_complex(nt_dtype dtype) { return nt_kind_of(dtype) == NT_KIND_COMPLEX; }
bool nt_dtype_is_signed(nt_dtype dtype) { return dtypes[known(dtype)].is_signed; }

nt_dtype nt_real_dtype(nt_dtype dtype) {
    return dtype == NT_COMPLEX64 ? NT_FLOAT32 : dtype == NT_COMPLEX128 ? NT_FLOAT64 : dtype;
}

nt_dtype nt_complex_dtype(nt_dtype dtype) {
    if (nt_kind_of(dtype) < NT_KIND_FLOAT) dtype = nt_default_dtype();
    return nt_real_dtype(dtype) == NT_FLOAT64 ? NT_COMPLEX128 : NT_COMPLEX64;
}

bool nt_refuse_float8(const char *op, nt_dtype dtype) {
    return nt_fail(NT_ERROR_UNSUPPORTED,
                   "%s: got %s, which has no arithmetic; convert it to float32 or bfloat16 first",
                   op, nt_dtype_name(dtype));
}

bool nt_refuse_uint64(const char *op) {
    return nt_fail(NT_ERROR_UNSUPPORTED,
                   "%s: it is not implemented for uint64; convert it to int64 or float64 first",
                   op);
}

static _Atomic nt_dtype default_dtype = NT_FLOAT32;

nt_dtype nt_default_dtype(void) { return default_dtype; }

void nt_set_default_dtype(nt_dtype dtype) {
    if (nt_dtype_is_float(dtype) && !nt_dtype_is_float8(dtype)) default_dtype = dtype;
    else
        nt_fail(NT_ERROR_TYPE,
                "set_default_dtype: got %s; the default must be a float dtype of 16 bits or more",
                nt_dtype_name(dtype));
}

nt_dtype nt_promote_types(nt_dtype a, nt_dtype b) {
    a = known(a), b = known(b);
    if (a == b || b == NT_DTYPE_DEFAULT) return a;
    if (a == NT_DTYPE_DEFAULT) return b;
    if (nt_dtype_is_complex(a) || nt_dtype_is_complex(b))
        return nt_complex_dtype(nt_promote_types(nt_real_dtype(a), nt_real_dtype(b)));
    if (dtypes[a].kind != dtypes[b].kind) return dtypes[a].kind > dtypes[b].kind ? a : b;
    if (dtypes[a].is_signed != dtypes[b].is_signed) {
        const size_t unsigned_bytes = dtypes[dtypes[a].is_signed ? b : a].bytes;
        if (unsigned_bytes == 8) return NT_FLOAT64; /* no integer holds both, as in NumPy */
        const nt_dtype holds_it = unsigned_bytes == 1   ? NT_INT16
                                  : unsigned_bytes == 2 ? NT_INT32
                                                        : NT_INT64;
        return nt_promote_types(dtypes[a].is_signed ? a : b, holds_it);
    }
    if (dtypes[a].bytes == dtypes[b].bytes) return NT_FLOAT32; /* two layouts of one width */
    return dtypes[a].bytes > dtypes[b].bytes ? a : b;
}

void nt_promotion_add(nt_promotion *promotion, nt_dtype dtype, nt_operand_rank rank) {
    if (rank == NT_RANK_NUMBER && nt_dtype_is_float(dtype)) dtype = nt_default_dtype();
    if (rank == NT_RANK_NUMBER && nt_dtype_is_complex(dtype))
        dtype = nt_complex_dtype(nt_default_dtype());
    promotion->by_rank[rank] = nt_promote_types(promotion->by_rank[rank], dtype);
}

/* An operand of lower rank counts only if it is of a higher kind. A complex one then takes the
 * precision of a float of higher rank. */
nt_dtype nt_promotion_result(const nt_promotion *promotion) {
    nt_dtype result = NT_DTYPE_DEFAULT;
    for (int rank = 0; rank < NT_RANK_COUNT; rank++) {
        const nt_dtype dtype = promotion->by_rank[rank];
        if (dtype == NT_DTYPE_DEFAULT) continue;
        if (nt_kind_of(dtype) >= nt_kind_of(result)) result = dtype;
        else if (nt_dtype_is_complex(result) && nt_dtype_is_float(dtype))
            result = nt_complex_dtype(dtype);
    }
    return result;
}

double nt_load_double(const void *element, nt_dtype dtype) {
    switch (dtype) {
    case NT_FLOAT8_E4M3FN: return (double)nt_widen_float8_e4m3fn(*(const uint8_t *)element);
    case NT_FLOAT8_E5M2: return (double)nt_widen_float8_e5m2(*(const uint8_t *)element);
    case NT_FLOAT16: return (double)nt_widen_float16(*(const uint16_t *)element);
    case NT_BFLOAT16: return (double)nt_widen_bfloat16(*(const uint16_t *)element);
    case NT_FLOAT32: return (double)*(const float *)element;
    case NT_FLOAT64: return *(const double *)element;
    case NT_UINT64: return (double)*(const uint64_t *)element;
    default: return (double)nt_load_integer(element, dtype);
    }
}

int64_t nt_load_integer(const void *element, nt_dtype dtype) {
    if (nt_dtype_is_float(dtype)) {
        const double value = nt_load_double(element, dtype);
        return value >= -0x1p63 && value < 0x1p63 ? (int64_t)value : INT64_MIN;
    }
    switch (dtype) {
    case NT_BOOL: return *(const uint8_t *)element != 0;
    case NT_UINT8: return *(const uint8_t *)element;
    case NT_INT8: return *(const int8_t *)element;
    case NT_INT16: return *(const int16_t *)element;
    case NT_UINT16: return *(const uint16_t *)element;
    case NT_INT32: return *(const int32_t *)element;
    case NT_UINT32: return *(const uint32_t *)element;
    default: return *(const int64_t *)element;
    }
}

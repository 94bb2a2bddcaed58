/* The pointwise primitives as loops. */
#ifndef NT_CPU_FORMULAS_H
#define NT_CPU_FORMULAS_H

#include "cpu/variant.h"
#include "expr/expr.h"

/* out[i] = the formula of element i of each argument. All are contiguous runs of the variant's
 * type, even the arguments that the formula does not name. `out` may be one of them. */
typedef void nt_formula_loop(void *out, void *const arguments[NT_SLOT_COUNT], int64_t count);

/* NULL where the primitive does not compute in the variant's type. */
typedef struct {
    nt_formula_loop *loops[NT_PRIMITIVE_COUNT][NT_PRIMITIVE_FORMS];
} nt_formula_table;

NT_DECLARE_VARIANTS(const nt_formula_table, nt_cpu_formulas);

#endif

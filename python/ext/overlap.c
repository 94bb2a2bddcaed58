/* Refuses a write into memory that the same op reads, in the cases where PyTorch does. The core
 * would read a copy, but a program that does this has usually forgotten that it holds a view. */
#include "signature.h"

bool check_overlap(const char *op, const nt_tensor *target, const nt_tensor *operand,
                   bool may_coincide) {
    if (target == operand ? may_coincide : !nt_same_storage(target, operand)) return true;
    const nt_overlap overlap = nt_overlap_of(target, operand);
    if (overlap != NT_OVERLAPS && (overlap != NT_COINCIDES || may_coincide)) return true;
    return nt_fail(NT_ERROR_RUNTIME,
                   "%s: unsupported operation: an operand %s shares memory with the tensor %s that "
                   "is written to; clone the operand first",
                   op, nt_shape_text(operand).str, nt_shape_text(target).str);
}

ACTION(INTERNAL, "_check_apart(str op, Tensor target, Tensor operand)",
       "Raises if the two share memory, for an op that is written in Python.",
       check_overlap(TEXT(0), TENSOR(1), TENSOR(2), false))

bool check_operands(const python_binding *binding, const bound_call *bound,
                    const nt_tensor *target) {
    const signature *wanted = binding->parsed;
    for (int i = 0; i < wanted->count; i++) {
        const parameter_kind kind = wanted->parameters[i].kind;
        const argument *given = &bound->arguments[i];
        const bool may_coincide = i == 0 || binding->forms & ELEMENTWISE;
        if ((kind == TAKES_TENSOR || (kind == TAKES_OPERAND && may_coincide)) &&
            !check_overlap(wanted->name, target, given->tensor, may_coincide))
            return false;
    }
    return true;
}

static bool keeps_all(const nt_subscript *item) {
    if (item->kind != NT_INDEX_SLICE) return item->kind != NT_INDEX_INTEGER;
    return item->start == 0 && item->end == INT64_MAX && item->step == 1;
}

/* Tensor indices may reach any element, unless other items narrow x first. Without them the values
 * are copied to a view, and PyTorch looks only at values that need no broadcasting. */
bool check_assignment(nt_tensor *x, const nt_subscript *items, int count, const nt_tensor *values) {
    if (!nt_same_storage(x, values) || nt_numel(values) == 1) return true;
    bool has_tensors = false, reaches_all = true;
    for (int i = 0; i < count; i++) {
        has_tensors |= items[i].kind == NT_INDEX_TENSOR;
        reaches_all &= keeps_all(&items[i]);
    }
    if (has_tensors) return !reaches_all || check_overlap("index_put_", x, values, false);
    const nt_tensor *view = nt_index(x, items, count);
    return view && (!nt_same_shape(view, values) || check_overlap("copy_", view, values, true));
}

/* How the settings of rotary positions cross from Python. */
#ifndef NOVATORCH_EXT_BINDINGS_ROTARY_H
#define NOVATORCH_EXT_BINDINGS_ROTARY_H

#include "extension.h"

#include <string.h>

/* None, or a tuple of the first of nt_rotary's fields but `interleaved`. `pair_factors` is its
 * bytes. The result belongs to the current scope. */
static inline const nt_rotary *rotary_from(PyObject *numbers) {
    nt_rotary *r = numbers == Py_None ? NULL : nt_scope_alloc(1, sizeof *r);
    int truncates = true;
    PyObject *factors = NULL;
    if (!r) return NULL;
    if (!PyArg_ParseTuple(numbers, "d|dddddpdS:rotary", &r->base, &r->factor, &r->low_turns,
                          &r->high_turns, &r->original_length, &r->magnitude, &truncates,
                          &r->fraction, &factors))
        return fail_with_exception();
    r->yarn_truncates = truncates;
    if (factors && PyBytes_Size(factors) != sizeof r->pair_factors)
        return nt_fail(NT_ERROR_VALUE, "rope: LongRoPE takes at most %d pairs",
                       NT_MAX_ROTARY_PAIRS);
    if (factors) memcpy(r->pair_factors, PyBytes_AsString(factors), sizeof r->pair_factors);
    return r;
}

static inline PyObject *from_rotary(const nt_rotary *r) {
    return Py_BuildValue(
        "(ddddddidN)", r->base, r->factor, r->low_turns, r->high_turns, r->original_length,
        r->magnitude, r->yarn_truncates, r->fraction,
        PyBytes_FromStringAndSize((const char *)r->pair_factors, sizeof r->pair_factors));
}

#endif

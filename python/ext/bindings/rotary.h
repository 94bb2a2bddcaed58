/* How the settings of rotary positions cross from Python. */
#ifndef NOVATORCH_EXT_BINDINGS_ROTARY_H
#define NOVATORCH_EXT_BINDINGS_ROTARY_H

#include "extension.h"

/* None, or a tuple of the base and GPTConfig's `rope_scaling`. The result belongs to the current
 * scope. */
static inline const nt_rotary *rotary_from(PyObject *numbers) {
    nt_rotary *r = numbers == Py_None ? NULL : nt_scope_alloc(1, sizeof *r);
    int truncates = true;
    if (!r) return NULL;
    if (!PyArg_ParseTuple(numbers, "d|dddddp:rotary", &r->base, &r->factor, &r->low_turns,
                          &r->high_turns, &r->original_length, &r->yarn_scale, &truncates))
        return fail_with_exception();
    r->yarn_truncates = truncates;
    return r;
}

#endif

/* Binds the positional and keyword arguments of a call to the parameters of one signature. */
#include "signature.h"

#include <string.h>

static const char *const numpy_names[][2] = {
    {"axis", "dim"}, {"keepdims", "keepdim"}, {"x", "input"},
    {"a", "input"},  {"x1", "input"},         {"x2", "other"},
};

static bool is_named(PyObject *name, const char *text) {
    return PyUnicode_CompareWithASCIIString(name, text) == 0;
}

static int find_parameter(const signature *wanted, PyObject *keyword) {
    for (int i = 0; i < wanted->count; i++)
        if (wanted->parameters[i].name == keyword) return i;
    /* A keyword that was built at run time is not interned. */
    for (int i = 0; i < wanted->count; i++)
        if (PyUnicode_Compare(wanted->parameters[i].name, keyword) == 0) return i;
    for (int alias = 0; alias < COUNT_OF(numpy_names); alias++) {
        if (!is_named(keyword, numpy_names[alias][0])) continue;
        for (int i = 0; i < wanted->count; i++)
            if (is_named(wanted->parameters[i].name, numpy_names[alias][1])) return i;
    }
    return -1;
}

static match complain(bound_call *bound, const char *complaint, PyObject *culprit) {
    bound->complaint = complaint;
    bound->culprit = culprit;
    return MISMATCHED;
}

static match place_keywords(const signature *wanted, const python_call *call, PyObject **values,
                            bound_call *bound) {
    const Py_ssize_t count = PyTuple_Size(call->keywords);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *keyword = PyTuple_GetItem(call->keywords, i);
        PyObject *value = call->values[call->count + i];
        const int at = find_parameter(wanted, keyword);
        if (at >= 0 && !values[at]) values[at] = value;
        else if (at >= 0) return complain(bound, "got multiple values for argument '%U'", keyword);
        else if (!call->self && wanted->returns_tensors && is_named(keyword, "out"))
            bound->out = value == Py_None ? NULL : value;
        else return complain(bound, "got an unexpected keyword argument '%U'", keyword);
    }
    return MATCHED;
}

match bind_arguments(const signature *wanted, const python_call *call, bound_call *bound) {
    PyObject *values[MAX_PARAMETERS];
    bound->out = bound->wrong_value = NULL;
    int placed = 0;
    if (call->self) values[placed++] = call->self;
    Py_ssize_t used = 0;
    while (used < call->count && placed < wanted->positional_count)
        values[placed++] = call->values[used++];
    const int spread_at = used < call->count ? placed - 1 : -1;
    if (used < call->count && (placed == 0 || !wanted->parameters[spread_at].spread))
        return complain(bound, "got too many positional arguments", NULL);
    for (int i = placed; i < wanted->count; i++) values[i] = NULL;
    if (call->keywords && place_keywords(wanted, call, values, bound) != MATCHED) return MISMATCHED;

    for (int i = 0; i < wanted->count; i++) {
        const parameter *next = &wanted->parameters[i];
        PyObject *value = values[i] ? values[i] : next->default_value;
        if (!value) return complain(bound, "is missing the argument '%U'", next->name);
        const match outcome = i == spread_at
                                  ? convert_spread(next, call->values + used - 1,
                                                   call->count - used + 1, &bound->arguments[i])
                                  : convert_value(next, value, &bound->arguments[i]);
        if (outcome == MATCHED) continue;
        bound->wrong_parameter = next;
        bound->wrong_value = strpbrk(next->type, "[.") ? bound->arguments[i].object : value;
        return outcome;
    }
    return MATCHED;
}

/* Collects the bindings as the extension loads, and makes Python callables of them. */
#include "signature.h"

#include <stdio.h>
#include <string.h>

static python_binding *all_bindings;

static bool comes_before(const python_binding *a, const python_binding *b) {
    const int by_file = a->file == b->file ? 0 : strcmp(a->file, b->file);
    return by_file != 0 ? by_file < 0 : a->order < b->order;
}

/* Sorted, since nothing promises the order in which the bindings arrive. It is usually ascending.
 */
void register_binding(python_binding *binding, int forms, const char *text,
                      PyObject *(*run)(const argument *), fast_function *entry,
                      fast_function *in_place_entry, const char *file, int order) {
    *binding = (python_binding){.forms = forms,
                                .text = text,
                                .run = run,
                                .entry = entry,
                                .in_place_entry = in_place_entry,
                                .file = file,
                                .order = order};
    static python_binding *latest;
    python_binding **link = latest && comes_before(latest, binding) ? &latest->next : &all_bindings;
    while (*link && comes_before(*link, binding)) link = &(*link)->next;
    binding->next = *link;
    *link = latest = binding;
}

/* What CPython needs to stay alive for the callables of one name. */
typedef struct {
    char name[MAX_NAME_BYTES], in_place_name[MAX_NAME_BYTES + 1];
    PyMethodDef call, in_place_call;
    PyGetSetDef property;
    int forms; /* of all the overloads */
    python_binding *first, *last;
} definition;

static PyObject *get_property(PyObject *self, void *binding) {
    PyObject *value = call_binding(binding, PROPERTY, self, NULL, 0, NULL);
    if (value && Py_TYPE(value) == classes.tensor) ((tensor_object *)value)->is_fetched = true;
    return value;
}

static int set_property(PyObject *self, PyObject *value, void *binding) {
    PyObject *const values[] = {value ? value : Py_None};
    PyObject *result = call_binding(binding, PROPERTY, self, values, 1, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Takes the reference to `value`, which may be NULL after a failure. */
static bool set_new(void *owner, const char *name, PyObject *value) {
    const bool done = value && PyObject_SetAttrString(owner, name, value) == 0;
    Py_XDECREF(value);
    return done;
}

static PyMethodDef method_definition(const char *name, fast_function *entry, const char *text) {
    return (PyMethodDef){name, (PyCFunction)(void (*)(void))entry, METH_FASTCALL | METH_KEYWORDS,
                         text};
}

static bool install_definition(definition *defined) {
    python_binding *first = defined->first;
    PyTypeObject *base = classes.tensor_base;
    defined->call = method_definition(defined->name, first->entry, first->text);
    bool done = true;
    if (defined->forms & (FUNCTION | INTERNAL))
        done = set_new(classes.module, defined->name,
                       PyCFunction_NewEx(&defined->call, classes.module, classes.module_name));
    if (done && defined->forms & METHOD)
        done = set_new(base, defined->name, PyDescr_NewMethod(base, &defined->call));
    if (done && defined->forms & PROPERTY) {
        int property_bindings = 0;
        for (python_binding *binding = first; binding; binding = binding->next_overload)
            property_bindings += (binding->forms & PROPERTY) != 0;
        defined->property =
            (PyGetSetDef){defined->name, get_property, property_bindings > 1 ? set_property : NULL,
                          first->text, first};
        done = set_new(base, defined->name, PyDescr_NewGetSet(base, &defined->property));
    }
    if (done && defined->forms & IN_PLACE) {
        while (!first->in_place_entry) first = first->next_overload;
        snprintf(defined->in_place_name, sizeof defined->in_place_name, "%s_", defined->name);
        defined->in_place_call =
            method_definition(defined->in_place_name, first->in_place_entry, first->text);
        done =
            set_new(base, defined->in_place_name, PyDescr_NewMethod(base, &defined->in_place_call));
    }
    return done;
}

static definition *find_definition(PyObject *by_name, const char *name) {
    PyObject *address = PyDict_GetItemString(by_name, name);
    return address ? PyLong_AsVoidPtr(address) : NULL;
}

/* `fresh` is an unused definition, for a name that is new. */
static bool add_overload(PyObject *by_name, definition *fresh, python_binding *binding) {
    snprintf(fresh->name, sizeof fresh->name, "%.*s", (int)strcspn(binding->text, "("),
             binding->text);
    definition *defined = find_definition(by_name, fresh->name);
    if (defined) {
        defined->last = defined->last->next_overload = binding;
        defined->forms |= binding->forms;
        return true;
    }
    fresh->first = fresh->last = binding;
    fresh->forms = binding->forms;
    PyObject *address = PyLong_FromVoidPtr(fresh);
    const bool done = address && PyDict_SetItemString(by_name, fresh->name, address) == 0;
    Py_XDECREF(address);
    return done;
}

/* `fresh` has room for the alias and for its in-place form. */
static bool add_alias(PyObject *by_name, definition *fresh, const python_binding *binding) {
    const int length = (int)strcspn(binding->text, "=");
    const char *const suffixes[] = {"", "_"};
    for (int i = 0; i < COUNT_OF(suffixes); i++) {
        char target[MAX_NAME_BYTES];
        snprintf(target, sizeof target, "%s%s", binding->text + length + 1, suffixes[i]);
        const definition *original = find_definition(by_name, target);
        if (!original) continue;
        fresh[i] = *original;
        snprintf(fresh[i].name, sizeof fresh[i].name, "%.*s%s", length, binding->text, suffixes[i]);
    }
    if (!fresh->first)
        PyErr_Format(PyExc_SystemError, "the alias %s has no binding", binding->text);
    return fresh->first != NULL;
}

static bool export_name(PyObject *exported, const definition *defined) {
    if (!(defined->forms & FUNCTION)) return true;
    PyObject *name = PyUnicode_FromString(defined->name);
    const bool done = name && PyList_Append(exported, name) == 0;
    Py_XDECREF(name);
    return done;
}

bool install_bindings(void) {
    size_t capacity = 0;
    for (python_binding *binding = all_bindings; binding; binding = binding->next)
        capacity += binding->forms ? 1 : 2;
    static definition *definitions;
    definitions = PyMem_Calloc(capacity, sizeof *definitions);
    PyObject *by_name = PyDict_New(), *exported = PyList_New(0);
    bool done = definitions && by_name && exported;
    definition *fresh = definitions;
    for (python_binding *binding = all_bindings; binding && done; binding = binding->next)
        if (binding->forms) done = add_overload(by_name, fresh++, binding);
    for (python_binding *binding = all_bindings; binding && done; binding = binding->next) {
        if (binding->forms) continue;
        done = add_alias(by_name, fresh, binding);
        fresh += 2;
    }
    for (size_t i = 0; i < capacity && done; i++)
        if (definitions[i].first)
            done = install_definition(&definitions[i]) && export_name(exported, &definitions[i]);
    done = done && PyObject_SetAttrString(classes.module, "__all__", exported) == 0;
    Py_XDECREF(by_name);
    Py_XDECREF(exported);
    return done;
}

static PyObject *list_bindings(void) {
    PyObject *list = PyList_New(0);
    for (python_binding *binding = all_bindings; binding && list; binding = binding->next) {
        const bool valid = !binding->forms || signature_of(binding);
        PyObject *item = valid ? Py_BuildValue("is", binding->forms, binding->text) : NULL;
        if (!item || PyList_Append(list, item) != 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

BINDING(INTERNAL, "_bindings() -> list[tuple[int, str]]",
        "The forms and the text of every binding, checked. An alias has no forms.", list_bindings())

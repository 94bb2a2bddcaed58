/* Reads the text of a signature. bindings.h describes the language. */
#include "signature.h"

#include <ctype.h>
#include <string.h>

static const struct {
    const char *type;
    parameter_kind kind;
} known_types[] = {
    {"Tensor", TAKES_TENSOR},
    {"Operand", TAKES_OPERAND},
    {"Tensor[]", TAKES_TENSORS},
    {"Tensor...", TAKES_TENSORS},
    {"Operand[]", TAKES_OPERANDS},
    {"Tensor?[]", TAKES_OPTIONAL_TENSORS},
    {"int", TAKES_INT},
    {"float", TAKES_FLOAT},
    {"bool", TAKES_BOOL},
    {"int[]", TAKES_INTS},
    {"int...", TAKES_INTS},
    {"str", TAKES_TEXT},
    {"object", TAKES_OBJECT},
    {"dtype", TAKES_DTYPE},
    {"device", TAKES_DEVICE},
    {"layout", TAKES_LAYOUT},
    {"memory_format", TAKES_FORMAT},
};

/* Copies the text before the first of `stops` and moves past it. False if it is empty or long. */
static bool take_word(const char **cursor, const char *stops, char *word, size_t capacity) {
    const size_t length = strcspn(*cursor, stops);
    if (length == 0 || length >= capacity) return false;
    memcpy(word, *cursor, length);
    word[length] = '\0';
    *cursor += length;
    return true;
}

static bool parse_type(const char **cursor, parameter *result) {
    if (!take_word(cursor, " ", result->type, sizeof result->type)) return false;
    char *last = result->type + strlen(result->type) - 1;
    result->optional = *last == '?';
    if (result->optional) *last = '\0';
    result->spread = strstr(result->type, "...") != NULL;
    for (int i = 0; i < COUNT_OF(known_types); i++) {
        if (strcmp(result->type, known_types[i].type) != 0) continue;
        result->kind = known_types[i].kind;
        return true;
    }
    result->kind = TAKES_HANDLE;
    return isupper((unsigned char)result->type[0]) && !strchr(result->type, '[') && !result->spread;
}

static PyObject *parse_literal(const char *text) {
    if (strcmp(text, "None") == 0) return Py_NewRef(Py_None);
    if (strcmp(text, "True") == 0) return Py_NewRef(Py_True);
    if (strcmp(text, "False") == 0) return Py_NewRef(Py_False);
    if (text[0] == '\'') return PyUnicode_FromStringAndSize(text + 1, (Py_ssize_t)strlen(text) - 2);
    if (text[strspn(text, "-0123456789")] == '\0') return PyLong_FromString(text, NULL, 10);
    const double value = PyOS_string_to_double(text, NULL, NULL);
    return PyErr_Occurred() ? NULL : PyFloat_FromDouble(value);
}

static bool parse_parameter(const char **cursor, parameter *result) {
    char word[MAX_NAME_BYTES];
    if (!parse_type(cursor, result) || **cursor != ' ') return false;
    ++*cursor;
    if (!take_word(cursor, "=,)", word, sizeof word)) return false;
    result->name = PyUnicode_InternFromString(word);
    if (!result->name || **cursor != '=') return result->name != NULL;
    ++*cursor;
    if (!take_word(cursor, ",)", word, sizeof word)) return false;
    result->default_value = parse_literal(word);
    return result->default_value != NULL;
}

static bool parse_signature(const char *cursor, signature *result) {
    if (!take_word(&cursor, "(", result->name, sizeof result->name) || !*cursor++) return false;
    result->is_in_place = cursor[-2] == '_';
    bool keywords_only = false;
    while (*cursor != ')') {
        if (*cursor == '*') {
            keywords_only = true;
            cursor++;
        } else {
            parameter *next = &result->parameters[result->count];
            if (result->count == MAX_PARAMETERS || !parse_parameter(&cursor, next)) return false;
            result->count++;
            if (!keywords_only) result->positional_count++;
            keywords_only |= next->spread;
        }
        cursor += strspn(cursor, ", ");
    }
    char annotation[4 * MAX_NAME_BYTES];
    if (!take_word(&cursor, "\n", annotation, sizeof annotation)) return false;
    result->returns_tensors = strstr(annotation, "Tensor") || strstr(annotation, "Ranked");
    return true;
}

const signature *signature_of(python_binding *binding) {
    if (binding->parsed) return binding->parsed;
    signature *parsed = PyMem_Calloc(1, sizeof *parsed + MAX_PARAMETERS * sizeof(parameter));
    if (!parsed) return (void *)PyErr_NoMemory();
    if (!parse_signature(binding->text, parsed)) {
        PyMem_Free(parsed);
        return (void *)PyErr_Format(PyExc_SystemError, "%s has a malformed binding: %s",
                                    binding->file, binding->text);
    }
    const bool is_private = binding->forms == INTERNAL && parsed->name[0] == '_';
    const bool takes_tensors =
        parsed->count && parsed->parameters[0].kind <= TAKES_OPTIONAL_TENSORS;
    /* Overrides make their results with as_subclass. */
    parsed->is_overridable = (takes_tensors || parsed->returns_tensors) && !is_private &&
                             strcmp(parsed->name, "as_subclass") != 0;
    return binding->parsed = parsed;
}

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/object.h"

static bool make_room(nt_text *text, size_t more) {
    return nt_reserve(&text->str, &text->capacity, text->length + more + 1, 1);
}

void nt_text_add(nt_text *text, const char *bytes, size_t length) {
    if (!make_room(text, length)) return;
    if (length) memcpy(text->str + text->length, bytes, length);
    text->length += length;
    text->str[text->length] = '\0';
}

void nt_text_printf(nt_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !make_room(text, (size_t)length)) return;
    va_start(arguments, format);
    vsnprintf(text->str + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

void nt_text_free(nt_text *text) {
    free(text->str);
    *text = (nt_text){0};
}

const char *nt_text_into_scope(nt_text *text) {
    char *copy = nt_failed() ? NULL : nt_scope_alloc(text->length + 1, 1);
    if (copy && text->str) memcpy(copy, text->str, text->length);
    nt_text_free(text);
    return copy;
}

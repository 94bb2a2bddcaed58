/* A growing string. Start from {0}. After a failed allocation the thread has the error. */
#ifndef NT_BASE_TEXT_H
#define NT_BASE_TEXT_H

#include "novatorch/core.h"

typedef struct {
    char *str; /* NUL-terminated; NULL while nothing was added */
    size_t length, capacity;
} nt_text;

void nt_text_add(nt_text *text, const char *bytes, size_t length);
void nt_text_printf(nt_text *text, const char *format, ...) NT_PRINTF(2);
void nt_text_free(nt_text *text);
/* Frees the text, and returns a copy that belongs to the current scope. NULL after an error. */
const char *nt_text_into_scope(nt_text *text);

#endif

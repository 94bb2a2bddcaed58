/* The thread's sticky error. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/object.h"

static _Thread_local nt_error_kind error_kind;
static _Thread_local char error_message[NT_MESSAGE_BYTES];

bool nt_failed(void) { return error_kind != NT_OK; }
nt_error_kind nt_error(void) { return error_kind; }
const char *nt_error_message(void) { return error_kind == NT_OK ? "" : error_message; }
void nt_error_clear(void) { error_kind = NT_OK; }

void *nt_fail(nt_error_kind kind, const char *format, ...) {
    if (error_kind != NT_OK) return NULL;
    char message[NT_MESSAGE_BYTES]; /* an argument may be the message of a cleared error */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(error_message, message, strlen(message) + 1);
    error_kind = kind == NT_OK ? NT_ERROR_RUNTIME : kind;
    return NULL;
}

void nt_error_set_aside(nt_saved_error *saved) {
    saved->kind = error_kind;
    if (error_kind != NT_OK) memcpy(saved->message, error_message, sizeof error_message);
    error_kind = NT_OK;
}

void nt_error_put_back(const nt_saved_error *saved) {
    error_kind = saved->kind;
    if (error_kind != NT_OK) memcpy(error_message, saved->message, sizeof error_message);
}

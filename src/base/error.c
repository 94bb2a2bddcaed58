/* The thread's sticky error. */
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/object.h"

static _Thread_local nt_error_kind error_kind;
static _Thread_local char error_message[NT_MESSAGE_BYTES];

/* An op asks some twenty times, and in a shared library thread-local storage costs a call. */
static atomic_int threads_in_error;

static void set_kind(nt_error_kind kind) {
    if ((kind == NT_OK) != (error_kind == NT_OK)) threads_in_error += kind == NT_OK ? -1 : 1;
    error_kind = kind;
}

bool nt_failed(void) {
    return atomic_load_explicit(&threads_in_error, memory_order_relaxed) && error_kind != NT_OK;
}

nt_error_kind nt_error(void) { return error_kind; }
const char *nt_error_message(void) { return error_kind == NT_OK ? "" : error_message; }
void nt_error_clear(void) { set_kind(NT_OK); }

void *nt_fail(nt_error_kind kind, const char *format, ...) {
    if (error_kind != NT_OK) return NULL;
    char message[NT_MESSAGE_BYTES]; /* an argument may be the message of a cleared error */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(error_message, message, strlen(message) + 1);
    set_kind(kind == NT_OK ? NT_ERROR_RUNTIME : kind);
    return NULL;
}

void nt_error_set_aside(nt_saved_error *saved) {
    saved->kind = error_kind;
    if (error_kind != NT_OK) memcpy(saved->message, error_message, sizeof error_message);
    set_kind(NT_OK);
}

void nt_error_put_back(const nt_saved_error *saved) {
    set_kind(saved->kind);
    if (error_kind != NT_OK) memcpy(error_message, saved->message, sizeof error_message);
}

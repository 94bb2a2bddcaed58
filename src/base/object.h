/* Reference-counted objects, checked host memory, errors set aside, and long waits. */
#ifndef NT_BASE_OBJECT_H
#define NT_BASE_OBJECT_H

#include <stdatomic.h>

#include "novatorch/core.h"

/* The first member of everything that nt_retain takes. */
typedef struct {
    atomic_long references;
    void (*destroy)(void *object); /* releases what it holds, and frees it */
} nt_object;

/* A zeroed object with one reference, the caller's. Return it to users through nt_scope_adopt. */
void *nt_object_new(size_t bytes, void (*destroy)(void *object));
/* Gives the caller's reference to the current scope. On failure releases it and returns NULL. */
void *nt_scope_adopt(void *object);

/* calloc and realloc that set NT_ERROR_MEMORY. Release with free. */
void *nt_allocate(size_t count, size_t item_bytes);
void *nt_reallocate(void *memory, size_t count, size_t item_bytes);
char *nt_copy_string(const char *text);
/* Makes room for `needed` items in the malloc'd array at `*items_address`, doubling it. */
bool nt_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_bytes);

#define NT_MESSAGE_BYTES 2048

typedef struct {
    nt_error_kind kind;
    char message[NT_MESSAGE_BYTES];
} nt_saved_error;

/* For clean-up that must run after an error: the first moves the thread's error aside, and the
 * second puts it back, dropping any error made in between. */
void nt_error_set_aside(nt_saved_error *saved);
void nt_error_put_back(const nt_saved_error *saved);

/* Bracket a wait, a compile or a long loop with these, so that the host's other threads run. They
 * nest. Hold no lock across nt_blocking_end, and release no object between the two. */
void nt_blocking_begin(void);
void nt_blocking_end(void);
/* Polled by long waits, between the two. True, with the error set, if the user interrupted. */
bool nt_interrupted(void);
/* The same for the middle of an op, where no handler of the user's may run. */
bool nt_cancelled(void);

#endif

/* Errors, ownership and the hooks of a host language. Every other header builds on these rules.
 *
 * Errors: nothing aborts. The first error sticks to its thread, and later calls do nothing and
 * return NULL, zero or false (releases, scope ends and mode restores aside). Check once, then
 * clear.
 *
 * Ownership: a handle that a function returns belongs to the innermost open scope of the thread,
 * unless its contract says "borrowed". nt_retain keeps it for longer. */
#ifndef NOVATORCH_CORE_H
#define NOVATORCH_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#include <initializer_list>
#define NT_LINKAGE extern "C"
#else
#define NT_LINKAGE
#endif

#if defined(_WIN32) && defined(NT_BUILDING_LIBRARY)
#define NT_API NT_LINKAGE __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define NT_API NT_LINKAGE __attribute__((visibility("default")))
#else
#define NT_API NT_LINKAGE
#endif

#if defined(__MINGW32__) && !defined(__clang__)
#define NT_PRINTF(format_at) __attribute__((format(gnu_printf, format_at, format_at + 1)))
#elif defined(__GNUC__)
#define NT_PRINTF(format_at) __attribute__((format(printf, format_at, format_at + 1)))
#else
#define NT_PRINTF(format_at)
#endif

#define NT_VERSION "0.2.0"

/* The comments name the class that Python raises. */
typedef enum {
    NT_OK,
    NT_ERROR_SHAPE,       /* RuntimeError: sizes that do not fit together */
    NT_ERROR_DTYPE,       /* RuntimeError: a dtype that the op does not take */
    NT_ERROR_RUNTIME,     /* RuntimeError: any other misuse */
    NT_ERROR_VALUE,       /* ValueError */
    NT_ERROR_TYPE,        /* TypeError */
    NT_ERROR_INDEX,       /* IndexError: an index or a dimension out of range */
    NT_ERROR_UNSUPPORTED, /* NotImplementedError */
    NT_ERROR_MEMORY,      /* OutOfMemoryError */
    NT_ERROR_DEVICE,      /* RuntimeError: the GPU, its driver or a library of it */
    NT_ERROR_COMPILE,     /* NvrtcError */
    NT_ERROR_IO,          /* OSError */
    NT_ERROR_FORMAT,      /* ValueError: a file that is damaged or of another kind */
    NT_ERROR_CALLBACK     /* whatever a callback of the host raised */
} nt_error_kind;

NT_API bool nt_failed(void);
NT_API nt_error_kind nt_error(void);
/* Empty if there is no error. Valid until this thread's next error. */
NT_API const char *nt_error_message(void);
NT_API void nt_error_clear(void);
/* Sets the thread's error unless it has one. Returns NULL, for `return nt_fail(...)`. */
NT_API void *nt_fail(nt_error_kind kind, const char *format, ...) NT_PRINTF(2);
/* Reports a likely mistake, through the host language if there is one, and otherwise on stderr. */
NT_API void nt_warn(const char *message);

/* These take any handle, or NULL. nt_retain returns its argument. */
NT_API void *nt_retain(void *object);
NT_API void nt_release(void *object);
NT_API bool nt_has_one_reference(const void *object);

typedef struct {
    size_t mark;
} nt_scope;

/* Scopes nest. What is made outside any scope lives until the process ends. */
NT_API nt_scope nt_scope_begin(void);
NT_API void nt_scope_end(nt_scope scope);
/* Ends the scope and hands `object` to the enclosing one. Returns it, or NULL after an error. */
NT_API void *nt_scope_end_keeping(nt_scope scope, void *object);
/* Gives the current scope a reference of its own to `object`, and returns it. */
NT_API void *nt_scope_hold(void *object);
/* Zeroed memory that lives until the current scope ends. */
NT_API void *nt_scope_alloc(size_t count, size_t item_bytes);

/* A borrowed list of integers: a shape, strides or dimensions. */
typedef struct {
    const int64_t *items;
    int count;
} nt_ints;

#ifdef __cplusplus
/* C++ has no array literal that outlives its statement, so the items go into the current scope. */
template <typename List, typename Item> List nt_list_in_scope(std::initializer_list<Item> items) {
    Item *copy = static_cast<Item *>(nt_scope_alloc(items.size() + 1, sizeof(Item)));
    int count = 0;
    for (Item item : items)
        if (copy) copy[count++] = item;
    return List{copy, count};
}
#define NT_LIST_OF(List, Item, ...) (nt_list_in_scope<List, Item>({__VA_ARGS__}))
#else
#define NT_LIST_OF(List, Item, ...) \
    ((List){(Item const[]){__VA_ARGS__}, sizeof((Item[]){__VA_ARGS__}) / sizeof(Item)})
#endif

#define NT_INTS(...) NT_LIST_OF(nt_ints, int64_t, __VA_ARGS__)
#define NT_SHAPE(...) NT_INTS(__VA_ARGS__)
#define NT_NO_INTS ((nt_ints){NULL, 0})

/* How a host language lets its other threads run while we wait, compile or compute at length.
 * `resume` gets what `pause` returned. Pairs never nest, and no callback runs between the two.
 * `interrupted` is polled between them; it returns true after calling nt_fail. `cancelled` is the
 * same for waits on the GPU and the compiler. Those may be in the middle of an op, so it must not
 * run the user's code. `warn` shows a message of nt_warn, and may call nt_fail. */
typedef struct {
    void *(*pause)(void);
    void (*resume)(void *token);
    bool (*interrupted)(void);
    bool (*cancelled)(void);
    void (*warn)(const char *message);
} nt_host_hooks;

/* Call it before any other thread uses the library. Each member may be NULL. */
NT_API void nt_set_host_hooks(nt_host_hooks hooks);

/* Call it last before the process exits, if other threads may be inside the library. It ends their
 * waits, and waits up to 10 s for their long ops and for kernels that are compiling. */
NT_API void nt_prepare_to_exit(void);

#endif

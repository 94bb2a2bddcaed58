/* The kernel files that the build embeds in the library, and which of them a source needs. */
#ifndef NT_CUDA_RUNTIME_SOURCES_H
#define NT_CUDA_RUNTIME_SOURCES_H

#include "novatorch/core.h"

#define NT_MAX_INCLUDES 64

typedef struct {
    const char *name; /* the path below src/ */
    const char *text;
} nt_source_file;

/* Written by embed.cmake. The last has no name. */
extern const nt_source_file nt_embedded_files[];

typedef struct {
    const char *label; /* names it in messages */
    const char *text;
    /* The embedded files that it includes, however deep and under whatever #if. */
    const char *include_names[NT_MAX_INCLUDES], *include_texts[NT_MAX_INCLUDES];
    int include_count;
} nt_source;

/* It borrows both strings. */
nt_source nt_source_of(const char *label, const char *text);

#endif

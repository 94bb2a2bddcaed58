#include "cuda/runtime/sources.h"

#include <string.h>

#define DIRECTIVE "#include \""

static const nt_source_file *embedded_file(const char *quoted_name) {
    const size_t length = strcspn(quoted_name, "\"\n");
    for (const nt_source_file *file = nt_embedded_files; file->name; file++)
        if (strlen(file->name) == length && memcmp(file->name, quoted_name, length) == 0)
            return file;
    return NULL;
}

static bool is_included(const nt_source *source, const nt_source_file *file) {
    for (int i = 0; i < source->include_count; i++)
        if (source->include_names[i] == file->name) return true;
    return false;
}

/* A file that is unknown, or one too many, is left for the compiler to miss. */
static void add_includes(nt_source *source, const char *text) {
    for (const char *at = strstr(text, DIRECTIVE); at; at = strstr(at + 1, DIRECTIVE)) {
        const nt_source_file *file = embedded_file(at + strlen(DIRECTIVE));
        if (!file || is_included(source, file) || source->include_count == NT_MAX_INCLUDES)
            continue;
        source->include_names[source->include_count] = file->name;
        source->include_texts[source->include_count++] = file->text;
    }
}

nt_source nt_source_of(const char *label, const char *text) {
    nt_source source = {.label = label, .text = text};
    add_includes(&source, text);
    for (int i = 0; i < source.include_count; i++) add_includes(&source, source.include_texts[i]);
    return source;
}

/* Files that a test makes, in a folder that is removed when the program ends. */
#ifndef NT_TESTS_SCRATCH_H
#define NT_TESTS_SCRATCH_H

#include <stdlib.h>

#include "base/system.h"
#include "check.h"
#include "llm/config.h"

static char scratch_folder[NT_PATH_BYTES];

static inline void remove_tree(const char *name, void *folder) {
    nt_path path = nt_path_in(folder, name);
    nt_list_folder(path.str, remove_tree, path.str);
    remove(path.str);
}

static inline void remove_scratch_folder(void) {
    nt_list_folder(scratch_folder, remove_tree, scratch_folder);
    remove(scratch_folder);
}

static inline nt_path scratch_path(const char *name) {
    if (!scratch_folder[0]) {
        const char *parent = nt_env("TMPDIR") ? nt_env("TMPDIR") : nt_env("TEMP");
        snprintf(scratch_folder, sizeof scratch_folder, "%s/novatorch-é字-%016llx",
                 parent ? parent : "/tmp", (unsigned long long)nt_entropy());
        CHECK(nt_make_folders(scratch_folder) && atexit(remove_scratch_folder) == 0);
    }
    return nt_path_in(scratch_folder, name);
}

static inline bool write_file(const char *path, const void *data, size_t bytes) {
    nt_writer *writer = nt_writer_open(path);
    nt_writer_put(writer, data, bytes);
    return nt_writer_close(writer, false);
}

/* A copy with a NUL after it, in the current scope. */
static inline char *as_text(const char *data, size_t bytes) {
    char *text = nt_scope_alloc(bytes + 1, 1);
    return text && bytes ? memcpy(text, data, bytes) : text;
}

#endif

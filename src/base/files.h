/* Files and folders. Paths are UTF-8. A failure is NT_ERROR_IO, with the path and the reason. */
#ifndef NT_BASE_FILES_H
#define NT_BASE_FILES_H

#include <stdio.h>

#include "novatorch/core.h"

#define NT_PATH_BYTES 4096

typedef struct {
    bool exists, is_folder;
    int64_t bytes;
    double modified; /* seconds since 1970 */
} nt_file_status;

nt_file_status nt_file_status_of(const char *path); /* never fails */
double nt_calendar_seconds(void);

/* NT_FILE_CREATE fails if the file exists. */
typedef enum { NT_FILE_READ, NT_FILE_CREATE, NT_FILE_APPEND } nt_file_mode;
/* A binary stream that no child inherits. NULL, with errno and no error set, if it cannot. */
FILE *nt_open_file(const char *path, nt_file_mode mode);

/* The whole file, with a NUL after it; free it. A file over `limit_bytes` is refused unread. */
char *nt_read_file(const char *path, size_t limit_bytes, size_t *bytes);

/* A private, writable mapping of the whole file. An empty file gives NULL and no error. */
void *nt_map_file(const char *path, size_t *bytes);
void nt_unmap_file(void *memory, size_t bytes);

/* Writes beside `path` and renames at the end, so that a reader sees the old file or the new. */
typedef struct nt_writer nt_writer;
nt_writer *nt_writer_open(const char *path);
void nt_writer_put(nt_writer *writer, const void *data, size_t bytes);
/* Replaces the file unless the thread has an error, and frees the writer, which may be NULL.
 * With `durable` the data reaches the disk first. */
bool nt_writer_close(nt_writer *writer, bool durable);

bool nt_make_folders(const char *path);
/* These three set no error. */
bool nt_remove_file(const char *path);
bool nt_touch_file(const char *path);
bool nt_list_folder(const char *path, void (*visit)(const char *name, void *context),
                    void *context);

/* The folders given to nt_add_package_folder, in order; NULL past the last. */
const char *nt_package_folder(int index);
/* Opens the library in `folder` whose name starts with `prefix`, the greatest name first, and
 * writes its path. NULL, with no error set, if none opens. */
void *nt_library_open_in(const char *folder, const char *prefix, char path[NT_PATH_BYTES]);

#endif

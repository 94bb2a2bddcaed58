/* The part of files.h that is the same on every system. */
#include "base/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/object.h"
#include "base/platform.h"
#include "base/system.h"

static void *cannot(const char *verb, const char *path) {
    return nt_fail(NT_ERROR_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

static FILE *open_to_read(const char *path, size_t *bytes) {
    if (nt_failed()) return NULL;
    const nt_file_status status = nt_file_status_of(path);
    *bytes = (size_t)status.bytes;
    errno = EISDIR;
    FILE *file = status.is_folder ? NULL : nt_open_file(path, NT_FILE_READ);
    return file ? file : cannot("read", path);
}

char *nt_read_file(const char *path, size_t limit_bytes, size_t *bytes) {
    size_t expected = 0, length = 0, capacity = 0;
    char *text = NULL;
    FILE *file = open_to_read(path, &expected);
    if (!file) return NULL;
    while (!nt_failed()) { /* a pipe has no size, so read until the end */
        if (expected > limit_bytes || length > limit_bytes) {
            nt_fail(NT_ERROR_IO, "cannot read %s: it is over the limit of %zu bytes", path,
                    limit_bytes);
            break;
        }
        if (feof(file)) break;
        if (!nt_reserve(&text, &capacity, (length > expected ? length : expected) + 2, 1)) break;
        length += fread(text + length, 1, capacity - length - 1, file);
        if (ferror(file) && errno == EINTR) clearerr(file);
        else if (ferror(file)) cannot("read", path);
    }
    fclose(file);
    if (nt_failed() || !text) {
        free(text);
        return NULL;
    }
    text[length] = '\0';
    if (bytes) *bytes = length;
    return text;
}

void *nt_map_file(const char *path, size_t *bytes) {
    *bytes = 0;
    FILE *file = open_to_read(path, bytes);
    if (!file) return NULL;
    void *memory = nt_map_open_file(file, bytes);
    if (!memory && errno) cannot("map", path);
    fclose(file);
    return memory;
}

struct nt_writer {
    FILE *file;
    char path[NT_PATH_BYTES], temporary[NT_PATH_BYTES + 32];
};

nt_writer *nt_writer_open(const char *path) {
    if (nt_failed()) return NULL;
    if (strlen(path) >= NT_PATH_BYTES) {
        errno = ENAMETOOLONG;
        return cannot("write", path);
    }
    nt_writer *writer = nt_allocate(1, sizeof *writer);
    if (!writer) return NULL;
    /* Through a link, it is the target that is replaced. */
    if (!nt_follow_links(path, writer->path))
        snprintf(writer->path, sizeof writer->path, "%s", path);
    snprintf(writer->temporary, sizeof writer->temporary, "%s.%016llx.tmp", writer->path,
             (unsigned long long)nt_entropy());
    writer->file = nt_open_file(writer->temporary, NT_FILE_CREATE);
    if (writer->file) return writer;
    cannot("write", path);
    free(writer);
    return NULL;
}

void nt_writer_put(nt_writer *writer, const void *data, size_t bytes) {
    if (writer && bytes && !nt_failed() && fwrite(data, 1, bytes, writer->file) != bytes)
        cannot("write", writer->path);
}

bool nt_writer_close(nt_writer *writer, bool durable) {
    if (!writer) return false;
    if (fflush(writer->file) != 0 || (durable && !nt_failed() && !nt_flush_to_disk(writer->file)))
        cannot("write", writer->path);
    if (fclose(writer->file) != 0) cannot("write", writer->path);
    if (!nt_failed() && !nt_replace_file(writer->temporary, writer->path))
        cannot("write", writer->path);
    if (nt_failed()) nt_remove_file(writer->temporary);
    free(writer);
    return !nt_failed();
}

/* Makes the parents only if it must, so that a drive or a share needs no special case. */
static bool make_with_parents(char *path) {
    if (nt_file_status_of(path).is_folder || nt_make_folder(path)) return true;
    size_t end = strlen(path);
    while (end > 0 && !nt_is_path_separator(path[end])) end--;
    if (errno == ENOENT && end > 0) {
        const char separator = path[end];
        path[end] = '\0';
        if (!make_with_parents(path)) return false;
        path[end] = separator;
        if (nt_make_folder(path)) return true;
    }
    const int reason = errno;
    if (nt_file_status_of(path).is_folder) return true; /* another process was first */
    errno = reason;
    return cannot("make the folder", path);
}

bool nt_make_folders(const char *path) {
    char *partial = nt_failed() ? NULL : nt_copy_string(path);
    if (partial && partial[0]) make_with_parents(partial);
    free(partial);
    return !nt_failed();
}

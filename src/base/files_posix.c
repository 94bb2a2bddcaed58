/* The part of files.h that calls a POSIX system. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for realpath and O_CLOEXEC */
#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/object.h"
#include "base/system.h"

static void *cannot(const char *verb, const char *path) {
    return nt_fail(NT_ERROR_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

static double seconds_of(struct timespec time) {
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

nt_file_status nt_file_status_of(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) return (nt_file_status){0};
    return (nt_file_status){true, S_ISDIR(status.st_mode), status.st_size,
                            seconds_of(status.st_mtim)};
}

double nt_calendar_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return seconds_of(now);
}

/* A descriptor, or -1 with the error set. */
static int open_to_read(const char *path, size_t *bytes) {
    if (nt_failed()) return -1;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0) {
        *bytes = (size_t)status.st_size;
        if (!S_ISDIR(status.st_mode)) return file;
        errno = EISDIR;
    }
    cannot("read", path);
    if (file >= 0) close(file);
    return -1;
}

char *nt_read_file(const char *path, size_t limit_bytes, size_t *bytes) {
    size_t expected = 0, length = 0, capacity = 0;
    char *text = NULL;
    const int file = open_to_read(path, &expected);
    if (file < 0) return NULL;
    while (!nt_failed()) { /* a pipe has no size, so read until the end */
        if (expected > limit_bytes || length > limit_bytes) {
            nt_fail(NT_ERROR_IO, "cannot read %s: it is over the limit of %zu bytes", path,
                    limit_bytes);
            break;
        }
        if (!nt_reserve(&text, &capacity, (length > expected ? length : expected) + 2, 1)) break;
        const ssize_t got = read(file, text + length, capacity - length - 1);
        if (got == 0) break;
        if (got > 0) length += (size_t)got;
        else if (errno != EINTR) cannot("read", path);
    }
    close(file);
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
    const int file = open_to_read(path, bytes);
    if (file < 0) return NULL;
    void *memory = *bytes ? mmap(NULL, *bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0) : NULL;
    if (memory == MAP_FAILED) memory = cannot("map", path);
    close(file);
    return memory;
}

void nt_unmap_file(void *memory, size_t bytes) {
    if (memory) munmap(memory, bytes);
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
    if (!realpath(path, writer->path)) snprintf(writer->path, sizeof writer->path, "%s", path);
    snprintf(writer->temporary, sizeof writer->temporary, "%s.%016llx.tmp", writer->path,
             (unsigned long long)nt_entropy());
    writer->file = fopen(writer->temporary, "wbxe");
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
    if (fflush(writer->file) != 0 || (durable && !nt_failed() && fsync(fileno(writer->file)) != 0))
        cannot("write", writer->path);
    if (fclose(writer->file) != 0) cannot("write", writer->path);
    if (!nt_failed() && rename(writer->temporary, writer->path) != 0) cannot("write", writer->path);
    if (nt_failed()) unlink(writer->temporary);
    free(writer);
    return !nt_failed();
}

bool nt_make_folders(const char *path) {
    char *partial = nt_failed() ? NULL : nt_copy_string(path);
    if (!partial) return false;
    for (size_t end = 1, length = strlen(path); end <= length && !nt_failed(); end++) {
        if (path[end] != '/' && path[end] != '\0') continue;
        partial[end] = '\0';
        const int problem = mkdir(partial, 0777) == 0 ? 0 : errno;
        if (problem && !nt_file_status_of(partial).is_folder) {
            errno = problem;
            cannot("make the folder", partial);
        }
        partial[end] = path[end];
    }
    free(partial);
    return !nt_failed();
}

bool nt_remove_file(const char *path) { return unlink(path) == 0; }

bool nt_touch_file(const char *path) { return utimensat(AT_FDCWD, path, NULL, 0) == 0; }

bool nt_list_folder(const char *path, void (*visit)(const char *name, void *context),
                    void *context) {
    DIR *folder = opendir(path);
    if (!folder) return false;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            visit(entry->d_name, context);
    closedir(folder);
    return true;
}

/* Files and folders on Linux and other POSIX systems. */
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

#include "base/platform.h"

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

FILE *nt_open_file(const char *path, nt_file_mode mode) {
    static const char *const modes[] = {
        [NT_FILE_READ] = "rbe", [NT_FILE_CREATE] = "wbxe", [NT_FILE_APPEND] = "abe"};
    return fopen(path, modes[mode]);
}

void *nt_map_open_file(FILE *file, size_t *bytes) {
    struct stat status;
    if (fstat(fileno(file), &status) != 0) return NULL;
    *bytes = (size_t)status.st_size;
    errno = 0;
    if (*bytes == 0) return NULL;
    void *memory = mmap(NULL, *bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void nt_unmap_file(void *memory, size_t bytes) {
    if (memory) munmap(memory, bytes);
}

bool nt_follow_links(const char *path, char target[NT_PATH_BYTES]) {
    return realpath(path, target) != NULL;
}

bool nt_flush_to_disk(FILE *file) { return fsync(fileno(file)) == 0; }

/* A rename would also replace a pipe or /dev/null, and would make a private file public. */
bool nt_replace_file(const char *from, const char *to) {
    struct stat old;
    if (stat(to, &old) == 0) {
        errno = S_ISDIR(old.st_mode) ? EISDIR : ENOTSUP;
        if (!S_ISREG(old.st_mode)) return false;
        chmod(from, old.st_mode & 0777);
    }
    return rename(from, to) == 0;
}

bool nt_make_folder(const char *path) { return mkdir(path, 0777) == 0; }

bool nt_is_path_separator(char c) { return c == '/'; }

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

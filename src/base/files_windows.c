/* Files and folders on Windows. */
#include "base/wide_text.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <string.h>

#include "base/platform.h"
#include "base/system.h"

/* Others may replace or remove a file that we have open, as they may on POSIX. */
#define SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

/* Passes on the result of a call, with errno set if it failed. */
static bool succeeded(bool ok) {
    if (ok) return true;
    switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH: errno = ENOENT; break;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_USER_MAPPED_FILE: errno = EACCES; break;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: errno = EEXIST; break;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: errno = ENOSPC; break;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_COMMITMENT_LIMIT: errno = ENOMEM; break;
    case ERROR_FILENAME_EXCED_RANGE: errno = ENAMETOOLONG; break;
    case ERROR_INVALID_NAME: errno = EINVAL; break;
    default: errno = EIO;
    }
    return false;
}

/* Replacing a mapped file takes two moves, and between them its name is free. So all processes of
 * this library take turns to use names. One that is stuck holds the others up only for a while. */
static HANDLE turn;

static void open_turn(void) { turn = CreateMutexW(NULL, FALSE, L"Local\\novatorch-file-names"); }

static void begin_turn(void) {
    static nt_once once;
    nt_run_once(&once, open_turn);
    WaitForSingleObject(turn, 5000);
}

static void end_turn(void) { ReleaseMutex(turn); }

/* NULL if it cannot. */
static HANDLE open_handle(const char *path, DWORD access, DWORD creation) {
    /* The flag admits folders. */
    const DWORD flags = access == FILE_READ_ATTRIBUTES ? FILE_FLAG_BACKUP_SEMANTICS : 0;
    begin_turn();
    HANDLE file = CreateFileW(nt_widen(path).str, access, SHARE_ALL, NULL, creation, flags, NULL);
    if (!succeeded(file != INVALID_HANDLE_VALUE)) file = NULL;
    end_turn();
    return file;
}

static HANDLE handle_of(FILE *file) { return (HANDLE)_get_osfhandle(_fileno(file)); }

static int64_t joined(DWORD high, DWORD low) { return (int64_t)((uint64_t)high << 32 | low); }

/* A FILETIME counts tenths of a microsecond since 1601. */
static double seconds_of(FILETIME time) {
    return 1e-7 * (double)(joined(time.dwHighDateTime, time.dwLowDateTime) - 116444736000000000);
}

nt_file_status nt_file_status_of(const char *path) {
    /* Unlike a look at the name, a handle follows links. */
    HANDLE file = open_handle(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING);
    if (!file) return (nt_file_status){0};
    BY_HANDLE_FILE_INFORMATION facts;
    const bool known = GetFileInformationByHandle(file, &facts);
    CloseHandle(file);
    if (!known) return (nt_file_status){.exists = true};
    return (nt_file_status){true, facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY,
                            joined(facts.nFileSizeHigh, facts.nFileSizeLow),
                            seconds_of(facts.ftLastWriteTime)};
}

double nt_calendar_seconds(void) {
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    return seconds_of(now);
}

FILE *nt_open_file(const char *path, nt_file_mode mode) {
    static const struct {
        DWORD access, creation;
        int flags;
        const char *letters;
    } modes[] = {
        [NT_FILE_READ] = {GENERIC_READ, OPEN_EXISTING, _O_RDONLY, "rb"},
        [NT_FILE_CREATE] = {GENERIC_WRITE, CREATE_NEW, _O_WRONLY, "wb"},
        [NT_FILE_APPEND] = {FILE_APPEND_DATA, OPEN_ALWAYS, _O_WRONLY | _O_APPEND, "ab"},
    };
    HANDLE handle = open_handle(path, modes[mode].access, modes[mode].creation);
    if (!handle) return NULL;
    const int descriptor = _open_osfhandle((intptr_t)handle, modes[mode].flags | _O_NOINHERIT);
    FILE *file = descriptor < 0 ? NULL : _fdopen(descriptor, modes[mode].letters);
    if (descriptor < 0) CloseHandle(handle);
    else if (!file) _close(descriptor);
    return file;
}

void *nt_map_open_file(FILE *file, size_t *bytes) {
    LARGE_INTEGER size;
    if (!succeeded(GetFileSizeEx(handle_of(file), &size))) return NULL;
    *bytes = (size_t)size.QuadPart;
    errno = 0;
    if (*bytes == 0) return NULL;
    HANDLE mapping = CreateFileMappingW(handle_of(file), NULL, PAGE_WRITECOPY, 0, 0, NULL);
    if (!succeeded(mapping != NULL)) return NULL;
    void *memory = MapViewOfFile(mapping, FILE_MAP_COPY, 0, 0, 0);
    succeeded(memory != NULL);
    CloseHandle(mapping); /* the view keeps it */
    return memory;
}

void nt_unmap_file(void *memory, size_t bytes) {
    (void)bytes;
    if (memory) UnmapViewOfFile(memory);
}

bool nt_follow_links(const char *path, char target[NT_PATH_BYTES]) {
    nt_wide wide;
    begin_turn();
    HANDLE file = open_handle(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING);
    const DWORD length = file ? GetFinalPathNameByHandleW(file, wide.str, NT_PATH_BYTES, 0) : 0;
    if (file) CloseHandle(file);
    end_turn();
    return length > 0 && length < NT_PATH_BYTES && nt_utf8_of_wide(wide.str, target, NT_PATH_BYTES);
}

bool nt_flush_to_disk(FILE *file) { return succeeded(FlushFileBuffers(handle_of(file))); }

static bool replace(const char *from, const char *to) {
    const nt_wide source = nt_widen(from), target = nt_widen(to);
    const DWORD flags = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
    if (succeeded(MoveFileExW(source.str, target.str, flags))) return true;
    if (errno != EACCES || nt_file_status_of(to).is_folder) return false;

    /* A file that is mapped, as by whoever loaded the last checkpoint, cannot be replaced, but it
     * can be moved aside. It then goes when its last user does. */
    char aside[NT_PATH_BYTES + 64];
    snprintf(aside, sizeof aside, "%s.old", from);
    const nt_wide old = nt_widen(aside);
    if (!succeeded(MoveFileExW(target.str, old.str, 0))) return false;
    if (!succeeded(MoveFileExW(source.str, target.str, flags))) {
        MoveFileExW(old.str, target.str, 0);
        return false;
    }
    HANDLE last = CreateFileW(old.str, DELETE, SHARE_ALL, NULL, OPEN_EXISTING,
                              FILE_FLAG_DELETE_ON_CLOSE, NULL);
    if (last != INVALID_HANDLE_VALUE) CloseHandle(last);
    return true;
}

bool nt_replace_file(const char *from, const char *to) {
    begin_turn();
    const bool replaced = replace(from, to);
    end_turn();
    return replaced;
}

bool nt_make_folder(const char *path) {
    return succeeded(CreateDirectoryW(nt_widen(path).str, NULL));
}

bool nt_is_path_separator(char c) { return c == '/' || c == '\\'; }

bool nt_remove_file(const char *path) { return DeleteFileW(nt_widen(path).str); }

bool nt_touch_file(const char *path) {
    HANDLE file = open_handle(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING);
    if (!file) return false;
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    const bool touched = SetFileTime(file, NULL, &now, &now);
    CloseHandle(file);
    return touched;
}

bool nt_list_folder(const char *path, void (*visit)(const char *name, void *context),
                    void *context) {
    char text[NT_PATH_BYTES];
    if (snprintf(text, sizeof text, "%s/*", path) >= NT_PATH_BYTES) return false;
    WIN32_FIND_DATAW entry;
    HANDLE listing = FindFirstFileW(nt_widen(text).str, &entry);
    if (listing == INVALID_HANDLE_VALUE) return false;
    do {
        if (nt_utf8_of_wide(entry.cFileName, text, NT_PATH_BYTES) && strcmp(text, ".") != 0 &&
            strcmp(text, "..") != 0)
            visit(text, context);
    } while (FindNextFileW(listing, &entry));
    FindClose(listing);
    return true;
}

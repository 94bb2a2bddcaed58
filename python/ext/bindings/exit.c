/* The last line of a run's log. Python's exit handlers cannot see the status that the process is
 * ending with, but glibc's can, and so can a DLL's on Windows. */
#include "bindings.h"

#include <stdio.h>
#include <stdlib.h>

static struct {
    int64_t file;
    char success[256], failure_start[256], failure_end[256];
} ending;

#if defined(__GLIBC__)
#include <unistd.h>

static pid_t process;

static void append_ending(int status, void *unused) {
    (void)unused;
    status &= 0xff;
    if (getpid() != process) return;
    if (status == 0) dprintf((int)ending.file, "%s", ending.success);
    else dprintf((int)ending.file, "%s%d%s", ending.failure_start, status, ending.failure_end);
}

static bool watch_for_exit(void) {
    process = getpid();
    return on_exit(append_ending, NULL) == 0;
}
#elif defined(_WIN32)
/* They are in exit_windows.c, since the macros of windows.h and of bindings.h clash. */
bool call_with_exit_status(void (*function)(unsigned status));
void write_to_handle(int64_t handle, const char *text);

static void append_ending(unsigned status) {
    char line[3 * 256];
    snprintf(line, sizeof line, "%s%u%s", ending.failure_start, status, ending.failure_end);
    write_to_handle(ending.file, status == 0 ? ending.success : line);
}

static bool watch_for_exit(void) { return call_with_exit_status(append_ending); }
#else
static bool watch_for_exit(void) { return false; }
#endif

static bool append_at_exit(const argument *arguments) {
    ending.file = INT(0);
    snprintf(ending.success, sizeof ending.success, "%s", TEXT(1));
    snprintf(ending.failure_start, sizeof ending.failure_start, "%s", TEXT(2));
    snprintf(ending.failure_end, sizeof ending.failure_end, "%s", TEXT(3));
    return watch_for_exit();
}

BINDING(INTERNAL,
        "_append_at_exit(int descriptor, str success, str failure_start, str failure_end) -> bool",
        "At exit, writes one text, or the other two around a status that is not 0. Call it once. "
        "False if this system cannot.",
        append_at_exit(arguments))

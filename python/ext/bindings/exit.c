/* The last line of a run's log. Python's exit handlers cannot see the status that the process is
 * ending with, but glibc's can. */
#include "bindings.h"

#ifdef __GLIBC__
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct {
    int descriptor;
    pid_t process;
    char success[256], failure_start[256], failure_end[256];
} ending;

static void append_ending(int status, void *unused) {
    (void)unused;
    status &= 0xff;
    if (getpid() != ending.process) return;
    if (status == 0) dprintf(ending.descriptor, "%s", ending.success);
    else dprintf(ending.descriptor, "%s%d%s", ending.failure_start, status, ending.failure_end);
}

static bool append_at_exit(const argument *arguments) {
    ending.descriptor = (int)INT(0);
    ending.process = getpid();
    snprintf(ending.success, sizeof ending.success, "%s", TEXT(1));
    snprintf(ending.failure_start, sizeof ending.failure_start, "%s", TEXT(2));
    snprintf(ending.failure_end, sizeof ending.failure_end, "%s", TEXT(3));
    return on_exit(append_ending, NULL) == 0;
}
#else
static bool append_at_exit(const argument *arguments) {
    (void)arguments;
    return false;
}
#endif

BINDING(INTERNAL,
        "_append_at_exit(int descriptor, str success, str failure_start, str failure_end) -> bool",
        "At exit, writes one text, or the other two around a status that is not 0. Call it once. "
        "False if this system cannot.",
        append_at_exit(arguments))

/* Tests that each need a fresh process, because the driver and the cache start once. The parent
 * must leave the GPU alone. Define _GNU_SOURCE first. */
#ifndef NT_TESTS_CHILDREN_H
#define NT_TESTS_CHILDREN_H

#include <sys/wait.h>
#include <unistd.h>

#include "gpu.h"

/* `settings` is as in "NAME=value OTHER=value". */
static inline pid_t start_child(void (*test)(void), const char *name, const char *settings) {
    fflush(stdout);
    const pid_t child = fork();
    if (child != 0) return child;
    static char words[4096];
    snprintf(words, sizeof words, "%s", settings);
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " ")) putenv(word);
    failed_checks = 0;
    run_test(test, name);
    fflush(stdout);
    _exit(finish());
}

/* Its exit status, or minus the signal that ended it. */
static inline int child_status(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

#define RUN_IN_CHILD(test, settings)                                                            \
    report(child_status(start_child(test, #test, settings)) == 0, #test " " settings, __FILE__, \
           __LINE__)

/* A kernel for each `variant` from 0 to 3, each of which must give the right answer. */
static inline void run_variant(int variant) {
    static const char *const sources[] = {
        TEST_KERNEL(*a.out = 0;),
        TEST_KERNEL(*a.out = 1;),
        TEST_KERNEL(*a.out = 2;),
        TEST_KERNEL(*a.out = 3;)
    };
    int *out = new_ints(1);
    run_source(sources[variant], (nt_cuda_grid){0}, (test_arguments){.out = out});
    CHECK(read_ints(out, 1)[0] == variant || nt_failed());
}

#endif

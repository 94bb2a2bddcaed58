/* The harness of the C tests: CHECK macros, RUN for each test, and `return finish();`. */
#ifndef NT_TESTS_CHECK_H
#define NT_TESTS_CHECK_H

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "novatorch/novatorch.h"

#define EXIT_SKIPPED 77

static int failed_checks;

static inline bool report(bool ok, const char *what, const char *file, int line) {
    if (!ok) printf("%s:%d: failed: %s %s\n", file, line, what, nt_error_message());
    failed_checks += !ok;
    return ok;
}

static inline bool took_error(nt_error_kind kind, const char *part) {
    const bool ok = nt_error() == kind && strstr(nt_error_message(), part);
    if (!ok) printf("the error is %d: %s\n", nt_error(), nt_error_message());
    nt_error_clear();
    return ok;
}

/* Whether the shapes are equal and |got - want| <= tolerance * (1 + |want|) throughout. */
static inline bool close_to(nt_tensor *got, nt_tensor *want, double tolerance) {
    if (!got || !want || !nt_same_shape(got, want)) return false;
    const size_t count = (size_t)nt_numel(want);
    double *a = nt_scope_alloc(count, sizeof *a), *b = nt_scope_alloc(count, sizeof *b);
    const nt_options host = {NT_FLOAT64, NT_CPU};
    nt_read(nt_to(nt_detach(got), host, NT_CONTIGUOUS_FORMAT, false), a, count * sizeof *a);
    nt_read(nt_to(nt_detach(want), host, NT_CONTIGUOUS_FORMAT, false), b, count * sizeof *b);
    if (nt_failed()) return false;
    for (size_t i = 0; i < count; i++) {
        if (a[i] == b[i] || (isnan(a[i]) && isnan(b[i]))) continue;
        if (isfinite(b[i]) && fabs(a[i] - b[i]) <= tolerance * (1 + fabs(b[i]))) continue;
        printf("element %zu of %s is %.9g, not %.9g\n", i, nt_shape_text(got).str, a[i], b[i]);
        return false;
    }
    return true;
}

#define CHECK(condition) report(condition, #condition, __FILE__, __LINE__)
#define CHECK_CLOSE(got, want, tolerance) CHECK(close_to(got, want, tolerance))
/* The thread has an error of this kind whose message holds `part`. Clears it. */
#define CHECK_ERROR(kind, part) CHECK(took_error(kind, part))

/* A float32 vector on the default device. */
#define FLOATS(...)                                                        \
    nt_from_data((const float[]){__VA_ARGS__},                             \
                 NT_SHAPE(sizeof((float[]){__VA_ARGS__}) / sizeof(float)), \
                 (nt_options){.dtype = NT_FLOAT32})

static inline void run_test(void (*test)(void), const char *name) {
    const nt_scope scope = nt_scope_begin();
    test();
    nt_scope_end(scope);
    report(!nt_failed(), "no error is left by", name, 0);
    nt_error_clear();
}

#define RUN(test) run_test(test, #test)

static inline int finish(void) { return failed_checks != 0; }

#endif

/* The profiler through the C API, on the CPU and on a GPU. */
#include <math.h>

#include "base/json.h"
#include "gpu.h"
#include "profile/estimates.h"

#define CALLS 300 /* more than the profiler collects at once */

static void work(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    nt_range_begin("a \"range\"");
    for (int i = 0; i < CALLS; i++) nt_neg(x);
    nt_range_end();
    nt_scope_end(scope);
}

static void test_kernels_and_ranges_are_measured(void) {
    nt_tensor *x = FLOATS(1, 2, 3);
    const bool on_gpu = nt_device_of(x).type == NT_DEVICE_CUDA;
    work(x);
    nt_profiler_enable((nt_profiler_options){.trace = true, .shapes = true});
    work(x);
    nt_profiler_disable();
    work(x);

    int count = 0;
    const nt_profile_row *rows = nt_profiler_rows(true, &count);
    if (!CHECK(count == 2)) return;
    const nt_profile_row *kernel = &rows[rows[0].is_range], *range = &rows[rows[1].is_range];
    CHECK(strcmp(kernel->name, "neg") == 0 && strcmp(kernel->shapes, "[3]") == 0);
    CHECK(kernel->calls == CALLS && kernel->on_gpu == on_gpu && kernel->seconds > 0);
    CHECK(kernel->bytes == 24.0 * (double)kernel->timed_calls);
    CHECK(range->calls == 1 && range->seconds == kernel->seconds);
    CHECK(strstr(nt_profiler_report(), "neg"));

    const char *trace = nt_profiler_trace();
    nt_json_document document = nt_json_parse(trace, strlen(trace), "the trace");
    const nt_json *events = nt_json_member(document.root, "traceEvents");
    CHECK(events && events->count > CALLS + (on_gpu ? kernel->timed_calls : 0));
    nt_json_free(&document);
    nt_profiler_reset();
    CHECK(nt_profiler_rows(true, &count) && count == 0);
}

static void test_a_long_profile_counts_every_call(void) {
    nt_tensor *x = FLOATS(1, 2, 3);
    const bool on_gpu = nt_device_of(x).type == NT_DEVICE_CUDA;
    const int rounds = 40; /* past the calls that are all timed */
    nt_profiler_enable((nt_profiler_options){0});
    for (int i = 0; i < rounds; i++) work(x);
    nt_profiler_disable();
    int count = 0;
    const nt_profile_row *rows = nt_profiler_rows(true, &count);
    if (!CHECK(count == 2)) return;
    const nt_profile_row *kernel = &rows[rows[0].is_range], *range = &rows[rows[1].is_range];
    CHECK(kernel->calls == rounds * CALLS && kernel->seconds == range->seconds);
    CHECK(kernel->bytes == 24.0 * (double)kernel->timed_calls);
    CHECK((strstr(nt_profiler_report(), "mean time of like calls") != NULL) == on_gpu);
    nt_profiler_reset();
}

static void test_estimates_come_from_like_calls_alone(void) {
    const nt_cost small = {.bytes = 8}, large = {.bytes = 800}, unseen = {.bytes = 80};
    const void *row = NULL; /* a real address varies by run, and may put two costs in one slot */
    for (int i = 0; i < 100; i++) {
        nt_estimates_learn(row, small, i % 2 ? 1 : 3);
        nt_estimates_learn(row, large, 200);
    }
    int timed = 0;
    for (int i = 0; i < 10000; i++) timed += nt_estimate_seconds(row, small) == 0;
    CHECK(timed == 10000);
    for (int i = 0; i < 30000; i++) {
        const double seconds = nt_estimate_seconds(row, i % 2 ? small : large);
        CHECK(seconds == 0 || fabs(seconds - (i % 2 ? 2 : 200)) < 1e-9);
        CHECK(nt_estimate_seconds(row, unseen) == 0);
        timed += seconds == 0;
    }
    CHECK(timed > 17000 && timed < 18000);
    nt_estimates_reset();
}

int main(void) {
    RUN(test_kernels_and_ranges_are_measured);
    nt_set_default_device(nt_best_device());
    RUN(test_kernels_and_ranges_are_measured);
    RUN(test_a_long_profile_counts_every_call);
    RUN(test_estimates_come_from_like_calls_alone);
    return finish();
}

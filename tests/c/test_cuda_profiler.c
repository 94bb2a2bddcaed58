/* The profiler through the C API, on the CPU and on a GPU. */
#include "base/json.h"
#include "gpu.h"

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

int main(void) {
    RUN(test_kernels_and_ranges_are_measured);
    nt_set_default_device(nt_best_device());
    RUN(test_kernels_and_ranges_are_measured);
    return finish();
}

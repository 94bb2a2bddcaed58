/* What the profiler measured, as a table and as a trace. */
#include <string.h>

#include "base/compiler.h"
#include "base/json.h"
#include "profile/profile.h"

#define MAX_LANES 256

static void add_ratio(nt_text *text, int width, int digits, double amount, double seconds,
                      const char *unit) {
    const int room = width - (int)strlen(unit);
    if (amount > 0 && seconds > 0)
        nt_text_printf(text, " %*.*f%s", room, digits, amount / seconds, unit);
    else nt_text_printf(text, " %*s", width, "-");
}

static void add_row(nt_text *text, const nt_profile_row *row, int name_width, double total) {
    nt_text_printf(text, "%-*s %-6s %8lld", name_width, row->name, row->on_gpu ? "GPU" : "CPU",
                   (long long)row->calls);
    add_ratio(text, 11, 3, 1e3 * row->seconds, 1, "");
    add_ratio(text, 10, 1, 1e6 * row->seconds, (double)row->timed_calls, "");
    add_ratio(text, 7, 1, 100 * row->seconds, total, "%");
    add_ratio(text, 8, 1, 1e-9 * row->bytes, row->seconds, "");
    add_ratio(text, 8, 2, 1e-12 * row->flops, row->seconds, "");
    add_ratio(text, 8, 0, 100 * row->limit_seconds, row->seconds, "%");
    nt_text_printf(text, "%s%s\n", row->shapes[0] ? "  " : "", row->shapes);
}

const char *nt_profiler_report(void) {
    int count = 0, name_width = (int)strlen("kernel");
    const nt_profile_row *rows = nt_profiler_rows(true, &count);
    double total = 0;
    int64_t untimed = 0;
    for (int i = 0; i < count; i++) {
        if (rows[i].is_range) continue;
        name_width = (int)nt_max64(name_width, (int64_t)strlen(rows[i].name));
        total += rows[i].seconds;
        untimed += rows[i].calls - rows[i].timed_calls;
    }
    nt_text text = {0};
    nt_text_printf(&text, "%-*s %-6s %8s %11s %10s %7s %8s %8s %8s\n", name_width, "kernel",
                   "device", "calls", "total ms", "mean us", "time", "GB/s", "TFLOP/s", "of limit");
    for (int i = 0; i < count; i++)
        if (!rows[i].is_range) add_row(&text, &rows[i], name_width, total);
    nt_text_printf(&text, "%.3f ms in all\n", 1e3 * total);
    if (untimed > 0)
        nt_text_printf(&text,
                       "%lld calls are not timed, since they compiled, loaded or chose a kernel\n",
                       (long long)untimed);
    const int64_t estimated = nt_profiler_estimated_calls();
    if (estimated > 0)
        nt_text_printf(&text, "%lld calls count with the mean time of like calls that were timed\n",
                       (long long)estimated);
    return nt_text_into_scope(&text);
}

typedef struct {
    nt_text text;
    struct {
        int gpu;
        uintptr_t lane;
        int64_t end_nanoseconds; /* of a stream's last kernel */
    } lanes[MAX_LANES + 1];      /* the last is for all that find no room */
    int lane_count;
} trace;

/* Numbers the threads and streams, and names each when it first appears. */
static int lane_number(trace *out, const nt_trace_span *span) {
    for (int i = 0; i < out->lane_count; i++)
        if (out->lanes[i].gpu == span->gpu && out->lanes[i].lane == span->lane) return i + 1;
    if (out->lane_count == MAX_LANES) return MAX_LANES + 1;
    out->lanes[out->lane_count].gpu = span->gpu;
    out->lanes[out->lane_count++].lane = span->lane;
    nt_text_printf(
        &out->text,
        ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":1,\"tid\":%d,\"args\":{\"name\":",
        out->lane_count);
    if (span->gpu < 0) nt_text_printf(&out->text, "\"host thread\"}}");
    else nt_text_printf(&out->text, "\"cuda:%d stream\"}}", span->gpu);
    return out->lane_count;
}

/* Microseconds with three decimals, whatever the locale's decimal point. */
static void add_time(nt_text *text, const char *key, long long nanoseconds) {
    nt_text_printf(text, ",\"%s\":%lld.%03lld", key, nanoseconds / 1000, nanoseconds % 1000);
}

static void add_span(const nt_trace_span *span, void *context) {
    trace *out = context;
    const int lane = lane_number(out, span);
    const char *category = span->gpu >= 0        ? "kernel"
                           : span->row->is_range ? "user_annotation"
                                                 : "cpu_op";
    nt_text_printf(&out->text,
                   ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"pid\":1,\"tid\":%d,\"name\":", category,
                   lane);
    nt_json_add_string(&out->text, span->row->name);
    int64_t start = (int64_t)(1e9 * span->start),
            end = (int64_t)(1e9 * (span->start + span->seconds));
    if (span->gpu >= 0) { /* Perfetto drops a span that overlaps the last, if only by rounding */
        start = nt_max64(start, out->lanes[lane - 1].end_nanoseconds);
        out->lanes[lane - 1].end_nanoseconds = end = nt_max64(start, end);
    }
    add_time(&out->text, "ts", start);
    add_time(&out->text, "dur", end - start);
    if (span->row->shapes[0] || span->row->site)
        nt_text_printf(&out->text, ",\"args\":{\"shapes\":\"%s\",\"site\":%d}", span->row->shapes,
                       span->row->site);
    nt_text_printf(&out->text, "}");
}

const char *nt_profiler_trace(void) {
    trace out = {0};
    nt_text_printf(&out.text,
                   "{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,"
                   "\"args\":{\"name\":\"novatorch\"}}");
    nt_profiler_visit_spans(add_span, &out);
    nt_text_printf(&out.text, "\n]}\n");
    return nt_text_into_scope(&out.text);
}

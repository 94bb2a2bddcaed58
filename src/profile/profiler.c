#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/map.h"
#include "base/system.h"
#include "profile/estimates.h"
#include "profile/laps.h"
#include "profile/profile.h"
#include "profile/roofline.h"
#include "tensor/allocator.h"
#include "tensor/layout.h"

#define MAX_SPANS 1000000
#define MAX_RANGE_DEPTH 64
#define MAX_SHAPES_SHOWN 6
/* Asking about an event costs as much as recording it, so they are collected in bulk. */
#define COLLECT_EVERY 256
/* A launch takes microseconds. A call that takes this long while the GPU waits is setting up. */
#define SET_UP_SECONDS 2e-4

/* Entries are never freed, since open ranges and running kernels point to them. */
typedef struct entry {
    nt_profile_row row;
    struct entry *next;
    struct {
        struct entry *parent; /* of a range */
        bool is_range, on_gpu;
        int site;
        char text[384]; /* the name, a NUL and the shapes */
    } key;
} entry;

/* A call of a kernel. On a GPU it waits in a queue until its lap is over. */
typedef struct sample {
    entry *kernel, *range;
    nt_cost cost;
    int64_t allocated_bytes;
    double limit_seconds;
    double host_seconds;
    bool is_timed;
    nt_lap lap; /* with no stream on the CPU */
    struct sample *next;
} sample;

typedef struct {
    nt_gpu_peaks peaks; /* known once a kernel has been profiled there */
    sample *first, *last;
    int queued;
} gpu_state;

static struct {
    nt_mutex lock;
    atomic_bool is_enabled;
    atomic_int session; /* how often it has been enabled */
    bool has_nvtx;
    nt_profiler_options options;
    nt_map entries;
    entry *first;
    int64_t estimated_calls;
    nt_trace_span *spans;
    size_t span_count, span_capacity;
    gpu_state gpus[NT_MAX_GPUS];
} profiler;

static _Thread_local struct {
    entry *entries[MAX_RANGE_DEPTH]; /* NULL for one that began while the profiler was off */
    double starts[MAX_RANGE_DEPTH];
    int depth;
} ranges;

static _Thread_local int current_site;
static _Thread_local int counted_session[2]; /* in which nt_bytes_requested was last cleared */

static void run_observed(const nt_op *op, const nt_call *call);

void nt_profiler_register(void) {
    nt_hooks.run_observed = run_observed;
    nt_kernels_are_observed = profiler.has_nvtx = nt_env_integer("NOVATORCH_NVTX", 0) != 0;
}

/* ---- Under the lock ---- */

static void clear_row(entry *item) {
    item->row = (nt_profile_row){.name = item->key.text,
                                 .shapes = item->key.text + strlen(item->key.text) + 1,
                                 .is_range = item->key.is_range,
                                 .on_gpu = item->key.on_gpu,
                                 .site = item->key.site};
}

static entry *entry_for(const char *name, const char *shapes, bool on_gpu, bool is_range,
                        entry *parent) {
    entry wanted;
    memset(&wanted.key, 0, sizeof wanted.key);
    wanted.key.parent = parent;
    wanted.key.is_range = is_range;
    wanted.key.on_gpu = on_gpu;
    wanted.key.site = current_site;
    const size_t name_bytes =
        (size_t)snprintf(wanted.key.text, sizeof wanted.key.text, "%.200s", name) + 1;
    snprintf(wanted.key.text + name_bytes, sizeof wanted.key.text - name_bytes, "%s", shapes);
    entry *found = nt_map_get(&profiler.entries, &wanted.key, sizeof wanted.key);
    if (found || !(found = nt_allocate(1, sizeof *found))) return found;
    found->key = wanted.key;
    clear_row(found);
    found->next = profiler.first;
    profiler.first = found;
    nt_map_put(&profiler.entries, &wanted.key, sizeof wanted.key, found);
    return found;
}

static void keep_span(nt_trace_span span) {
    if (profiler.options.trace && profiler.span_count < MAX_SPANS &&
        nt_reserve(&profiler.spans, &profiler.span_capacity, profiler.span_count + 1, sizeof span))
        profiler.spans[profiler.span_count++] = span;
}

static void keep_host_span(const entry *owner, double start, double seconds) {
    keep_span((nt_trace_span){&owner->row, start, seconds, -1, (uintptr_t)&ranges});
}

static void add_up(const sample *call, double seconds) {
    nt_profile_row *row = &call->kernel->row;
    row->calls++;
    row->allocated_bytes += call->allocated_bytes;
    /* A range is on the GPU once one of its kernels is, and then leaves out those on the CPU. */
    for (entry *range = call->range; range; range = range->key.parent) {
        if (row->on_gpu && !range->row.on_gpu) {
            range->row.on_gpu = true;
            range->row.seconds = 0;
            range->row.allocated_bytes = 0;
        }
        if (range->row.on_gpu != row->on_gpu) continue;
        range->row.allocated_bytes += call->allocated_bytes;
        if (call->is_timed) range->row.seconds += seconds;
    }
    if (!call->is_timed) return;
    row->timed_calls++;
    row->seconds += seconds;
    row->host_seconds += call->host_seconds;
    row->bytes += call->cost.bytes;
    row->flops += call->cost.flops;
    row->limit_seconds += call->limit_seconds;
}

static void retire_first(gpu_state *gpu) {
    sample *call = gpu->first;
    gpu->first = call->next;
    nt_lap_free(&call->lap);
    free(call);
}

static void collect(int index) {
    gpu_state *gpu = &profiler.gpus[index];
    while (gpu->first && nt_lap_is_over(&gpu->first->lap)) {
        const sample *call = gpu->first;
        const double seconds = nt_lap_seconds(&call->lap);
        add_up(call, seconds);
        if (call->is_timed) nt_estimates_learn(call->kernel, call->cost, seconds);
        if (profiler.options.trace && call->is_timed)
            keep_span((nt_trace_span){&call->kernel->row, nt_lap_start_seconds(&call->lap), seconds,
                                      index, (uintptr_t)call->lap.stream});
        retire_first(gpu);
    }
}

static void enqueue(sample *call, int index) {
    gpu_state *gpu = &profiler.gpus[index];
    *(gpu->first ? &gpu->last->next : &gpu->first) = call;
    gpu->last = call;
    if (++gpu->queued < COLLECT_EVERY) return;
    gpu->queued = 0;
    collect(index);
}

static const nt_gpu_peaks *peaks_of(int index) {
    nt_gpu_peaks *peaks = &profiler.gpus[index].peaks;
    if (!peaks->capability) *peaks = nt_gpu->peaks(index);
    return peaks;
}

/* ---- Measuring ---- */

static entry *innermost_range(void) {
    return ranges.depth > 0 ? ranges.entries[nt_min64(ranges.depth, MAX_RANGE_DEPTH) - 1] : NULL;
}

static void list_shapes(const nt_call *call, nt_label *shapes) {
    size_t used = 0;
    for (int i = 0; i < call->in_count && i < MAX_SHAPES_SHOWN && used < sizeof shapes->str; i++)
        if (nt_array_present(&call->in[i]))
            used += (size_t)snprintf(
                shapes->str + used, sizeof shapes->str - used, "%s%s", used ? ", " : "",
                nt_ints_text((nt_ints){call->in[i].shape, call->in[i].ndim}).str);
}

/* On the CPU, or on a GPU for a call whose time is estimated. */
static void run_without_events(sample *measured, const nt_kernel *kernel, const nt_call *call,
                               double estimate) {
    if (estimate > 0) nt_laps_interrupt();
    const double started = nt_seconds();
    kernel->run(call);
    if (nt_failed()) return;
    measured->host_seconds = nt_seconds() - started;
    measured->is_timed = true;
    nt_lock(&profiler.lock);
    keep_host_span(measured->kernel, started, measured->host_seconds);
    add_up(measured, estimate > 0 ? estimate : measured->host_seconds);
    profiler.estimated_calls += estimate > 0;
    nt_unlock(&profiler.lock);
}

static void run_in_a_lap(sample *measured, const nt_kernel *kernel, const nt_call *call,
                         bool may_set_up) {
    measured->lap = nt_lap_start(call->stream);
    const double started = nt_seconds();
    if (!nt_failed()) kernel->run(call);
    nt_lap_stop(&measured->lap);
    measured->host_seconds = nt_seconds() - started;
    sample *queued = nt_failed() ? NULL : nt_allocate(1, sizeof *queued);
    if (!queued) {
        nt_lap_free(&measured->lap);
        return;
    }
    *queued = *measured;
    queued->is_timed =
        !may_set_up || queued->host_seconds < SET_UP_SECONDS || !nt_lap_has_begun(&queued->lap);
    nt_lock(&profiler.lock);
    keep_host_span(queued->kernel, started, queued->host_seconds);
    enqueue(queued, call->device.index);
    nt_unlock(&profiler.lock);
}

/* A thread's count runs while the profiler is off too, so it is dropped at its first kernel. */
static int64_t take_requested(bool on_gpu) {
    const size_t bytes = nt_bytes_requested[on_gpu];
    nt_bytes_requested[on_gpu] = 0;
    const bool is_known = counted_session[on_gpu] == profiler.session;
    counted_session[on_gpu] = profiler.session;
    return is_known ? (int64_t)bytes : 0;
}

static void profile(const nt_op *op, const nt_kernel *kernel, const nt_call *call) {
    const bool on_gpu = call->device.type == NT_DEVICE_CUDA;
    nt_label shapes = {""};
    sample measured = {.range = innermost_range(), .allocated_bytes = take_requested(on_gpu)};
    nt_lock(&profiler.lock);
    if (profiler.options.shapes) list_shapes(call, &shapes);
    measured.kernel =
        entry_for(call->parts ? call->parts : call->name, shapes.str, on_gpu, false, NULL);
    measured.cost = nt_cost_of(op, call);
    if (on_gpu)
        measured.limit_seconds =
            nt_limit_seconds(measured.cost, nt_optional(call->in, call->in_count, 0)->dtype,
                             peaks_of(call->device.index));
    const double estimate = on_gpu && !measured.cost.off_chip && !profiler.options.trace
                                ? nt_estimate_seconds(measured.kernel, measured.cost)
                                : 0;
    nt_unlock(&profiler.lock);
    if (nt_failed()) return;
    if (on_gpu && estimate == 0) run_in_a_lap(&measured, kernel, call, !op->crosses_devices);
    else run_without_events(&measured, kernel, call, estimate);
}

static void run_observed(const nt_op *op, const nt_call *call) {
    const nt_kernel *kernel = op->kernels[call->device.type];
    if (profiler.has_nvtx) nt_gpu->range_begin(call->name);
    if (profiler.is_enabled) profile(op, kernel, call);
    else kernel->run(call);
    if (profiler.has_nvtx) nt_gpu->range_end();
}

void nt_range_begin(const char *name) {
    nt_startup();
    if (!name) name = "";
    if (profiler.has_nvtx) nt_gpu->range_begin(name);
    entry *parent = innermost_range();
    if (ranges.depth++ >= MAX_RANGE_DEPTH) return;
    nt_lock(&profiler.lock);
    ranges.entries[ranges.depth - 1] =
        profiler.is_enabled ? entry_for(name, "", false, true, parent) : NULL;
    nt_unlock(&profiler.lock);
    ranges.starts[ranges.depth - 1] = nt_seconds();
}

void nt_range_end(void) {
    if (ranges.depth == 0) return;
    if (profiler.has_nvtx) nt_gpu->range_end();
    if (--ranges.depth >= MAX_RANGE_DEPTH || !ranges.entries[ranges.depth]) return;
    entry *range = ranges.entries[ranges.depth];
    const double started = ranges.starts[ranges.depth], seconds = nt_seconds() - started;
    nt_lock(&profiler.lock);
    range->row.timed_calls = ++range->row.calls;
    range->row.host_seconds += seconds;
    keep_host_span(range, started, seconds);
    nt_unlock(&profiler.lock);
}

int nt_profiler_set_site(int site) {
    const int old = current_site;
    current_site = site;
    return old;
}

/* ---- Switching and reading ---- */

void nt_profiler_enable(nt_profiler_options options) {
    nt_startup();
    nt_lock(&profiler.lock);
    profiler.options = options;
    profiler.session++;
    take_requested(false);
    take_requested(true);
    nt_laps_interrupt();
    nt_kernels_are_observed = profiler.is_enabled = true;
    nt_unlock(&profiler.lock);
}

void nt_profiler_disable(void) {
    profiler.is_enabled = false;
    nt_kernels_are_observed = profiler.has_nvtx;
}

bool nt_profiler_is_enabled(void) { return profiler.is_enabled; }

void nt_profiler_reset(void) {
    nt_lock(&profiler.lock);
    for (gpu_state *gpu = profiler.gpus; gpu < profiler.gpus + NT_MAX_GPUS; gpu++)
        while (gpu->first) retire_first(gpu);
    nt_laps_forget_clocks();
    nt_estimates_reset();
    profiler.estimated_calls = 0;
    for (entry *item = profiler.first; item; item = item->next) clear_row(item);
    free(profiler.spans);
    profiler.spans = NULL;
    profiler.span_count = profiler.span_capacity = 0;
    nt_unlock(&profiler.lock);
}

/* Returns with the lock held. */
static void catch_up(bool wait) {
    for (int index = 0; index < NT_MAX_GPUS; index++) {
        nt_lock(&profiler.lock);
        const bool is_busy = profiler.gpus[index].first != NULL;
        nt_unlock(&profiler.lock);
        if (wait && is_busy) nt_gpu->synchronize(index);
    }
    nt_lock(&profiler.lock);
    for (int index = 0; index < NT_MAX_GPUS; index++) collect(index);
}

static int longest_first(const void *a, const void *b) {
    const double first = ((const nt_profile_row *)a)->seconds,
                 second = ((const nt_profile_row *)b)->seconds;
    return (first < second) - (first > second);
}

const nt_profile_row *nt_profiler_rows(bool wait, int *count) {
    *count = 0;
    catch_up(wait);
    nt_profile_row *rows =
        nt_failed() ? NULL : nt_scope_alloc(profiler.entries.count + 1, sizeof *rows);
    for (const entry *item = profiler.first; rows && item; item = item->next)
        if (item->row.calls > 0) rows[(*count)++] = item->row;
    nt_unlock(&profiler.lock);
    if (rows) qsort(rows, (size_t)*count, sizeof *rows, longest_first);
    return rows;
}

int64_t nt_profiler_estimated_calls(void) {
    nt_lock(&profiler.lock);
    const int64_t count = profiler.estimated_calls;
    nt_unlock(&profiler.lock);
    return count;
}

void nt_profiler_visit_spans(void (*visit)(const nt_trace_span *span, void *context),
                             void *context) {
    catch_up(true);
    for (size_t i = 0; i < profiler.span_count; i++) visit(&profiler.spans[i], context);
    nt_unlock(&profiler.lock);
}

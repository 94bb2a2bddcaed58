/* The caching allocator, streams, events and pinned memory on a GPU. */
#include "gpu.h"

#define GPU NT_CUDA(0)
#define MIB (1 << 20)

static void store(int *out, int value) {
    run_source(TEST_KERNEL(*a.out = a.value;), (nt_cuda_grid){0},
               (test_arguments){.out = out, .value = value});
}

static void test_blocks_are_split_merged_and_reused(void) {
    nt_empty_cache();
    nt_scope scope = nt_scope_begin();
    const int *first = new_ints(1000), *second = new_ints(1000);
    CHECK(second == first + 1024 && nt_memory_stats_of(GPU).segments == 1);
    CHECK(nt_memory_stats_of(GPU).allocated_bytes == 8192);
    nt_scope_end(scope);
    scope = nt_scope_begin();
    CHECK(new_ints(2048) == first);
    nt_scope_end(scope);
    CHECK(nt_memory_stats_of(GPU).reserved_bytes > 0);
    nt_empty_cache();
    CHECK(nt_memory_stats_of(GPU).reserved_bytes == 0);
}

static void test_running_out_of_memory_is_survived(void) {
    const size_t total_bytes = nt_device_describe(GPU).total_bytes;
    const nt_scope scope = nt_scope_begin();
    new_ints(MIB);
    nt_scope_end(scope);
    CHECK(!new_ints((int64_t)total_bytes));
    CHECK_ERROR(NT_ERROR_MEMORY, "CUDA out of memory");
    const nt_memory_stats stats = nt_memory_stats_of(GPU);
    CHECK(stats.retries == 1 && stats.failures == 1 && stats.reserved_bytes == 0);
    int *out = new_ints(1);
    store(out, 3);
    CHECK(read_ints(out, 1)[0] == 3);
}

static void test_a_stream_waits_for_another(void) {
    nt_stream *side = nt_stream_new(GPU, -1), *usual = nt_default_stream(GPU);
    int *value = new_ints(1);
    nt_set_stream(side);
    store(value, 42);
    nt_set_stream(usual);
    nt_stream_wait_stream(usual, side);
    CHECK(read_ints(value, 1)[0] == 42);
    CHECK(nt_stream_done(side));
}

static void test_a_block_outlives_its_use_on_another_stream(void) {
    nt_stream *side = nt_stream_new(GPU, 0), *usual = nt_default_stream(GPU);
    int *copy = new_ints(1);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *shared = nt_empty(NT_SHAPE(1), (nt_options){NT_INT32, GPU});
    store(nt_data(shared), 1);
    nt_stream_wait_stream(side, usual);
    nt_gpu->copy(copy, nt_data(shared), sizeof(int), NT_DEVICE_TO_DEVICE, side);
    nt_record_stream(shared, side);
    nt_scope_end(scope);

    store(new_ints(1), 2);
    nt_synchronize(GPU);
    CHECK(read_ints(copy, 1)[0] == 1);
}

static void test_events_time_work(void) {
    nt_event *start = nt_event_new(true), *end = nt_event_new(true);
    nt_stream *stream = nt_current_stream(GPU);
    nt_event_record(start, stream);
    store(new_ints(1), 0);
    nt_event_record(end, stream);
    nt_event_synchronize(end);
    CHECK(nt_event_done(start) && nt_event_elapsed_ms(start, end) > 0);
}

static void test_pinned_memory_is_copied_in_stream_order(void) {
    nt_tensor *pinned = nt_empty_pinned(NT_SHAPE(2), NT_INT32);
    int *host = nt_data(pinned), *device = new_ints(1);
    nt_stream *stream = nt_current_stream(GPU);
    if (!CHECK(nt_is_pinned(pinned))) return;
    host[0] = 9, host[1] = 0;
    nt_gpu->copy(device, &host[0], sizeof(int), NT_HOST_TO_DEVICE, stream);
    nt_gpu->copy(&host[1], device, sizeof(int), NT_DEVICE_TO_HOST, stream);
    nt_stream_synchronize(stream);
    CHECK(host[1] == 9);
}

int main(void) {
    skip_without_gpu();
    RUN(test_blocks_are_split_merged_and_reused);
    RUN(test_running_out_of_memory_is_survived);
    RUN(test_a_stream_waits_for_another);
    RUN(test_a_block_outlives_its_use_on_another_stream);
    RUN(test_events_time_work);
    RUN(test_pinned_memory_is_copied_in_stream_order);
    return finish();
}

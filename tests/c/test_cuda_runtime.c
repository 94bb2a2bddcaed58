/* Compiling and launching. Passing both on a GPU and on the stand-in shows that the two agree. */
#include "base/system.h"
#include "cuda/device/fault.h"
#include "gpu.h"
#include "tensor/half.h"

static const char fill[] = TEST_KERNEL(a.out[blockIdx.x * blockDim.x + threadIdx.x] = a.value;);

static void test_threads_know_their_place(void) {
    int *out = new_ints(2 * 3 * 2 * 24);
    run_source(
        TEST_KERNEL(
            const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
            const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
            a.out[block * 24 + thread] = block * 24 + thread;),
        (nt_cuda_grid){.blocks = {2, 3, 2}, .threads = {4, 2, 3}}, (test_arguments){.out = out});
    const int *got = read_ints(out, 288);
    for (int i = 0; i < 288; i++) CHECK(got[i] == i);
}

static void test_warps_and_blocks_cooperate(void) {
    int *out = new_ints(16);
    const nt_call call = test_call();
    nt_cuda_zero(&call, out, 16 * sizeof *out);
    const size_t shared_bytes = nt_cuda_device_of(&call)->shared_bytes - 1024;
    run_source(
        TEST_KERNEL(__shared__ int sums[4]; int *last = (int *)(dynamic_shared() + a.value) - 1;
                    const int t = threadIdx.x, sum = warp_sum(t);
                    if (t % 32 == 0) sums[t / 32] = sum; if (t == 127) *last = 1000;
                    const int odd = __syncthreads_count(t % 2);
                    const unsigned thirds = __ballot_sync(ALL_LANES, t % 3 == 0);
                    const int above = __shfl_down_sync(ALL_LANES, t, 2, 8);
                    const int below = __shfl_up_sync(ALL_LANES, t, 2);
                    const int third = __shfl_sync(ALL_LANES, t, 3, 4); atomicAdd(&a.out[0], 1);
                    if (t != 6) return; a.out[1] = sums[0] + sums[1] + sums[2] + sums[3] + *last;
                    a.out[2] = odd, a.out[3] = thirds, a.out[4] = above, a.out[5] = below,
                    a.out[6] = third;),
        (nt_cuda_grid){.blocks = {2}, .threads = {128}, .shared_bytes = shared_bytes},
        (test_arguments){.out = out, .value = (int64_t)shared_bytes});
    const int want[] = {256, 127 * 64 + 1000, 64, 0x49249249, 6, 4, 7};
    CHECK(memcmp(read_ints(out, 7), want, sizeof want) == 0);
}

/* c[16, 8] = a[16, 16] b[16, 16][:, :8], by cp.async, ldmatrix of both kinds and mma.sync. */
static void test_tensor_cores_multiply(void) {
    uint16_t matrices[2][16][16];
    for (int i = 0; i < 512; i++)
        matrices[i / 256][i / 16 % 16][i % 16] = nt_round_to_float16((float)(i * 7 % 11 - 5));
    int *in = new_ints(256), *out = new_ints(128);
    nt_gpu->copy(in, matrices, sizeof matrices, NT_HOST_TO_DEVICE, test_call().stream);
    run_source(
        TEST_KERNEL(const uint32_t base = shared_address(dynamic_shared()), lane = threadIdx.x;
                    for (int i = lane; i < 64; i += 32)
                        copy_async(base + 16 * i, a.in + 4 * i, true);
                    copy_commit(); copy_wait<0>(); __syncthreads(); uint32_t left[4], right[4];
                    load_matrices<false>(left, base + lane % 16 * 32 + lane / 16 * 16);
                    load_matrices<true>(right, base + 512 + lane % 16 * 32 + lane / 16 * 16);
                    float c[4] = {}; mma_float16(c, left, right[0], right[1]);
                    for (int i = 0; i < 4; i++)
                        a.out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = c[i];),
        (nt_cuda_grid){.threads = {32}, .shared_bytes = 1024}, (test_arguments){out, in, 0});
    const int *got = read_ints(out, 128);
    for (int i = 0; i < 128; i++) {
        float want = 0.0F;
        for (int k = 0; k < 16; k++)
            want +=
                nt_widen_float16(matrices[0][i / 8][k]) * nt_widen_float16(matrices[1][k][i % 8]);
        CHECK(got[i] == (int)want);
    }
}

static void test_a_bad_index_is_reported_once(void) {
    const nt_call call = test_call();
    run_source("#include \"cuda/device/fault.h\"\n" TEST_KERNEL(
                   report_bad_index({(nt_fault *)a.out, (const char *)a.in}, a.value, 10);),
               (nt_cuda_grid){.blocks = {3}, .threads = {64}},
               (test_arguments){nt_cuda_device_of(&call)->fault, "gather", 77});
    nt_synchronize(call.device);
    CHECK(strstr(nt_error_message(), "gather"));
    CHECK_ERROR(NT_ERROR_INDEX, "77");
    nt_synchronize(call.device);
}

static void test_launch_limits(void) {
    const test_arguments arguments = {.out = new_ints(1)};
    run_source(fill, (nt_cuda_grid){.blocks = {1, 65536}}, arguments);
    CHECK_ERROR(NT_ERROR_RUNTIME, "[1, 65536, 1] blocks");
    run_source(fill, (nt_cuda_grid){.blocks = {((int64_t)1 << 32) + 1}}, arguments);
    CHECK_ERROR(NT_ERROR_RUNTIME, "blocks");
    run_source(fill, (nt_cuda_grid){.threads = {64, 32}}, arguments);
    CHECK_ERROR(NT_ERROR_RUNTIME, "[64, 32, 1] threads");
    run_source(fill, (nt_cuda_grid){.shared_bytes = 1 << 20}, arguments);
    CHECK_ERROR(NT_ERROR_RUNTIME, "shared memory");
}

static void test_a_compile_error_has_code_and_log(void) {
    run_source(TEST_KERNEL(no_such_name;), (nt_cuda_grid){0}, (test_arguments){0});
    CHECK_ERROR(NT_ERROR_COMPILE, "no_such_name");
    CHECK(nt_compile_error_code() == 6 && strstr(nt_compile_log(), "no_such_name"));
    const nt_call call = test_call();
    CHECK(!nt_cuda_kernel(&call, "device/fault.h", "absent", NT_DEFINES({"WIDTH", 4})));
    CHECK_ERROR(NT_ERROR_VALUE, "no kernel absent");
}

static void test_a_kernel_is_loaded_once(void) {
    int *out = new_ints(1);
    run_source(fill, (nt_cuda_grid){0}, (test_arguments){.out = out, .value = 1});
    const nt_cache_counts before = nt_kernel_cache_stats().process;
    run_source(fill, (nt_cuda_grid){0}, (test_arguments){.out = out, .value = 2});
    const nt_cache_counts after = nt_kernel_cache_stats().process;
    CHECK(read_ints(out, 1)[0] == 2 && after.hits == before.hits && after.misses == before.misses);
}

static void launch_from_thread(void *out) {
    run_source(TEST_KERNEL(atomicAdd(a.out, 1);), (nt_cuda_grid){0}, (test_arguments){.out = out});
    CHECK(!nt_failed());
}

static void test_threads_race_to_compile(void) {
    int *out = new_ints(1);
    run_source(fill, (nt_cuda_grid){0}, (test_arguments){.out = out});
    nt_thread *threads[3];
    for (int i = 0; i < 3; i++) threads[i] = nt_thread_start(launch_from_thread, out);
    for (int i = 0; i < 3; i++) nt_thread_join(threads[i]);
    CHECK(read_ints(out, 1)[0] == 3);
}

static void test_each_gpu_runs_its_own_kernels(void) {
    for (int index = nt_cuda_device_count() - 1; index >= 0; index--) {
        nt_cuda_set_device(index);
        int *out = new_ints(1);
        run_source(fill, (nt_cuda_grid){0}, (test_arguments){.out = out, .value = index + 5});
        CHECK(read_ints(out, 1)[0] == index + 5);
    }
    nt_synchronize(NT_CUDA(nt_cuda_device_count()));
    CHECK_ERROR(NT_ERROR_DEVICE, "invalid device ordinal");
}

/* From one round to the next, values, addresses, grids, the length and the dividing point change.
 */
static void test_batches_replay_what_was_launched(void) {
    static const char fold[] = TEST_KERNEL(a.out[blockIdx.x] = a.out[blockIdx.x] * 3 + a.value;);
    int *memory = new_ints(8), *copy = new_ints(1);
    const nt_call call = test_call();
    void *remembered = NULL;
    for (int round = 0; round < 24; round++) {
        int *out = memory + round / 5 % 2 * 4, want = 0;
        const int blocks = 1 + round / 3 % 2, length = round < 12 ? 10 : 9;
        const bool batched = nt_gpu->batch_begin(&remembered);
        nt_cuda_zero(&call, out, 2 * sizeof(int));
        for (int i = 0; i < length; i++) {
            const int value = i == 2 ? round : i;
            run_source(fold, (nt_cuda_grid){.blocks = {blocks}},
                       (test_arguments){.out = out, .value = value});
            want = want * 3 + value;
            if (i == 4 && round >= 17)
                nt_gpu->copy(copy, out, sizeof(int), NT_DEVICE_TO_DEVICE, call.stream);
        }
        if (batched) CHECK(nt_gpu->batch_end());
        const int *got = read_ints(out, 2);
        CHECK(got[0] == want && got[1] == (blocks == 2 ? want : 0));
    }
    nt_gpu->batch_forget(remembered);
}

int main(void) {
    skip_without_gpu();
    RUN(test_threads_know_their_place);
    RUN(test_warps_and_blocks_cooperate);
    RUN(test_tensor_cores_multiply);
    RUN(test_a_bad_index_is_reported_once);
    RUN(test_launch_limits);
    RUN(test_a_compile_error_has_code_and_log);
    RUN(test_a_kernel_is_loaded_once);
    RUN(test_threads_race_to_compile);
    RUN(test_batches_replay_what_was_launched);
    RUN(test_each_gpu_runs_its_own_kernels);
    return finish();
}

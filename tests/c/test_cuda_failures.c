/* What only the stand-in driver can stage: unusable cards, refused images, failing calls. Also that
 * the stand-in itself catches the mistakes that a GPU would. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): it is the C library's switch */
#include "children.h"
#include "cuda/runtime/module.h"

static const char *wanted;

static void is_unusable(void) {
    CHECK(nt_cuda_device_count() == 0 && nt_best_device().type == NT_DEVICE_CPU);
    CHECK(nt_cuda_problem() && strstr(nt_cuda_problem(), wanted) && !nt_failed());
    CHECK(!new_ints(1));
    CHECK_ERROR(NT_ERROR_DEVICE, wanted);
}

static void is_unusable_after_fork(void) {
    run_variant(0);
    CHECK(!nt_cuda_problem());
    RUN_IN_CHILD(is_unusable, "");
    run_variant(1);
}

static void test_unusable_cards_give_cause_and_cure(void) {
    wanted = "install the driver";
    RUN_IN_CHILD(is_unusable, "NOVATORCH_DRIVER=absent.so");
    wanted = "too old: it runs CUDA 11.4";
    RUN_IN_CHILD(is_unusable, "STANDIN_DRIVER_VERSION=11040");
    wanted = "did not start";
    RUN_IN_CHILD(is_unusable, "STANDIN_FAIL=cuInit=803");
    wanted = "compute capability 6.1";
    RUN_IN_CHILD(is_unusable, "STANDIN_CAPABILITY=61");
    wanted = "NOVATORCH_NVRTC";
    RUN_IN_CHILD(is_unusable, "NOVATORCH_NVRTC=absent.so");
    wanted = "NVRTC 11.8 or newer";
    RUN_IN_CHILD(is_unusable, "STANDIN_NVRTC_VERSION=11020");
    wanted = "NOVATORCH_CUDA_ARCH is 'fast'";
    RUN_IN_CHILD(is_unusable, "NOVATORCH_CUDA_ARCH=fast");
    wanted = "not a folder";
    RUN_IN_CHILD(is_unusable, "NOVATORCH_KERNELS=absent");
    wanted = "forked child";
    RUN_IN_CHILD(is_unusable_after_fork, "");
}

static void compiles_for_wanted(void) {
    const nt_card *card = nt_card_for_kernels(0);
    CHECK(card && strcmp(card->target.name, wanted) == 0);
    CHECK(card && card->facts.has_wgmma == (strcmp(wanted, "sm_90a") == 0));
}

static void has_no_target(void) {
    run_variant(0);
    CHECK_ERROR(NT_ERROR_DEVICE, "update it");
}

static void test_the_best_target_that_loads_is_taken(void) {
    wanted = "sm_90a";
    RUN_IN_CHILD(compiles_for_wanted, "STANDIN_CAPABILITY=90");
    wanted = "sm_90";
    RUN_IN_CHILD(compiles_for_wanted, "STANDIN_CAPABILITY=90 STANDIN_NVRTC_VERSION=11080");
    RUN_IN_CHILD(compiles_for_wanted, "STANDIN_CAPABILITY=90 STANDIN_REFUSE=sm_90a");
    wanted = "compute_90";
    RUN_IN_CHILD(compiles_for_wanted, "STANDIN_CAPABILITY=90 STANDIN_REFUSE=sm_");
    RUN_IN_CHILD(compiles_for_wanted, "STANDIN_CAPABILITY=120 STANDIN_NVRTC_VERSION=12040");
    wanted = "sm_86";
    RUN_IN_CHILD(compiles_for_wanted, "STANDIN_CAPABILITY=87");
    wanted = "compute_75";
    RUN_IN_CHILD(compiles_for_wanted, "STANDIN_CAPABILITY=90 NOVATORCH_CUDA_ARCH=7.5");
    RUN_IN_CHILD(has_no_target, "STANDIN_FAIL=cuModuleLoadData=222");
}

static void works(void) { run_variant(0); }

static void fails_and_then_works(void) {
    run_variant(0);
    CHECK(nt_failed() && strstr(nt_error_message(), wanted));
    nt_error_clear();
    run_variant(0);
}

#define NO_CACHE " NOVATORCH_CACHE_DIR=/dev/null"

static void test_failing_calls(void) {
    RUN_IN_CHILD(works, "STANDIN_FAIL=nvrtcCompileProgram=11x3" NO_CACHE);
    RUN_IN_CHILD(works, "STANDIN_FAIL=cuMemAlloc_v2=2x1");
    wanted = "compiling probe";
    RUN_IN_CHILD(fails_and_then_works, "STANDIN_FAIL=nvrtcCompileProgram=1x4" NO_CACHE);
    RUN_IN_CHILD(fails_and_then_works, "STANDIN_FAIL=nvrtcCompileProgram=6x1" NO_CACHE);
    wanted = "opening the GPU: CUDA error 2";
    RUN_IN_CHILD(fails_and_then_works, "STANDIN_FAIL=cuDevicePrimaryCtxRetain=2x1");
    wanted = "test: CUDA error 1";
    RUN_IN_CHILD(fails_and_then_works, "STANDIN_FAIL=cuLaunchKernel=1x1");
}

/* Memory straight from the driver, since asking a tensor for its address closes the backlog. */
static int *unshared_ints(size_t count) {
    const nt_call call = test_call();
    return nt_gpu->allocate(call.device.index, count * sizeof(int));
}

static void keeps_order(void) {
    int *out = unshared_ints(2);
    const nt_call call = test_call();
    const test_arguments arguments = {.out = out, .value = 3};
    static const char add[] = TEST_KERNEL(a.out[0] += a.value; a.out[1] = a.value;);
    nt_cuda_zero(&call, out, 2 * sizeof(int));
    run_source(add, (nt_cuda_grid){0}, arguments);
    run_source(TEST_KERNEL(a.out[0] *= 10;), (nt_cuda_grid){0}, arguments);
    run_source(add, (nt_cuda_grid){.blocks = {1, 1 << 16}}, arguments);
    CHECK_ERROR(NT_ERROR_RUNTIME, "blocks");
    run_source(add, (nt_cuda_grid){0}, (test_arguments){.out = out, .value = 4});
    nt_cuda_zero(&call, out + 1, sizeof(int));
    CHECK(memcmp(read_ints(out, 2), (int[]){34, 0}, 2 * sizeof(int)) == 0);
    CHECK(nt_kernel_cache_stats().process.misses == 3);
}

static void never_hides_a_failure(void) {
    int *out = unshared_ints(1);
    run_source(TEST_KERNEL(no_such_name;), (nt_cuda_grid){0}, (test_arguments){.out = out});
    nt_error_clear(); /* a quick worker may have failed already */
    for (int attempt = 0; attempt < 2; attempt++) {
        read_ints(out, 1);
        CHECK_ERROR(NT_ERROR_COMPILE, "no_such_name");
        CHECK(strstr(nt_compile_log(), "no_such_name"));
    }
}

static void issues_all_before_sharing(void) {
    run_source(TEST_KERNEL(*a.out = 1;), (nt_cuda_grid){0},
               (test_arguments){.out = unshared_ints(1)});
    nt_stream_handle(test_call().stream);
    CHECK(nt_kernel_cache_stats().process.misses == 2);
    run_source(TEST_KERNEL(*a.out = 2;), (nt_cuda_grid){0},
               (test_arguments){.out = unshared_ints(1)});
    CHECK(nt_kernel_cache_stats().process.misses == 3);
}

static void test_kernels_compile_in_the_background(void) {
    RUN_IN_CHILD(keeps_order, "NOVATORCH_COMPILE_THREADS=2" NO_CACHE);
    RUN_IN_CHILD(never_hides_a_failure, "NOVATORCH_COMPILE_THREADS=2" NO_CACHE);
    RUN_IN_CHILD(issues_all_before_sharing, "NOVATORCH_COMPILE_THREADS=2" NO_CACHE);
}

static const char *mistaken_source;

static void faults(void) {
    run_source(mistaken_source, (nt_cuda_grid){.threads = {64}, .shared_bytes = 16},
               (test_arguments){.out = new_ints(64), .value = 1});
    nt_synchronize(NT_CUDA(0));
    CHECK_ERROR(NT_ERROR_DEVICE, wanted);
}

static void test_the_standin_catches_mistakes(void) {
    wanted = "misaligned address";
    mistaken_source = TEST_KERNEL(packet<int, 4>::load(a.out + a.value).store(a.out + 8););
    RUN_IN_CHILD(faults, "");
    wanted = "illegal memory access";
    mistaken_source = TEST_KERNEL(*a.out = *a.in;);
    RUN_IN_CHILD(faults, "");
    mistaken_source = TEST_KERNEL(dynamic_shared()[threadIdx.x] = 0;);
    RUN_IN_CHILD(faults, "");
    wanted = "launch failure";
    mistaken_source = TEST_KERNEL(if (threadIdx.x % 2) __syncwarp(); __syncthreads(););
    RUN_IN_CHILD(faults, "");
}

static void reads_garbage_when_it_does_not_wait(void) {
    int *out = new_ints(4);
    run_source(TEST_KERNEL(__shared__ __align__(16) int words[8]; a.out[0] = words[7];
                           words[7] = words[0] = 0; copy_async(shared_address(words), a.out, false);
                           copy_commit(); a.out[1] = words[0]; copy_wait<0>();
                           a.out[2] = words[0];),
               (nt_cuda_grid){.blocks = {2}}, (test_arguments){.out = out});
    CHECK(memcmp(read_ints(out, 4), (int[]){-1, -1, 0, -1}, 4 * sizeof(int)) == 0);
}

int main(void) {
    if (!on_standin()) {
        puts("skipped: it needs tests/standin/run");
        return EXIT_SKIPPED;
    }
    RUN(test_unusable_cards_give_cause_and_cure);
    RUN(test_the_best_target_that_loads_is_taken);
    RUN(test_failing_calls);
    RUN(test_kernels_compile_in_the_background);
    RUN(test_the_standin_catches_mistakes);
    RUN_IN_CHILD(reads_garbage_when_it_does_not_wait, "");
    return finish();
}

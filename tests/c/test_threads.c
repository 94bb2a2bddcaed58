/* Several threads at once, on tensors of their own and on a model that they share. `make tsan` runs
 * it under ThreadSanitizer. They start cold, so that they also race to make what is made once. */
#include "workloads.h"

enum { THREADS = 4, ROUNDS = 3, JOBS = NT_COUNT_OF(workloads) };

typedef struct {
    int number;
    double results[ROUNDS][JOBS], shared_result;
} worker;

static nt_device device;
static const nt_decoder *shared_model;
static _Atomic(nt_tensor *) passed_on, pending;

/* It only reads the model: the gradients are returned, not stored. */
static nt_tensor *use_shared_model(void) {
    const nt_autocast old = nt_autocast_set(device.type, (nt_autocast){true, NT_BFLOAT16});
    nt_compile_begin(shared_model);
    nt_tensor *loss =
        nt_token_loss(nt_decoder_forward(shared_model, small_ids(), true), small_ids());
    nt_compile_end();
    nt_autocast_set(device.type, old);
    const nt_backward_options options = {.inputs = nt_decoder_parameters(shared_model)};
    const nt_tensors gradients = nt_gradients(NT_LIST(loss), &options);
    return gradients.count ? gradients.items[0] : NULL;
}

static const workload sharing = WORKLOAD(use_shared_model);

/* A tensor dies on another thread than made it, while the settings and statistics are in use. */
static void use_process_wide_state(int number) {
    const nt_scope scope = nt_scope_begin();
    nt_release(
        atomic_exchange(&passed_on, nt_retain(nt_rand(NT_SHAPE(1 << 15), NT_DEFAULTS, NULL))));
    nt_memory_stats_of(device);
    if (number == 0) nt_empty_cache();
    if (number == 1) nt_compile_report();
    if (number == 2) nt_profiler_report();
    if (number == 3) nt_compile_reset();
    nt_scope_end(scope);
}

/* One thread reads a result that another's list has yet to compute, while that one records on. */
static void hand_over_a_pending_result(void) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *theirs = atomic_exchange(&pending, NULL), *x = nt_parameter(wavy(NT_SHAPE(4, 4)));
    if (theirs && !is_near(nt_item(theirs), 16)) nt_fail(NT_ERROR_RUNTIME, "a wrong result came");
    nt_release(theirs);
    nt_compile_begin(x);
    nt_tensor *sum = total(nt_evaluate("sin(x) ** 2 + cos(x) ** 2", "x", NT_LIST(x)));
    nt_release(atomic_exchange(&pending, nt_retain(nt_detach(sum))));
    for (int i = 0; i < 50; i++) x = nt_sin(x);
    nt_compile_end();
    nt_scope_end(scope);
    nt_synchronize(device);
}

static void work(void *argument) {
    worker *self = argument;
    nt_set_default_device(device);
    for (int round = 0; round < ROUNDS; round++) {
        if (round == ROUNDS - 1 && self->number == 0) nt_profiler_enable((nt_profiler_options){0});
        for (int job = 0; job < workload_count(); job++) {
            self->results[round][job] = result_of(&workloads[job]);
            use_process_wide_state(self->number);
            hand_over_a_pending_result();
            if (shared_model) self->shared_result = result_of(&sharing);
        }
    }
    if (nt_failed()) puts(nt_error_message());
}

static void run_threads(void) {
    worker workers[THREADS];
    nt_thread *threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.number = i};
        threads[i] = nt_thread_start(work, &workers[i]);
    }
    for (int i = 0; i < THREADS; i++) nt_thread_join(threads[i]);
    nt_profiler_disable();
    nt_release(atomic_exchange(&passed_on, NULL));
    nt_release(atomic_exchange(&pending, NULL));
    nt_set_default_device(device);
    for (int job = 0; job < workload_count(); job++) {
        const double want = result_of(&workloads[job]);
        for (int i = 0; i < THREADS * ROUNDS; i++)
            CHECK(is_near(workers[i % THREADS].results[i / THREADS][job], want));
    }
    for (int i = 0; shared_model && i < THREADS; i++)
        CHECK(is_near(workers[i].shared_result, result_of(&sharing)));
}

static void threads_get_what_one_would(void) {
    shared_model = NULL;
    run_threads();
    shared_model = small_decoder();
    run_threads();
}

int main(void) {
    scratch_path("");
    device = NT_CPU;
    if (!nt_env("STANDIN_HEADERS")) RUN(threads_get_what_one_would);
    device = NT_CUDA(0);
    if (nt_cuda_device_count()) RUN(threads_get_what_one_would);
    return finish();
}

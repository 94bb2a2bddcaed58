/* For the tests named test_cuda_*, which run on a GPU or under tests/standin/run. */
#ifndef NT_TESTS_GPU_H
#define NT_TESTS_GPU_H

#include <stdlib.h>

#include "check.h"
#include "cuda/runtime/launch.h"

static inline bool on_standin(void) { return getenv("STANDIN_HEADERS") != NULL; }

static inline void skip_without_gpu(void) {
    if (nt_cuda_device_count() > 0) return;
    printf("skipped: %s\n", nt_cuda_problem() ? nt_cuda_problem() : "there is no GPU");
    exit(EXIT_SKIPPED);
}

/* Processes can divide a test's compiling: share "2/8" has items 1, 9, 17... Any other text has
 * all. */
static inline bool is_in_share(const char *share, int item) {
    char *end;
    const int64_t index = strtoll(share, &end, 10);
    const int64_t count = *end == '/' ? strtoll(end + 1, NULL, 10) : 0;
    return count < 1 || item % count + 1 == index;
}

/* A call on the current stream of the current GPU. */
static inline nt_call test_call(void) {
    const nt_device device = nt_device_resolve(NT_CUDA(-1));
    return (nt_call){.name = "test", .device = device, .stream = nt_current_stream(device)};
}

static inline void write_key_as_source(nt_text *source, const void *key) {
    nt_text_printf(source, "%s", (const char *)key);
}

/* What the kernels of these tests take. */
typedef struct {
    void *out;
    const void *in;
    int64_t value;
} test_arguments;

#define TEST_KERNEL(...)                                              \
    "struct arguments { int *out; const int *in; int64_t value; };\n" \
    "extern \"C\" __global__ void test(arguments a) {" #__VA_ARGS__ "}\n"

static inline void run_source(const char *source, nt_cuda_grid grid, test_arguments arguments) {
    const nt_call call = test_call();
    nt_cuda_function *kernel =
        nt_cuda_generated(&call, "test", write_key_as_source, source, strlen(source) + 1);
    nt_cuda_launch(&call, kernel, grid, &arguments, sizeof arguments);
}

static inline int *new_ints(int64_t count) {
    return nt_data(nt_empty(NT_SHAPE(count), (nt_options){NT_INT32, NT_CUDA(-1)}));
}

/* The values, once the current stream has finished; zeros after an error. */
static inline int *read_ints(const int *memory, size_t count) {
    static int values[1024];
    memset(values, 0, sizeof values);
    const nt_call call = test_call();
    nt_gpu->copy(values, memory, count * sizeof *values, NT_DEVICE_TO_HOST, call.stream);
    nt_stream_synchronize(call.stream);
    return values;
}

#endif

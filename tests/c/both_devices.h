/* Runs a piece of a test on the CPU and on the GPU, and holds the GPU to the CPU's results. */
#ifndef NT_TESTS_BOTH_DEVICES_H
#define NT_TESTS_BOTH_DEVICES_H

#include "gpu.h"

#define MAX_RESULTS 512

typedef struct {
    nt_tensor *tensor;
    double tolerance;
    int line;
} noted_result;

static struct {
    noted_result items[MAX_RESULTS];
    int count;
} noted;

static inline void note_result(nt_tensor *tensor, double tolerance, int line) {
    if (CHECK(noted.count < MAX_RESULTS))
        noted.items[noted.count++] = (noted_result){tensor, tolerance, line};
}

/* The devices must agree on this tensor, as it is when the piece returns. */
#define SAME(tensor, tolerance) note_result(tensor, tolerance, __LINE__)

/* Two units in the last place of a 16-bit float, and room for sums in the wider ones. */
static inline double rounding_of(nt_dtype dtype) {
    if (dtype == NT_BFLOAT16) return 0x1p-6;
    if (dtype == NT_FLOAT16) return 0x1p-9;
    return dtype == NT_FLOAT32 ? 1e-5 : dtype == NT_FLOAT64 ? 1e-12 : 0;
}

/* These are made on the CPU, so both devices get the same bits and the GPU compiles nothing. */
static inline nt_tensor *on_default_device(nt_tensor *x, nt_dtype dtype) {
    return nt_to(nt_cast(x, dtype), (nt_options){.device = nt_default_device()}, NT_PRESERVE_FORMAT,
                 false);
}

static inline nt_tensor *normals(nt_ints shape, nt_dtype dtype) {
    return on_default_device(nt_randn(shape, (nt_options){NT_FLOAT32, NT_CPU}, NULL), dtype);
}

static inline nt_tensor *integers(int64_t low, int64_t high, nt_ints shape, nt_dtype dtype) {
    return on_default_device(nt_randint(low, high, shape, (nt_options){NT_INT64, NT_CPU}, NULL),
                             dtype);
}

static inline nt_tensor *on_host(nt_tensor *x) {
    return nt_to(nt_detach(x), (nt_options){.device = NT_CPU}, NT_PRESERVE_FORMAT, false);
}

static inline void run_piece_on(nt_device device, void (*piece)(void)) {
    nt_set_default_device(device);
    nt_manual_seed(1);
    piece();
    nt_set_default_device(NT_CPU);
}

static inline void run_on_both(void (*piece)(void), const char *name) {
    const nt_scope scope = nt_scope_begin();
    noted.count = 0;
    run_piece_on(NT_CPU, piece);
    const int count = noted.count;
    run_piece_on(NT_CUDA(0), piece);
    report(!nt_failed() && count > 0 && noted.count == 2 * count, "both devices ran", name, 0);
    for (int i = 0; i < count && !nt_failed(); i++) {
        const noted_result *want = &noted.items[i];
        nt_tensor *got = noted.items[count + i].tensor;
        const bool same = nt_dtype_of(got) == nt_dtype_of(want->tensor) &&
                          close_to(on_host(got), want->tensor, want->tolerance);
        if (!report(same, "the devices agree", name, want->line)) printf("  on result %d\n", i);
    }
    nt_scope_end(scope);
    nt_error_clear();
}

#define RUN_ON_BOTH(piece) run_on_both(piece, #piece)

#endif

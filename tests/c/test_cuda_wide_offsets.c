/* Tensors of more than 2^31 elements: an op's last sample must equal the op on that sample alone.
 */
#include "base/compiler.h"
#include "gpu.h"

enum { SAMPLES = 130, CHANNELS = 64, SIDE = 512 };
#define NEEDED_BYTES ((size_t)20 << 30)

static const nt_pool_options WINDOWS = {.kernel = {(const int64_t[]){2}, 1}};

static nt_tensor *add_row(nt_tensor *x) {
    return nt_add(x, nt_arange(0, SIDE, 1, nt_options_of(x)));
}
static nt_tensor *transpose(nt_tensor *x) { return nt_contiguous(nt_transpose(x, 2, 3)); }
static nt_tensor *max_pool(nt_tensor *x) { return nt_max_pool(x, 2, &WINDOWS); }
static nt_tensor *avg_pool(nt_tensor *x) { return nt_avg_pool(x, 2, &WINDOWS); }
static nt_tensor *group_norm(nt_tensor *x) { return nt_group_norm(x, 4, NULL, NULL, 1e-5); }
static nt_tensor *reflect(nt_tensor *x) {
    return nt_pad(x, NT_INTS(1, 1, 1, 1), NT_PAD_REFLECT, 0);
}

static nt_tensor *last_sample(nt_tensor *x) { return nt_narrow(x, 0, nt_size(x, 0) - 1, 1); }

static void check_ops_on(nt_tensor *x) {
    nt_tensor *(*const ops[])(nt_tensor *) = {nt_relu,  add_row,    transpose, max_pool,
                                              avg_pool, group_norm, reflect};
    nt_tensor *alone = nt_clone(last_sample(x), NT_PRESERVE_FORMAT);
    for (int i = 0; i < NT_COUNT_OF(ops); i++) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *error = nt_abs(nt_sub(last_sample(ops[i](x)), ops[i](alone)));
        if (!CHECK(nt_item(nt_amax(error, NT_NO_INTS, false)) <= 0x1p-5)) printf("  op %d\n", i);
        nt_scope_end(scope);
    }
}

static void both_formats(void) {
    const nt_options options = {NT_BFLOAT16, NT_CUDA(0)};
    nt_tensor *x = nt_randn(NT_SHAPE(SAMPLES, CHANNELS, SIDE, SIDE), options, NULL);
    check_ops_on(x);
    check_ops_on(nt_movedim(nt_view(x, NT_SHAPE(SAMPLES, SIDE, SIDE, CHANNELS)), 3, 1));
}

int main(void) {
    skip_without_gpu();
    size_t free_bytes = 0, total_bytes = 0;
    nt_memory_info(NT_CUDA(0), &free_bytes, &total_bytes);
    if (on_standin() || free_bytes < NEEDED_BYTES) {
        printf("skipped: it needs a real GPU with %zu GiB free\n", NEEDED_BYTES >> 30);
        return EXIT_SKIPPED;
    }
    RUN(both_formats);
    return finish();
}

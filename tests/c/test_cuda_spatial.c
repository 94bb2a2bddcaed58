/* Pooling, resampling and the channel norms, against the CPU, in both formats. */
#include "base/compiler.h"
#include "both_devices.h"

static const nt_memory_format FIRST = NT_CONTIGUOUS_FORMAT, LAST = NT_CHANNELS_LAST;

static nt_tensor *laid_out(nt_tensor *x, nt_memory_format format) {
    return on_default_device(nt_to(on_host(x), NT_DEFAULTS, format, false), nt_dtype_of(x));
}

static nt_tensor *images(nt_ints shape, nt_dtype dtype, nt_memory_format format) {
    return nt_requires_grad_(laid_out(normals(shape, dtype), format), true);
}

/* Notes y, and the gradients of `inputs`, of which the first is the image. */
static void note_with_gradients(nt_tensor *y, nt_tensors inputs, double slack) {
    if (!y) return;
    const nt_memory_format format = nt_is_contiguous(inputs.items[0], FIRST) ? FIRST : LAST;
    CHECK(nt_is_contiguous(y, format));
    nt_tensor *upstream = laid_out(normals(nt_shape(y), nt_dtype_of(y)), format);
    const nt_backward_options options = {.gradients = NT_LIST(upstream), .inputs = inputs};
    const nt_tensors gradients = nt_gradients(NT_LIST(y), &options);
    SAME(y, slack * rounding_of(nt_dtype_of(y)));
    for (int i = 0; i < gradients.count; i++)
        SAME(gradients.items[i], slack * rounding_of(nt_dtype_of(gradients.items[i])));
}

static void pool(nt_tensor *x) {
    const int rank = nt_ndim(x) - 2;
    const nt_pool_options overlapping = {NT_INTS(3), NT_INTS(2), NT_INTS(1), .ceil_mode = true};
    const nt_pool_options dilated = {NT_INTS(2), NT_INTS(3), NT_INTS(1), .dilation = NT_INTS(2)};
    const nt_ints size = {(const int64_t[]){4, 11, 3}, rank};
    note_with_gradients(nt_max_pool(x, rank, &overlapping), NT_LIST(x), 1);
    note_with_gradients(nt_max_pool(x, rank, &dilated), NT_LIST(x), 1);
    note_with_gradients(nt_adaptive_max_pool(x, size), NT_LIST(x), 1);
    SAME(nt_max_pool(nt_detach(x), rank, &dilated), 0);
}

static void max_pooling(void) {
    pool(images(NT_SHAPE(2, 16, 9, 8), NT_BFLOAT16, LAST));
    pool(images(NT_SHAPE(3, 3, 6, 5, 7), NT_FLOAT32, FIRST));
    pool(images(NT_SHAPE(5, 3, 6, 5, 7), NT_FLOAT32, LAST));
}

static void resample(nt_tensor *x) {
    const nt_pool_options windows = {NT_INTS(3), NT_INTS(2), NT_INTS(1), .ceil_mode = true};
    note_with_gradients(nt_avg_pool(x, 2, &windows), NT_LIST(x), 1);
    for (nt_interpolate_mode mode = 0; mode <= NT_INTERPOLATE_AREA; mode++) {
        const nt_interpolate_options options = {NT_INTS(4, 19), .mode = mode,
                                                .antialias = mode == NT_INTERPOLATE_CUBIC};
        note_with_gradients(nt_interpolate(x, &options), NT_LIST(x), 1);
    }
}

static void resampling(void) {
    resample(images(NT_SHAPE(2, 16, 9, 8), NT_BFLOAT16, LAST));
    resample(images(NT_SHAPE(2, 3, 11, 7), NT_FLOAT32, FIRST));
    nt_tensor *x = images(NT_SHAPE(1, 2, 23, 40), NT_FLOAT32, FIRST);
    note_with_gradients(nt_box_blur(x, 3), NT_LIST(x), 1);
    note_with_gradients(nt_box_blur(x, 30), NT_LIST(x), 1);
}

static void normalise(nt_tensor *x, int64_t groups) {
    const nt_ints channels = NT_SHAPE(nt_size(x, 1));
    nt_tensor *weight = images(channels, NT_FLOAT32, FIRST),
              *bias = images(channels, NT_FLOAT32, FIRST);
    const nt_running_stats running = {normals(channels, NT_FLOAT32),
                                      integers(1, 4, channels, NT_FLOAT32),
                                      integers(7, 8, NT_NO_INTS, NT_INT64), 0.1};
    const nt_tensors inputs = NT_LIST(x, weight, bias);
    const double slack = 8; /* a parameter's gradient is a long sum that cancels */
    note_with_gradients(nt_batch_norm(x, weight, bias, running, true, 1e-5), inputs, slack);
    note_with_gradients(nt_batch_norm(x, weight, bias, running, false, 1e-5), inputs, slack);
    note_with_gradients(nt_batch_norm(x, NULL, NULL, running, false, 1e-5), NT_LIST(x), slack);
    note_with_gradients(nt_group_norm(x, groups, weight, bias, 1e-5), inputs, slack);
    SAME(running.mean, 1e-6);
    SAME(running.var, 1e-6);
    SAME(running.batches, 0);
}

static void channel_norms(void) {
    normalise(images(NT_SHAPE(3, 72, 15, 14), NT_BFLOAT16, LAST), 3);
    normalise(images(NT_SHAPE(2, 8, 40, 41), NT_BFLOAT16, LAST), 8);
    normalise(images(NT_SHAPE(5, 6, 12, 15), NT_FLOAT32, FIRST), 1);
    normalise(images(NT_SHAPE(2, 300, 2, 2), NT_FLOAT32, FIRST), 1);
    normalise(images(NT_SHAPE(70, 35), NT_FLOAT32, FIRST), 5);
}

static void a_large_mean_leaves_the_variance_whole(void) {
    nt_tensor *x = laid_out(
        nt_add(on_host(normals(NT_SHAPE(8, 8, 20, 20), NT_FLOAT32)), nt_number(3e3)), LAST);
    nt_tensor *y = on_host(nt_batch_norm(x, NULL, NULL, (nt_running_stats){0}, true, 0));
    CHECK_CLOSE(nt_var(y, NT_INTS(0, 2, 3), 0, false), nt_ones(NT_SHAPE(8), nt_options_of(y)),
                1e-4);
    SAME(y, 1e-3);
}

int main(void) {
    skip_without_gpu();
    RUN_ON_BOTH(max_pooling);
    RUN_ON_BOTH(resampling);
    RUN_ON_BOTH(channel_norms);
    RUN_ON_BOTH(a_large_mean_leaves_the_variance_whole);
    return finish();
}

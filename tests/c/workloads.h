/* Small jobs that together pass through most of the library, on the default device. Each returns a
 * tensor whose values are the same every time, and shares nothing with another call. */
#ifndef NT_TESTS_WORKLOADS_H
#define NT_TESTS_WORKLOADS_H

#include "base/compiler.h"
#include "protobuf.h"
#include "scratch.h"

static inline nt_tensor *total(nt_tensor *x) {
    return nt_sum(x, NT_NO_INTS, false, NT_DTYPE_DEFAULT);
}

static inline nt_tensor *wavy(nt_ints shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.count; i++) count *= shape.items[i];
    return nt_view(nt_sin(nt_arange(0, count, 1, NT_DEFAULTS)), shape);
}

static inline nt_tensor *small_ids(void) {
    return nt_view(nt_arange(0, 4, 1, NT_DEFAULTS), NT_SHAPE(2, 2));
}

static inline nt_decoder *small_decoder(void) {
    nt_decoder_config config = nt_gpt_config(5, 8, 8, 2, 1);
    config.bias = false;
    nt_decoder *model = nt_decoder_new(&config, NT_DEFAULTS);
    const nt_tensors parameters = nt_decoder_parameters(model);
    for (int i = 0; i < parameters.count; i++)
        nt_copy_(nt_detach(parameters.items[i]), wavy(nt_shape(parameters.items[i])), false);
    return model;
}

static inline nt_tensor *train_decoder(bool compiled) {
    const nt_decoder *model = small_decoder();
    const nt_tensors parameters = nt_decoder_parameters(model);
    nt_optimizer *optimizer = nt_optimizer_new(parameters, nt_adamw(0.01, 0.1));
    nt_tensor *ids = small_ids();
    if (compiled) nt_compile_begin(parameters.items);
    const nt_autocast old =
        nt_autocast_set(nt_default_device().type, (nt_autocast){compiled, NT_BFLOAT16});
    nt_tensor *loss = nt_token_loss(nt_decoder_forward(model, ids, true), ids);
    nt_autocast_set(nt_default_device().type, old);
    if (compiled) nt_compile_end();
    nt_backward(loss);
    nt_tensor *norm = nt_clip_grad_norm_(parameters, 1, 2);
    nt_optimizer_step(optimizer);
    return nt_add(nt_add(loss, norm), total(parameters.count ? parameters.items[0] : NULL));
}

static inline nt_tensor *onnx_model(void) {
    const nt_onnx *model = model_from(LINEAR_MODEL, nt_default_device());
    const nt_tensors outputs = nt_onnx_run(model, NT_LIST(wavy(NT_SHAPE(3, 2))));
    return outputs.count ? outputs.items[0] : NULL;
}

static inline nt_tensor *eager_training(void) { return train_decoder(false); }
static inline nt_tensor *compiled_training(void) { return train_decoder(true); }

static inline nt_tensor *compiled_layer(void) {
    nt_tensor *x = wavy(NT_SHAPE(4, 4)), *weight = nt_parameter(wavy(NT_SHAPE(4, 4)));
    nt_optimizer *optimizer = nt_optimizer_new(NT_LIST(weight), nt_sgd(0.1, 0.9));
    for (int step = 0; step < 3; step++) { /* a plan is made, then replayed */
        const nt_scope scope = nt_scope_begin();
        nt_optimizer_zero_grad(optimizer);
        nt_compile_begin(weight);
        nt_tensor *loss = total(nt_sin(nt_linear(x, weight, NULL)));
        nt_compile_end();
        nt_backward(loss);
        nt_optimizer_step(optimizer);
        nt_scope_end(scope);
    }
    return weight;
}

static inline nt_tensor *images(void) {
    nt_tensor *weight = nt_parameter(wavy(NT_SHAPE(2, 1, 3, 3)));
    nt_tensor *x = nt_pad(wavy(NT_SHAPE(2, 1, 4, 4)), NT_INTS(1, 1, 1, 1), NT_PAD_REFLECT, 0);
    x = nt_conv2d(x, weight, NULL, &(nt_conv_options){0});
    x = nt_relu(nt_batch_norm(x, NULL, NULL, (nt_running_stats){0}, true, 1e-5));
    nt_backward(total(nt_max_pool(x, 2, &(nt_pool_options){.kernel = NT_INTS(2)})));
    return nt_grad(weight);
}

static inline nt_tensor *doubled(void *context, nt_tensor *gradient) {
    (void)context;
    return nt_add(gradient, gradient);
}

static inline nt_tensor *views_and_second_gradients(void) {
    nt_tensor *x = nt_parameter(wavy(NT_SHAPE(3, 3)));
    nt_register_hook(x, (nt_hook){.run = doubled});
    nt_tensor *y = nt_evaluate("tanh(x) * x + 1", "x", NT_LIST(x));
    nt_mul_(nt_diagonal(y, 0, 0, 1), nt_number(2));
    y = nt_cat(nt_split(nt_einsum("ij,jk", NT_LIST(y, nt_cumsum(x, 0, NT_FLOAT32))), 2, 0), 0);
    y = nt_masked_select(nt_sort(y, 1, false).values, nt_gt(x, nt_number(0)));
    const nt_backward_options options = {
        .inputs = NT_LIST(x), .retain_graph = true, .create_graph = true};
    const nt_tensors first = nt_gradients(NT_LIST(total(y)), &options);
    nt_backward(total(first.count ? first.items[0] : NULL));
    return nt_grad(x);
}

static inline nt_tensor *linear_algebra(void) {
    nt_tensor *a = nt_parameter(nt_add(wavy(NT_SHAPE(2, 2)), nt_eye(2, 2, NT_DEFAULTS)));
    nt_backward(nt_add(total(nt_pinv(a, 0, 1e-6)), nt_det(nt_solve(a, nt_exp(a)))));
    return nt_grad(a);
}

static inline nt_tensor *sequences_and_grids(void) {
    nt_tensor *x = nt_parameter(wavy(NT_SHAPE(2, 2, 2, 2))), *rows = nt_view(x, NT_SHAPE(8, 2));
    const nt_cell cell = {.kind = NT_CELL_LSTM, .weight_ih = rows, .weight_hh = rows};
    nt_tensor *state = wavy(NT_SHAPE(3, 2));
    const nt_tensors steps =
        nt_recurrent(&cell, rows, NT_INTS(3, 3, 2), NT_LIST(state, state), true);
    nt_tensor *scores = nt_view(steps.count ? steps.items[0] : NULL, NT_SHAPE(4, 2, 2));
    nt_tensor *labels = nt_ones(NT_SHAPE(2, 1), (nt_options){.dtype = NT_INT64});
    nt_tensor *sampled = nt_grid_sample(x, x, NT_INTERPOLATE_LINEAR, NT_GRID_BORDER, false);
    nt_tensor *parts[] = {
        nt_ctc_loss(scores, labels, NT_INTS(2, 2), NT_INTS(1, 1), 0, NT_REDUCTION_MEAN, false),
        total(nt_im2col(sampled, &(nt_window_options){.kernel = NT_INTS(2)})),
        total(nt_embedding_bag(small_ids(), rows, NULL))};
    nt_backward(total(nt_stack((nt_tensors){parts, NT_COUNT_OF(parts)}, 0)));
    const nt_tensors distinct = nt_unique(nt_grad(x), 0, false);
    return distinct.count ? distinct.items[0] : NULL;
}

static inline nt_tensor *generation(void) {
    const nt_generation_options options = {
        .max_new_tokens = 2,
        .sampling = {1, 3, 0.9, .generator = nt_generator_new(1)},
        .repetition_penalty = 1.1};
    nt_generation *writing = nt_generation_new(small_decoder(), &NT_INTS(1, 2), 1, &options);
    int64_t tokens[3] = {0}, *next = tokens;
    while (nt_generation_next(writing, next)) next++;
    return nt_exp(nt_from_data(tokens, NT_SHAPE(2), (nt_options){.dtype = NT_INT64}));
}

static inline nt_tensor *files(void) {
    const nt_path path = scratch_path("saved.safetensors");
    const char *const names[] = {"x"};
    nt_tensor *saved = wavy(NT_SHAPE(3)), *loaded = nt_zeros_like(saved);
    nt_save(path.str, (nt_named_tensors){names, &saved, 1}, (nt_metadata){names, names, 1});
    nt_load_into(path.str, (nt_named_tensors){names, &loaded, 1});
    return loaded;
}

static inline nt_tensor *streams_and_contexts(void) {
    const nt_device device = nt_default_device();
    nt_stream *usual = nt_default_stream(device), *side = nt_stream_new(device, 0);
    nt_tensor *x = wavy(NT_SHAPE(1 << 15));
    nt_stream_wait_stream(side, usual);
    nt_record_stream(x, side);
    nt_context *context = nt_context_new("job", 1 << 24, device);
    nt_synchronize(device);
    nt_context_set(context);
    nt_tensor *sum =
        nt_to(total(nt_abs(x)), (nt_options){.device = NT_CPU}, NT_PRESERVE_FORMAT, true);
    nt_context_set(NULL);
    nt_synchronize(device);
    return sum;
}

typedef struct {
    const char *name;
    nt_tensor *(*run)(void);
} workload;

#define WORKLOAD(run) \
    { #run, run }

static const workload workloads[] = {
    WORKLOAD(files),
    WORKLOAD(streams_and_contexts),
    WORKLOAD(compiled_layer),
    WORKLOAD(compiled_training),
    WORKLOAD(eager_training),
    WORKLOAD(images),
    WORKLOAD(views_and_second_gradients),
    WORKLOAD(linear_algebra),
    WORKLOAD(sequences_and_grids),
    WORKLOAD(generation),
    WORKLOAD(onnx_model),
};

/* A GPU gets only the first three, which have few kernels to compile. */
static inline int workload_count(void) {
    return nt_default_device().type == NT_DEVICE_CUDA ? 3 : NT_COUNT_OF(workloads);
}

/* A number that stands for the result. NaN after an error. */
static inline double result_of(const workload *job) {
    const nt_scope scope = nt_scope_begin();
    const double sum = nt_item(total(nt_abs(job->run())));
    nt_scope_end(scope);
    return nt_failed() ? (double)NAN : sum;
}

static inline bool is_near(double got, double want) { return fabs(got - want) <= 1e-2 * want; }

#endif

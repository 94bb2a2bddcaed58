/* Trains a GPT on the bytes of a text and prints a sample, on the GPU if there is one.
 *
 *     gpt_lm TEXT [STEPS [WEIGHTS.safetensors]]
 *
 * Under `novatorch run --nproc N --no-python` or mpiexec, the ranks share each batch.
 */
#include <stdio.h>
#include <stdlib.h>

#include <novatorch/novatorch.h>

#define BYTE_VALUES 256
#define REPORTS 10
#define VALIDATION_BATCHES 10
#define SAMPLE_BYTES 300

typedef struct {
    int64_t context, width, heads, layers, batch, steps;
    double dropout, lr;
} recipe;

static const recipe on_gpu = {256, 384, 6, 6, 64, 2500, 0.2, 1e-3};
static const recipe on_cpu = {64, 128, 4, 3, 16, 1000, 0.0, 3e-3};

static nt_tensor *read_bytes(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return nt_fail(NT_ERROR_IO, "cannot open %s", path);
    const long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    nt_tensor *bytes = nt_empty(NT_SHAPE(size), (nt_options){NT_UINT8, NT_CPU});
    if (bytes && (fseek(file, 0, SEEK_SET) != 0 ||
                  fread(nt_data(bytes), 1, (size_t)size, file) != (size_t)size))
        nt_fail(NT_ERROR_IO, "cannot read %s", path);
    fclose(file);
    return bytes;
}

/* The loss on random windows of the text. They are cut on the device, so nothing waits for it. */
static nt_tensor *batch_loss(const nt_decoder *model, nt_tensor *text, const recipe *r,
                             bool training) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *starts =
        nt_randint(0, nt_numel(text) - r->context, NT_SHAPE(r->batch, 1), NT_DEFAULTS, NULL);
    nt_tensor *places = nt_add(starts, nt_arange(0, r->context + 1, 1, NT_DEFAULTS));
    nt_tensor *windows =
        nt_index(text, &(nt_subscript){.kind = NT_INDEX_TENSOR, .tensor = places}, 1);
    const bool has_bfloat16 = nt_device_describe(nt_device_of(text)).major >= 8;
    const nt_autocast outer =
        nt_autocast_set(NT_DEVICE_CUDA, (nt_autocast){has_bfloat16, NT_BFLOAT16});
    nt_compile_begin(model); /* fuses these ops, and those of the backward pass */
    nt_tensor *logits = nt_decoder_forward(model, nt_narrow(windows, 1, 0, r->context), training);
    nt_tensor *loss = nt_token_loss(logits, nt_narrow(windows, 1, 1, r->context));
    nt_compile_end();
    nt_autocast_set(NT_DEVICE_CUDA, outer);
    return nt_scope_end_keeping(scope, loss);
}

static double validation_loss(const nt_decoder *model, nt_tensor *text, const recipe *r) {
    const bool grad_was_on = nt_set_grad_enabled(false);
    nt_tensor *total = nt_number(0);
    for (int i = 0; i < VALIDATION_BATCHES; i++)
        total = nt_add(total, batch_loss(model, text, r, false));
    nt_set_grad_enabled(grad_was_on);
    return nt_item(total) / VALIDATION_BATCHES;
}

static void train(const nt_decoder *model, nt_tensor *text, const recipe *r, nt_group *ranks) {
    const int64_t held_out = nt_numel(text) / 10;
    if (held_out <= r->context)
        nt_fail(NT_ERROR_VALUE, "the text needs %d bytes or more", 10 * ((int)r->context + 1));
    nt_tensor *training = nt_slice(text, 0, 0, -held_out, 1);
    nt_tensor *validation = nt_slice(text, 0, -held_out, INT64_MAX, 1);
    const nt_tensors parameters = nt_decoder_parameters(model);
    nt_reducer *reducer = nt_reducer_new(ranks, parameters, 0);
    nt_broadcast_all(ranks, parameters, 0);
    nt_update adamw = nt_adamw(r->lr, 0.1);
    adamw.beta2 = 0.99;
    nt_optimizer *optimizer = nt_optimizer_new(parameters, adamw);

    for (int64_t step = 1; step <= r->steps && !nt_failed(); step++) {
        const nt_scope scope = nt_scope_begin();
        nt_optimizer_set_lr(optimizer,
                            nt_warmup_cosine(step, r->steps / 25, r->steps, r->lr, r->lr / 10));
        nt_optimizer_zero_grad(optimizer);
        nt_reducer_prepare(reducer, true);
        nt_backward(batch_loss(model, training, r, true));
        nt_clip_grad_norm_(parameters, 1.0, 2);
        nt_optimizer_step(optimizer);
        if (nt_group_rank(ranks) == 0 && step * REPORTS % r->steps < REPORTS) {
            const double loss = validation_loss(model, validation, r);
            if (!nt_failed()) printf("step %lld: validation loss %.4f\n", (long long)step, loss);
            fflush(stdout);
        }
        nt_scope_end(scope);
    }
}

static void print_sample(const nt_decoder *model, nt_tensor *text) {
    nt_tensor *prompt = nt_view(nt_narrow(text, 0, 0, 1), NT_SHAPE(1, 1));
    nt_tensor *tokens =
        nt_decoder_generate(model, prompt, SAMPLE_BYTES - 1, &(nt_sampling){.temperature = 0.8});
    char sample[SAMPLE_BYTES];
    nt_read(nt_cast(tokens, NT_UINT8), sample, sizeof sample);
    if (!nt_failed()) printf("\n%.*s\n", SAMPLE_BYTES, sample);
}

int main(int argc, char **argv) {
    if (nt_cuda_device_count() > 0) nt_cuda_set_device(nt_local_gpu());
    const nt_device device = nt_best_device();
    recipe r = device.type == NT_DEVICE_CUDA ? on_gpu : on_cpu;
    if (argc > 2) r.steps = strtoll(argv[2], NULL, 10);
    if (argc < 2 || argc > 4 || r.steps < 1 || r.steps > INT32_MAX) {
        fprintf(stderr, "usage: gpt_lm TEXT [STEPS [WEIGHTS.safetensors]]\n");
        return 2;
    }

    const nt_scope scope = nt_scope_begin();
    const nt_backend backend = device.type == NT_DEVICE_CUDA ? NT_BACKEND_NCCL : NT_BACKEND_MPI;
    nt_group *ranks = nt_group_new(&(nt_group_options){.backend = backend});
    const int rank = nt_group_rank(ranks), size = ranks ? nt_group_size(ranks) : 1;
    if (rank == 0) printf("device: %s\n", nt_device_text(device).str);
    r.batch = (r.batch + size - 1) / size;
    nt_set_default_device(device);
    nt_manual_seed((uint64_t)rank);

    nt_tensor *text =
        nt_to(read_bytes(argv[1]), (nt_options){NT_INT64, device}, NT_PRESERVE_FORMAT, false);
    nt_decoder_config config = nt_gpt_config(BYTE_VALUES, r.context, r.width, r.heads, r.layers);
    config.dropout = r.dropout;
    config.bias = false;
    const nt_decoder *model = nt_decoder_new(&config, NT_DEFAULTS);
    train(model, text, &r, ranks);
    if (rank == 0 && argc > 3) nt_save(argv[3], nt_decoder_state(model), NT_NO_METADATA);
    if (rank == 0) print_sample(model, text);
    nt_scope_end(scope);

    if (nt_failed()) fprintf(stderr, "gpt_lm: %s\n", nt_error_message());
    return nt_failed();
}

/* Trains a small convolutional network on MNIST, on the GPU if there is one. FOLDER holds the four
 * IDX files. Built with -DWITH_ZLIB and -lz, it also reads them gzipped, as they are published.
 *
 *     mnist_cnn FOLDER [EPOCHS]
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <novatorch/novatorch.h>

#ifdef WITH_ZLIB
#include <zlib.h>
typedef gzFile idx_file; /* zlib reads a file that is not packed too */
static idx_file open_file(const char *path) { return gzopen(path, "rb"); }
static size_t read_bytes(idx_file file, void *to, size_t count) {
    return gzfread(to, 1, count, file);
}
static void close_file(idx_file file) { gzclose(file); }
#define UNREADABLE "cut short or not MNIST's"
#else
typedef FILE *idx_file;
static idx_file open_file(const char *path) { return fopen(path, "rb"); }
static size_t read_bytes(idx_file file, void *to, size_t count) {
    return fread(to, 1, count, file);
}
static void close_file(idx_file file) { fclose(file); }
#define UNREADABLE "cut short, not MNIST's, or gzipped; run gunzip on it, or build with zlib"
#endif

enum { SIDE = 28, BATCH = 128, EPOCHS = 5, MOST_EPOCHS = 10000 };
enum { IDX_BYTES = 0x800 }; /* the magic number of a file of bytes, less its count of dimensions */

typedef struct {
    nt_tensor *images, *labels;
} digits;

/* A convolution, batch norm, ReLU and pooling. */
typedef struct {
    nt_tensor *filters, *gain, *shift;
    nt_running_stats running;
} stage;

typedef struct {
    stage first, second;
    nt_tensor *hidden, *hidden_bias, *out, *out_bias;
} network;

/* Negative at the end of the file. */
static int64_t read_big_endian(idx_file file) {
    unsigned char b[4];
    return read_bytes(file, b, 4) == 4 ? (int64_t)b[0] << 24 | b[1] << 16 | b[2] << 8 | b[3] : -1;
}

static nt_tensor *read_items(idx_file file, int ndim) {
    if (read_big_endian(file) != IDX_BYTES + ndim) return NULL;
    int64_t shape[3];
    for (int d = 0; d < ndim; d++) {
        shape[d] = read_big_endian(file);
        if (d == 0 ? shape[d] < 1 : shape[d] != SIDE) return NULL;
    }
    nt_tensor *items = nt_empty((nt_ints){shape, ndim}, (nt_options){NT_UINT8, NT_CPU});
    const size_t count = (size_t)nt_numel(items);
    return items && read_bytes(file, nt_data(items), count) == count ? items : NULL;
}

static nt_tensor *read_idx(const char *folder, const char *part, int ndim, nt_dtype dtype) {
    static const char *const places[][2] = {
        {"", ""}, {"", ".gz"}, {"MNIST/raw/", ""}, {"MNIST/raw/", ".gz"}};
    char name[32], path[4096];
    snprintf(name, sizeof name, "%s-%s-idx%d-ubyte", part, ndim == 1 ? "labels" : "images", ndim);
    idx_file file = NULL;
    for (size_t i = 0; !file && i < sizeof places / sizeof *places; i++) {
        snprintf(path, sizeof path, "%s/%s%s%s", folder, places[i][0], name, places[i][1]);
        file = open_file(path);
    }
    if (!file) return nt_fail(NT_ERROR_IO, "found no %s or %s.gz in %s", name, name, folder);
    nt_tensor *items = read_items(file, ndim);
    close_file(file);
    if (!items) return nt_fail(NT_ERROR_FORMAT, "%s is " UNREADABLE, path);
    return nt_to(items, (nt_options){dtype, nt_default_device()}, NT_PRESERVE_FORMAT, false);
}

static digits read_digits(const char *folder, const char *part) {
    nt_tensor *images = nt_div(read_idx(folder, part, 3, NT_FLOAT32), nt_number(255));
    const digits data = {nt_unsqueeze(images, 1), read_idx(folder, part, 1, NT_INT64)};
    if (nt_size(data.images, 0) != nt_size(data.labels, 0))
        nt_fail(NT_ERROR_FORMAT, "the %s files in %s have unequal counts", part, folder);
    return data;
}

/* Convolutions keep the layout of their weights, and channels-last is their fastest. */
static nt_tensor *new_weight(nt_ints shape) {
    nt_tensor *values =
        nt_fan_uniform_(nt_empty(shape, NT_DEFAULTS), sqrt(1.0 / 3), NT_FAN_IN, NULL);
    return nt_parameter(shape.count == 4 ? nt_clone(values, NT_CHANNELS_LAST) : values);
}

static nt_tensor *new_bias(int64_t size) {
    return nt_parameter(nt_zeros(NT_SHAPE(size), NT_DEFAULTS));
}

static stage new_stage(int64_t inputs, int64_t outputs) {
    const nt_ints each = NT_SHAPE(outputs);
    return (stage){.filters = new_weight(NT_SHAPE(outputs, inputs, 3, 3)),
                   .gain = nt_parameter(nt_ones(each, NT_DEFAULTS)),
                   .shift = new_bias(outputs),
                   .running = {nt_zeros(each, NT_DEFAULTS), nt_ones(each, NT_DEFAULTS), NULL, 0.1}};
}

static nt_tensor *run_stage(const stage *s, nt_tensor *x, bool training) {
    x = nt_conv2d(x, s->filters, NULL, &(nt_conv_options){.same = true});
    x = nt_relu(nt_batch_norm(x, s->gain, s->shift, s->running, training, 1e-5));
    return nt_max_pool(x, 2, &(nt_pool_options){.kernel = NT_INTS(2)});
}

static nt_tensor *classify(const network *net, nt_tensor *images, bool training) {
    nt_tensor *x = run_stage(&net->second, run_stage(&net->first, images, training), training);
    x = nt_relu(nt_linear(nt_flatten(x, 1, -1), net->hidden, net->hidden_bias));
    return nt_linear(x, net->out, net->out_bias);
}

static double accuracy(const network *net, digits data) {
    const bool grad_was_on = nt_set_grad_enabled(false);
    const int64_t count = nt_size(data.labels, 0);
    double right = 0;
    for (int64_t first = 0; first < count; first += BATCH) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *logits = classify(net, nt_slice(data.images, 0, first, first + BATCH, 1), false);
        nt_tensor *hits = nt_eq(nt_argmax(logits, NT_INTS(1), false),
                                nt_slice(data.labels, 0, first, first + BATCH, 1));
        right += nt_item(nt_sum(hits, NT_NO_INTS, false, NT_DTYPE_DEFAULT));
        nt_scope_end(scope);
    }
    nt_set_grad_enabled(grad_was_on);
    return right / (double)count;
}

static void train(const network *net, digits training, digits test, int64_t epochs) {
    const stage *a = &net->first, *b = &net->second;
    nt_optimizer *optimizer =
        nt_optimizer_new(NT_LIST(a->filters, a->gain, a->shift, b->filters, b->gain, b->shift,
                                 net->hidden, net->hidden_bias, net->out, net->out_bias),
                         nt_adamw(0, 0.05));
    const int64_t count = nt_size(training.labels, 0),
                  steps = epochs * ((count + BATCH - 1) / BATCH);
    for (int64_t epoch = 1, step = 0; epoch <= epochs && !nt_failed(); epoch++) {
        const nt_scope epoch_scope = nt_scope_begin();
        nt_tensor *order = nt_randperm(count, NT_DEFAULTS, NULL);
        for (int64_t first = 0; first < count; first += BATCH) {
            const nt_scope scope = nt_scope_begin();
            nt_tensor *chosen = nt_slice(order, 0, first, first + BATCH, 1);
            nt_compile_begin(net);
            nt_tensor *logits = classify(net, nt_index_select(training.images, 0, chosen), true);
            nt_compile_end();
            nt_optimizer_set_lr(optimizer, nt_warmup_cosine(step++, steps / 4, steps, 3e-3, 0));
            nt_optimizer_zero_grad(optimizer);
            nt_backward(
                nt_cross_entropy(logits, nt_index_select(training.labels, 0, chosen), NULL));
            nt_optimizer_step(optimizer);
            nt_scope_end(scope);
        }
        const double share = accuracy(net, test);
        if (!nt_failed()) printf("epoch %d: test accuracy %.2f%%\n", (int)epoch, 100 * share);
        fflush(stdout);
        nt_scope_end(epoch_scope);
    }
}

int main(int argc, char **argv) {
    const int64_t epochs = argc > 2 ? strtoll(argv[2], NULL, 10) : EPOCHS;
    if (argc < 2 || argc > 3 || epochs < 1 || epochs > MOST_EPOCHS) {
        fprintf(stderr, "usage: mnist_cnn FOLDER [EPOCHS]\n");
        return 2;
    }
    nt_set_default_device(nt_best_device());
    printf("device: %s\n", nt_device_text(nt_default_device()).str);
    nt_manual_seed(0);

    const nt_scope scope = nt_scope_begin();
    const digits training = read_digits(argv[1], "train"), test = read_digits(argv[1], "t10k");
    network net; /* filled in order, since each weight draws random numbers */
    net.first = new_stage(1, 32);
    net.second = new_stage(32, 64);
    net.hidden = new_weight(NT_SHAPE(128, (int64_t)64 * (SIDE / 4) * (SIDE / 4)));
    net.hidden_bias = new_bias(128);
    net.out = new_weight(NT_SHAPE(10, 128));
    net.out_bias = new_bias(10);
    train(&net, training, test, epochs);
    nt_scope_end(scope);

    if (nt_failed()) fprintf(stderr, "mnist_cnn: %s\n", nt_error_message());
    return nt_failed();
}

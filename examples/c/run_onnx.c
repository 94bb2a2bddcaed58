/* Runs an ONNX model, on the GPU if there is one.
 *
 *     run_onnx MODEL.onnx [--inputs FILE] [--outputs FILE] [--autocast DTYPE] [--repeat COUNT]
 *              [SIZE=NUMBER...]
 *
 * The files are safetensors, with the names of the model's inputs and outputs. Without --inputs,
 * floats are random and integers 1, and a size that may vary is 1 unless it is given, as in
 * batch=8. DTYPE is float16 or bfloat16. --repeat times so many more runs.
 *
 * With the folder MODEL.onnx.kernels that `novatorch deploy` writes, it needs only the driver. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <novatorch/novatorch.h>

enum { SHOWN_VALUES = 6, WARM_UP_RUNS = 8 };

typedef struct {
    const char *model, *inputs, *outputs;
    nt_dtype autocast;
    int64_t repeat;
    const char **sizes; /* ends with NULL */
} settings;

static int64_t whole_number(const char *text) {
    char *end;
    const int64_t number = strtoll(text, &end, 10);
    if (end == text || *end || number < 0)
        nt_fail(NT_ERROR_VALUE, "'%s' is not a whole number", text);
    return number;
}

static nt_dtype half_dtype(const char *name) {
    if (strcmp(name, "float16") == 0) return NT_FLOAT16;
    if (strcmp(name, "bfloat16") != 0)
        nt_fail(NT_ERROR_VALUE, "got --autocast %s; pass float16 or bfloat16", name);
    return NT_BFLOAT16;
}

static settings read_settings(int count, char **words) {
    settings s = {.model = words[1], .sizes = nt_scope_alloc((size_t)count, sizeof(char *))};
    for (int i = 2, sizes = 0; i < count && s.sizes; i++) {
        const bool has_value = i + 1 < count;
        if (has_value && strcmp(words[i], "--inputs") == 0) s.inputs = words[++i];
        else if (has_value && strcmp(words[i], "--outputs") == 0) s.outputs = words[++i];
        else if (has_value && strcmp(words[i], "--autocast") == 0)
            s.autocast = half_dtype(words[++i]);
        else if (has_value && strcmp(words[i], "--repeat") == 0)
            s.repeat = whole_number(words[++i]);
        else if (words[i][0] != '-' && strchr(words[i], '=')) s.sizes[sizes++] = words[i];
        else
            nt_fail(NT_ERROR_VALUE, "cannot make sense of '%s'; run it with no arguments for help",
                    words[i]);
    }
    return s;
}

/* Gives the size that "name=number" sets to each axis of that name. */
static void set_size(nt_onnx_ports ports, int64_t (*shapes)[NT_MAX_DIMS], const char *setting) {
    const size_t length = (size_t)(strrchr(setting, '=') - setting);
    bool is_used = false;
    for (int i = 0; i < ports.count; i++)
        for (int axis = 0; axis < ports.items[i].shape.count; axis++) {
            const char *name = ports.items[i].size_names[axis];
            if (strlen(name) != length || strncmp(name, setting, length) != 0) continue;
            shapes[i][axis] = whole_number(setting + length + 1);
            is_used = true;
        }
    if (!is_used) nt_fail(NT_ERROR_VALUE, "no input has a size named '%.*s'", (int)length, setting);
}

static nt_tensors make_inputs(const nt_onnx *model, const settings *s, nt_device device) {
    const nt_onnx_ports ports = nt_onnx_inputs(model);
    nt_tensor **inputs = nt_scope_alloc((size_t)ports.count, sizeof(nt_tensor *));
    int64_t(*shapes)[NT_MAX_DIMS] = nt_scope_alloc((size_t)ports.count, sizeof *shapes);
    if (nt_failed()) return NT_NO_TENSORS;
    for (int i = 0; i < ports.count; i++)
        for (int axis = 0; axis < ports.items[i].shape.count; axis++)
            shapes[i][axis] = llabs(ports.items[i].shape.items[axis]); /* -1 becomes 1 */
    for (int i = 0; s->sizes[i]; i++) set_size(ports, shapes, s->sizes[i]);

    const nt_safetensors *file = s->inputs ? nt_safetensors_open(s->inputs) : NULL;
    for (int i = 0; i < ports.count; i++) {
        const nt_ints shape = {shapes[i], ports.items[i].shape.count};
        const nt_options host = {ports.items[i].dtype, NT_CPU};
        nt_tensor *x = file ? nt_safetensors_read(file, ports.items[i].name, NT_CPU)
                       : nt_dtype_is_float(host.dtype) ? nt_rand(shape, host, NULL)
                                                       : nt_ones(shape, host);
        inputs[i] = nt_to(x, (nt_options){.device = device}, NT_PRESERVE_FORMAT, false);
    }
    return (nt_tensors){inputs, ports.count};
}

static void show(const nt_onnx *model, nt_tensors outputs, const char *path) {
    const char **names = nt_scope_alloc((size_t)outputs.count, sizeof *names);
    for (int i = 0; i < outputs.count && !nt_failed(); i++) {
        names[i] = nt_onnx_outputs(model).items[i].name;
        nt_tensor *y =
            nt_to(outputs.items[i], (nt_options){.device = NT_CPU}, NT_PRESERVE_FORMAT, false);
        if (!y) break;
        printf("%s: %s %s", names[i], nt_dtype_name(nt_dtype_of(y)), nt_shape_text(y).str);
        for (int64_t at = 0; at < nt_numel(y) && at < SHOWN_VALUES; at++)
            printf(" %g", nt_item(nt_select(nt_flatten(y, 0, -1), 0, at)));
        puts(nt_numel(y) > SHOWN_VALUES ? " ..." : "");
    }
    fflush(stdout);
    if (path)
        nt_save(path, (nt_named_tensors){names, outputs.items, outputs.count}, NT_NO_METADATA);
}

static double milliseconds_for(const nt_onnx *model, nt_tensors inputs, int64_t runs,
                               nt_device device) {
    nt_event *start = nt_event_new(true), *end = nt_event_new(true);
    nt_event_record(start, nt_current_stream(device));
    for (int64_t i = 0; i < runs && !nt_failed(); i++) {
        const nt_scope scope = nt_scope_begin();
        nt_onnx_run(model, inputs);
        nt_scope_end(scope);
    }
    nt_event_record(end, nt_current_stream(device));
    nt_event_synchronize(end);
    return nt_event_elapsed_ms(start, end);
}

int main(int argc, char **argv) {
    if (argc < 2 || argv[1][0] == '-') {
        fprintf(stderr,
                "usage: run_onnx MODEL.onnx [--inputs FILE] [--outputs FILE] [--autocast DTYPE]\n"
                "                [--repeat COUNT] [SIZE=NUMBER...]\n");
        return 2;
    }
    const nt_scope scope = nt_scope_begin();
    const settings s = read_settings(argc, argv);
    char kernels[FILENAME_MAX];
    snprintf(kernels, sizeof kernels, "%s.kernels", argv[1]);
    nt_use_kernels(kernels);
    const nt_device device = nt_best_device();
    nt_manual_seed(0);
    nt_set_grad_enabled(false);
    if (s.autocast) nt_autocast_set(device.type, (nt_autocast){true, s.autocast});

    const nt_onnx *model = nt_onnx_load(s.model, device);
    const nt_tensors inputs = make_inputs(model, &s, device);
    show(model, nt_onnx_run(model, inputs), s.outputs);
    if (s.repeat > 0) {
        milliseconds_for(model, inputs, WARM_UP_RUNS, device);
        const double total = milliseconds_for(model, inputs, s.repeat, device);
        if (!nt_failed())
            printf("%.3f ms a run on %s\n", total / (double)s.repeat, nt_device_text(device).str);
    }
    nt_scope_end(scope);

    if (nt_failed()) fprintf(stderr, "run_onnx: %s\n", nt_error_message());
    return nt_failed();
}

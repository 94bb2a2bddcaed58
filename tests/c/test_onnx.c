/* Loading, running and training ONNX models, and what a bad file gets. The Python tests compare
 * each operator with its reference. */
#include "protobuf.h"
#include "scratch.h"

static nt_tensor *rows_of_two(nt_tensor *values) { return nt_view(values, NT_SHAPE(-1, 2)); }

static nt_tensor *output_for(const nt_onnx *model, nt_tensor *x) {
    const nt_tensors outputs = nt_onnx_run(model, NT_LIST(x));
    return outputs.count ? outputs.items[0] : NULL;
}

static void a_model_runs_at_any_batch_size_as_one_graph(void) {
    const nt_onnx *model = model_from(LINEAR_MODEL, nt_best_device());
    const nt_onnx_ports inputs = nt_onnx_inputs(model);
    if (!CHECK(inputs.count == 1)) return;
    CHECK(inputs.items->shape.items[0] == -1 && strcmp(inputs.items->size_names[0], "batch") == 0);
    nt_compile_reset();
    CHECK_CLOSE(output_for(model, rows_of_two(FLOATS(1, 1, 4, -1))), FLOATS(3, 0.5f, 2, 0), 1e-6);
    CHECK(strstr(nt_compile_report(), "plan 1") && !strstr(nt_compile_report(), "plan 2"));
    CHECK_CLOSE(output_for(model, rows_of_two(FLOATS(0, 2))), FLOATS(4, 2), 1e-6);

    output_for(model, FLOATS(1, 2));
    CHECK_ERROR(NT_ERROR_SHAPE, "got [2] for the input 'x'; pass [batch, 2]");
    output_for(model, nt_ones(NT_SHAPE(1, 2), (nt_options){.dtype = NT_INT64}));
    CHECK_ERROR(NT_ERROR_DTYPE, "pass float32");
    nt_onnx_run(model, NT_NO_TENSORS);
    CHECK_ERROR(NT_ERROR_TYPE, "got 0 inputs");
}

static void a_model_is_fine_tuned_and_its_state_restored(void) {
    const nt_onnx *model = model_from(LINEAR_MODEL, NT_CPU),
                  *fresh = model_from(LINEAR_MODEL, NT_CPU);
    CHECK(nt_onnx_parameters(model).count == 2);
    nt_optimizer *sgd = nt_optimizer_new(nt_onnx_parameters(model), nt_sgd(0.1, 0));
    nt_tensor *x = rows_of_two(FLOATS(1, 1)), *target = FLOATS(1, 2);
    for (int step = 0; step < 60; step++) {
        nt_optimizer_zero_grad(sgd);
        nt_backward(nt_mse_loss(output_for(model, x), target, NT_REDUCTION_MEAN));
        nt_optimizer_step(sgd);
    }
    const nt_path path = scratch_path("tuned.safetensors");
    nt_save(path.str, nt_onnx_state(model), NT_NO_METADATA);
    CHECK(nt_safetensors_find(nt_safetensors_open(path.str), "fc.weight"));
    nt_load_into(path.str, nt_onnx_state(fresh));
    CHECK_CLOSE(output_for(fresh, x), target, 1e-5);
}

static void nodes_may_come_after_their_readers(void) {
    const char *text =
        MODEL(17, INPUT(x, "1{}") OUTPUT(y) NODE(Neg, "1'a' 2'y'") NODE(Abs, "1'x' 2'a'"));
    CHECK_CLOSE(output_for(model_from(text, NT_CPU), FLOATS(-1, 2)), FLOATS(-1, -2), 0);
}

static void bad_files_are_refused_with_the_cause(void) {
    static const struct {
        const char *text;
        nt_error_kind kind;
        const char *message;
    } cases[] = {
        {"", NT_ERROR_FORMAT, "no graph"},
        {"PK\3\4 a zip archive", NT_ERROR_FORMAT, "no ONNX model"},
        {MODEL(99, ""), NT_ERROR_UNSUPPORTED, "opset 99"},
        {MODEL(17, NODE(Fancy, "2'a'") NODE(Gelu, "7'com.example'") NODE(Fancy, "")),
         NT_ERROR_UNSUPPORTED, "lacks: Fancy, com.example.Gelu"},
        {MODEL(17, INPUT(x, "") NODE(Relu, "1'x' 2'y'" INT_ATTRIBUTE(leak, 1))),
         NT_ERROR_UNSUPPORTED, "Relu 'y': novatorch lacks its attribute 'leak'"},
        {MODEL(17, INPUT(x, "") NODE(Pad, "1'x' 5{1'mode' 20=3 4'mirror'}")), NT_ERROR_UNSUPPORTED,
         "mode='mirror'"},
        {MODEL(17, INITIALIZER(w, "2=8")), NT_ERROR_UNSUPPORTED, "string"},
        {MODEL(17, NODE(Relu, "2'y'")), NT_ERROR_FORMAT, "input 0 is missing"},
        {MODEL(17, NODE(Relu, "1'a' 2'b'") NODE(Relu, "1'b' 2'a'")), NT_ERROR_FORMAT,
         "nothing before it defines"},
        {MODEL(17, INPUT(x, "") NODE(Relu, "1'x' 2'x'")), NT_ERROR_FORMAT, "twice"},
        {MODEL(17, INITIALIZER(w, "2=1 1=3 4~1")), NT_ERROR_FORMAT, "'w': it has 4 bytes"},
        {MODEL(17, INITIALIZER(w, "2=1 1=4294967296 1=4294967296")), NT_ERROR_FORMAT, "impossible"},
        {MODEL(17, NODE(Again, "7'local'")) "25{1'Again' 10'local' 7{4'Again' 7'local'}}",
         NT_ERROR_FORMAT, "32 levels of nesting"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        CHECK(!model_from(cases[i].text, NT_CPU));
        CHECK_ERROR(cases[i].kind, cases[i].message);
    }
}

static nt_onnx *with_data_at(const char *location, const char *offset) {
    nt_text text = {0}, bytes = {0};
    nt_text_printf(&text,
                   MODEL(17, INPUT(x, "1{}") OUTPUT(y) NODE(Add, "1'x' 1'w' 2'y'") INITIALIZER(
                                 w, "2=1 1=2 14=1 13{1'location' 2'%s'} 13{1'offset' 2'%s'}")),
                   location, offset);
    add_fields(&bytes, text.str);
    const nt_path path = scratch_path("model/model.onnx");
    write_file(path.str, bytes.str, bytes.length);
    nt_text_free(&text);
    nt_text_free(&bytes);
    return nt_onnx_load(path.str, NT_CPU);
}

static void external_data_stays_in_the_models_folder(void) {
    const float values[] = {1, 2, 3};
    nt_make_folders(scratch_path("model/below").str);
    write_file(scratch_path("model/below/data").str, values, sizeof values);
    write_file(scratch_path("model.data").str, values, sizeof values);
    CHECK_CLOSE(output_for(with_data_at("below/data", "4"), FLOATS(10, 10)), FLOATS(12, 13), 0);
    with_data_at("below/data", "8");
    CHECK_ERROR(NT_ERROR_FORMAT, "cut short");
    with_data_at("below/data", "-4");
    CHECK_ERROR(NT_ERROR_FORMAT, "no offset");
    with_data_at("absent", "0");
    CHECK_ERROR(NT_ERROR_IO, "keep that file with the model");
    with_data_at("../model.data", "0");
    CHECK_ERROR(NT_ERROR_FORMAT, "outside the model's folder");
    with_data_at(scratch_path("model.data").str, "0");
    CHECK(nt_failed());
    nt_error_clear();
}

int main(void) {
    RUN(a_model_runs_at_any_batch_size_as_one_graph);
    RUN(a_model_is_fine_tuned_and_its_state_restored);
    RUN(nodes_may_come_after_their_readers);
    RUN(bad_files_are_refused_with_the_cause);
    RUN(external_data_stays_in_the_models_folder);
    return finish();
}

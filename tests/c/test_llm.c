#include "base/files.h"
#include "check.h"

#define FOLDER "test_llm_checkpoint"
#define NEW_TOKENS 6

static nt_decoder *small_llama(void) {
    static const char json[] =
        "{\"model_type\": \"llama\", \"vocab_size\": 50, \"hidden_size\": 16, "
        "\"intermediate_size\": 24, \"num_hidden_layers\": 2, \"num_attention_heads\": 4, "
        "\"num_key_value_heads\": 2, \"rms_norm_eps\": 1e-5}";
    nt_make_folders(FOLDER);
    nt_writer *writer = nt_writer_open(FOLDER "/config.json");
    nt_writer_put(writer, json, strlen(json));
    nt_writer_close(writer, false);

    nt_decoder_config config = nt_gpt_config(50, 2048, 16, 4, 2);
    config.d_ff = 24;
    config.num_kv_heads = 2;
    config.norm = NT_NORM_RMS;
    config.positions = NT_POSITIONS_ROTARY;
    config.feed_forward = NT_FEED_FORWARD_SWIGLU;
    config.bias = config.tie_embeddings = false;
    nt_manual_seed(0);
    nt_decoder *model = nt_decoder_new(&config, NT_DEFAULTS);
    const nt_tensors parameters = nt_decoder_parameters(model);
    for (int i = 0; i < parameters.count; i++)
        nt_normal_(nt_detach(parameters.items[i]), 0, 0.5, NULL);
    return model;
}

static void a_loaded_model_with_a_cache_writes_what_the_saved_one_does_without(void) {
    const nt_decoder *saved = small_llama();
    nt_llm_save_weights(saved, FOLDER "/model.safetensors");
    const nt_ints prompts[] = {NT_INTS(7), NT_INTS(1, 2, 3, 4)};
    const nt_generation_options options = {.max_new_tokens = NEW_TOKENS};
    nt_generation *generation =
        nt_generation_new(nt_llm_load(FOLDER, NT_DEFAULTS), prompts, 2, &options);
    int64_t drawn[NEW_TOKENS + 1][2] = {{0}};
    int steps = 0;
    while (steps <= NEW_TOKENS && nt_generation_next(generation, drawn[steps])) steps++;
    CHECK(steps == NEW_TOKENS);

    const nt_options ids = {.dtype = NT_INT64};
    nt_tensor *got = nt_from_data(drawn, NT_SHAPE(NEW_TOKENS, 2), ids);
    for (int row = 0; row < 2; row++) {
        nt_tensor *prompt = nt_from_data(prompts[row].items, NT_SHAPE(1, prompts[row].count), ids);
        nt_tensor *want = nt_decoder_generate(saved, prompt, NEW_TOKENS, &options.sampling);
        CHECK_CLOSE(nt_select(got, 1, row),
                    nt_narrow(nt_select(want, 0, 0), 0, prompts[row].count, NEW_TOKENS), 0);
    }
}

static void a_packed_model_computes_with_rounded_weights_and_is_no_checkpoint(void) {
    const nt_decoder *whole = small_llama();
    nt_llm_save_weights(whole, FOLDER "/model.safetensors");
    const nt_decoder *packed = nt_llm_load_packed(FOLDER, NT_DEFAULTS, NT_PACKED_INT8);
    const nt_tensors parameters = nt_decoder_parameters(whole);
    for (int i = 1; i < parameters.count; i++) { /* the first is the embedding */
        if (nt_ndim(parameters.items[i]) != 2) continue;
        const nt_packed rounded = nt_pack(parameters.items[i], NT_PACKED_INT8, NT_DEFAULT_GROUP);
        nt_copy_(nt_detach(parameters.items[i]), nt_unpack(&rounded, NT_DTYPE_DEFAULT), false);
    }
    nt_tensor *tokens = nt_unsqueeze(nt_arange(0, 5, 1, (nt_options){.dtype = NT_INT64}), 0);
    CHECK_CLOSE(nt_decoder_forward(packed, tokens, false), nt_decoder_forward(whole, tokens, false),
                1e-4);
    nt_llm_save_weights(packed, FOLDER "/model.safetensors");
    CHECK_ERROR(NT_ERROR_UNSUPPORTED, "qkv.weight_int8");
}

static void bad_input_is_named(void) {
    CHECK(!nt_generation_new(small_llama(), &NT_INTS(1, 50), 1, &(nt_generation_options){0}));
    CHECK_ERROR(NT_ERROR_INDEX, "token 50");
    CHECK(!nt_llm_load("no such folder", NT_DEFAULTS));
    CHECK_ERROR(NT_ERROR_IO, "config.json");
}

static void a_budget_outlasts_its_context_and_fails_only_there(void) {
    const nt_options bytes = {NT_UINT8, NT_CPU};
    const nt_scope scope = nt_scope_begin();
    nt_context *context = nt_context_new("small", 1500, NT_CPU);
    nt_context_set(context);
    nt_tensor *kept = nt_empty(NT_SHAPE(1000), bytes);
    CHECK(!nt_empty(NT_SHAPE(1000), bytes) && nt_context_current() == context);
    nt_context_set(NULL);
    CHECK_ERROR(NT_ERROR_MEMORY, "'small'");
    CHECK(nt_empty(NT_SHAPE(1000), bytes));
    CHECK(nt_context_stats_of(context).used_bytes == 1000);
    CHECK(nt_scope_end_keeping(scope, kept));
}

int main(void) {
    RUN(a_loaded_model_with_a_cache_writes_what_the_saved_one_does_without);
    RUN(a_packed_model_computes_with_rounded_weights_and_is_no_checkpoint);
    RUN(bad_input_is_named);
    RUN(a_budget_outlasts_its_context_and_fails_only_there);
    nt_remove_file(FOLDER "/model.safetensors");
    return finish();
}

#include "base/files.h"
#include "check.h"

#define FOLDER "test_llm_checkpoint"
#define NEW_TOKENS 6

static nt_decoder_config llama_config(void) {
    nt_decoder_config config = nt_gpt_config(50, 2048, 16, 4, 2);
    config.d_ff = 24;
    config.num_kv_heads = 2;
    config.norm = NT_NORM_RMS;
    config.positions = NT_POSITIONS_ROTARY;
    config.feed_forward = NT_FEED_FORWARD_SWIGLU;
    config.bias = config.tie_embeddings = false;
    return config;
}

static nt_decoder *random_decoder(nt_decoder_config config) {
    nt_manual_seed(0);
    nt_decoder *model = nt_decoder_new(&config, NT_DEFAULTS);
    const nt_tensors parameters = nt_decoder_parameters(model);
    for (int i = 0; i < parameters.count; i++)
        nt_normal_(nt_detach(parameters.items[i]), 0, 0.5, NULL);
    return model;
}

static nt_decoder *small_llama(void) {
    static const char json[] =
        "{\"model_type\": \"llama\", \"vocab_size\": 50, \"hidden_size\": 16, "
        "\"intermediate_size\": 24, \"num_hidden_layers\": 2, \"num_attention_heads\": 4, "
        "\"num_key_value_heads\": 2, \"rms_norm_eps\": 1e-5}";
    nt_make_folders(FOLDER);
    nt_writer *writer = nt_writer_open(FOLDER "/config.json");
    nt_writer_put(writer, json, strlen(json));
    nt_writer_close(writer, false);

    return random_decoder(llama_config());
}

/* Against the forward pass, which has no cache. */
static void check_greedy(const nt_decoder *model, nt_tensor *text) {
    nt_tensor *best = nt_argmax(nt_decoder_forward(model, text, false), NT_INTS(2), false);
    CHECK_CLOSE(nt_narrow(text, 1, -NEW_TOKENS, NEW_TOKENS),
                nt_narrow(best, 1, -NEW_TOKENS - 1, NEW_TOKENS), 0);
}

static void a_loaded_model_writes_the_tokens_that_the_saved_one_finds_likeliest(void) {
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
        check_greedy(saved, nt_cat(NT_LIST(prompt, nt_unsqueeze(nt_select(got, 1, row), 0)), 1));
    }
}

static void each_option_of_the_design_reaches_the_cache(void) {
    nt_decoder_config gemma = llama_config(), experts = llama_config();
    gemma.norm = NT_NORM_OFFSET_RMS;
    gemma.feed_forward = NT_FEED_FORWARD_GEGLU;
    gemma.qk_norm = gemma.post_norms = gemma.sliding_layers[0] = gemma.unrotated_layers[1] = true;
    gemma.head_dim = gemma.sliding_window = 6;
    gemma.attention_softcap = gemma.logit_softcap = gemma.embedding_scale = 3;
    experts.num_experts = 4;
    experts.experts_per_token = 2;
    const nt_decoder *models[] = {random_decoder(gemma), random_decoder(experts)};
    nt_tensor *prompt = nt_unsqueeze(nt_arange(0, 20, 1, (nt_options){.dtype = NT_INT64}), 0);
    for (int i = 0; i < 2; i++)
        check_greedy(models[i],
                     nt_decoder_generate(models[i], prompt, NEW_TOKENS, &(nt_sampling){0}));
}

static void an_engine_reports_scores_and_frees_what_is_cancelled(void) {
    nt_decoder *model = small_llama();
    nt_engine *engine = nt_engine_new(model, &(nt_engine_options){.max_length = 32});
    const nt_ints prompts[] = {NT_INTS(7), NT_INTS(1, 2)};
    const nt_generation_options options = {.max_new_tokens = 2, .scores = true};
    const int64_t first = nt_engine_submit(engine, prompts, 2, &options);
    CHECK(nt_engine_step(engine).count == 0 && nt_engine_stats_of(engine).running == 2);
    nt_engine_cancel(engine, first + 1);
    const nt_request_updates updates = nt_engine_step(engine);
    if (!CHECK(updates.count == 1 && updates.items->score_count == 2)) return;
    CHECK(updates.items->request == first && updates.items->finish == NT_FINISHED_BY_LENGTH);
    nt_tensor *logits = nt_decoder_forward(model, nt_unsqueeze(FLOATS(7), 0), false);
    CHECK_CLOSE(FLOATS(updates.items->scores[0].log_probability),
                nt_flatten(nt_amax(nt_log_softmax(logits, 2), NT_INTS(2), false), 0, 1), 1e-5);
    CHECK(nt_engine_stats_of(engine).used_cache_tokens == 0);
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
    RUN(a_loaded_model_writes_the_tokens_that_the_saved_one_finds_likeliest);
    RUN(each_option_of_the_design_reaches_the_cache);
    RUN(an_engine_reports_scores_and_frees_what_is_cancelled);
    RUN(a_packed_model_computes_with_rounded_weights_and_is_no_checkpoint);
    RUN(bad_input_is_named);
    RUN(a_budget_outlasts_its_context_and_fails_only_there);
    nt_remove_file(FOLDER "/model.safetensors");
    return finish();
}

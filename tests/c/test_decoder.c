#include "check.h"

#define VOCABULARY 7
#define CONTEXT 8

static nt_decoder_config gpt(void) { return nt_gpt_config(VOCABULARY, CONTEXT, 16, 4, 2); }

static nt_decoder_config llama(void) {
    nt_decoder_config config = gpt();
    config.num_kv_heads = 2;
    config.norm = NT_NORM_RMS;
    config.positions = NT_POSITIONS_ROTARY;
    config.feed_forward = NT_FEED_FORWARD_SWIGLU;
    config.bias = config.tie_embeddings = false;
    return config;
}

/* [1, length]: first, first + 1, ... around the vocabulary. */
static nt_tensor *counting(int64_t first, int64_t length) {
    nt_tensor *numbers = nt_arange(first, first + length, 1, NT_DEFAULTS);
    return nt_unsqueeze(nt_remainder(numbers, nt_integer(VOCABULARY)), 0);
}

static void learn_to_count(nt_decoder_config config) {
    nt_manual_seed(0);
    const nt_decoder *model = nt_decoder_new(&config, NT_DEFAULTS);
    nt_optimizer *optimizer = nt_optimizer_new(nt_decoder_parameters(model), nt_adamw(5e-3, 0));
    for (int step = 0; step < 150; step++) {
        const nt_scope scope = nt_scope_begin();
        nt_optimizer_zero_grad(optimizer);
        nt_tensor *logits = nt_decoder_forward(model, counting(step, CONTEXT), true);
        nt_backward(nt_token_loss(logits, counting(step + 1, CONTEXT)));
        nt_optimizer_step(optimizer);
        nt_scope_end(scope);
    }
    nt_tensor *text = nt_decoder_generate(model, counting(3, 2), 2 * CONTEXT, &(nt_sampling){0});
    CHECK_CLOSE(text, counting(3, 2 + 2 * CONTEXT), 0);
}

static void both_designs_learn(void) {
    learn_to_count(gpt());
    learn_to_count(llama());
}

static void no_token_sees_a_later_one(void) {
    const nt_decoder_config config = llama();
    const nt_decoder *model = nt_decoder_new(&config, NT_DEFAULTS);
    CHECK_CLOSE(nt_narrow(nt_decoder_forward(model, counting(0, CONTEXT), false), 1, 0, 3),
                nt_decoder_forward(model, counting(0, 3), false), 1e-5);
}

static void a_tied_head_has_a_name_and_is_one_parameter(void) {
    const nt_decoder_config config = gpt();
    const nt_decoder *model = nt_decoder_new(&config, NT_DEFAULTS);
    const nt_named_tensors state = nt_decoder_state(model);
    if (!CHECK(state.count == 29 && nt_decoder_parameters(model).count == 28)) return;
    CHECK(strcmp(state.names[4], "blocks.0.attention.qkv.weight") == 0);
    CHECK(strcmp(state.names[28], "head.weight") == 0 && state.items[28] == state.items[0]);
}

static void bad_input_is_named(void) {
    nt_decoder_config config = gpt();
    const nt_decoder *model = nt_decoder_new(&config, NT_DEFAULTS);
    nt_decoder_forward(model, counting(0, CONTEXT + 1), false);
    CHECK_ERROR(NT_ERROR_VALUE, "max_seq_len");
    nt_decoder_forward(model, nt_unsqueeze(FLOATS(1, 2.5f), 0), false);
    CHECK_ERROR(NT_ERROR_VALUE, "2.5");
    config.num_heads = 3;
    CHECK(!nt_decoder_new(&config, NT_DEFAULTS));
    CHECK_ERROR(NT_ERROR_VALUE, "num_heads 3");
}

static double share_of_token(nt_sampling sampling, int64_t token) {
    nt_tensor *logits = nt_expand(nt_log(FLOATS(0.1f, 0.5f, 0.15f, 0.25f)), NT_SHAPE(4000, 4));
    nt_tensor *hits = nt_eq(nt_sample(logits, &sampling), nt_integer(token));
    return nt_item(nt_mean(nt_cast(hits, NT_FLOAT32), NT_NO_INTS, false, NT_DTYPE_DEFAULT));
}

static void sampling_keeps_to_its_limits(void) {
    nt_manual_seed(0);
    CHECK(share_of_token((nt_sampling){0}, 1) == 1);
    CHECK(fabs(share_of_token((nt_sampling){.temperature = 1}, 1) - 0.5) < 0.03);
    CHECK(fabs(share_of_token((nt_sampling){.temperature = 1, .top_k = 2}, 3) - 1.0 / 3) < 0.03);
    CHECK(share_of_token((nt_sampling){.temperature = 1, .top_p = 0.7}, 2) == 0);
    CHECK(share_of_token((nt_sampling){.temperature = 1, .top_p = 0.8}, 2) > 0.1);
}

int main(void) {
    RUN(both_designs_learn);
    RUN(no_token_sees_a_later_one);
    RUN(a_tied_head_has_a_name_and_is_one_parameter);
    RUN(bad_input_is_named);
    RUN(sampling_keeps_to_its_limits);
    return finish();
}

/* The decode loop. A GPU works on the next token while the host hands out the last. */
#include <stdlib.h>
#include <string.h>

#include "llm/step.h"
#include "nn/decoder.h"
#include "ops/ops.h"

/* Where the tokens of one draw reach the host. */
typedef struct {
    nt_tensor *tokens;
    nt_event *arrival;
} mailbox;

struct nt_generation {
    nt_object object;
    int rows, stop_count;
    int64_t *stop_tokens;
    int64_t *tokens_left; /* for each row */
    nt_tensor *prompts;   /* [rows, longest] */
    nt_kv_cache *cache;
    nt_sampler sampler;
    nt_decode_step *step; /* NULL: every token takes the way of the prompts */
    nt_stream *stream;    /* that all its work goes to */
    int64_t issued, received, most_draws;
    mailbox mailboxes[2];
};

static void destroy(void *object) {
    nt_generation *g = object;
    void *held[] = {g->step, g->prompts, g->cache, g->stream};
    for (int i = 0; i < NT_COUNT_OF(held); i++) nt_release(held[i]);
    for (int i = 0; i < NT_SAMPLE_OUTPUTS; i++) nt_release(g->sampler.state[i]);
    for (int i = 0; i < NT_COUNT_OF(g->mailboxes); i++) {
        nt_release(g->mailboxes[i].tokens);
        nt_release(g->mailboxes[i].arrival);
    }
    free(g->stop_tokens);
    free(g->tokens_left);
    free(g);
}

static bool prompt_ok(const nt_decoder_config *c, nt_ints prompt) {
    if (prompt.count < 1 || prompt.count > c->max_seq_len)
        nt_fail(NT_ERROR_VALUE,
                "generate: a prompt has %d tokens; the model's context takes from 1 to %lld",
                prompt.count, (long long)c->max_seq_len);
    for (int i = 0; i < prompt.count && !nt_failed(); i++)
        if (prompt.items[i] < 0 || prompt.items[i] >= c->vocab_size)
            nt_fail(NT_ERROR_INDEX, "generate: the token %lld is not among the model's %lld",
                    (long long)prompt.items[i], (long long)c->vocab_size);
    return !nt_failed();
}

static void prepare_tensors(nt_generation *g, nt_decoder *decoder, const nt_ints *prompts,
                            int64_t longest) {
    const nt_options options = {NT_INT64, nt_decoder_options(decoder).device};
    int64_t *ids = nt_scope_alloc((size_t)g->rows * (size_t)longest, sizeof *ids);
    int64_t *padding = nt_scope_alloc((size_t)g->rows, sizeof *padding);
    if (nt_failed()) return;
    for (int row = 0; row < g->rows; row++) {
        padding[row] = longest - prompts[row].count;
        memcpy(ids + row * longest + padding[row], prompts[row].items,
               (size_t)prompts[row].count * sizeof *ids);
    }
    g->stream = nt_retain(nt_current_stream(options.device));
    g->prompts = nt_retain(nt_from_data(ids, NT_SHAPE(g->rows, longest), options));
    g->cache = nt_retain(
        nt_kv_cache_new(decoder, (nt_ints){padding, g->rows}, longest + g->most_draws - 1));
    for (int i = 0; i < NT_COUNT_OF(g->mailboxes); i++) {
        nt_tensor *tokens = options.device.type == NT_DEVICE_CUDA
                                ? nt_empty_pinned(NT_SHAPE(g->rows), NT_INT64)
                                : nt_empty(NT_SHAPE(g->rows), options);
        g->mailboxes[i] = (mailbox){nt_retain(tokens), nt_retain(nt_event_new(false))};
    }
}

static void prepare(nt_generation *g, nt_decoder *decoder, const nt_ints *prompts,
                    const nt_generation_options *options) {
    const nt_decoder_config *c = nt_decoder_config_of(decoder);
    g->stop_count = options->stop_tokens.count;
    g->stop_tokens = nt_allocate((size_t)g->stop_count + 1, sizeof(int64_t));
    g->tokens_left = nt_allocate((size_t)g->rows, sizeof(int64_t));
    if (nt_failed()) return;
    for (int i = 0; i < g->stop_count; i++) g->stop_tokens[i] = options->stop_tokens.items[i];
    int64_t longest = 0;
    for (int row = 0; row < g->rows; row++) {
        if (!prompt_ok(c, prompts[row])) return;
        /* The last token drawn is never read, so it needs no place in the context. */
        g->tokens_left[row] =
            nt_min64(options->max_new_tokens, c->max_seq_len - prompts[row].count + 1);
        longest = nt_max64(longest, prompts[row].count);
        g->most_draws = nt_max64(g->most_draws, g->tokens_left[row]);
    }
    g->sampler = nt_sampler_new(&options->sampling, NT_SHAPE(g->rows, c->vocab_size),
                                nt_decoder_options(decoder).device, longest - 1, g->most_draws);
    for (int i = 0; i < NT_SAMPLE_OUTPUTS; i++) nt_retain(g->sampler.state[i]);
    prepare_tensors(g, decoder, prompts, longest);
    if (g->most_draws > 1) g->step = nt_retain(nt_decode_step_new(g->cache, &g->sampler));
}

nt_generation *nt_generation_new(nt_decoder *decoder, const nt_ints *prompts, int count,
                                 const nt_generation_options *options) {
    if (nt_decoder_config_of(decoder) && (count < 1 || options->max_new_tokens < 0))
        nt_fail(
            NT_ERROR_VALUE,
            "generate: got %d prompts and max_new_tokens %lld; pass at least one, and 0 or more",
            count, (long long)options->max_new_tokens);
    nt_generation *g = nt_failed() ? NULL : nt_object_new(sizeof *g, destroy);
    if (!g) return NULL;
    g->rows = count;
    const nt_scope scope = nt_scope_begin();
    if (nt_scope_adopt(g)) prepare(g, decoder, prompts, options);
    return nt_scope_end_keeping(scope, g);
}

int nt_generation_rows(const nt_generation *generation) {
    return generation ? generation->rows : 0;
}

static void issue_draw(nt_generation *g) {
    nt_tensor *drawn = g->sampler.state[NT_SAMPLE_TOKENS];
    if (g->issued == 0) {
        nt_sampler_draw(&g->sampler, nt_kv_cache_extend(g->cache, g->prompts, 0));
    } else if (g->step) {
        nt_decode_step_run(g->step);
    } else {
        const int64_t column = nt_size(g->prompts, 1) + g->issued - 1;
        nt_sampler_draw(&g->sampler, nt_kv_cache_extend(g->cache, nt_unsqueeze(drawn, 1), column));
    }
    const mailbox *box = &g->mailboxes[g->issued % NT_COUNT_OF(g->mailboxes)];
    nt_copy_(box->tokens, drawn, true);
    nt_event_record(box->arrival, g->stream);
    if (!nt_failed()) g->issued++;
}

static void receive_draw(nt_generation *g, int64_t *tokens) {
    const bool runs_ahead = g->step && nt_stream_device(g->stream).type == NT_DEVICE_CUDA;
    const int64_t due = nt_min64(g->received + 1 + runs_ahead, g->most_draws);
    while (g->issued < due && !nt_failed()) issue_draw(g);
    const mailbox *box = &g->mailboxes[g->received % NT_COUNT_OF(g->mailboxes)];
    nt_event_synchronize(box->arrival);
    nt_read(box->tokens, tokens, (size_t)g->rows * sizeof *tokens);
    for (int row = 0; row < g->rows && !nt_failed(); row++) nt_drawn_token_ok(tokens[row]);
    if (!nt_failed()) g->received++;
}

static bool is_stop_token(const nt_generation *g, int64_t token) {
    for (int i = 0; i < g->stop_count; i++)
        if (g->stop_tokens[i] == token) return true;
    return false;
}

bool nt_generation_next(nt_generation *generation, int64_t *tokens) {
    nt_generation *g = generation;
    if (!g || nt_failed()) return nt_fail(NT_ERROR_VALUE, "generate: the generation is NULL");
    bool any = false;
    for (int row = 0; row < g->rows; row++) any |= g->tokens_left[row] > 0;
    if (!any) return false;

    const nt_scope scope = nt_scope_begin();
    /* The cache has the weights' dtype, so autocast must not change that of the keys. */
    const nt_modes modes = nt_suspend_modes(false);
    nt_stream *outer = nt_retain(nt_current_stream(nt_stream_device(g->stream)));
    nt_set_stream(g->stream);
    receive_draw(g, tokens);
    nt_set_stream(outer);
    nt_release(outer);
    nt_thread_modes = modes;
    nt_scope_end(scope);
    if (nt_failed()) return false;

    any = false;
    for (int row = 0; row < g->rows; row++) {
        const bool ended = g->tokens_left[row] == 0 || is_stop_token(g, tokens[row]);
        g->tokens_left[row] = ended ? 0 : g->tokens_left[row] - 1;
        if (ended) tokens[row] = NT_NO_TOKEN;
        any |= !ended;
    }
    return any;
}

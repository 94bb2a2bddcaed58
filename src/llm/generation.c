/* The decode loop. Shorter prompts are padded on the left, so that all rows grow at one column. */
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/object.h"
#include "nn/decoder.h"
#include "nn/transformer.h"
#include "novatorch/novatorch.h"

struct nt_generation {
    nt_object object;
    nt_decoder *decoder;
    const nt_decoder_config *config;
    nt_sampling sampling;
    int64_t *stop_tokens;
    int stop_count;
    int64_t *tokens_left; /* for each row */
    int rows;
    int64_t filled, capacity; /* columns of the cache */
    nt_tensor *unread;        /* [rows, length]: the prompts, and later the last tokens drawn */
    nt_tensor *cache;         /* [layers, rows, 2 * kv_heads, capacity, depth]: keys, then values */
    nt_tensor *positions;     /* [rows, capacity]: of each column in its own row */
    nt_tensor *is_token;      /* bool [rows, 1, 1, capacity]; NULL if no row is padded */
    nt_rotation rotation;     /* for each column, if positions are rotary */
};

/* What all layers of one step share. */
typedef struct {
    const nt_generation *generation;
    nt_rotation rotation;
    nt_attention_options options;
} step;

static void destroy(void *object) {
    nt_generation *g = object;
    void *held[] = {g->decoder,
                    g->sampling.generator,
                    g->unread,
                    g->cache,
                    g->positions,
                    g->is_token,
                    g->rotation.from_first,
                    g->rotation.from_second};
    for (int i = 0; i < NT_COUNT_OF(held); i++) nt_release(held[i]);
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

/* Uploads the padded prompts, and returns each row's padding as [rows, 1], or NULL if none has any.
 */
static nt_tensor *upload_prompts(nt_generation *g, const nt_ints *prompts, int64_t longest,
                                 nt_device device) {
    int64_t *ids = nt_scope_alloc((size_t)g->rows * (size_t)longest, sizeof *ids);
    int64_t *padding = nt_scope_alloc((size_t)g->rows, sizeof *padding);
    if (nt_failed()) return NULL;
    bool any_padding = false;
    for (int row = 0; row < g->rows; row++) {
        padding[row] = longest - prompts[row].count;
        any_padding |= padding[row] > 0;
        memcpy(ids + row * longest + padding[row], prompts[row].items,
               (size_t)prompts[row].count * sizeof *ids);
    }
    const nt_options options = {NT_INT64, device};
    g->unread = nt_retain(nt_from_data(ids, NT_SHAPE(g->rows, longest), options));
    return any_padding ? nt_from_data(padding, NT_SHAPE(g->rows, 1), options) : NULL;
}

static void prepare_tensors(nt_generation *g, const nt_ints *prompts, int64_t longest) {
    const nt_decoder_config *c = g->config;
    const nt_options options = nt_options_of(nt_decoder_parameters(g->decoder).items[0]);
    const int64_t depth = c->d_model / c->num_heads;
    nt_tensor *padding = upload_prompts(g, prompts, longest, options.device);
    nt_tensor *positions =
        nt_unsqueeze(nt_arange(0, g->capacity, 1, (nt_options){NT_INT64, options.device}), 0);
    if (padding) {
        g->is_token =
            nt_retain(nt_view(nt_ge(positions, padding), NT_SHAPE(g->rows, 1, 1, g->capacity)));
        /* A row that has ended is carried along, and must stay within the table of positions. */
        positions =
            nt_clamp(nt_sub(positions, padding), nt_integer(0), nt_integer(c->max_seq_len - 1));
    }
    g->positions = nt_retain(positions);
    g->cache = nt_retain(nt_empty(
        NT_SHAPE(c->num_layers, g->rows, 2 * c->num_kv_heads, g->capacity, depth), options));
    if (c->positions != NT_POSITIONS_ROTARY) return;
    const nt_rotation exact = nt_rotation_at(nt_unsqueeze(positions, 1), depth, &c->rotary);
    g->rotation =
        (nt_rotation){nt_retain(nt_cast(exact.from_first, options.dtype)),
                      nt_retain(nt_cast(exact.from_second, options.dtype)), exact.pair_dim};
}

static void prepare(nt_generation *g, const nt_ints *prompts,
                    const nt_generation_options *options) {
    g->stop_count = options->stop_tokens.count;
    g->stop_tokens = nt_allocate((size_t)g->stop_count + 1, sizeof(int64_t));
    g->tokens_left = nt_allocate((size_t)g->rows, sizeof(int64_t));
    if (nt_failed()) return;
    for (int i = 0; i < g->stop_count; i++) g->stop_tokens[i] = options->stop_tokens.items[i];
    int64_t longest = 0, most_new = 0;
    for (int row = 0; row < g->rows; row++) {
        if (!prompt_ok(g->config, prompts[row])) return;
        /* The last token drawn is never read, so it needs no place in the context. */
        g->tokens_left[row] =
            nt_min64(options->max_new_tokens, g->config->max_seq_len - prompts[row].count + 1);
        longest = nt_max64(longest, prompts[row].count);
        most_new = nt_max64(most_new, g->tokens_left[row]);
    }
    g->capacity = longest + most_new - 1;
    prepare_tensors(g, prompts, longest);
}

nt_generation *nt_generation_new(nt_decoder *decoder, const nt_ints *prompts, int count,
                                 const nt_generation_options *options) {
    const nt_decoder_config *config = nt_decoder_config_of(decoder);
    if (count < 1 || options->max_new_tokens < 0)
        nt_fail(
            NT_ERROR_VALUE,
            "generate: got %d prompts and max_new_tokens %lld; pass at least one, and 0 or more",
            count, (long long)options->max_new_tokens);
    nt_generation *g = nt_failed() ? NULL : nt_object_new(sizeof *g, destroy);
    if (!g) return NULL;
    g->decoder = nt_retain(decoder);
    g->config = config;
    g->sampling = options->sampling;
    nt_retain(g->sampling.generator);
    g->rows = count;
    const nt_scope scope = nt_scope_begin();
    if (nt_scope_adopt(g)) prepare(g, prompts, options);
    return nt_scope_end_keeping(scope, g);
}

int nt_generation_rows(const nt_generation *generation) {
    return generation ? generation->rows : 0;
}

/* The heads that share a key are as good as more queries for it, and so it is read once. */
static nt_tensor *attend_to_cache(nt_tensor *query, nt_tensor *keys, nt_tensor *values,
                                  const nt_attention_options *options) {
    const int64_t rows = nt_size(query, 0);
    if (nt_size(query, 2) == 1) {
        query = nt_reshape(query, NT_SHAPE(rows, nt_size(keys, 1), -1, nt_size(query, 3)));
        return nt_reshape(nt_scaled_dot_product_attention(query, keys, values, options),
                          NT_SHAPE(rows, 1, -1));
    }
    return nt_flatten(
        nt_transpose(nt_scaled_dot_product_attention(query, keys, values, options), 1, 2), 2, 3);
}

static nt_tensor *attend(void *context, int layer, nt_tensor *qkv) {
    const step *now = context;
    const nt_generation *g = now->generation;
    const int64_t heads = g->config->num_heads, kv_heads = g->config->num_kv_heads;
    const int64_t length = nt_size(qkv, 1);
    nt_tensor *all = nt_split_heads(qkv, g->config->d_model / heads);
    nt_tensor *known = nt_narrow(nt_select(g->cache, 0, layer), 2, 0, g->filled + length);
    nt_tensor *fresh = nt_narrow(known, 2, g->filled, length);
    nt_copy_(fresh, nt_narrow(all, 1, heads, 2 * kv_heads), false);
    if (now->rotation.from_first) {
        all = nt_rotate(nt_narrow(all, 1, 0, heads + kv_heads), now->rotation);
        nt_copy_(nt_narrow(fresh, 1, 0, kv_heads), nt_narrow(all, 1, heads, kv_heads), false);
    }
    return attend_to_cache(nt_narrow(all, 1, 0, heads), nt_narrow(known, 1, 0, kv_heads),
                           nt_narrow(known, 1, kv_heads, kv_heads), &now->options);
}

static step plan_step(const nt_generation *g, int64_t length) {
    step now = {g, g->rotation, {.causal = length > 1, .grouped = true}};
    if (g->rotation.from_first) {
        now.rotation.from_first = nt_narrow(g->rotation.from_first, 2, g->filled, length);
        now.rotation.from_second = nt_narrow(g->rotation.from_second, 2, g->filled, length);
    }
    if (!g->is_token) return now;
    now.options.mask = nt_narrow(g->is_token, 3, 0, g->filled + length);
    if (now.options.causal)
        now.options.mask =
            nt_tril(nt_expand(now.options.mask, NT_SHAPE(g->rows, 1, length, length)), 0);
    now.options.causal = false;
    return now;
}

static void draw(nt_generation *g, int64_t *tokens) {
    const int64_t length = nt_size(g->unread, 1);
    step now = plan_step(g, length);
    const nt_decoder_pass pass = {.last_only = true,
                                  .positions = nt_narrow(g->positions, 1, g->filled, length),
                                  .attend = attend,
                                  .context = &now};
    nt_tensor *drawn = nt_sample(nt_decoder_run(g->decoder, g->unread, &pass), &g->sampling);
    nt_read(drawn, tokens, (size_t)g->rows * sizeof *tokens);
    if (nt_failed()) return;
    g->filled += length;
    nt_release(g->unread);
    g->unread = nt_retain(drawn);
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

    /* The cache has the weights' dtype, so autocast must not change that of the keys. */
    const nt_device_type device = nt_device_of(g->cache).type;
    const nt_scope scope = nt_scope_begin();
    const bool grad_was_on = nt_set_grad_enabled(false);
    const nt_autocast outer =
        nt_autocast_set(device, (nt_autocast){false, nt_autocast_get(device).dtype});
    draw(g, tokens);
    nt_autocast_set(device, outer);
    nt_set_grad_enabled(grad_was_on);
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

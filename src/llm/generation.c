/* The two simple ways to use the engine: a fixed set of prompts, a token for each at a time, and a
 * tensor of them all at once. */
#include <stdlib.h>
#include <string.h>

#include "base/object.h"
#include "nn/decoder.h"
#include "nn/sampler.h"
#include "ops/ops.h"

#define MAX_REQUESTS 512

/* The engine may be further along with some rows than with others. */
typedef struct {
    int64_t *tokens;
    size_t count, capacity;
    bool has_ended;
} row;

struct nt_generation {
    nt_object object;
    nt_engine *engine;
    row *rows;
    int row_count;
    size_t handed_out;
};

static void destroy(void *object) {
    nt_generation *g = object;
    nt_release(g->engine);
    for (int i = 0; g->rows && i < g->row_count; i++) free(g->rows[i].tokens);
    free(g->rows);
    free(g);
}

static void start(nt_generation *g, nt_decoder *decoder, const nt_ints *prompts,
                  nt_generation_options options) {
    nt_engine_options sizes = {.max_requests = nt_min64(g->row_count, MAX_REQUESTS),
                               .max_length = 1};
    const int64_t most_new = nt_min64(options.max_new_tokens, INT32_MAX);
    for (int i = 0; i < g->row_count; i++)
        sizes.max_length = nt_max64(sizes.max_length, prompts[i].count + most_new);
    options.streams = true;
    g->rows = nt_allocate((size_t)g->row_count, sizeof *g->rows);
    g->engine = nt_retain(nt_engine_new(decoder, &sizes));
    nt_engine_submit(g->engine, prompts, g->row_count, &options);
}

nt_generation *nt_generation_new(nt_decoder *decoder, const nt_ints *prompts, int count,
                                 const nt_generation_options *options) {
    if (count < 1) nt_fail(NT_ERROR_VALUE, "generate: got %d prompts; pass at least one", count);
    if (options->is_constrained || options->scores || options->scores_prompt)
        nt_fail(NT_ERROR_VALUE, "generate: for constraints and scores, use nt_engine_submit");
    nt_generation *g = nt_failed() ? NULL : nt_object_new(sizeof *g, destroy);
    if (!g) return NULL;
    g->row_count = count;
    const nt_scope scope = nt_scope_begin();
    if (nt_scope_adopt(g)) start(g, decoder, prompts, *options);
    return nt_scope_end_keeping(scope, g);
}

int nt_generation_rows(const nt_generation *generation) {
    return generation ? generation->row_count : 0;
}

static void take(row *to, const nt_request_update *update) {
    if (update->finish == NT_FAILED_BY_NAN) nt_fail_drawing();
    if (update->finish == NT_FAILED_BY_MEMORY)
        nt_fail(NT_ERROR_MEMORY, "generate: there is too little free memory for a step");
    to->has_ended = update->finish != NT_UNFINISHED;
    const size_t count = (size_t)update->tokens.count - (update->finish == NT_FINISHED_BY_STOP);
    if (count == 0 ||
        !nt_reserve(&to->tokens, &to->capacity, to->count + count, sizeof *to->tokens))
        return;
    memcpy(to->tokens + to->count, update->tokens.items, count * sizeof *to->tokens);
    to->count += count;
}

bool nt_generation_next(nt_generation *generation, int64_t *tokens) {
    nt_generation *g = generation;
    if (!g || nt_failed()) return nt_fail(NT_ERROR_VALUE, "generate: the generation is NULL");
    bool any = false;
    for (const row *r = g->rows; r < g->rows + g->row_count; r++) {
        while (r->count <= g->handed_out && !r->has_ended && !nt_failed()) {
            const nt_scope scope = nt_scope_begin();
            const nt_request_updates updates = nt_engine_step(g->engine);
            for (int i = 0; i < updates.count; i++)
                take(&g->rows[updates.items[i].request], &updates.items[i]);
            nt_scope_end(scope);
        }
        any |= r->count > g->handed_out;
    }
    if (!any || nt_failed()) return false;
    for (int i = 0; i < g->row_count; i++)
        tokens[i] =
            g->rows[i].count > g->handed_out ? g->rows[i].tokens[g->handed_out] : NT_NO_TOKEN;
    g->handed_out++;
    return true;
}

static nt_tensor *continue_rows(nt_decoder *decoder, nt_tensor *prompt,
                                const nt_generation_options *options) {
    const int64_t rows = nt_size(prompt, 0), given = nt_size(prompt, 1);
    const int64_t count = options->max_new_tokens;
    int64_t *ids = nt_scope_alloc((size_t)(rows * given) + 1, sizeof *ids);
    int64_t *drawn = nt_scope_alloc((size_t)(rows * count) + 1, sizeof *drawn);
    nt_ints *prompts = nt_scope_alloc((size_t)rows + 1, sizeof *prompts);
    nt_read(prompt, ids, (size_t)(rows * given) * sizeof *ids);
    if (nt_failed()) return NULL;
    for (int64_t i = 0; i < rows; i++) prompts[i] = (nt_ints){ids + i * given, (int)given};
    nt_generation *generation =
        rows ? nt_generation_new(decoder, prompts, (int)rows, options) : NULL;
    for (int64_t i = 0; rows && i < count && nt_generation_next(generation, drawn + i * rows);) i++;
    nt_tensor *new_ids = nt_from_data(drawn, NT_SHAPE(count, rows), nt_options_of(prompt));
    return nt_contiguous(nt_cat(NT_LIST(prompt, nt_transpose(new_ids, 0, 1)), 1));
}

nt_tensor *nt_decoder_generate(const nt_decoder *decoder, nt_tensor *prompt, int64_t count,
                               const nt_sampling *sampling) {
    if (!nt_decoder_tokens_ok(decoder, prompt)) return NULL;
    if (count < 0 || count > INT32_MAX - nt_size(prompt, 1) || nt_size(prompt, 0) > INT32_MAX)
        return nt_fail(NT_ERROR_VALUE, "generate: cannot make %lld tokens after %s",
                       (long long)count, nt_shape_text(prompt).str);
    const nt_generation_options options = {
        .max_new_tokens = count, .sampling = *sampling, .slides = true};
    const nt_scope scope = nt_scope_begin();
    prompt = nt_to(nt_as_ids(prompt), (nt_options){.device = nt_decoder_options(decoder).device},
                   NT_CONTIGUOUS_FORMAT, false);
    return nt_scope_end_keeping(scope, continue_rows((nt_decoder *)decoder, prompt, &options));
}

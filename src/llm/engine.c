/* Making an engine, and handing it requests. loop.c runs them. */
#include "llm/engine.h"

#include <stdlib.h>
#include <string.h>

#include "nn/transformer.h"
#include "ops/ops.h"

#define MAX_REQUESTS (1 << 16)
#define MAX_STEP_TOKENS (1 << 20)
#define LEAST_ROWS 256 /* of logits in a step, for scoring prompts */
/* Of the free memory, for the KV cache. A GPU's activations take the rest, and on the host so do
 * all other programs. */
#define GPU_SHARE 0.8
#define CPU_SHARE 0.25
#define CPU_BYTES 0x1p30 /* unless one text needs more, or the options ask for it */

/* ---- Making one ---- */

static void destroy(void *object) {
    nt_engine *e = object;
    for (nt_flight *f = e->flights; f < e->flights + NT_COUNT_OF(e->flights); f++) {
        for (int i = 0; i < f->row_count; i++) nt_release(f->rows[i].request);
        void *held[] = {f->staging, f->outcomes, f->arrival};
        for (int i = 0; i < NT_COUNT_OF(held); i++) nt_release(held[i]);
        free(f->rows);
    }
    for (size_t i = 0; i < e->news_count; i++) nt_release(e->news[i]);
    free((void *)e->news);
    nt_stepper_free(&e->stepper);
    nt_kv_cache_free(&e->cache);
    nt_scheduler_free(&e->scheduler);
    void *held[] = {e->buffer, e->outcomes, e->scratch, e->decoder, e->stream};
    for (int i = 0; i < NT_COUNT_OF(held); i++) nt_release(held[i]);
    free(e);
}

static double bytes_for_cache(nt_device device) {
    size_t free_bytes = 0, total_bytes = 0;
    nt_memory_info(device, &free_bytes, &total_bytes);
    const nt_memory_stats stats = nt_memory_stats_of(device);
    double bytes = (double)(free_bytes + stats.reserved_bytes - stats.allocated_bytes) *
                   (device.type == NT_DEVICE_CUDA ? GPU_SHARE : CPU_SHARE);
    nt_context *context = nt_context_current();
    if (context && nt_same_device(nt_stream_device(nt_context_stream(context)), device)) {
        const nt_context_stats budget = nt_context_stats_of(context);
        bytes = fmin(bytes, (double)(budget.max_bytes - budget.used_bytes) * GPU_SHARE);
    }
    return bytes;
}

static void make_cache(nt_engine *e, const nt_decoder_config *c, const nt_engine_options *asked) {
    nt_scheduler *s = &e->scheduler;
    const int64_t of_one = nt_ceil_div(s->max_length, NT_PAGE_TOKENS);
    const int64_t least = asked->max_length ? of_one : 1;
    const double page_bytes = (double)nt_page_bytes(c, e->options.dtype);
    /* Each running request needs one page to spare. */
    int64_t pages = nt_min64(e->limits.requests * (of_one + 1) - 1, INT32_MAX - 1);
    if (asked->cache_tokens) pages = nt_min64(pages, asked->cache_tokens / NT_PAGE_TOKENS);
    else if (e->options.device.type == NT_DEVICE_CPU)
        pages = nt_min64(pages, nt_max64(of_one, (int64_t)(CPU_BYTES / page_bytes)));
    if (pages > least)
        pages = (int64_t)fmin((double)pages, bytes_for_cache(e->options.device) / page_bytes);
    pages = nt_max64(pages, least);
    s->max_length = nt_min64(s->max_length, pages * NT_PAGE_TOKENS);
    nt_kv_cache_init(&e->cache, c, e->options, pages, s->max_length,
                     nt_padded_rows(e->limits.requests));
    if (!nt_failed()) nt_pages_init(&s->pages, (int32_t)pages);
}

static nt_tensor *host_words(const nt_engine *e, nt_ints shape) {
    return nt_retain(e->options.device.type == NT_DEVICE_CUDA
                         ? nt_empty_pinned(shape, NT_INT32)
                         : nt_empty(shape, (nt_options){NT_INT32, NT_CPU}));
}

static void prepare(nt_engine *e, const nt_decoder_config *c, bool uses_cache,
                    const nt_engine_options *asked) {
    const nt_device device = e->options.device;
    const bool on_gpu = device.type == NT_DEVICE_CUDA;
    nt_step_limits *limits = &e->limits;
    nt_scheduler *s = &e->scheduler;
    s->max_length =
        asked->max_length ? nt_min64(asked->max_length, c->max_seq_len) : c->max_seq_len;
    s->long_length = nt_long_text_length(&c->rotary);
    limits->requests = asked->max_requests ? asked->max_requests : on_gpu ? 512 : 32;
    limits->tokens = asked->max_step_tokens ? asked->max_step_tokens : on_gpu ? 8192 : 1024;
    limits->rows = nt_max64(nt_padded_rows(limits->requests), LEAST_ROWS);
    if (uses_cache) make_cache(e, c, asked);
    else *limits = (nt_step_limits){.requests = 1, .tokens = s->max_length, .rows = s->max_length};
    e->step_tokens = limits->tokens = nt_min64(limits->tokens, limits->requests * s->max_length);
    limits->rows =
        nt_min64(limits->rows, nt_max64(limits->tokens, nt_padded_rows(limits->requests)));

    const int64_t words = nt_batch_words(*limits, s->max_length);
    e->stream = nt_retain(nt_current_stream(device));
    e->buffer = nt_retain(nt_empty(NT_SHAPE(words), (nt_options){NT_INT32, device}));
    e->outcomes = nt_retain(nt_sample_outcomes(limits->rows, device));
    e->scratch = nt_retain(nt_sample_scratch_for(limits->rows, device));
    for (int i = 0; i < NT_COUNT_OF(e->flights) && !nt_failed(); i++)
        e->flights[i] =
            (nt_flight){.staging = host_words(e, NT_SHAPE(words)),
                        .outcomes = host_words(e, nt_shape(e->outcomes)),
                        .arrival = nt_retain(nt_event_new(false)),
                        .rows = nt_allocate((size_t)limits->rows, sizeof(nt_batch_row))};
    e->stepper = (nt_stepper){NULL, &e->cache, e->outcomes, e->scratch,
                              .max_rows = nt_padded_rows(limits->requests)};
}

nt_engine *nt_engine_new_custom(const nt_decoder_config *config, nt_options tensors,
                                bool uses_cache, const nt_engine_options *options) {
    const nt_engine_options asked = options ? *options : (nt_engine_options){0};
    if (asked.max_requests < 0 || asked.max_requests > MAX_REQUESTS || asked.max_step_tokens < 0 ||
        asked.max_step_tokens > MAX_STEP_TOKENS || asked.max_length < 0 || asked.cache_tokens < 0)
        nt_fail(NT_ERROR_VALUE,
                "engine: no option may be negative; max_requests is at most %d, and "
                "max_step_tokens at most %d",
                MAX_REQUESTS, MAX_STEP_TOKENS);
    if (nt_failed() || !nt_decoder_config_ok(config)) return NULL;
    tensors.device = nt_device_resolve(tensors.device);
    if (tensors.dtype == NT_DTYPE_DEFAULT) tensors.dtype = NT_FLOAT32;
    if (tensors.device.type == NT_DEVICE_META)
        return nt_fail(NT_ERROR_VALUE,
                       "engine: the model is on the meta device, and has no values");
    nt_engine *e = nt_failed() ? NULL : nt_object_new(sizeof *e, destroy);
    if (!e) return NULL;
    e->vocabulary = config->vocab_size;
    e->options = tensors;
    const nt_scope scope = nt_scope_begin();
    if (nt_scope_adopt(e)) prepare(e, config, uses_cache && nt_can_cache(config, tensors), &asked);
    return nt_scope_end_keeping(scope, e);
}

nt_engine *nt_engine_new(nt_decoder *decoder, const nt_engine_options *options) {
    const nt_decoder_config *config = nt_decoder_config_of(decoder);
    nt_engine *e =
        config ? nt_engine_new_custom(config, nt_decoder_options(decoder), true, options) : NULL;
    if (e) e->stepper.decoder = e->decoder = nt_retain(decoder);
    return e;
}

/* ---- Requests ---- */

bool nt_engine_enter(nt_engine *e) {
    if (!e || nt_failed()) return nt_fail(NT_ERROR_VALUE, "engine: got NULL");
    return !atomic_flag_test_and_set(&e->is_busy) ||
           nt_fail(NT_ERROR_RUNTIME,
                   "engine: it is in the middle of a step; use it from one thread "
                   "at a time, and not from its own model");
}

void nt_engine_leave(nt_engine *e) { atomic_flag_clear(&e->is_busy); }

/* Room for it was made when it was submitted. */
void nt_engine_add_news(nt_engine *e, nt_request *r) {
    if (r->has_news) return;
    r->has_news = true;
    e->news[e->news_count++] = nt_retain(r);
}

void nt_engine_end(nt_engine *e, nt_request *r) {
    nt_scheduler_end(&e->scheduler, r);
    if (!r->is_cancelled) nt_engine_add_news(e, r);
}

static bool prompt_ok(const nt_engine *e, nt_ints prompt, const nt_generation_options *options) {
    const int64_t most = e->scheduler.max_length;
    if (prompt.count < 1 || (prompt.count > most && (!options->slides || options->scores_prompt)))
        nt_fail(NT_ERROR_VALUE,
                "generate: a prompt has %d tokens; the model's context takes from 1 to %lld",
                prompt.count, (long long)most);
    for (int i = 0; i < prompt.count && !nt_failed(); i++)
        if (prompt.items[i] < 0 || prompt.items[i] >= e->vocabulary)
            nt_fail(NT_ERROR_INDEX, "generate: the token %lld is not among the model's %lld",
                    (long long)prompt.items[i], (long long)e->vocabulary);
    return !nt_failed();
}

/* The last token drawn is never read, so it needs no place in the context. */
static int64_t draws_for(const nt_engine *e, nt_ints prompt, const nt_generation_options *options) {
    const int64_t most = options->slides ? INT32_MAX : e->scheduler.max_length + 1;
    return nt_min64(options->max_new_tokens, most - prompt.count);
}

static void queue(nt_engine *e, const nt_ints *prompts, int count,
                  const nt_generation_options *options) {
    nt_scheduler *s = &e->scheduler;
    int64_t most_draws = 0;
    for (int i = 0; i < count && prompt_ok(e, prompts[i], options); i++)
        most_draws = nt_max64(most_draws, draws_for(e, prompts[i], options));
    nt_sample_rule rule =
        nt_sample_rule_for(&options->sampling, e->vocabulary, e->options.device, most_draws);
    if (options->repetition_penalty != 0)
        rule.repetition_penalty = (float)options->repetition_penalty;
    rule.presence_penalty = (float)options->presence_penalty;
    rule.frequency_penalty = (float)options->frequency_penalty;
    const size_t all = (size_t)(s->count + count);
    if (nt_failed() || !nt_reserve(&s->requests, &s->capacity, all, sizeof(nt_request *)) ||
        !nt_reserve(&e->news, &e->news_capacity, e->news_count + all, sizeof(nt_request *)))
        return;
    nt_request **fresh = s->requests + s->count;
    for (int i = 0; i < count; i++)
        fresh[i] = nt_request_new(prompts[i], options,
                                  prompts[i].count + draws_for(e, prompts[i], options));
    for (int i = 0; i < count; i++) {
        if (nt_failed()) {
            nt_release(fresh[i]);
            continue;
        }
        s->count++;
        fresh[i]->id = e->next_id++;
        fresh[i]->rule = rule;
        fresh[i]->rule.stream = (uint32_t)i;
        if (fresh[i]->finish) nt_engine_end(e, fresh[i]);
    }
}

int64_t nt_engine_submit(nt_engine *engine, const nt_ints *prompts, int count,
                         const nt_generation_options *options) {
    if (!nt_engine_enter(engine)) return 0;
    const int64_t first = engine->next_id;
    if (count < 1) nt_fail(NT_ERROR_VALUE, "generate: got %d prompts; pass at least one", count);
    if (nt_generation_options_ok(options, engine->vocabulary))
        queue(engine, prompts, count, options);
    nt_engine_leave(engine);
    return first;
}

void nt_engine_cancel(nt_engine *engine, int64_t request) {
    if (!nt_engine_enter(engine)) return;
    nt_request *r = nt_scheduler_find(&engine->scheduler, request);
    if (r) {
        r->is_cancelled = true;
        nt_engine_end(engine, r);
    }
    nt_engine_leave(engine);
}

void nt_engine_allow(nt_engine *engine, int64_t request, const uint32_t *words, int64_t count) {
    if (!nt_engine_enter(engine)) return;
    nt_request *r = nt_scheduler_find(&engine->scheduler, request);
    const int64_t wanted = nt_ceil_div(engine->vocabulary, 32);
    if (r && (!r->options.is_constrained || r->pending || count != wanted))
        nt_fail(NT_ERROR_VALUE,
                "engine: got %lld words of allowed tokens; pass %lld, for a constrained request "
                "whose last token has been handed out",
                (long long)count, (long long)wanted);
    if (r && !r->allowed && !nt_failed()) r->allowed = nt_allocate((size_t)count, sizeof *words);
    if (r && !nt_failed()) memcpy(r->allowed, words, (size_t)count * sizeof *words);
    nt_engine_leave(engine);
}

nt_engine_stats nt_engine_stats_of(const nt_engine *engine) {
    if (!engine) return (nt_engine_stats){0};
    const nt_scheduler *s = &engine->scheduler;
    int64_t running = 0;
    for (int64_t i = 0; i < s->running; i++) running += !nt_request_is_over(s->requests[i]);
    return (nt_engine_stats){.running = running,
                             .waiting = s->count - s->ended - running,
                             .max_length = s->max_length,
                             .cache_tokens = (int64_t)s->pages.count * NT_PAGE_TOKENS,
                             .used_cache_tokens =
                                 (int64_t)(s->pages.count - s->pages.idle) * NT_PAGE_TOKENS,
                             .prompt_tokens = s->prompt_tokens,
                             .cached_tokens = s->cached_tokens,
                             .generated_tokens = engine->generated_tokens,
                             .preemptions = s->preemptions};
}

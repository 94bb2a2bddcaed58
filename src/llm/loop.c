/* The generation loop. The host can plan a step without the tokens of the one before, which the
 * device passes on by itself. So a GPU has the next step queued while the host waits for the last,
 * and a request that has stopped wastes one token. */
#include <stdlib.h>

#include "llm/engine.h"
#include "nn/transformer.h"
#include "ops/ops.h"

typedef struct {
    nt_engine_forward *forward;
    void *context;
} custom_model;

static nt_tensor *column_of_tokens(const nt_batch *batch, size_t offset_bytes) {
    return nt_cast(nt_select(batch->tokens, 1, (int64_t)offset_bytes / 4), NT_INT64);
}

/* For a decoder that the cache cannot serve. */
static nt_tensor *forward_whole_text(void *decoder, nt_tensor *tokens, nt_tensor *positions,
                                     nt_tensor *wanted) {
    (void)positions;
    const nt_decoder_pass pass = {.decoder = decoder, .wanted = wanted};
    return nt_select(nt_decoder_run(&pass, nt_decoder_embed(decoder, nt_unsqueeze(tokens, 0))), 0,
                     0);
}

static void run_custom(nt_engine *e, const nt_batch *batch, custom_model model) {
    nt_tensor *tokens = column_of_tokens(batch, offsetof(nt_batch_token, id));
    nt_tensor *positions = column_of_tokens(batch, offsetof(nt_batch_token, position));
    nt_tensor *wanted = nt_cast(batch->wanted, NT_INT64);
    if (nt_failed()) return;
    e->batch = batch;
    e->layer = 0;
    nt_tensor *logits = model.forward(model.context, tokens, positions, wanted);
    e->batch = NULL;
    if (!nt_inputs_ok("engine", logits)) return;
    if (!nt_same_ints(nt_shape(logits), NT_SHAPE(nt_numel(wanted), e->vocabulary)))
        nt_fail(NT_ERROR_SHAPE, "engine: the model gave logits %s, for %lld rows of %lld tokens",
                nt_shape_text(logits).str, (long long)nt_numel(wanted), (long long)e->vocabulary);
    if (nt_numel(wanted) > 0)
        nt_draw_tokens(logits, batch->rules, batch->sampling, e->outcomes, e->scratch);
}

nt_tensor *nt_engine_attention(nt_engine *engine, nt_tensor *qkv,
                               const nt_attention_design *design) {
    const int64_t depth = nt_depth_of_qkv(qkv, design);
    if (depth == 0) return NULL;
    if (!engine || !engine->batch)
        return nt_fail(NT_ERROR_RUNTIME, "engine_attention: only the model of a step may call it");
    nt_kv_cache *cache = &engine->cache;
    if (!cache->entries)
        return nt_decoder_attention(qkv, design, &(nt_attention_options){.causal = true});
    const int64_t count = nt_size(engine->batch->tokens, 0);
    if (nt_size(qkv, 0) != 1 || nt_size(qkv, 1) != count || depth != cache->depth ||
        2 * design->kv_heads != nt_size(cache->entries, 2) ||
        engine->layer >= nt_size(cache->entries, 0) ||
        (nt_dtype_of(qkv) != NT_FLOAT32 && !nt_dtype_is_half(nt_dtype_of(qkv))))
        return nt_fail(NT_ERROR_SHAPE,
                       "engine_attention: got qkv %s of %s in layer %d; the step has %lld tokens, "
                       "and the cache %lld layers with %lld key heads of size %lld",
                       nt_shape_text(qkv).str, nt_dtype_name(nt_dtype_of(qkv)), engine->layer,
                       (long long)count, (long long)nt_size(cache->entries, 0),
                       (long long)nt_size(cache->entries, 2) / 2, (long long)cache->depth);
    const nt_scope scope = nt_scope_begin();
    const nt_cached_attention how = {.layer = engine->layer++, .design = design};
    nt_tensor *result = nt_empty(NT_SHAPE(count, design->heads * depth), nt_options_of(qkv));
    nt_kv_cache_attend(cache, engine->batch, &how, nt_select(qkv, 0, 0), result, NULL);
    return nt_scope_end_keeping(scope, nt_unsqueeze(result, 0));
}

static void launch(nt_engine *e, nt_flight *f, custom_model model, bool is_invariant) {
    const nt_scheduler *s = &e->scheduler;
    nt_batch batch = {.is_invariant = is_invariant};
    const bool pads = !model.forward && e->options.device.type == NT_DEVICE_CUDA;
    const int rows = nt_batch_write(&batch, s, f->staging, e->buffer, pads, f->rows);
    if (nt_failed()) return;
    if (model.forward) {
        run_custom(e, &batch, model);
    } else {
        nt_stepper_run(&e->stepper, &batch);
    }
    nt_copy_(nt_narrow(f->outcomes, 0, 0, rows), nt_narrow(e->outcomes, 0, 0, rows), true);
    nt_event_record(f->arrival, e->stream);
    if (nt_failed()) return;

    e->issued++;
    f->row_count = rows;
    for (int64_t i = 0; i < s->running; i++) s->requests[i]->computed += s->requests[i]->planned;
    for (int i = 0; i < rows; i++) {
        nt_request *r = nt_retain(f->rows[i].request);
        if (f->rows[i].is_given) {
            r->scored++;
            r->pending_scores++;
            continue;
        }
        r->pending++;
        r->pending_row = i;
        free(r->allowed);
        r->allowed = NULL;
    }
}

static void fail_for_memory(nt_engine *e, nt_request *r) {
    nt_error_clear();
    r->finish = NT_FAILED_BY_MEMORY;
    nt_engine_end(e, r);
}

/* Nothing that the failed step wrote can be trusted. For lack of memory the next steps are smaller,
 * and a request that fails when there is nothing smaller is given up. */
static void recover(nt_engine *e, int64_t tokens) {
    nt_scheduler *s = &e->scheduler;
    nt_saved_error error;
    nt_error_set_aside(&error);
    nt_request *oldest = NULL;
    for (int64_t i = s->running - 1; i >= 0; i--)
        if (s->requests[i]->planned) oldest = s->requests[i];
    nt_scheduler_restart(s);
    nt_stream_synchronize(e->stream); /* its staging buffer may still be in use */
    if (error.kind != NT_ERROR_MEMORY || !oldest) nt_error_put_back(&error);
    else if (tokens == 1 || !s->pages.count) fail_for_memory(e, oldest);
    else e->step_tokens = tokens / 2;
}

static void issue(nt_engine *e, custom_model model, bool is_invariant) {
    nt_scheduler *s = &e->scheduler;
    /* The ordinary matmuls round by the number of rows, so there a request must be alone. What a
     * caller's model computes may change at any time, so its prefixes are not kept. */
    const bool is_alone = is_invariant && (model.forward || !e->stepper.can_fuse);
    const nt_step_limits limits = {.requests = is_alone ? 1 : e->limits.requests,
                                   .tokens = e->step_tokens,
                                   .rows = e->limits.rows,
                                   .shares_prefixes = !model.forward && !is_alone};
    nt_scheduler_sweep(s);
    int64_t tokens = nt_failed() ? 0 : nt_scheduler_plan(s, limits);
    const nt_scope scope = nt_scope_begin();
    for (int64_t i = 0; i < s->running && !nt_failed(); i++) {
        nt_request *r = s->requests[i];
        if (r->planned) nt_request_upload(r, e->vocabulary, e->options.device);
        if (nt_error() == NT_ERROR_MEMORY) {
            /* Later requests may be counting on the pages that it was to fill. */
            nt_scheduler_restart(s);
            fail_for_memory(e, r);
            tokens = 0;
        }
    }
    if (tokens > 0 && !nt_failed())
        launch(e, &e->flights[e->issued % NT_COUNT_OF(e->flights)], model, is_invariant);
    nt_scope_end(scope);
    if (nt_failed()) recover(e, tokens);
}

static void receive(nt_engine *e) {
    nt_flight *f = &e->flights[e->received % NT_COUNT_OF(e->flights)];
    nt_event_synchronize(f->arrival);
    const nt_sample_outcome *outcomes = nt_first_element(f->outcomes, false, "generating");
    if (nt_failed()) return;
    for (int i = 0; i < f->row_count; i++) {
        nt_request *r = f->rows[i].request;
        const bool was_over = nt_request_is_over(r), is_given = f->rows[i].is_given;
        nt_request_receive(r, &outcomes[i], is_given);
        e->generated_tokens += !was_over && !is_given;
        if (!was_over && r->finish) nt_engine_end(e, r);
        else if (!was_over && !is_given && (r->options.streams || r->options.is_constrained))
            nt_engine_add_news(e, r);
        nt_release(r);
    }
    f->row_count = 0;
    e->received++;
}

static nt_request_updates report(nt_engine *e) {
    nt_request_update *updates = nt_scope_alloc(e->news_count + 1, sizeof *updates);
    int count = 0;
    if (!updates) return (nt_request_updates){0};
    for (size_t i = 0; i < e->news_count; i++) {
        nt_request *r = e->news[i];
        r->has_news = false;
        if (nt_scope_adopt(r) && !r->is_cancelled) updates[count++] = nt_request_report(r);
    }
    e->news_count = 0;
    return (nt_request_updates){updates, nt_failed() ? 0 : count};
}

static nt_request_updates step(nt_engine *e, custom_model model) {
    /* A caller's model may use autocast. The decoder's cache has the dtype of its weights. */
    const nt_modes modes = nt_thread_modes;
    if (e->decoder) nt_suspend_modes(false);
    else nt_set_grad_enabled(false);
    nt_stream *outer = nt_retain(nt_current_stream(e->options.device));
    nt_set_stream(e->stream);
    const int ahead = !model.forward && e->options.device.type == NT_DEVICE_CUDA;
    const bool is_invariant = nt_flag_get(NT_FLAG_DETERMINISTIC);
    if (!model.forward && nt_stepper_refresh(&e->stepper, is_invariant))
        nt_scheduler_forget_prefixes(&e->scheduler);
    /* The host's other threads can run throughout, since no object that it knows is freed. */
    const bool blocks = !model.forward && !nt_recording;
    if (blocks) nt_blocking_begin();
    for (int64_t due = e->issued - e->received; due <= ahead && !nt_failed(); due++)
        issue(e, model, is_invariant);
    if (e->issued > e->received && !nt_failed()) receive(e);
    if (blocks) nt_blocking_end();
    nt_scheduler_sweep(&e->scheduler);
    if (e->scheduler.count == 0) e->step_tokens = e->limits.tokens;
    nt_set_stream(outer);
    nt_release(outer);
    nt_thread_modes = modes;
    const nt_request_updates updates = nt_failed() ? (nt_request_updates){0} : report(e);
    nt_engine_leave(e);
    return updates;
}

nt_request_updates nt_engine_step_with(nt_engine *engine, nt_engine_forward *forward,
                                       void *context) {
    if (engine && (engine->decoder != NULL) == (forward != NULL))
        nt_fail(NT_ERROR_VALUE, "engine: one from nt_engine_new_custom needs a function for its "
                                "model, and any other takes none");
    if (!nt_engine_enter(engine)) return (nt_request_updates){0};
    const custom_model whole = {forward_whole_text, engine->decoder};
    return step(engine,
                forward || engine->cache.entries ? (custom_model){forward, context} : whole);
}

nt_request_updates nt_engine_step(nt_engine *engine) {
    return nt_engine_step_with(engine, NULL, NULL);
}

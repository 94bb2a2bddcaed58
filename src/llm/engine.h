/* The state of an engine. */
#ifndef NT_LLM_ENGINE_H
#define NT_LLM_ENGINE_H

#include "llm/step.h"

/* A step that was issued and has yet to be received. */
typedef struct {
    nt_tensor *staging, *outcomes; /* on the host */
    nt_event *arrival;
    nt_batch_row *rows; /* it holds their requests */
    int row_count;
} nt_flight;

struct nt_engine {
    nt_object object;
    nt_decoder *decoder; /* NULL for a model of the caller's */
    int64_t vocabulary;
    nt_options options;
    nt_stream *stream;
    nt_step_limits limits;
    int64_t step_tokens; /* the limit for now, which is lower after a lack of memory */
    nt_scheduler scheduler;
    nt_kv_cache cache;
    nt_stepper stepper;
    nt_tensor *buffer, *outcomes, *scratch;
    nt_flight flights[2];
    int64_t issued, received, next_id, generated_tokens;
    nt_request **news; /* it holds them until they are reported */
    size_t news_count, news_capacity;
    atomic_flag is_busy;
    /* While the caller's model runs. */
    const nt_batch *batch;
    int layer;
};

/* Around each public call that changes it. Leave only if entering gave true. */
bool nt_engine_enter(nt_engine *engine);
void nt_engine_leave(nt_engine *engine);
/* The next step will report this request. */
void nt_engine_add_news(nt_engine *engine, nt_request *request);
/* For a request that has just finished, or been cancelled. */
void nt_engine_end(nt_engine *engine, nt_request *request);

#endif

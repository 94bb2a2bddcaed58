/* Decides how many tokens of each request the next step reads, and finds pages for them.
 *
 * Requests are served in the order of their arrival. Each that runs gets a token, and pieces of
 * prompts fill the rest of the step. When pages run out the newest request gives up its own, and
 * later reads its text again. */
#ifndef NT_LLM_SCHEDULER_H
#define NT_LLM_SCHEDULER_H

#include "llm/pages.h"
#include "llm/request.h"

typedef struct {
    /* It owns them. They are in the order of their ids, and the first `running` have pages. */
    nt_request **requests;
    size_t capacity;
    int64_t count, running;
    int64_t ended;  /* of those, until nt_scheduler_sweep */
    nt_pages pages; /* none if the model keeps no cache */
    int64_t max_length;
    int64_t long_length; /* unless 0, a longer text has other keys from its start */
    int64_t prompt_tokens, cached_tokens, preemptions;
} nt_scheduler;

typedef struct {
    int64_t requests, tokens, rows; /* the last are rows of logits */
    bool shares_prefixes;
} nt_step_limits;

void nt_scheduler_free(nt_scheduler *scheduler);
/* NULL if it has no such request, or that is over. */
nt_request *nt_scheduler_find(const nt_scheduler *scheduler, int64_t id);
/* For a request that has just become over: frees its pages. */
void nt_scheduler_end(nt_scheduler *scheduler, nt_request *request);
/* Drops the requests that are over. */
void nt_scheduler_sweep(nt_scheduler *scheduler);
/* Sets `planned` in each running request, and returns their sum. None may be over. */
int64_t nt_scheduler_plan(nt_scheduler *scheduler, nt_step_limits limits);
/* From now on, nothing that the cache holds is shared. */
void nt_scheduler_forget_prefixes(nt_scheduler *scheduler);
/* After a step has failed: every request starts again from an empty cache. */
void nt_scheduler_restart(nt_scheduler *scheduler);

#endif

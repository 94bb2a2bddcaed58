/* Plans: graphs that are ready to run, remembered by the key of their recorded ops. */
#ifndef NT_GRAPH_PLAN_H
#define NT_GRAPH_PLAN_H

#include "graph/graph.h"

typedef struct {
    nt_object object;
    nt_graph graph;
    int most_operands;
    void *launches; /* what the GPU remembers of earlier runs, to replay them */

    /* For the cache and its report. */
    int64_t *key;
    size_t key_length, bytes;
    uint64_t hash;
    nt_expr **exprs; /* retained, since the key has their addresses; one for each op, or NULL */
    int op_count;
    const char *reason;
    _Atomic uint64_t runs;
} nt_plan;

/* The plan for ops whose key is complete. Release it. */
nt_plan *nt_plan_for(const nt_recorded *ops, const char *reason);
/* Whether the latest graphs all had new keys, and so ran as they were recorded. */
bool nt_keys_keep_changing(void);
void nt_plans_clear(void);
/* Shows `write` each plan, the most recently used last, with numbers from 1. */
void nt_describe_plans(nt_text *text,
                       void (*write)(nt_text *text, const nt_plan *plan, int number));

/* Completes the key, and runs the ops. If that fails, marks the new storages that it left
 * unwritten. */
void nt_recorded_run(nt_recorded *ops, const char *reason);

#endif

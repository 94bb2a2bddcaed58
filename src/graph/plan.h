/* Plans: programs that are ready to run, remembered by the key of their list. */
#ifndef NT_GRAPH_PLAN_H
#define NT_GRAPH_PLAN_H

#include "graph/program.h"

typedef struct {
    nt_object object;
    nt_program program;
    int *last_steps; /* for each buffer, the last step that touches it, or -1 */
    int most_operands;
    void *launches; /* what the GPU remembers of earlier runs, to replay them */

    /* For the cache and its report. */
    int64_t *key;
    size_t key_length, bytes;
    uint64_t hash;
    int op_count;
    const char *reason;
    _Atomic uint64_t runs;
} nt_plan;

/* The plan for a list whose key is complete. Release it. */
nt_plan *nt_plan_for(const nt_list *list, const char *reason);
/* Whether the latest lists all had new keys, and so ran as they were recorded. */
bool nt_keys_keep_changing(void);
void nt_plans_clear(void);

/* Completes the key, and runs the list. If that fails, marks the new storages that it left
 * unwritten. */
void nt_list_run(nt_list *list, const char *reason);

#endif

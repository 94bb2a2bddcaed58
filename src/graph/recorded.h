/* The ops that a thread has recorded and has yet to run, all on one stream. */
#ifndef NT_GRAPH_RECORDED_H
#define NT_GRAPH_RECORDED_H

#include "dispatch/apply.h"

typedef struct nt_recorded {
    nt_stream *stream;
    int op_count;
    /* All that a plan depends on, as key.c lays it out. Addresses, and the attributes that are not
     * in an op's schema, are arguments of a run. */
    int64_t *key;
    size_t key_length, key_capacity;
    nt_storage **storages; /* retained; numbered in the order that they were met */
    size_t storage_count, storage_capacity;
    size_t *attrs_at; /* for each op, the place of its attributes in `attrs` */
    size_t attrs_at_capacity;
    int64_t *attrs;
    size_t attrs_length, attrs_capacity;
    nt_expr **exprs; /* retained; for each op, the one among its attributes, or NULL */
    size_t exprs_capacity;
} nt_recorded;

/* The most words that nt_key_add_op adds. */
size_t nt_key_most_words(const nt_invocation *call);
/* The key must have that room, and the operands' storages must be numbered. */
void nt_key_add_op(nt_recorded *ops, const nt_invocation *call, const bool *in_place);
/* Adds what is known only once the ops are to run: which of their storages are still held. */
bool nt_key_complete(nt_recorded *ops);

/* Whether NOVATORCH_FORCE_FUSION is set. docs/architecture.md describes it. */
bool nt_fusion_is_forced(void);

void nt_graph_register(void);

#endif

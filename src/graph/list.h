/* A list of recorded ops. Each thread has one, for one stream at a time. */
#ifndef NT_GRAPH_LIST_H
#define NT_GRAPH_LIST_H

#include "dispatch/apply.h"
#include "dispatch/attrs/attention.h"
#include "dispatch/attrs/elementwise.h"
#include "dispatch/attrs/matmul.h"
#include "dispatch/attrs/norm.h"
#include "dispatch/attrs/reduce.h"
#include "dispatch/attrs/softmax.h"

/* The key says all that a plan depends on, as a stream of words:
 *     op:       id, name, detail, in_count, out_count, then each operand
 *     operand:  buffer (-1 ends an absent one), dtype, flags, ndim, offset, sizes..., strides...
 * and, once the list runs, for each buffer its bytes and flags. `detail` is the one attribute that
 * rewrites look at: a pointwise op's expression, a reduction's nt_sum_kind, or whether
 * cross-entropy smooths labels. All other attributes, and all addresses, are arguments of a run. */
typedef enum { NT_NOT_A_SUM, NT_PLAIN_SUM, NT_DIVIDED_SUM } nt_sum_kind;
enum { NT_OPERAND_ON_HOST = 1, NT_OPERAND_ALSO_READ = 2 };
enum { NT_BUFFER_HAS_MEMORY = 1, NT_BUFFER_HELD = 2 };

typedef struct nt_list {
    nt_stream *stream;
    int op_count;
    int64_t *key;
    size_t key_length, key_capacity;
    nt_storage **buffers; /* retained; numbered in the order that they were met */
    size_t buffer_count, buffer_capacity;
    size_t *attrs_at; /* for each op, the place of its attributes in `attrs` */
    size_t attrs_at_capacity;
    int64_t *attrs;
    size_t attrs_length, attrs_capacity;
} nt_list;

static inline const void *nt_list_attrs(const nt_list *list, int op) {
    return list->attrs + list->attrs_at[op];
}

void nt_graph_register(void);

#endif

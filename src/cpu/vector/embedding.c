/* The gradient of an embedding. Each row of the table sums its own uses, in order. */
#include <stdlib.h>

#include "base/object.h"
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"
#include "dispatch/attrs/indexing.h"

#define RUN 1024

/* Lists of the positions that use each row. They count from 1, so that 0 ends a list. */
typedef struct {
    const nt_array *gradient, *table;
    int64_t *first_use, *next_use;
} uses;

static void sum_part_of_row(const uses *u, int64_t row, int64_t column, int64_t count) {
    const nt_dtype dtype = u->table->dtype;
    const int64_t width = u->table->shape[1];
    real sums_buffer[RUN], buffer[RUN];
    real *sums = nt_run_target(u->table->data, dtype, row * width + column, sums_buffer);
    memset(sums, 0, (size_t)count * sizeof *sums);
    for (int64_t use = u->first_use[row]; use; use = u->next_use[use - 1]) {
        const real *terms =
            nt_read_run(u->gradient->data, dtype, (use - 1) * width + column, count, buffer);
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) sums[i] += terms[i];
    }
    nt_write_run(u->table->data, dtype, row * width + column, count, sums);
}

static void sum_rows(const void *context, nt_share share) {
    const uses *u = context;
    const int64_t width = u->table->shape[1];
    for (int64_t row = share.begin; row < share.end; row++)
        for (int64_t column = 0; column < width; column += RUN)
            sum_part_of_row(u, row, column, nt_min64(RUN, width - column));
}

void NT_VARIANT(nt_cpu_embedding_backward)(const nt_call *call) {
    const int64_t padding = ((const nt_embedding_attrs *)call->attrs)->padding_index;
    const int64_t rows = call->out->shape[0], count = nt_array_count(&call->in[1]);
    const int64_t *ids = call->in[1].data;
    int64_t *links = nt_allocate((size_t)(rows + count), sizeof *links);
    if (!links) return;
    const uses u = {&call->in[0], call->out, links, links + rows};
    for (int64_t i = count - 1; i >= 0; i--) {
        if (ids[i] < 0 || ids[i] >= rows || ids[i] == padding) continue;
        u.next_use[i] = u.first_use[ids[i]];
        u.first_use[ids[i]] = i + 1;
    }
    nt_parallel_for((nt_work){rows, call->out->shape[1] * (1 + count / rows), 0}, sum_rows, &u);
    free(links);
}

NT_CPU_KERNEL(embedding_backward, NT_FLOAT_VARIANT, call->out->dtype)

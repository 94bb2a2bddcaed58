/* Sums and maxima of bags of rows. */
#include "dispatch/attrs/bag.h"

#include "cpu/bad_index.h"
#include "cpu/vector/rows.h"

typedef struct {
    const nt_call *call;
    nt_bad_index *bad;
} work;

static void add_row(real *restrict sums, const real *row, real factor, int64_t width) {
    NT_VECTOR_LOOP
    for (int64_t k = 0; k < width; k++) sums[k] += factor * row[k];
}

static void compare_row(real *restrict maxima, int64_t *restrict winners, const real *row,
                        int64_t id, int64_t width) {
    NT_VECTOR_LOOP
    for (int64_t k = 0; k < width; k++) {
        const bool wins = (winners[k] < 0) | ((maxima[k] == maxima[k]) & !(row[k] <= maxima[k]));
        maxima[k] = wins ? row[k] : maxima[k];
        winners[k] = wins ? id : winners[k];
    }
}

static void reduce_bags(const void *context, nt_share share) {
    const work *w = context;
    const nt_call *call = w->call;
    const nt_bag_attrs *attrs = call->attrs;
    const nt_array *table = &call->in[NT_BAG_TABLE];
    const int64_t *ids = call->in[NT_BAG_IDS].data, *bounds = call->in[NT_BAG_BOUNDS].data;
    const real *factors = call->in[NT_BAG_FACTORS].data;
    const int64_t rows = table->shape[0], width = table->shape[1],
                  count = call->in[NT_BAG_IDS].shape[0];
    for (int64_t bag = share.begin; bag < share.end; bag++) {
        int64_t *winners = attrs->finds_maxima ? (int64_t *)call->out->data + bag * width : NULL;
        real *totals =
            winners ? nt_row_buffer(share, table, 1) : (real *)call->out->data + bag * width;
        memset(totals, 0, (size_t)width * sizeof *totals);
        for (int64_t k = 0; winners && k < width; k++) winners[k] = -1;
        for (int64_t i = nt_max64(bounds[bag], 0); i < nt_min64(bounds[bag + 1], count); i++) {
            if (ids[i] < 0 || ids[i] >= rows) {
                nt_bad_index_note(w->bad, i, ids[i], rows);
            } else if (ids[i] != attrs->padding_index) {
                const real *row = nt_read_row(table, ids[i], share.scratch);
                if (winners) compare_row(totals, winners, row, ids[i], width);
                else add_row(totals, row, factors ? factors[i] : 1, width);
            }
        }
    }
}

void NT_VARIANT(nt_cpu_bag)(const nt_call *call) {
    nt_bad_index bad = {0};
    const int64_t length = call->in[NT_BAG_IDS].shape[0] / call->out->shape[0] + 1;
    nt_parallel_for(nt_row_work(call->out, length, 2), reduce_bags, &(work){call, &bad});
    nt_bad_index_report(&bad, call);
}

NT_CPU_KERNEL(bag, NT_FLOAT_VARIANT, call->in->dtype)

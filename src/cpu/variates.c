/* Gamma, Poisson and binomial draws. */
#include "dispatch/attrs/variates.h"

#include "cpu/parallel.h"

enum { DRAW_COST = 200 };

static void draw_share(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_variate_kind kind = ((const nt_variates_attrs *)call->attrs)->kind;
    const double *first = call->in[NT_VARIATE_FIRST].data,
                 *second = call->in[NT_VARIATE_SECOND].data;
    const uint64_t *keys = call->in[NT_VARIATE_KEYS].data;
    for (int64_t i = share.begin; i < share.end; i++)
        ((double *)call->out->data)[i] =
            nt_draw_variate(kind, keys[i], first[i], second ? second[i] : 0);
}

static void run(const nt_call *call) {
    nt_parallel_for((nt_work){nt_array_count(call->out), DRAW_COST, 0}, draw_share, call);
}

const nt_kernel nt_cpu_variates = {.run = run};

/* This file is built also for int64. */
/* Binary search, for a run of values at once, so that their loads overlap. */
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real_math.h"
#include "dispatch/attrs/sort.h"

#define RUN 64

static NT_ALWAYS_INLINE void search_run(const real *sorted, int64_t length, const real *values,
                                        int64_t *restrict passed, int64_t count, bool right) {
    for (int64_t i = 0; i < count; i++) passed[i] = 0;
    for (int64_t left = length; left > 0; left /= 2) {
        const int64_t step = left - left / 2;
        for (int64_t i = 0; i < count; i++) {
            const real met = sorted[passed[i] + step - 1], value = values[i];
            passed[i] +=
                step & -(int64_t)((right ? met <= value : met < value) | real_isnan(value));
        }
    }
}

static void search_share(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_array *values = &call->in[1];
    const int64_t length = call->in->shape[1], width = values->shape[1];
    real buffer[RUN];
    for (int64_t at = share.begin, count; at < share.end; at += count) {
        count = nt_min64(RUN, nt_min64(share.end - at, width - at % width));
        const real *sorted = length ? (const real *)call->in->data + at / width * length : NULL;
        const real *run = nt_read_run(values->data, values->dtype, at, count, buffer);
        int64_t *out = (int64_t *)call->out->data + at;
        if (((const nt_search_attrs *)call->attrs)->right)
            search_run(sorted, length, run, out, count, true);
        else search_run(sorted, length, run, out, count, false);
    }
}

void NT_VARIANT(nt_cpu_search)(const nt_call *call) {
    nt_parallel_for((nt_work){nt_array_count(call->out), 32, 0}, search_share, call);
}

NT_CPU_KERNEL(search, NT_ANY_VARIANT, call->in->dtype)

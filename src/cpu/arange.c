/* Evenly spaced values. */
#include "base/compiler.h"
#include "cpu/convert.h"
#include "cpu/parallel.h"
#include "dispatch/attrs/elementwise.h"

#define RUN 512

static void arange_share(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_arange_attrs *attrs = call->attrs;
    const nt_dtype dtype = call->out->dtype;
    for (int64_t start = share.begin; start < share.end; start += RUN) {
        const int64_t count = nt_min64(RUN, share.end - start);
        union {
            uint64_t integers[RUN]; /* unsigned, since a product may wrap on the way */
            double reals[RUN];
        } run;
        for (int64_t i = 0; i < count; i++) {
            if (attrs->integral)
                run.integers[i] = (uint64_t)attrs->integer_start +
                                  (uint64_t)(start + i) * (uint64_t)attrs->integer_step;
            else run.reals[i] = attrs->start + (double)(start + i) * attrs->step;
        }
        nt_convert(nt_element(call->out->data, dtype, start), dtype, &run,
                   attrs->integral ? NT_INT64 : NT_FLOAT64, count);
    }
}

static void run_arange(const nt_call *call) {
    nt_parallel_for((nt_work){nt_array_count(call->out), 2, 0}, arange_share, call);
}

const nt_kernel nt_cpu_arange = {.run = run_arange};

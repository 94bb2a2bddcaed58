/* Sums over windows, at a cost that does not depend on their size. */
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/runs.h"
#include "dispatch/attrs/spatial.h"

/* Every window of a segment of 2 radius + 1 results holds the segment's middle. So each is a
 * running sum down from there plus one up from there (van Herk's method). */
static void sum_segment(const nt_box_sum_attrs *attrs, const real *in, real *out, int64_t first,
                        real *sums) {
    const int64_t inner = attrs->inner, radius = attrs->radius, last = first + 2 * radius;
    const size_t line_bytes = (size_t)inner * sizeof *sums;
    memset(sums, 0, line_bytes);
    for (int64_t i = last; i >= first; i--) {
        if (i >= radius && i - radius < attrs->length)
            nt_run_add_scaled(sums, in + (i - radius) * inner, 1, inner);
        if (i < attrs->length) memcpy(out + i * inner, sums, line_bytes);
    }
    memset(sums, 0, line_bytes);
    for (int64_t i = first + 1; i <= last && i < attrs->length; i++) {
        if (i + radius < attrs->length)
            nt_run_add_scaled(sums, in + (i + radius) * inner, 1, inner);
        nt_run_add_scaled(out + i * inner, sums, 1, inner);
    }
}

static void sum_segments(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_box_sum_attrs *attrs = call->attrs;
    const int64_t window = 2 * attrs->radius + 1, segments = nt_ceil_div(attrs->length, window);
    for (int64_t item = share.begin; item < share.end; item++) {
        const int64_t start = item / segments * attrs->length * attrs->inner;
        sum_segment(attrs, (const real *)call->in->data + start, (real *)call->out->data + start,
                    item % segments * window, share.scratch);
    }
}

void NT_VARIANT(nt_cpu_box_sum)(const nt_call *call) {
    const nt_box_sum_attrs *attrs = call->attrs;
    const int64_t window = 2 * attrs->radius + 1;
    const nt_work size = {attrs->outer * nt_ceil_div(attrs->length, window),
                          3 * window * attrs->inner, (size_t)attrs->inner * sizeof(real)};
    nt_parallel_for(size, sum_segments, call);
}

NT_CPU_KERNEL(box_sum, NT_FLOAT_VARIANT, call->in->dtype)

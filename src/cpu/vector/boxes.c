/* Non-maximum suppression, and the pooling of regions. */
#include "dispatch/attrs/boxes.h"

#include <math.h>

#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"
#include "dispatch/both/boxes.h"

void NT_VARIANT(nt_cpu_nms)(const nt_call *call) {
    const real *boxes = call->in[0].data;
    const int64_t *groups = call->in[1].data, count = call->out->shape[0];
    const double threshold = ((const nt_nms_attrs *)call->attrs)->threshold;
    bool *kept = call->out->data;
    memset(kept, true, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = i + 1; kept[i] && j < count && groups[j] == groups[i]; j++)
            kept[j] = kept[j] && !nt_boxes_overlap(boxes + 4 * i, boxes + 4 * j, threshold);
}

static void align_bins(const void *context, nt_share share) {
    const nt_regions_arguments *a = context;
    for (int64_t item = share.begin; item < share.end; item++) {
        real *sums = (real *)a->destination + item * a->channels;
        memset(sums, 0, (size_t)a->channels * sizeof *sums);
        nt_align_bin(a, item, 0, a->channels, sums);
    }
}

static void align_rows_backward(const void *context, nt_share share) {
    const nt_regions_arguments *a = context;
    const int64_t length = a->regions.pixels[0] * a->channels;
    for (int64_t line = share.begin; line < share.end; line++) {
        memset((real *)a->destination + line * length, 0, (size_t)length * sizeof(real));
        nt_align_row_backward(a, line, 0, a->channels);
    }
}

static void argmax_bins(const void *context, nt_share share) {
    const nt_regions_arguments *a = context;
    int64_t *winners = a->destination;
    for (int64_t item = share.begin; item < share.end; item++)
        for (int64_t channel = 0; channel < a->channels; channel++)
            winners[item * a->channels + channel] = nt_argmax_of_bin(a, item, channel);
}

/* An item is a position in the first `dims` dimensions of the result. */
static void share_out(const nt_call *call, int dims, nt_share_function *body) {
    const nt_regions_arguments arguments = nt_regions_arguments_of(call);
    int64_t items = 1;
    for (int d = 0; d < dims; d++) items *= call->out->shape[d];
    nt_parallel_for((nt_work){items, 16 * nt_array_count(call->out) / items, 0}, body, &arguments);
}

void NT_VARIANT(nt_cpu_roi_align)(const nt_call *call) { share_out(call, 3, align_bins); }
void NT_VARIANT(nt_cpu_roi_argmax)(const nt_call *call) { share_out(call, 3, argmax_bins); }
void NT_VARIANT(nt_cpu_roi_align_backward)(const nt_call *call) {
    share_out(call, 2, align_rows_backward);
}

NT_CPU_KERNEL(nms, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(roi_align, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(roi_align_backward, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(roi_argmax, NT_FLOAT_VARIANT, call->in->dtype)

/* Compaction of masks, and histograms. */
#include "dispatch/attrs/counting.h"

#include <string.h>

#include "base/compiler.h"
#include "cpu/convert.h"
#include "cpu/parallel.h"

enum { CACHED_VALUES = 512 };

static void count_tiles(const void *context, nt_share share) {
    const nt_call *call = context;
    const uint8_t *mask = call->in->data;
    for (int64_t tile = share.begin; tile < share.end; tile++) {
        const int64_t end = nt_min64((tile + 1) * NT_MASK_TILE, nt_array_count(call->in));
        int count = 0;
        for (int64_t i = tile * NT_MASK_TILE; i < end; i++) count += mask[i] != 0;
        ((int64_t *)call->out->data)[tile] = count;
    }
}

static void count_true(const nt_call *call) {
    nt_parallel_for((nt_work){call->out->shape[0], NT_MASK_TILE / 4, 0}, count_tiles, call);
}

static void list_tiles(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_array *mask = call->in;
    const int64_t *ends = call->in[1].data;
    for (int64_t tile = share.begin; tile < share.end; tile++) {
        const int64_t first = tile * NT_MASK_TILE, start = tile ? ends[tile - 1] : 0;
        const int length = (int)nt_min64(NT_MASK_TILE, nt_array_count(mask) - first);
        uint16_t found[NT_MASK_TILE];
        int64_t count = 0;
        for (int i = 0; i < length; i++) { /* a branch on the mask could not be predicted */
            found[count] = (uint16_t)i;
            count += ((const uint8_t *)mask->data)[first + i] != 0;
        }
        int64_t *out = (int64_t *)call->out->data + start * mask->ndim;
        for (int64_t i = 0; i < nt_min64(count, ends[tile] - start); i++, out += mask->ndim) {
            int64_t rest = first + found[i];
            for (int d = mask->ndim - 1; d > 0; rest /= mask->shape[d--])
                out[d] = rest % mask->shape[d];
            out[0] = rest;
        }
    }
}

static void list_true(const nt_call *call) {
    nt_parallel_for((nt_work){call->in[1].shape[0], 4 * NT_MASK_TILE, 0}, list_tiles, call);
}

static void count_in_bins(const void *context, nt_share share) {
    (void)share;
    static const nt_dtype computed_in[] = {[NT_BINS_BY_VALUE] = NT_INT64,
                                           [NT_BINS_IN_FLOAT32] = NT_FLOAT32,
                                           [NT_BINS_IN_FLOAT64] = NT_FLOAT64};
    const nt_call *call = context;
    const nt_bins *bins = call->attrs;
    const nt_array *x = call->in;
    const int64_t length = nt_array_count(x), count = call->out->shape[0];
    int64_t *totals = memset(call->out->data, 0, (size_t)count * sizeof *totals);
    union {
        int64_t integers[CACHED_VALUES];
        float floats[CACHED_VALUES];
        double doubles[CACHED_VALUES];
    } run;
    for (int64_t start = 0; start < length; start += CACHED_VALUES) {
        const int64_t size = nt_min64(CACHED_VALUES, length - start);
        nt_convert(&run, computed_in[bins->kind], nt_element(x->data, x->dtype, start), x->dtype,
                   size);
        for (int64_t i = 0; i < size; i++) {
            const int64_t bin =
                bins->kind == NT_BINS_BY_VALUE     ? nt_bin_by_value(run.integers[i], count)
                : bins->kind == NT_BINS_IN_FLOAT32 ? nt_bin_in_float(run.floats[i], bins, count)
                                                   : nt_bin_in_double(run.doubles[i], bins, count);
            if (bin >= 0) totals[bin]++;
        }
    }
}

/* One share, which still lets the host's other threads run. */
static void histogram(const nt_call *call) {
    nt_parallel_for((nt_work){1, 4 * nt_array_count(call->in) + 1, 0}, count_in_bins, call);
}

const nt_kernel nt_cpu_count_true = {.run = count_true};
const nt_kernel nt_cpu_list_true = {.run = list_true};
const nt_kernel nt_cpu_histogram = {.run = histogram};

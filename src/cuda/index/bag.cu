// bag: the sum, or with MAXIMA the row with the maximum, of each bag of rows of DTYPE.
// Tiling:  a thread has one column of one bag, and loads a batch of ids and then of their values.
#include "cuda/device/fault.h"

enum { NT_BAG_THREADS = 128, NT_BAG_BATCH = 8 };

typedef struct {
    const void *table, *factors;
    const int64_t *ids, *bounds;
    void *out;
    int64_t rows, width, count, bags, padding_index;
    nt_fault_sink sink;
} nt_bag_arguments;

#ifdef __CUDACC_RTC__
using T = element<DTYPE>;
using W = wide<T>;

extern "C" __global__ void __launch_bounds__(NT_BAG_THREADS) bag(const nt_bag_arguments a) {
    const int64_t at = (int64_t)blockIdx.x * NT_BAG_THREADS + threadIdx.x, bag = at / a.width;
    if (bag >= a.bags) return;
    const T *column = (const T *)a.table + (at - bag * a.width);
    const int64_t end = a.bounds[bag + 1] < a.count ? a.bounds[bag + 1] : a.count;
    W total = 0;
    int64_t winner = -1;
    for (int64_t first = a.bounds[bag] < 0 ? 0 : a.bounds[bag]; first < end;
         first += NT_BAG_BATCH) {
        int64_t ids[NT_BAG_BATCH];
        W values[NT_BAG_BATCH];
#pragma unroll
        for (int b = 0; b < NT_BAG_BATCH; b++) ids[b] = a.ids[first + b < end ? first + b : first];
#pragma unroll
        for (int b = 0; b < NT_BAG_BATCH; b++)
            values[b] = (uint64_t)ids[b] < (uint64_t)a.rows ? widen(column[ids[b] * a.width]) : 0;
#pragma unroll
        for (int b = 0; b < NT_BAG_BATCH; b++) {
            if ((uint64_t)ids[b] >= (uint64_t)a.rows) report_bad_index(a.sink, ids[b], a.rows);
            else if (first + b >= end || ids[b] == a.padding_index) continue;
            else if (!MAXIMA)
                total += values[b] * (a.factors ? ((const W *)a.factors)[first + b] : 1);
            else if (winner < 0 || (total == total && !(values[b] <= total)))
                total = values[b], winner = ids[b];
        }
    }
    if (MAXIMA) ((int64_t *)a.out)[at] = winner;
    else ((W *)a.out)[at] = total;
}
#endif

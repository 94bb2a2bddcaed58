// softmax: y = exp(x - max) / sum(exp(x - max)) over each row, or with LOG its logarithm. With
// BACKWARD, the gradient of x from dy and y.
// Tiling and assumptions are those of row_reader.cuh.
#include "cuda/device/exp_sum.cuh"

#if !BACKWARD

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, 2)
    softmax(const nt_softmax_arguments args) {
    follow_previous_kernel();
    row_reader<1> reader(args.shape, args.in);
    exp_sum total;
    reader.read([&](auto piece) { total.add(piece.values[0]); });
    total.combine_team();
    const W scale = LOG ? logarithm(total.sum) : 1 / total.sum;
    reader.read_again([&](auto piece) {
#pragma unroll
        for (W &x : piece.values[0])
            x = LOG ? x - total.top - scale : exponential(x - total.top) * scale;
        piece.store((T *)args.out + reader.start);
    });
}

#else

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, 2)
    softmax(const nt_softmax_arguments args) {
    follow_previous_kernel();
    row_reader<2> reader(args.shape, args.in);
    W sum = 0;
    reader.read([&](auto piece) {
        const W *dy = piece.values[0], *y = piece.values[1];
#pragma unroll
        for (int i = 0; i < piece.count; i++) sum += LOG ? dy[i] : dy[i] * y[i];
    });
    sum = combine_along_x(sum);
    reader.read_again([&](auto piece) {
        W *dy = piece.values[0], *y = piece.values[1];
#pragma unroll
        for (int i = 0; i < piece.count; i++)
            dy[i] = LOG ? dy[i] - exponential(y[i]) * sum : y[i] * (dy[i] - sum);
        piece.store((T *)args.out + reader.start);
    });
}

#endif

// cross_entropy: each row's loss and log-sum-exp, and the gradient of the logits from them.
// Tiling and assumptions are those of row_reader.cuh. SMOOTHING says whether labels are smoothed.
// Why: each kernel reads the logits once, in their own dtype, and no probabilities are stored.
#include "cuda/kernels/exp_sum.cuh"

NT_DEVICE bool counts(const nt_cross_entropy_arguments &args, int64_t target) {
    return target != args.ignore_index && target >= 0 && target < args.shape.width;
}

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, 2)
    cross_entropy(const nt_cross_entropy_arguments args) {
    follow_previous_kernel();
    row_reader<1> reader(args.shape, &args.x);
    const int64_t target = reader.exists ? args.targets[reader.row] : args.ignore_index;
    exp_sum total;
    W plain_sum = 0;
    reader.read([&](auto piece) {
        total.add(piece.values[0]);
#pragma unroll
        for (const W x : piece.values[0]) plain_sum += x;
    });
    total.combine_team();
    if (SMOOTHING) plain_sum = combine_along_x(plain_sum);
    if (threadIdx.x != 0 || !reader.exists) return;

    const W log_sum = logarithm(total.sum), smoothing = (W)args.smoothing;
    W loss = 0;
    if (counts(args, target)) {
        loss = total.top - widen(((const T *)args.x)[reader.start + target]) + log_sum;
        if (SMOOTHING)
            loss = (1 - smoothing) * loss +
                   smoothing * (total.top - plain_sum / (W)args.shape.width + log_sum);
    } else if (target != args.ignore_index) {
        report_bad_index(args.sink, target, args.shape.width);
    }
    ((W *)args.loss)[reader.row] = loss;
    ((W *)args.logsumexp)[reader.row] = total.top + log_sum;
}

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, 2)
    cross_entropy_backward(const nt_cross_entropy_arguments args) {
    follow_previous_kernel();
    row_reader<1> reader(args.shape, &args.x);
    if (!reader.exists) return;
    const int64_t target = args.targets[reader.row];
    const bool counted = counts(args, target);
    const W logsumexp = ((const W *)args.logsumexp)[reader.row];
    const W dloss = ((const W *)args.loss)[reader.row * args.loss_stride];
    const W smoothing = SMOOTHING ? (W)args.smoothing : 0;
    const W spread = SMOOTHING ? smoothing / (W)args.shape.width : 0;
    reader.read([&](auto piece) {
        W *x = piece.values[0];
        const uint64_t distance = target - piece.column;
        const int target_at = distance < piece.count ? (int)distance : -1;
#pragma unroll
        for (int i = 0; i < piece.count; i++) {
            W excess = exponential(x[i] - logsumexp) - spread;
            if (i == target_at) excess -= 1 - smoothing;
            x[i] = counted ? dloss * excess : 0; // an ignored row may hold NaN
        }
        piece.store((T *)args.dx + reader.start);
    });
}

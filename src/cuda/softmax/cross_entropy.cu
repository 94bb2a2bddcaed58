// cross_entropy: each row's loss and statistics, and the gradient of the logits from them.
// Tiling and assumptions are those of row_reader.cuh. SMOOTHING says whether labels are smoothed.
// With BOTH, one kernel makes the loss and the gradient. With SHIFTED too, the rows of the gradient
// are aligned although those of the logits are not.
// Why: each kernel reads the logits once, in their own dtype, and no probabilities are stored.
#include "cuda/device/exp_sum.cuh"

using arguments = nt_cross_entropy_arguments;

NT_DEVICE bool counts(const arguments &args, int64_t target) {
    return target != args.ignore_index && target >= 0 && target < args.shape.width;
}

// Their sum would lose the second where the first is large.
struct row_statistics {
    W top, log_sum;
};

// Stores the row's loss, and returns its statistics to the whole team.
NT_DEVICE row_statistics store_loss(const arguments &args, row_reader<1> &reader, int64_t target) {
    // It is read before the team meets, after which the gradient may overwrite it.
    const bool reports = threadIdx.x == 0 && reader.exists;
    const bool needs_own = (SMOOTHING || reports) && counts(args, target);
    const W own = needs_own ? widen(((const T *)args.x)[reader.start + target]) : 0;
    // The logits' mean is taken from the target's, so that a common offset costs it no digits.
    const W origin = own == -INFINITY ? 0 : own, fraction = 1 / (W)args.shape.width;
    exp_sum total;
    W mean = 0;
    reader.read([&](auto piece) {
        total.add(piece.values[0]);
#pragma unroll
        for (const W x : piece.values[0]) mean += (x - origin) * fraction;
    });
    total.combine_team();
    if (SMOOTHING) mean = combine_along_x(mean);
    const W log_sum = logarithm(total.sum), smoothing = (W)args.smoothing;
    if (!reports) return {total.top, log_sum};

    W loss = 0;
    if (counts(args, target)) {
        loss = total.top - own + log_sum;
        if (SMOOTHING)
            loss = (1 - smoothing) * loss + smoothing * (total.top - origin - mean + log_sum);
    } else if (target != args.ignore_index) {
        report_bad_index(args.sink, target, args.shape.width);
    }
    ((W *)args.loss)[reader.row] = loss;
    return {total.top, log_sum};
}

// Stores the gradient of each piece of a row that it is called with.
struct gradient_writer {
    const int64_t target;
    const bool counted;
    const row_statistics known;
    const W dloss, smoothing, spread;
    T *const dx;

    NT_DEVICE gradient_writer(const arguments &args, int64_t row, row_statistics known)
        : target(args.targets[row]), counted(counts(args, target)), known(known),
          dloss(((const W *)args.dloss)[row * args.dloss_stride]),
          smoothing(SMOOTHING ? (W)args.smoothing : 0),
          spread(SMOOTHING ? smoothing / (W)args.shape.width : 0),
          dx((T *)args.dx + row * args.dx_pitch) {}

    template <class Piece> NT_DEVICE void operator()(Piece piece) const {
        W *x = piece.values[0];
        const uint64_t distance = target - piece.column;
        const int target_at = distance < piece.count ? (int)distance : -1;
#pragma unroll
        for (int i = 0; i < piece.count; i++) {
            W excess = exponential(x[i] - known.top, known.log_sum) - spread;
            if (i == target_at) excess -= 1 - smoothing;
            x[i] = counted ? dloss * excess : 0; // an ignored row may hold NaN
        }
        piece.store(dx);
    }
};

#if BOTH

// The row is read again, from the cache. Its last packet reaches into the padding of the gradient.
NT_DEVICE void write_shifted(const T *row, int64_t width, const gradient_writer &write) {
#pragma unroll 2
    for (int64_t column = threadIdx.x * VECTOR; column < width; column += blockDim.x * VECTOR) {
        row_piece<VECTOR, 1> piece = {column};
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            if (column + i < width) piece.values[0][i] = widen(row[column + i]);
        write(piece);
    }
}

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, 2)
    cross_entropy_both(const arguments args) {
    follow_previous_kernel();
    row_reader<1> reader(args.shape, &args.x);
    const int64_t target = reader.exists ? args.targets[reader.row] : args.ignore_index;
    const row_statistics known = store_loss(args, reader, target);
    __syncwarp(); // in a team of one warp, shuffles alone would not order the read of the target
    if (!reader.exists) return;
    const gradient_writer write(args, reader.row, known);
    if constexpr (SHIFTED) write_shifted((const T *)args.x + reader.start, args.shape.width, write);
    else reader.read_again(write);
}

#else

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, 2)
    cross_entropy(const arguments args) {
    follow_previous_kernel();
    row_reader<1> reader(args.shape, &args.x);
    const int64_t target = reader.exists ? args.targets[reader.row] : args.ignore_index;
    const row_statistics known = store_loss(args, reader, target);
    if (threadIdx.x == 0 && reader.exists) ((row_statistics *)args.statistics)[reader.row] = known;
}

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, 2)
    cross_entropy_backward(const arguments args) {
    follow_previous_kernel();
    row_reader<1> reader(args.shape, &args.x);
    if (reader.exists)
        reader.read(gradient_writer(args, reader.row,
                                    ((const row_statistics *)args.statistics)[reader.row]));
}

#endif

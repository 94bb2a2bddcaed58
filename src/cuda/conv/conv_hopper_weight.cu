// conv_hopper_weight: partial sums of a 16-bit convolution's weight gradient, by TMA and wgmma.
// Tiling:  a "job" is one box (conv_hopper.h) of 64 channels of x, with up to three taps. A block
//          has three jobs along x, each for a warpgroup, which share 64 filters along y and a split
//          of the pixel tiles along z. One more warp fills a ring whose slots have a tile of y and
//          a box for each job.
// Assumes: as conv_hopper.cu.
// Why:     the taps of a box are one matmul, whose panels of 64 columns overlap in shared memory.
//          A 3x3 layer is then one block wide, and reads each pixel three times, not nine.
#include "cuda/conv/conv_hopper.cuh"

using arguments = nt_conv_hopper_weight_arguments;

constexpr int JOBS = NT_CONV_WEIGHT_JOBS, Y_BYTES = NT_CONV_WEIGHT_PIXELS * NT_CONV_LINE_BYTES;

struct job {
    nt_conv_box box;
    int channel;

    NT_DEVICE job(const arguments &args, int within_block) {
        const int index = blockIdx.x * JOBS + within_block;
        box = args.tiles.boxes[index % args.tiles.box_count];
        channel = window_of(args.tiles.group, blockIdx.y * 64) +
                  index / args.tiles.box_count * NT_CONV_LINE_CHANNELS;
    }
};

NT_DEVICE uint32_t first_tile(const arguments &args, uint32_t split) {
    const uint32_t share = args.pixel_tiles / gridDim.z, longer = args.pixel_tiles % gridDim.z;
    return split * share + min(split, longer);
}

NT_DEVICE void produce(const arguments &args, tma_ring ring, int job_count) {
    const nt_conv_tiles &tiles = args.tiles;
    const job jobs[JOBS] = {{args, 0}, {args, 1}, {args, 2}};
    const uint32_t end = first_tile(args, blockIdx.z + 1);
#pragma unroll 1
    for (uint32_t tile = first_tile(args, blockIdx.z); tile < end; tile++) {
        box_corner corner = corner_of(tiles, tile);
        corner.x = blockIdx.y * 64;
        const uint32_t stage = ring.claim(Y_BYTES + job_count * tiles.box_bytes);
        load_box(ring.slot(stage), tiles.y, corner, ring.full(stage));
#pragma unroll
        for (int j = 0; j < JOBS; j++)
            if (j < job_count)
                load_box(ring.slot(stage) + Y_BYTES + j * tiles.box_bytes,
                         tiles.planes[jobs[j].box.plane],
                         shifted(corner, jobs[j].channel, jobs[j].box), ring.full(stage));
    }
}

template <int TAPS>
NT_DEVICE void store_partials(const arguments &args, const job &own,
                              const float (&sums)[32 * TAPS]) {
    const int lane = threadIdx.x % 32, channels = args.tiles.group.ins;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int filter = blockIdx.y * 64 + threadIdx.x / 32 % 4 * 16 + lane / 4 + 8 * half;
        if (filter >= args.filters) return;
        const int channel =
            own.channel + lane % 4 * 2 - group_of(args.tiles.group, filter) * channels;
        const int64_t row = (int64_t)blockIdx.z * args.filters + filter;
#pragma unroll
        for (int t = 0; t < TAPS; t++) {
            const int tap = own.box.first_tap + t * args.tiles.tap_step;
            float *to = args.partials + (row * args.taps + tap) * channels + channel;
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (channel + 8 * i >= 0 && channel + 8 * i < channels)
                    packet<float, 2>::pack(sums + 32 * t + 4 * i + 2 * half).store(to + 8 * i);
        }
    }
}

// Does nothing unless the job has TAPS taps. A branch around it would make the ptxas of NVRTC 12.0
// and 12.1 run each wgmma by itself.
template <int TAPS>
NT_DEVICE void consume(const arguments &args, tma_ring ring, const job &own, int group) {
    static_assert(NT_CONV_WEIGHT_PIXELS * sizeof(T) == NT_CONV_LINE_BYTES);
    float sums[32 * TAPS];
    define_sums(sums);
    int used = -1;
    const int tiles = first_tile(args, blockIdx.z + 1) - first_tile(args, blockIdx.z);
#pragma unroll 1
    for (int left = own.box.taps == TAPS ? tiles : 0; left > 0; left--) {
        const int stage = ring.receive();
        const wgmma_tile y(ring.slot(stage), NT_CONV_PANEL_BYTES);
        const wgmma_tile x(ring.slot(stage) + Y_BYTES + group * args.tiles.box_bytes,
                           args.tiles.tap_bytes);
        start_matmul<T, T, false, false>(sums, y, x, used >= 0);
        wgmma_wait<1>();
        if (used >= 0) ring.release(used);
        used = stage;
    }
    await<0>(sums);
    if (own.box.taps == TAPS) store_partials<TAPS>(args, own, sums);
}

extern "C" __global__ void __launch_bounds__(NT_CONV_WEIGHT_THREADS, 1)
    conv_hopper_weight(const __grid_constant__ arguments args) {
    const int job_count = min(JOBS, args.jobs - (int)blockIdx.x * JOBS);
    tma_ring ring = {shared_address(dynamic_shared()), Y_BYTES + JOBS * args.tiles.box_bytes,
                     args.tiles.slots};
    ring.barriers = ring.slot(ring.length);
    start_pipeline([&] {
        prefetch_map(args.tiles.planes[0]), prefetch_map(args.tiles.y);
        ring.initialize(4 * job_count);
    });
    const int group = uniform_warp_index() / 4;
    if (group == JOBS) {
        if (elect_one()) produce(args, ring, job_count);
    } else if (group < job_count) {
        const job own(args, group);
        consume<3>(args, ring, own, group);
        consume<2>(args, ring, own, group);
        consume<1>(args, ring, own, group);
    }
}

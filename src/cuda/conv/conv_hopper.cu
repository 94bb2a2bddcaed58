// conv_hopper: a 16-bit convolution, or with TRANSPOSED its transpose, by TMA and wgmma.
// Tiling:  one block an SM walks through tiles. Each of two warpgroups makes 64 output channels of
//          GROUP_PIXELS pixels; they share the pixels if TILE_CHANNELS is 128, else the weights.
//          One more warp feeds a ring of boxes of pixels (conv_hopper.h) and a ring of weights.
// Assumes: two spatial dimensions, and pixels of whole runs of 16 bytes. With groups,
//          TILE_CHANNELS is 64, and conv_hopper_spread has made the weights.
// Why:     channels are wgmma's m and pixels its n, so that layers of only 64 channels still use
//          wide matmuls. A box serves up to three taps, which spares L2 most of its traffic.
#include "cuda/conv/conv_epilogue.cuh"
#include "cuda/conv/conv_hopper.cuh"

constexpr int PANELS = TILE_CHANNELS / 64, SUMS = GROUP_PIXELS / 2, CONSUMER_WARPS = 8;
constexpr int GROUP_BYTES = GROUP_PIXELS * NT_CONV_LINE_BYTES;

// Shared memory holds each warpgroup's results, the two rings, and the barriers.
struct rings {
    tma_ring pixels, weights;

    NT_DEVICE explicit rings(const nt_conv_hopper_arguments &args) {
        pixels = {shared_address(dynamic_shared()) + 2 * GROUP_BYTES, args.tiles.box_bytes,
                  args.tiles.slots};
        weights = {pixels.slot(pixels.length), PANELS * NT_CONV_PANEL_BYTES, args.weight_slots};
        pixels.barriers = weights.slot(weights.length);
        weights.barriers = pixels.full(NT_CONV_MAX_SLOTS);
    }
};

struct work_item {
    box_corner corner; // in the output
    int plane, first_box, end_box;
};

// The items of this block. Phases come longest first, so every other wave goes backwards.
template <class F> NT_DEVICE void for_items(const nt_conv_hopper_arguments &args, F work) {
    for (uint32_t wave = 0;; wave++) {
        uint32_t index = wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        if (index >= args.items) return;
        const int channel = take_coordinate(index, args.channel_tiles) * TILE_CHANNELS;
        box_corner corner = corner_of(args.tiles, take_coordinate(index, args.pixel_tiles));
        corner.x = channel;
        const auto &phase = args.phases[TRANSPOSED ? index : 0];
        work(work_item{corner, phase.plane, phase.first_box, phase.end_box}, wave);
    }
}

NT_DEVICE void load_weights(const nt_conv_hopper_arguments &args, tma_ring &ring, int out_channel,
                            int tap, int in_channel) {
    const uint32_t stage = ring.claim(ring.slot_bytes);
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++) {
        const int out = out_channel + 64 * panel;
        load_box(ring.slot(stage) + panel * NT_CONV_PANEL_BYTES, args.w,
                 {TRANSPOSED ? out : in_channel, tap, TRANSPOSED ? in_channel : out, 0},
                 ring.full(stage));
    }
}

NT_DEVICE void produce(const nt_conv_hopper_arguments &args, rings ring) {
    const nt_conv_tiles &tiles = args.tiles;
    for_items(args, [&](const work_item &item, uint32_t wave) {
        const int window = window_of(tiles.group, item.corner.x);
        for (int channel = 0; channel < args.in_lines * 64; channel += 64) {
            for (int b = item.first_box; b < item.end_box; b++) {
                const nt_conv_box box = tiles.boxes[b];
                const uint32_t stage = ring.pixels.claim(tiles.box_bytes);
                load_box(ring.pixels.slot(stage), TRANSPOSED ? tiles.y : tiles.planes[box.plane],
                         shifted(item.corner, window + channel, box), ring.pixels.full(stage));
                if (args.weights_stay && wave > 0) continue;
#pragma unroll 1
                for (int t = 0; t < box.taps; t++)
                    load_weights(args, ring.weights, item.corner.x,
                                 box.first_tap + t * tiles.tap_step, channel);
            }
        }
    });
}

// A slot is released one step late, once the matmuls that read it have ended.
NT_DEVICE void multiply_item(const nt_conv_hopper_arguments &args, const work_item &item,
                             rings &ring, int group, float (&sums)[SUMS]) {
    int used_weights = -1, used_pixels = -1;
    const auto release_used = [&] {
        if (used_weights >= 0) ring.weights.release(used_weights);
        if (used_pixels >= 0) ring.pixels.release(used_pixels);
    };
    for (int line = 0; line < args.in_lines; line++) {
        for (int b = item.first_box; b < item.end_box; b++) {
            const int box = ring.pixels.receive();
            uint32_t pixels = ring.pixels.slot(box) + (PANELS == 1 ? group * GROUP_BYTES : 0);
#pragma unroll 1
            for (int left = args.tiles.boxes[b].taps; left > 0; left--) {
                if (args.weights_stay) ring.weights.parity = 0;
                const int tap = ring.weights.receive();
                const wgmma_tile weights(ring.weights.slot(tap) +
                                             (PANELS == 1 ? 0 : group * NT_CONV_PANEL_BYTES),
                                         TRANSPOSED ? NT_CONV_PANEL_BYTES : 16);
                start_matmul<T, T, !TRANSPOSED, true>(sums, weights, wgmma_tile(pixels),
                                                      used_weights >= 0);
                wgmma_wait<1>();
                release_used();
                used_weights = tap, used_pixels = left == 1 ? box : -1;
                pixels += args.tiles.tap_bytes;
            }
        }
    }
    await<0>(sums);
    release_used();
}

// An item that no tap reaches has no sums, only the bias.
NT_DEVICE void add_bias(const nt_conv_hopper_arguments &args, int first_channel, bool has_sums,
                        float (&sums)[SUMS]) {
    float bias[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int channel =
            first_channel + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + 8 * half;
        bias[half] =
            args.bias && channel < args.out_channels ? widen(((const T *)args.bias)[channel]) : 0;
    }
#pragma unroll
    for (int i = 0; i < SUMS; i++) sums[i] = (has_sums ? sums[i] : 0) + bias[i / 2 % 2];
}

// Transposes the sums into a line of shared memory for each pixel.
NT_DEVICE void stage_sums(int group, const float (&sums)[SUMS]) {
    const uint32_t lines = shared_address(dynamic_shared()) + group * GROUP_BYTES;
    const int lane = threadIdx.x % 32, chunk = threadIdx.x / 32 % 4 * 2 + lane / 8 % 2;
    const uint32_t own =
        lines + (lane / 16 * 8 + lane % 8) * NT_CONV_LINE_BYTES + (chunk ^ lane % 8) * 16;
    if (threadIdx.x % 128 == 0) stores_wait_read<0>();
    named_barrier_sync(1 + group, 128);
#pragma unroll
    for (int i = 0; i < SUMS / 8; i++) {
        uint32_t pairs[4];
#pragma unroll
        for (int j = 0; j < 4; j++)
            pairs[j] = pack_pair<T>(sums[8 * i + 2 * j], sums[8 * i + 2 * j + 1]);
        store_matrices<true>(own + 16 * i * NT_CONV_LINE_BYTES, pairs);
    }
    publish_shared();
    named_barrier_sync(1 + group, 128);
}

// Eight threads take a line.
NT_DEVICE void apply_epilogue(const nt_conv_hopper_arguments &args, box_corner corner, int plane,
                              int group) {
    const nt_conv_extent size = args.out_size,
                         step = TRANSPOSED ? args.out_step : nt_conv_extent{1, 1, 1};
    const int chunk = threadIdx.x % 8, channel = corner.x + 8 * chunk;
    const int left = corner.y * step.columns + plane % step.columns,
              top = corner.w * step.rows + plane / step.columns;
    store_packets<T, 8, GROUP_PIXELS / 16, 8>(args.epilogue, [&](int turn) {
        const uint32_t line = 16 * turn + threadIdx.x % 128 / 8;
        uint32_t rest = line;
        const int column = left + take_coordinate(rest, args.part_columns) * step.columns;
        const int image = corner.z + take_coordinate(rest, args.part_images),
                  row = top + rest * step.rows;
        const uint32_t pixel = ((uint32_t)image * size.rows + row) * size.columns + column;
        return staged_packet{dynamic_shared() + group * GROUP_BYTES + line * NT_CONV_LINE_BYTES +
                                 (chunk ^ line % 8) * 16,
                             (int64_t)pixel * args.out_channels + channel,
                             column < size.columns && image < size.images && row < size.rows &&
                                 channel < args.out_channels};
    });
}

NT_DEVICE void consume(const nt_conv_hopper_arguments &args, rings ring, int group) {
    float sums[SUMS];
    define_sums(sums);
    for_items(args, [&](const work_item &item, uint32_t) {
        multiply_item(args, item, ring, group, sums);
        box_corner corner = item.corner;
        if (PANELS == 2) {
            corner.x += 64 * group;
        } else if (group == 1) {
            const nt_conv_extent &half = args.second_half;
            corner.y += half.columns, corner.z += half.images, corner.w += half.rows;
        }
        const bool has_sums = item.first_box < item.end_box;
        if (args.bias || !has_sums) add_bias(args, corner.x, has_sums, sums);
        stage_sums(group, sums);
        if constexpr (HAS_EPILOGUE) {
            apply_epilogue(args, corner, item.plane, group);
            define_sums(sums);               // which leaves their registers to the epilogue
        } else if (threadIdx.x % 128 == 0) { // the TMA stores them while the next tile runs
            store_box(TRANSPOSED ? args.tiles.planes[item.plane] : args.tiles.y, corner,
                      shared_address(dynamic_shared()) + group * GROUP_BYTES);
            stores_commit();
        }
    });
    if (threadIdx.x % 128 == 0) stores_wait_read<0>();
}

extern "C" __global__ void __launch_bounds__(NT_CONV_THREADS, 1)
    conv_hopper(const __grid_constant__ nt_conv_hopper_arguments args) {
    const rings ring(args);
    start_pipeline([&] {
        prefetch_map(args.tiles.planes[0]), prefetch_map(args.tiles.y), prefetch_map(args.w);
        ring.pixels.initialize(CONSUMER_WARPS), ring.weights.initialize(CONSUMER_WARPS);
    });
    const int warp = uniform_warp_index();
    if (warp < CONSUMER_WARPS) consume(args, ring, warp / 4);
    else if (elect_one()) produce(args, ring);
}

// A thread makes one weight.
extern "C" __global__ void __launch_bounds__(256)
    conv_hopper_spread(const nt_conv_spread_arguments args) {
    follow_previous_kernel();
    const uint32_t index = blockIdx.x * 256 + threadIdx.x;
    if (index >= args.count) return;
    uint32_t outer = index;
    const int inner = take_coordinate(outer, args.inner), tap = take_coordinate(outer, args.taps);
    const int out = TRANSPOSED ? inner : outer, group = group_of(args.group, out);
    const int ins = args.group.ins, outs = args.group.outs.value, taps = args.taps.value;
    const int in = window_of(args.group, out) + (TRANSPOSED ? outer : inner) - group * ins;
    const int64_t at = TRANSPOSED
                           ? ((int64_t)(group * ins + in) * taps + tap) * outs + out - group * outs
                           : ((int64_t)out * taps + tap) * ins + in;
    args.spread[index] = in >= 0 && in < ins ? args.w[at] : 0;
}

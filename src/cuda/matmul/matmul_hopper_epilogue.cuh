// A part of matmul_hopper.cu: an epilogue whose matrices all come and go by the TMA.
// Defines: BOXED_INPUTS and BOXED_RESULTS, the numbers of those matrices.
// Tiling:  a piece is 8 rows by 64 columns, one box of each matrix. Its results overwrite its
//          inputs, in a ring of the warp's own.
// Why:     a warp has about 600 clocks to spare in a step. So it computes no address, waits for no
//          global memory, and leaves the result in the order of its registers.
//          At the card's power limit only less work helps: finer interleaving with the wgmmas,
//          prefetching the operands into L2, or separate warps for the expression gain nothing.
#pragma once

struct outbox {
    static constexpr int BOXES = BOXED_INPUTS > BOXED_RESULTS ? BOXED_INPUTS : BOXED_RESULTS;
    static constexpr int RING = 2 * SLOTS / BOXES, PIECES = 2 * CHUNKS, STEPS_A_PIECE = 1;
    static_assert(PACKED && RING >= 2);

    int warp, matrix = 0, row = 0, column = 0;
    int next = PIECES;            // the first piece of this tile that is still here
    tma_ring ring = {0, 0, RING}; // only its place: a piece needs no "empty" barrier
    uint32_t pairs[SUMS / 2];

    static NT_DEVICE bool has_work(const nt_matmul_args &) { return true; }

    NT_DEVICE explicit outbox(int warp) : warp(warp) {}

    NT_DEVICE uint32_t box_at(uint32_t stage, int box) const {
        return shared_at(slots_of(warp) + (stage * BOXES + box) * NT_BOX_BYTES);
    }

    NT_DEVICE box_corner corner_at(int piece) const {
        return {column + piece / 2 * CHUNK_COLUMNS, row + piece % 2 * 8, matrix, 0};
    }

    // One lane asks for the inputs of a piece.
    NT_DEVICE void request(const nt_matmul_hopper_args &args, int piece, uint32_t stage) const {
        const uint32_t barrier = box_barrier(warp, stage);
        barrier_arrive_expecting(barrier, BOXED_INPUTS * NT_BOX_BYTES);
#pragma unroll
        for (int i = 0; i < BOXED_INPUTS; i++)
            load_box(box_at(stage, i), args.inputs[i], corner_at(piece), barrier);
    }

    // Once the tile before has left, and while the last wgmmas of this one run.
    NT_DEVICE void expect(const nt_matmul_hopper_args &args, const work_item &item) {
        matrix = item.matrix, row = (int)item.row + 16 * warp, column = item.column;
        if (!BOXED_INPUTS || !elect_one()) return;
        stores_wait_read<0>();
#pragma unroll
        for (int piece = 0; piece < RING && piece < PIECES; piece++)
            request(args, piece, (ring.next + piece) % RING);
    }

    NT_DEVICE void accept(const nt_matmul_hopper_args &, accumulator (&sums)[SUMS],
                          const work_item &) {
        next = 0;
#pragma unroll
        for (int i = 0; i < SUMS / 2; i++)
            pairs[i] = pack_pair<result>(value_of(sums[2 * i]), value_of(sums[2 * i + 1]));
    }

    NT_DEVICE bool waiting() const { return next < PIECES; }

    // By halving, and pinned, since an index that is no constant would spill the pairs.
    template <int FIRST = 0, int END = PIECES> NT_DEVICE void take_next(uint32_t (&leaving)[8]) {
        constexpr int MIDDLE = (FIRST + END) / 2;
        if constexpr (MIDDLE == FIRST) {
#pragma unroll
            for (int i = 0; i < 8; i++) leaving[i] = pairs[FIRST / 2 * 16 + 2 * i + FIRST % 2];
            pin_registers(leaving);
        } else if (next < MIDDLE) {
            take_next<FIRST, MIDDLE>(leaving);
        } else {
            take_next<MIDDLE, END>(leaving);
        }
    }

    // Leaves the results of the next piece in its boxes.
    NT_DEVICE void evaluate(const nt_matmul_args &args) {
        const int lane = threadIdx.x % 32;
        const uint32_t first = box_at(ring.next, 0) + swizzled(lane % 8, lane / 8 * 16);
        uint32_t leaving[8];
        take_next(leaving);
        if constexpr (BOXED_INPUTS) {
            barrier_wait(box_barrier(warp, ring.next), ring.parity);
        } else {
            stores_wait_read<RING - 1>();
            __syncwarp();
        }
        epilogue<8> halves[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int box = 0;
            halves[half].each_input([&](auto &input) {
                load_matrices<false>(input.parts, (first ^ 64 * half) + box++ * NT_BOX_BYTES);
            });
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            packet<result, 8> own;
#pragma unroll
            for (int i = 0; i < 4; i++) own.parts[i] = leaving[4 * half + i];
            int box = 0;
            halves[half].evaluate(args.epilogue, own, [&](auto output, const auto &values) {
                store_matrices((first ^ 64 * half) + box++ * NT_BOX_BYTES,
                               output.rounded(values).parts);
            });
        }
    }

    NT_DEVICE void send_packed(const nt_matmul_hopper_args &args) {
        evaluate(args.common);
        publish_shared();
        __syncwarp();
        if (elect_one()) {
#pragma unroll
            for (int j = 0; j < BOXED_RESULTS; j++)
                store_box(args.results[j], corner_at(next), box_at(ring.next, j));
            stores_commit();
            // The piece before has had a step to leave, and its boxes take new inputs.
            if (BOXED_INPUTS && next > 0 && next - 1 + RING < PIECES) {
                stores_wait_read<1>();
                request(args, next - 1 + RING, (ring.next + RING - 1) % RING);
            }
        }
        next++;
        ring.advance();
    }
};

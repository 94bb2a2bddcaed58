// A part of matmul_hopper.cu: how results leave a warp, unless an epilogue takes them by the TMA.
#pragma once

#ifndef HAS_PAIR_FILTER
// What a warp does to packed results as they leave. A file that includes this one may have its own.
struct pair_filter {
    static NT_DEVICE bool has_work(const nt_matmul_args &) { return true; }
    NT_DEVICE void begin(const nt_matmul_args &, accumulator *, int, int) {}
    NT_DEVICE uint32_t apply(uint32_t pair, int) { return pair; }
    NT_DEVICE void end(const nt_matmul_args &, int, int) {}
};
#endif

// A warp's 16 rows of a finished tile, on their way out. The TMA takes a chunk at a time. Without
// it a piece is half a chunk, so that sending one is over before the tensor cores run dry.
struct outbox {
    static constexpr int CHUNK_PIECES = STORE_BY_TMA ? 1 : 2, PIECES = CHUNKS * CHUNK_PIECES;
    static constexpr int STEPS_A_PIECE = 2 / CHUNK_PIECES;

    int warp;
    char *slots;
    uint32_t staged = 0;    // chunks of all tiles so far
    uint32_t next = PIECES; // the first piece of this tile that is still here
    int matrix = 0, row = 0, column = 0, row_end = 0;
    uint32_t pairs[SUMS / 2];
    pair_filter filter;

    static NT_DEVICE bool has_work(const nt_matmul_args &args) {
        return pair_filter::has_work(args);
    }

    NT_DEVICE explicit outbox(int warp) : warp(warp), slots(dynamic_shared() + slots_of(warp)) {}

    NT_DEVICE void expect(const nt_matmul_hopper_args &, const work_item &) {}

    NT_DEVICE void accept(const nt_matmul_hopper_args &args, accumulator (&sums)[SUMS],
                          const work_item &item) {
        matrix = item.matrix, row = (int)item.row + 16 * warp, column = item.column, next = 0;
        if constexpr (GROUPING == NT_GROUPS_OF_ROWS) row_end = item.row_end;
        if constexpr (PACKED) {
            filter.begin(args.common, sums, row, column);
#pragma unroll
            for (int i = 0; i < SUMS / 2; i++)
                pairs[i] = pack_pair<result>(value_of(sums[2 * i]), value_of(sums[2 * i + 1]));
        } else {
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++) {
                stage_chunk(free_slot(), sums + chunk * CHUNK_SUMS);
#pragma unroll 1
                for (int piece = 0; piece < CHUNK_PIECES; piece++) send(args);
            }
        }
    }

    NT_DEVICE bool waiting() const { return PACKED && next < PIECES; }

    NT_DEVICE void send_packed(const nt_matmul_hopper_args &args) {
        if (next % CHUNK_PIECES == 0) stage_pairs(shared_address(free_slot()));
        send(args);
        if (next == PIECES) filter.end(args.common, row, column);
    }

    NT_DEVICE void stage_pairs(uint32_t slot) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int chunk = 0; PACKED && chunk < CHUNKS; chunk++) {
            // Given a plain comparison, the compiler would index the pairs, and so spill them.
            if (!(1 << next >> chunk * CHUNK_PIECES & 1)) continue;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                uint32_t leaving[4];
#pragma unroll
                for (int j = 0; j < 4; j++)
                    leaving[j] = filter.apply(pairs[16 * chunk + 4 * i + j], j % 2);
                store_matrices(slot + swizzled(lane % 16, 32 * i + lane / 16 * 16), leaving);
            }
        }
    }

    NT_DEVICE char *last_slot() const {
        return slots + (STORE_BY_TMA ? staged % SLOTS : 0) * NT_CHUNK_BYTES;
    }

    NT_DEVICE char *free_slot() {
        if constexpr (STORE_BY_TMA) {
            stores_wait_read<SLOTS - 1>();
            __syncwarp();
        }
        staged++;
        return last_slot();
    }

    NT_DEVICE void send(const nt_matmul_hopper_args &args) {
        const int first_column = column + next / CHUNK_PIECES * CHUNK_COLUMNS,
                  line = next % CHUNK_PIECES * 8;
        next++;
        if constexpr (STORE_BY_TMA) {
            publish_shared();
            __syncwarp();
            const box_corner corner = GROUPING == NT_GROUPS_OF_ROWS
                                          ? ragged_corner<16>(first_column, row, row_end)
                                          : box_corner{first_column, row, matrix, 0};
            if (elect_one()) store_box(args.results[0], corner, shared_address(last_slot()));
            stores_commit();
        } else {
            deliver_half_chunk(args.common, last_slot() + line * NT_LINE_BYTES, matrix, row + line,
                               first_column);
        }
    }
};

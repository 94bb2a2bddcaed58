/* Launches running totals. */
#include "dispatch/attrs/scan.h"
#include "cuda/reduce/scan.cu"
#include "cuda/runtime/teams.h"

enum {
    SCAN_THREADS_PER_PROCESSOR = 1024,
    SCAN_LEAST_TRIPS = 8 /* of a chunk; fewer take less time than the launches that chunks cost */
};

static nt_scan_arguments plan_scan(const nt_call *call) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    const int64_t *shape = call->in[0].shape;
    nt_scan_arguments args = {.outer = shape[0], .length = shape[1], .inner = shape[2]};
    args.lanes = args.inner == 1 ? nt_power_of_two_for(args.length, NT_WARP_THREADS) : 1;
    const int64_t trip = (int64_t)args.lanes * NT_SCAN_BATCH;
    const int64_t threads = device ? (int64_t)device->processors * SCAN_THREADS_PER_PROCESSOR : 0;
    const int64_t chunks = nt_max64(1, nt_min64(threads / (args.outer * args.inner * args.lanes),
                                                args.length / (trip * SCAN_LEAST_TRIPS)));
    args.chunk_length = nt_round_up(nt_ceil_div(args.length, chunks), trip);
    args.chunks = nt_ceil_div(args.length, args.chunk_length);
    return args;
}

/* Of a line that scan_tiles takes, or 0. */
static int64_t tiles_of(const nt_scan_arguments *args) {
    return args->inner == 1 && args->chunks > 1 ? nt_ceil_div(args->length, NT_SCAN_TILE) : 0;
}

/* A mailbox takes twice the bytes of its total. */
static size_t mailbox_bytes(int64_t tiles) { return (size_t)tiles * 2 * 2 * NT_SCAN_TOTAL_BYTES; }

static size_t scan_workspace(const nt_call *call) {
    const nt_scan_arguments args = plan_scan(call);
    const int64_t tiles = args.outer * tiles_of(&args);
    if (tiles) return mailbox_bytes(tiles) + sizeof(uint32_t);
    return args.chunks > 1 ? (size_t)(args.outer * args.inner * args.chunks) * NT_SCAN_TOTAL_BYTES
                           : 0;
}

static nt_cuda_function *scan_kernel(const nt_call *call, const char *entry) {
    const nt_scan_attrs *attrs = call->attrs;
    return nt_cuda_kernel(call, "reduce/scan.cu", entry,
                          NT_DEFINES({"DTYPE", call->in[0].dtype}, {"KIND", attrs->kind}));
}

static void scan_in_one_pass(const nt_call *call, nt_scan_arguments args) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    args.chunks = tiles_of(&args);
    const int64_t tiles = args.outer * args.chunks;
    args.out = call->out->data;
    args.totals = call->workspace;
    args.tickets = (uint32_t *)((char *)args.totals + mailbox_bytes(tiles));
    args.sink =
        (nt_fault_sink){device->fault, "scan: a block of the GPU waited too long for another"};
    nt_cuda_zero(call, args.totals, mailbox_bytes(tiles) + sizeof *args.tickets);
    nt_cuda_launch(call, scan_kernel(call, "scan_tiles"),
                   (nt_cuda_grid){.blocks = {tiles}, .threads = {NT_SCAN_TILE_THREADS}}, &args,
                   sizeof args);
}

static void launch_scan(const nt_call *call, const char *entry, const nt_scan_arguments *args) {
    const int64_t threads = args->outer * args->inner * args->chunks * args->lanes;
    nt_cuda_launch(call, scan_kernel(call, entry),
                   (nt_cuda_grid){.blocks = {nt_ceil_div(threads, NT_SCAN_THREADS)},
                                  .threads = {NT_SCAN_THREADS}},
                   args, sizeof *args);
}

static void scan(const nt_call *call) {
    nt_scan_arguments args = plan_scan(call);
    args.in = call->in[0].data;
    args.factors = call->in_count > 1 ? call->in[1].data : NULL;
    args.reverse = ((const nt_scan_attrs *)call->attrs)->reverse;
    if (tiles_of(&args)) {
        scan_in_one_pass(call, args);
        return;
    }
    if (args.chunks > 1) {
        args.totals = call->workspace;
        launch_scan(call, "scan", &args);
        launch_scan(
            call, "scan_totals",
            &(nt_scan_arguments){.in = args.totals,
                                 .out = args.totals,
                                 .outer = args.outer * args.inner,
                                 .length = args.chunks,
                                 .inner = 1,
                                 .chunks = 1,
                                 .chunk_length = args.chunks,
                                 .lanes = nt_power_of_two_for(args.chunks, NT_WARP_THREADS)});
    }
    args.out = call->out[0].data;
    launch_scan(call, "scan", &args);
}

const nt_kernel nt_cuda_scan = {.run = scan, .workspace_bytes = scan_workspace};

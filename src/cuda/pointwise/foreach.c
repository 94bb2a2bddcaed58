/* nt_op_foreach and nt_op_foreach_norm: as many tensors to a launch as its arguments can name. */
#include "base/compiler.h"
#include "cuda/pointwise/foreach_norm.cu"
#include "cuda/pointwise/pointwise.h"
#include "cuda/runtime/walk.h"
#include "dispatch/attrs/elementwise.h"

_Static_assert(sizeof(nt_foreach_norm_arguments) <= 4096, "a kernel takes 4 KB of arguments");

static int64_t block_count(const nt_group_table *table) {
    return table->first_blocks[table->group_count];
}

/* Writes the group's addresses, outputs first. Returns whether all start on 16 bytes. */
static bool list_addresses(const nt_call *call, int group, uint64_t *addresses) {
    const nt_pointwise_attrs *attrs = call->attrs;
    const int outputs = attrs->expr->result_count, own = attrs->expr->input_count - attrs->shared;
    uint64_t starts = 0;
    for (int o = 0; o < outputs + own; o++) {
        const nt_array *array = o < outputs ? &call->out[group * outputs + o]
                                            : &call->in[attrs->shared + group * own + o - outputs];
        addresses[o] = (uintptr_t)array->data;
        starts |= addresses[o];
    }
    return starts % 16 == 0;
}

static nt_pointwise_variant groups_variant(const nt_call *call, int vector) {
    const nt_pointwise_attrs *attrs = call->attrs;
    nt_pointwise_variant variant = {.expr = attrs->expr,
                                    .layout = NT_LAYOUT_GROUPS,
                                    .vector = (uint8_t)vector,
                                    .shared = (uint32_t)attrs->shared};
    for (int j = 0; j < attrs->expr->result_count; j++)
        variant.output_dtypes[j] = (uint8_t)call->out[j].dtype;
    for (int i = 0; i < attrs->shared; i++)
        variant.accesses[i] = call->in[i].on_host ? NT_ACCESS_HOST : NT_ACCESS_REPEAT;
    variant.unroll = (uint8_t)nt_cuda_pointwise_unroll(&variant);
    return variant;
}

static void flush(const nt_call *call, const nt_pointwise_variant *variant,
                  nt_groups_arguments *arguments) {
    if (arguments->table.group_count == 0) return;
    const nt_cuda_grid grid = {.blocks = {block_count(&arguments->table)},
                               .threads = {NT_POINTWISE_THREADS}};
    nt_cuda_launch_dependent(call, nt_cuda_pointwise_kernel(call, variant), grid, arguments,
                             sizeof *arguments);
    arguments->table.group_count = 0;
}

/* Runs the groups that are aligned, or else the others. Returns whether it left any out. */
static bool run_groups(const nt_call *call, bool aligned) {
    const nt_pointwise_attrs *attrs = call->attrs;
    const nt_expr *expr = attrs->expr;
    const nt_pointwise_variant variant =
        groups_variant(call, aligned ? nt_cuda_pointwise_vector(call, expr) : 1);
    const int address_count = expr->result_count + expr->input_count - attrs->shared;
    nt_groups_arguments arguments = {0};
    for (int i = 0; i < attrs->shared; i++) arguments.shared[i] = nt_operand_word(&call->in[i]);

    bool left_any = false;
    for (int group = 0; group * expr->result_count < call->out_count; group++) {
        const int64_t length = nt_array_count(&call->out[(ptrdiff_t)group * expr->result_count]);
        if (length == 0) continue;
        uint64_t addresses[NT_OPERANDS];
        if (list_addresses(call, group, addresses) != aligned) {
            left_any = true;
            continue;
        }
        const int64_t blocks = nt_cuda_flat_blocks(&variant, length);
        uint64_t *entry;
        while (!(entry = nt_group_table_add(&arguments.table, length, blocks, address_count)))
            flush(call, &variant, &arguments);
        memcpy(entry, addresses, (size_t)address_count * sizeof *entry);
    }
    flush(call, &variant, &arguments);
    return left_any;
}

static void run_foreach(const nt_call *call) {
    if (run_groups(call, true)) run_groups(call, false);
}

static int64_t norm_blocks(const nt_array *array) {
    return nt_ceil_div(nt_array_count(array) * (int64_t)nt_dtype_size(array->dtype),
                       NT_FOREACH_NORM_BLOCK_BYTES);
}

static size_t norm_workspace_bytes(const nt_call *call) {
    int64_t blocks = 0;
    for (int i = 0; i < call->in_count; i++) blocks += norm_blocks(&call->in[i]);
    return (size_t)blocks * sizeof(double);
}

static void launch_norm_stage(const nt_call *call, const char *entry, int64_t blocks,
                              const nt_foreach_norm_arguments *arguments) {
    if (blocks == 0) return;
    const nt_defines defines =
        NT_DEFINES({"DTYPE", call->in[0].dtype}, {"ORDER", nt_order_kind_of(arguments->order)});
    nt_cuda_launch_dependent(
        call, nt_cuda_kernel(call, "pointwise/foreach_norm.cu", entry, defines),
        (nt_cuda_grid){.blocks = {blocks}, .threads = {NT_FOREACH_NORM_THREADS}}, arguments,
        sizeof *arguments);
}

static void run_norm(const nt_call *call) {
    const nt_foreach_norm_attrs *attrs = call->attrs;
    nt_foreach_norm_arguments arguments = {.partials = call->workspace, .order = attrs->order};
    nt_group_table *table = &arguments.table;
    for (int next = 0; next < call->in_count; table->group_count = 0) {
        arguments.norms = (char *)call->out[0].data + next * nt_dtype_size(call->out[0].dtype);
        for (; next < call->in_count; next++) {
            const nt_array *in = &call->in[next];
            uint64_t *address = nt_group_table_add(table, nt_array_count(in), norm_blocks(in), 1);
            if (!address) break;
            *address = (uintptr_t)in->data;
        }
        launch_norm_stage(call, "norm_partials", block_count(table), &arguments);
        launch_norm_stage(call, "norm_totals", table->group_count, &arguments);
    }
}

const nt_kernel nt_cuda_foreach_norm = {.run = run_norm, .workspace_bytes = norm_workspace_bytes};
const nt_kernel nt_cuda_foreach = {.run = run_foreach};

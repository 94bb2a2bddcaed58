/* Pooling, resampling and box sums. */
#include "dispatch/attrs/spatial.h"

#include "cuda/runtime/launch.h"
#include "cuda/runtime/teams.h"
#include "cuda/spatial/spatial_args.h"

static nt_cuda_grid grid_of(int64_t threads) {
    return (nt_cuda_grid){.blocks = {nt_ceil_div(threads, NT_SPATIAL_THREADS)},
                          .threads = {NT_SPATIAL_THREADS}};
}

typedef struct {
    nt_spatial_arguments arguments;
    bool packed, wide_offsets;
} plan;

/* From in[0] to out[0], which are x and y, or with `backward` dy and dx. */
static plan plan_sites(const nt_call *call, bool backward, int32_t *points) {
    const nt_spatial_attrs *attrs = call->attrs;
    plan p = {.arguments = {.source = call->in[0].data, .destination = call->out[0].data}};
    p.arguments.points = points;
    const int packet = nt_packet_elements(call->out[0].dtype);
    p.packed = attrs->inner % packet == 0 && !nt_misalignment(p.arguments.source) &&
               !nt_misalignment(p.arguments.destination) && !nt_misalignment(points);
    p.wide_offsets = nt_max64(nt_array_count(call->in), nt_array_count(call->out)) > INT32_MAX;

    nt_sites *sites = &p.arguments.sites;
    sites->outer = attrs->outer;
    sites->inner = attrs->inner;
    sites->source_points = backward ? nt_output_points(attrs) : nt_input_points(attrs);
    sites->destination_points = backward ? nt_input_points(attrs) : nt_output_points(attrs);
    sites->threads_across = nt_divisor_of(p.packed ? attrs->inner / packet : attrs->inner);
    sites->count = sites->destination_points * sites->threads_across.value *
                   (p.packed ? attrs->outer : nt_ceil_div(attrs->outer, NT_SITE_PLANES));
    for (int a = 0; a < NT_MAX_AXES; a++) {
        const nt_axis *axis = &attrs->axes[a];
        sites->lengths[a] = nt_divisor_of(backward ? axis->inputs : axis->outputs);
        p.arguments.axes[a] = *axis;
        p.arguments.strides[a] = nt_divisor_of(axis->stride);
    }
    return p;
}

static void launch(const nt_call *call, const plan *p, const char *file, const char *entry,
                   nt_cuda_grid grid) {
    const nt_spatial_attrs *attrs = call->attrs;
    const nt_defines defines =
        NT_DEFINES({"DTYPE", call->out[0].dtype}, {"RANK", attrs->rank}, {"PACKED", p->packed},
                   {"WIDE_OFFSETS", p->wide_offsets}, {"ADJOINT", attrs->adjoint});
    nt_cuda_launch_dependent(call, nt_cuda_kernel(call, file, entry, defines), grid, &p->arguments,
                             sizeof p->arguments);
}

static void max_pool(const nt_call *call) {
    const plan p = plan_sites(call, false, nt_optional(call->out, call->out_count, 1)->data);
    launch(call, &p, "spatial/max_pool.cu", "max_pool", grid_of(p.arguments.sites.count));
}

static void max_pool_backward(const nt_call *call) {
    const plan p = plan_sites(call, true, call->in[1].data);
    launch(call, &p, "spatial/max_pool.cu", "max_pool_backward", grid_of(p.arguments.sites.count));
}

static void resample(const nt_call *call) {
    const nt_spatial_attrs *attrs = call->attrs;
    plan p = plan_sites(call, attrs->adjoint, NULL);
    nt_place_tap_tables(call, p.arguments.tables);
    int64_t longest = 1;
    for (int a = 0; a < NT_MAX_AXES; a++)
        longest = nt_max64(longest, nt_max64(attrs->axes[a].inputs, attrs->axes[a].outputs));
    nt_cuda_grid of_tables = grid_of(longest);
    of_tables.blocks[1] = attrs->rank;
    launch(call, &p, "spatial/resample.cu", "fill_tap_tables", of_tables);
    launch(call, &p, "spatial/resample.cu", "resample", grid_of(p.arguments.sites.count));
}

static void box_sum(const nt_call *call) {
    const nt_box_sum_attrs *attrs = call->attrs;
    const nt_box_sum_arguments arguments = {.in = call->in[0].data,
                                            .out = call->out[0].data,
                                            .outer = attrs->outer,
                                            .length = attrs->length,
                                            .inner = attrs->inner,
                                            .radius = attrs->radius,
                                            .segments =
                                                nt_ceil_div(attrs->length, 2 * attrs->radius + 1)};
    const nt_defines defines = NT_DEFINES({"DTYPE", call->out[0].dtype});
    nt_cuda_launch(call, nt_cuda_kernel(call, "spatial/box_sum.cu", "box_sum", defines),
                   grid_of(attrs->outer * arguments.segments * attrs->inner), &arguments,
                   sizeof arguments);
}

const nt_kernel nt_cuda_max_pool = {.run = max_pool};
const nt_kernel nt_cuda_max_pool_backward = {.run = max_pool_backward};
const nt_kernel nt_cuda_resample = {.run = resample, .workspace_bytes = nt_tap_table_bytes};
const nt_kernel nt_cuda_box_sum = {.run = box_sum};

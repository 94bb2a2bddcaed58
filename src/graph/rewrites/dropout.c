/* Dropout next to a pointwise step becomes the drawing of a mask of bytes, and an expression that
 * later fusion takes into its neighbours. */
#include "expr/builder.h"
#include "graph/bound.h"

/* With fewer elements, the mask's launch costs what the fusion saves. */
enum { LEAST_ELEMENTS = 1 << 20 };

static const nt_expr *keep_or_drop(nt_dtype dtype) {
    nt_builder builder;
    nt_names names;
    nt_builder_init(&builder, "dropout");
    nt_builder_input(&builder, dtype, NT_RANK_TENSOR);
    nt_builder_input(&builder, NT_BOOL, NT_RANK_TENSOR);
    nt_builder_input(&builder, NT_FLOAT32, NT_RANK_ZERO_DIM);
    nt_names_init(&names, "dropout", "x kept scale", 3);
    const int result = nt_parse_formula(&builder, "where(kept, x * scale, 0)", &names);
    return nt_builder_finish(&builder, &result, 1, NULL);
}

nt_step *nt_split_dropout(nt_graph *graph, nt_step *step) {
    if (!nt_input(step, &nt_op_dropout, 0) || step->in->layout.dtype == NT_FLOAT64 ||
        (nt_layout_count(&step->in->layout) < LEAST_ELEMENTS && !graph->forced) ||
        !(nt_step_of(nt_producer(step->in), &nt_op_pointwise) ||
          nt_step_of(nt_next_consumer(step->out), &nt_op_pointwise)))
        return NULL;
    nt_layout bytes = step->in->layout;
    bytes.dtype = NT_BOOL;
    nt_operand in[] = {*step->in, nt_new_operand(graph, &bytes),
                       nt_new_operand(graph, &(nt_layout){.dtype = NT_FLOAT32})};
    nt_step draw = *step;
    draw.op = &nt_op_dropout_mask, draw.name = nt_op_dropout_mask.name;
    draw.decomposes = graph->device.type == NT_DEVICE_CPU;
    draw.in_count = 0, draw.out = in + 1, draw.out_count = 2;
    /* It goes before the input's producer, which may then take the expression as its epilogue. */
    const nt_operand *made = nt_producer(step->in);
    nt_bound bound;
    if (!nt_graph_insert(graph, made ? made->step : step, &draw)) return NULL;
    nt_expand_to(&in[2].layout, &bytes);
    if (!nt_bind(&bound, keep_or_drop(step->in->layout.dtype), in, step->out)) return NULL;
    const nt_step draft = nt_as_pointwise(&bound, "dropout");
    return nt_step_assign(step, &draft);
}

/* Branches, loops, and the sequences of tensors that they build. */
#include <stdlib.h>

#include "onnx/operator.h"

static void destroy(void *object) {
    nt_onnx_sequence *sequence = object;
    for (int i = 0; i < sequence->count; i++) nt_release(sequence->items[i]);
    free(sequence);
}

/* The three lists, joined. It belongs to the current scope. */
static nt_onnx_sequence *sequence_of(nt_tensors first, nt_tensors second, nt_tensors third) {
    const nt_tensors parts[] = {first, second, third};
    const size_t count = (size_t)first.count + (size_t)second.count + (size_t)third.count;
    nt_onnx_sequence *s =
        nt_failed()
            ? NULL
            : nt_scope_adopt(nt_object_new(sizeof *s + count * sizeof(nt_tensor *), destroy));
    for (int part = 0; s && part < NT_COUNT_OF(parts); part++)
        for (int i = 0; i < parts[part].count; i++)
            s->items[s->count++] = nt_retain(parts[part].items[i]);
    return s;
}

static nt_tensor *give(nt_onnx_call *call, nt_tensors items) {
    call->out_sequences[0] = sequence_of(items, NT_NO_TENSORS, NT_NO_TENSORS);
    return NULL;
}

static nt_tensor *construct(nt_onnx_call *call) { return give(call, ALL_INPUTS); }

static nt_tensor *length(nt_onnx_call *call) {
    return nt_from_data(&(int64_t){call->in_sequences[0]->count}, NT_NO_INTS,
                        (nt_options){NT_INT64, NT_CPU});
}

/* Among `places`, of which the last is the default. */
static int position(const nt_onnx_call *call, int input, int places) {
    int64_t at = IN(input) ? nt_item_integer(IN(input)) : places - 1;
    if (at < 0) at += call->in_sequences[0]->count;
    return nt_onnx_require(at >= 0 && at < places, "a position within the sequence") ? (int)at : 0;
}

static nt_tensor *item_at(nt_onnx_call *call) {
    const int at = position(call, 1, call->in_sequences[0]->count);
    return nt_failed() ? NULL : call->in_sequences[0]->items[at];
}

static nt_tensor *insert_or_erase(nt_onnx_call *call) {
    const nt_onnx_sequence *s = call->in_sequences[0];
    const int added = call->node->op->variant, at = position(call, 1 + added, s->count + added),
              rest = at + !added;
    if (!nt_failed())
        call->out_sequences[0] =
            sequence_of((nt_tensors){s->items, at}, (nt_tensors){&IN(1), added},
                        (nt_tensors){s->items + rest, s->count - rest});
    return NULL;
}

static nt_tensor *split(nt_onnx_call *call) {
    const int64_t axis = INT("axis", 0);
    if (!IN(1))
        return give(call, INT("keepdims", 1) ? nt_split(IN(0), 1, axis) : nt_unbind(IN(0), axis));
    return give(call, nt_ndim(IN(1)) ? nt_split_with_sizes(IN(0), nt_onnx_read_ints(IN(1)), axis)
                                     : nt_split(IN(0), nt_item_integer(IN(1)), axis));
}

static nt_tensor *join(nt_onnx_call *call) {
    const nt_onnx_sequence *s = call->in_sequences[0];
    return (INT("new_axis", 0) ? nt_stack : nt_cat)((nt_tensors){s->items, s->count},
                                                    INT("axis", 0));
}

static const nt_onnx_graph *subgraph(const nt_onnx_call *call, const char *name, int inputs,
                                     int outputs) {
    const nt_onnx_attribute *a = nt_onnx_attribute_of(call->node, name);
    const nt_onnx_graph *graph = a ? a->graph : NULL;
    const bool fits = graph && graph->in.count == inputs && graph->out.count == outputs;
    return nt_onnx_require(fits, "a subgraph whose inputs and outputs match its own") ? graph
                                                                                      : NULL;
}

static void give_items(nt_onnx_call *call, const nt_onnx_item *items, int count) {
    for (int i = 0; i < count && !nt_failed(); i++) {
        call->out[i] = nt_scope_hold(items[i].tensor);
        call->out_sequences[i] = nt_scope_hold(items[i].sequence);
    }
}

static nt_tensor *branch(nt_onnx_call *call) {
    const int count = call->node->out.count;
    const nt_onnx_graph *graph =
        subgraph(call, nt_item_integer(IN(0)) ? "then_branch" : "else_branch", 0, count);
    if (graph) give_items(call, nt_onnx_run_graph(call->frame, graph, NULL), count);
    return NULL;
}

/* A body's first outputs are carried to its next run, and its others are collected. */
typedef struct {
    const nt_onnx_graph *body;
    nt_onnx_item *inputs, *carried; /* the second lies within the first, and holds references */
    int carried_count, collected_count;
    nt_tensor **collected; /* run after run; it holds references */
    size_t total, capacity;
} loop;

static void carry(loop *l, const nt_onnx_item *items) {
    for (int i = 0; i < l->carried_count; i++)
        nt_onnx_replace(&l->carried[i], items ? items[i] : (nt_onnx_item){0});
}

static void run_body(nt_onnx_call *call, loop *l) {
    const nt_onnx_item *outputs = nt_onnx_run_graph(call->frame, l->body, l->inputs);
    if (!outputs || !nt_reserve(&l->collected, &l->capacity,
                                l->total + (size_t)l->collected_count + 1, sizeof(nt_tensor *)))
        return;
    carry(l, outputs);
    for (int i = 0; i < l->collected_count; i++)
        l->collected[l->total++] =
            nt_retain(nt_onnx_moved(outputs[l->carried_count + i].tensor, call->device));
    nt_blocking_begin();
    nt_interrupted();
    nt_blocking_end();
}

static int64_t item_or_zero(nt_ints list, int at) { return at < list.count ? list.items[at] : 0; }

/* The carried values from `first` on become the outputs, with the collected ones stacked. */
static nt_tensor *finish(nt_onnx_call *call, loop *l, int first) {
    const int count = l->carried_count - first;
    give_items(call, l->carried + first, count);
    const int runs = l->collected_count ? (int)(l->total / (size_t)l->collected_count) : 0;
    nt_tensor **parts = nt_scope_alloc((size_t)runs, sizeof(nt_tensor *));
    for (int i = 0; i < l->collected_count && !nt_failed(); i++) {
        const bool is_reverse = item_or_zero(INTS("scan_output_directions"), i);
        for (int run = 0; run < runs; run++)
            parts[is_reverse ? runs - 1 - run : run] =
                l->collected[(size_t)run * (size_t)l->collected_count + (size_t)i];
        nt_onnx_require(runs > 0 || !WANTS(count + i),
                        "to run at least once, for the shape of what it collects");
        if (runs > 0)
            call->out[count + i] =
                nt_stack((nt_tensors){parts, runs}, item_or_zero(INTS("scan_output_axes"), i));
    }
    carry(l, NULL);
    for (size_t i = 0; i < l->total; i++) nt_release(l->collected[i]);
    free(l->collected);
    return NULL;
}

/* The body takes the run's number, then the condition, which is carried too. */
static nt_tensor *repeat(nt_onnx_call *call) {
    const int inputs = (int)nt_max64(call->node->in.count, 2);
    loop l = {.body = subgraph(call, "body", inputs, call->node->out.count + 1),
              .inputs = nt_scope_alloc((size_t)inputs, sizeof(nt_onnx_item)),
              .carried_count = inputs - 1,
              .collected_count = call->node->out.count - (inputs - 2)};
    const int64_t most = IN(0) ? nt_item_integer(IN(0)) : INT64_MAX;
    if (!nt_onnx_require(l.collected_count >= 0, "an output for each value that it carries"))
        return NULL;
    l.carried = l.inputs + 1;
    nt_tensor *always = nt_ones(NT_NO_INTS, (nt_options){NT_BOOL, NT_CPU});
    for (int i = 1; i < inputs; i++)
        nt_onnx_replace(&l.inputs[i],
                        (nt_onnx_item){i == 1 && !IN(1) ? always : IN(i), call->in_sequences[i]});
    for (int64_t run = 0;
         run < most && !nt_failed() && (!IN(1) || nt_item_integer(l.carried[0].tensor)); run++) {
        const nt_scope scope = nt_scope_begin();
        l.inputs[0].tensor = nt_from_data(&run, NT_NO_INTS, (nt_options){NT_INT64, NT_CPU});
        run_body(call, &l);
        nt_scope_end(scope);
    }
    return finish(call, &l, 1);
}

static nt_tensor *scan(nt_onnx_call *call) {
    const int inputs = call->node->in.count;
    const int64_t scanned = INT("num_scan_inputs", 0);
    if (!nt_onnx_require(call->node->opset > 8 && scanned > 0 && scanned <= inputs &&
                             inputs - scanned <= call->node->out.count,
                         "opset 9 or later, an input to scan, and an output for each state"))
        return NULL;
    const int states = inputs - (int)scanned;
    loop l = {.body = subgraph(call, "body", inputs, call->node->out.count),
              .inputs = nt_scope_alloc((size_t)inputs, sizeof(nt_onnx_item)),
              .carried_count = states,
              .collected_count = call->node->out.count - states};
    if (nt_failed()) return NULL;
    l.carried = l.inputs;
    for (int i = 0; i < states; i++)
        nt_onnx_replace(&l.carried[i], (nt_onnx_item){.tensor = IN(i)});
    const nt_ints axes = INTS("scan_input_axes"), directions = INTS("scan_input_directions");
    const int64_t runs = nt_size(IN(states), item_or_zero(axes, 0));
    for (int64_t run = 0; run < runs && !nt_failed(); run++) {
        const nt_scope scope = nt_scope_begin();
        for (int i = 0; i < scanned; i++)
            l.inputs[states + i].tensor =
                nt_select(IN(states + i), item_or_zero(axes, i),
                          item_or_zero(directions, i) ? runs - 1 - run : run);
        run_body(call, &l);
        nt_scope_end(scope);
    }
    return finish(call, &l, 0);
}

const nt_onnx_operator nt_onnx_control[] = {
    OPERATOR(If, branch, "h", "then_branch else_branch", .outputs = -1, .varies = true),
    OPERATOR(Loop, repeat, "|hhv*", "body", .outputs = -1, .varies = true),
    OPERATOR(Scan, scan, "t*",
             "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
             "scan_output_directions",
             .outputs = -1, .varies = true),
    OPERATOR(SequenceEmpty, construct, "", "dtype", .varies = true),
    OPERATOR(SequenceConstruct, construct, "t*", "", .varies = true),
    OPERATOR(SequenceLength, length, "q", "", .varies = true),
    OPERATOR(SequenceAt, item_at, "qh", "", .varies = true),
    OPERATOR(SequenceInsert, insert_or_erase, "qt|h", "", .variant = 1, .varies = true),
    OPERATOR(SequenceErase, insert_or_erase, "q|h", "", .variant = 0, .varies = true),
    OPERATOR(SplitToSequence, split, "t|h", "axis keepdims", .varies = true),
    OPERATOR(ConcatFromSequence, join, "q", "axis new_axis", .varies = true),
    {0}};

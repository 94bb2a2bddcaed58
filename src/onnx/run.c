/* Running a model's nodes in order. A value is released after its last reader, since the compiler
 * fuses away only what nobody holds. */
#include <string.h>

#include "base/text.h"
#include "onnx/operator.h"
#include "tensor/tensor.h"

struct nt_onnx_frame {
    nt_onnx_item *items; /* of each value; they hold references */
    nt_tensor *const *state;
    nt_device device;
};

void nt_onnx_replace(nt_onnx_item *slot, nt_onnx_item item) {
    nt_retain(item.tensor);
    nt_retain(item.sequence);
    nt_release(slot->tensor);
    nt_release(slot->sequence);
    *slot = item;
}

static void store(nt_onnx_frame *frame, const nt_onnx_value *value, nt_onnx_item item) {
    nt_onnx_replace(&frame->items[value->index], item);
}

static void release(nt_onnx_frame *frame, const nt_onnx_value *first) {
    for (; first; first = first->next_released) store(frame, first, (nt_onnx_item){0});
}

static nt_onnx_item item_of(const nt_onnx_frame *frame, const nt_onnx_value *value, bool for_host) {
    if (value->on_host && (for_host || value->state_index < 0))
        return (nt_onnx_item){.tensor = value->on_host};
    if (value->state_index >= 0) return (nt_onnx_item){.tensor = frame->state[value->state_index]};
    return frame->items[value->index];
}

nt_tensor *nt_onnx_moved(nt_tensor *x, nt_device device) {
    if (!x || nt_same_device(nt_device_of(x), device)) return x;
    /* A fill can be recorded, where a copy between devices cannot. */
    if (nt_numel(x) == 1 && nt_device_of(x).type == NT_DEVICE_CPU && !nt_requires_grad(x))
        return nt_full(nt_shape(x), nt_reshape(x, NT_NO_INTS),
                       (nt_options){nt_dtype_of(x), device});
    return nt_to(x, (nt_options){.device = device}, NT_PRESERVE_FORMAT, false);
}

static bool is_host_number(const nt_onnx_call *call, int input) {
    return call->node->in.items[input]->is_small && nt_numel(IN(input)) == 1 &&
           nt_device_of(IN(input)).type == NT_DEVICE_CPU;
}

/* The greatest rank of the operands that go to the device; -1 if there are none. */
static int device_rank(const nt_onnx_call *call) {
    int rank = -1;
    for (int i = 0; i < call->node->in.count; i++)
        if (IN(i) && !is_host_number(call, i) && nt_ndim(IN(i)) > rank) rank = nt_ndim(IN(i));
    return rank;
}

static void gather_inputs(nt_onnx_call *call) {
    const nt_onnx_node *node = call->node;
    for (int i = 0; i < node->in.count; i++) {
        if (!node->in.items[i]) continue;
        const char kind = nt_onnx_input_kind(node->op, i);
        const nt_onnx_item item =
            item_of(call->frame, node->in.items[i], node->on_host || kind == 'h');
        if (kind != 'v' && (kind == 'q' ? !item.sequence : !item.tensor))
            nt_fail(NT_ERROR_TYPE, "its input %d must be a %s", i,
                    kind == 'q' ? "sequence" : "tensor");
        IN(i) = item.tensor;
        call->in_sequences[i] = item.sequence;
    }
    const int rank = node->on_host ? -1 : device_rank(call);
    for (int i = 0; i < node->in.count; i++) {
        const char kind = nt_onnx_input_kind(node->op, i);
        if (!IN(i) || strchr("hmv", kind)) continue;
        if (is_host_number(call, i) && nt_ndim(IN(i)) <= (kind == 'e'   ? rank
                                                          : kind == 'i' ? 0
                                                                        : -1))
            IN(i) = nt_ndim(IN(i)) ? nt_reshape(IN(i), NT_NO_INTS) : IN(i);
        else IN(i) = nt_onnx_moved(IN(i), call->device);
    }
}

static void run_node(nt_onnx_frame *frame, const nt_onnx_node *node) {
    const nt_scope scope = nt_scope_begin();
    const size_t room = (size_t)nt_max64(NT_ONNX_FEW, nt_max64(node->in.count, node->out.count));
    nt_tensor *few_tensors[2 * NT_ONNX_FEW] = {0}, **tensors = few_tensors;
    nt_onnx_sequence *few_sequences[2 * NT_ONNX_FEW] = {0}, **sequences = few_sequences;
    if (room > NT_ONNX_FEW) {
        tensors = nt_scope_alloc(2 * room, sizeof(nt_tensor *));
        sequences = nt_scope_alloc(2 * room, sizeof(nt_onnx_sequence *));
    }
    if (tensors && sequences) {
        nt_onnx_call call = {.node = node,
                             .device = node->on_host ? NT_CPU : frame->device,
                             .frame = frame,
                             .in = tensors,
                             .out = tensors + room,
                             .in_sequences = sequences,
                             .out_sequences = sequences + room};
        const bool was_recording = nt_recording;
        if (node->on_host) nt_recording = false;
        gather_inputs(&call);
        nt_tensor *first = nt_failed() ? NULL : node->op->run(&call);
        if (node->on_host) nt_recording = was_recording;
        if (first) call.out[0] = first;
        for (int i = 0; i < node->out.count && !nt_failed(); i++) {
            const nt_onnx_value *value = node->out.items[i];
            if (!value || !(value->host_reads || value->device_reads)) continue;
            if (!call.out[i] && !call.out_sequences[i])
                nt_fail(NT_ERROR_UNSUPPORTED,
                        "it has no output %d with these inputs and attributes", i);
            store(frame, value, (nt_onnx_item){call.out[i], call.out_sequences[i]});
        }
    }
    nt_scope_end(scope);
    release(frame, node->first_released);
    nt_onnx_explain("%s '%s'", node->op->name, node->name);
}

const nt_onnx_item *nt_onnx_run_graph(nt_onnx_frame *frame, const nt_onnx_graph *graph,
                                      const nt_onnx_item *inputs) {
    for (int i = 0; i < graph->in.count; i++) store(frame, graph->in.items[i], inputs[i]);
    for (const nt_onnx_node *node = graph->first; node && !nt_failed(); node = node->next)
        run_node(frame, node);
    nt_onnx_item *outputs = nt_scope_alloc((size_t)graph->out.count, sizeof *outputs);
    for (int i = 0; i < graph->out.count && !nt_failed(); i++) {
        outputs[i] = item_of(frame, graph->out.items[i], false);
        nt_scope_hold(outputs[i].tensor ? (void *)outputs[i].tensor : outputs[i].sequence);
    }
    release(frame, graph->first_released);
    return nt_failed() ? NULL : outputs;
}

static const char *declared_shape(const nt_onnx_port *port) {
    nt_text text = {0};
    for (int i = 0; i < port->shape.count; i++) {
        nt_text_printf(&text, "%s", i ? ", " : "");
        if (port->shape.items[i] >= 0)
            nt_text_printf(&text, "%lld", (long long)port->shape.items[i]);
        else nt_text_printf(&text, "%s", port->size_names[i][0] ? port->size_names[i] : "any");
    }
    const char *copy = text.str ? nt_text_into_scope(&text) : NULL;
    return copy ? copy : "";
}

/* Weights that were converted to another dtype take inputs of that one. */
static void check_input(const nt_onnx_port *port, const nt_tensor *x, nt_dtype of_weights) {
    const nt_dtype dtype = nt_dtype_of(x);
    if (port->dtype && dtype != port->dtype &&
        !(nt_dtype_is_float(port->dtype) && dtype == of_weights))
        nt_fail(NT_ERROR_DTYPE, "got %s for the input '%s'; pass %s", nt_dtype_name(dtype),
                port->name, nt_dtype_name(port->dtype));
    bool fits = !port->has_shape || nt_ndim(x) == port->shape.count;
    for (int i = 0; fits && i < port->shape.count; i++)
        fits = port->shape.items[i] < 0 || port->shape.items[i] == nt_size(x, i);
    if (!fits)
        nt_fail(NT_ERROR_SHAPE, "got %s for the input '%s'; pass [%s]", nt_shape_text(x).str,
                port->name, declared_shape(port));
}

/* The caller may write to an output, so it shares no memory with a constant. */
static nt_tensor *as_output(const nt_onnx_frame *frame, nt_tensor *x, const nt_onnx_value *value,
                            int state_count) {
    if (!x)
        return nt_fail(NT_ERROR_UNSUPPORTED, "the output '%s' is a sequence, not a tensor",
                       value->name);
    bool is_shared = nt_numel(x) <= 1 || value->is_known;
    for (int i = 0; i < state_count && !is_shared; i++)
        is_shared = nt_same_storage(x, frame->state[i]);
    x = nt_onnx_moved(x, frame->device);
    return is_shared ? nt_clone(x, NT_CONTIGUOUS_FORMAT) : nt_contiguous(x);
}

nt_tensors nt_onnx_run_with(const nt_onnx *model, nt_tensors inputs, nt_tensors state,
                            nt_device device) {
    if (!model) nt_fail(NT_ERROR_VALUE, "onnx_run: the model is NULL; pass one from nt_onnx_load");
    else if (inputs.count != model->inputs.count || state.count != model->state.count)
        nt_fail(NT_ERROR_TYPE,
                "onnx_run: got %d inputs and %d constants; the model takes %d and %d", inputs.count,
                state.count, model->inputs.count, model->state.count);
    if (!model || !nt_all_present("onnx_run", inputs) || !nt_all_present("onnx_run", state))
        return NT_NO_TENSORS;
    const nt_scope scope = nt_scope_begin();
    nt_onnx_frame frame = {nt_scope_alloc((size_t)model->value_count, sizeof(nt_onnx_item)),
                           state.items,
                           nt_device_of(nt_empty(NT_SHAPE(0), (nt_options){NT_UINT8, device}))};
    nt_onnx_item *given = nt_scope_alloc((size_t)inputs.count, sizeof *given);
    nt_tensor **results = nt_scope_alloc((size_t)model->outputs.count, sizeof(nt_tensor *));
    for (int i = 0; i < inputs.count && !nt_failed(); i++) {
        check_input(&model->inputs.items[i], inputs.items[i],
                    model->parameter_count ? nt_dtype_of(state.items[0]) : NT_DTYPE_DEFAULT);
        const bool stays =
            model->graph.in.items[i]->host_reads && !model->graph.in.items[i]->device_reads;
        given[i].tensor = stays ? inputs.items[i] : nt_onnx_moved(inputs.items[i], frame.device);
    }
    if (!nt_failed()) {
        nt_compile_begin(model);
        const nt_scope run = nt_scope_begin();
        const nt_onnx_item *outputs = nt_onnx_run_graph(&frame, &model->graph, given);
        for (int i = 0; outputs && i < model->outputs.count; i++)
            results[i] =
                as_output(&frame, outputs[i].tensor, model->graph.out.items[i], state.count);
        for (int i = 0; i < model->value_count; i++)
            nt_onnx_replace(&frame.items[i], (nt_onnx_item){0});
        nt_scope_end_keeping_all(run, (nt_tensors){results, model->outputs.count});
        nt_compile_end();
    }
    nt_onnx_explain("onnx_run");
    return nt_scope_end_keeping_all(scope, (nt_tensors){results, model->outputs.count});
}

nt_tensors nt_onnx_run(const nt_onnx *model, nt_tensors inputs) {
    const nt_named_tensors state = nt_onnx_state(model);
    return nt_onnx_run_with(model, inputs, (nt_tensors){state.items, state.count},
                            model ? model->device : NT_CPU);
}

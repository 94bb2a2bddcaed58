/* Which constants are parameters, where each node runs, where each constant lives, and when each
 * value is released. */
#include <string.h>

#include "base/text.h"
#include "onnx/operator.h"
#include "onnx/stored.h"

enum { SMALL = 64 }; /* elements; a list of pads for the greatest rank fits */

#define EACH_SUBGRAPH(a, node)                                  \
    for (nt_onnx_attribute *a = (node)->attributes;             \
         a < (node)->attributes + (node)->attribute_count; a++) \
        if (a->graph)

/* An initializer of one element is more often a factor or an exponent than a weight. */
static bool could_train(const nt_onnx_node *node, int input) {
    const nt_onnx_value *value = node->in.items[input];
    const char kind = nt_onnx_input_kind(node->op, input);
    if (!value || !value->is_initializer || !nt_dtype_is_float(value->stored->dtype) ||
        nt_dtype_size(value->stored->dtype) < 2 || value->stored->shape.count == 0 ||
        strchr("hms", kind))
        return false;
    return nt_onnx_count(value->stored) > 1 || strchr("wk", kind) ||
           strcmp(node->op->name, "Add") == 0;
}

static void find_parameters(const nt_onnx_graph *graph) {
    for (const nt_onnx_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->in.count; i++)
            if (could_train(node, i)) node->in.items[i]->is_parameter = true;
        EACH_SUBGRAPH(a, node) find_parameters(a->graph);
    }
}

static void find_known(const nt_onnx_graph *graph) {
    for (const nt_onnx_node *node = graph->first; node; node = node->next) {
        bool is_known = !node->op->varies, is_small = !node->op->grows;
        for (int i = 0; i < node->in.count; i++) {
            const nt_onnx_value *value = node->in.items[i];
            if (!value || nt_onnx_input_kind(node->op, i) == 'm') continue;
            is_known &= value->is_known;
            is_small &= value->is_small;
        }
        for (int i = 0; i < node->out.count; i++) {
            if (!node->out.items[i]) continue;
            node->out.items[i]->is_known = is_known;
            node->out.items[i]->is_small = is_known && is_small;
        }
        EACH_SUBGRAPH(a, node) find_known(a->graph);
    }
}

void nt_onnx_classify(nt_onnx *model) {
    find_parameters(&model->graph);
    for (nt_onnx_value *value = model->first_value; value; value = value->next) {
        value->is_known = value->stored && !value->is_parameter;
        value->is_small = value->is_known && nt_onnx_count(value->stored) <= SMALL;
    }
    find_known(&model->graph);
}

/* Goes backwards, so that a value's first reader seen is its last. `owners` has, for each depth,
 * the node that is being visited; a subgraph's reads count as those of the node that runs it. */
static void place_nodes(nt_onnx *model, nt_onnx_graph *graph, nt_onnx_node **owners);

static void note_read(nt_onnx_value *value, bool on_host, nt_onnx_node *const *owners) {
    const bool is_first = !value->host_reads && !value->device_reads;
    *(on_host ? &value->host_reads : &value->device_reads) = true;
    if (!is_first || value->stored) return;
    nt_onnx_node *last = owners[value->depth];
    value->next_released = last->first_released;
    last->first_released = value;
}

static void place_node(nt_onnx *model, nt_onnx_node *node, nt_onnx_node **owners) {
    for (int i = 0; i < node->out.count; i++) {
        const nt_onnx_value *value = node->out.items[i];
        node->on_host |= value && (value->is_small || (value->is_known && value->host_reads));
    }
    for (int i = 0; i < node->in.count; i++) {
        nt_onnx_value *value = node->in.items[i];
        const char kind = nt_onnx_input_kind(node->op, i);
        if (!value) continue;
        note_read(value, kind == 'm' ? value->is_small : node->on_host || kind == 'h', owners);
        value->is_kernel |= kind == 'k';
    }
    for (int i = 0; i < node->attribute_count; i++) {
        nt_onnx_attribute *a = &node->attributes[i];
        if (a->stored) a->tensor = nt_onnx_own(model, nt_onnx_tensor(a->stored, NT_CPU));
        if (a->graph) place_nodes(model, a->graph, owners);
        a->stored = NULL;
    }
}

static void place_nodes(nt_onnx *model, nt_onnx_graph *graph, nt_onnx_node **owners) {
    nt_onnx_node end = {0};
    owners[graph->depth] = &end;
    for (int i = 0; i < graph->out.count; i++) note_read(graph->out.items[i], false, owners);
    graph->first_released = end.first_released;
    for (nt_onnx_node *node = graph->last; node; node = node->previous) {
        owners[graph->depth] = node;
        place_node(model, node, owners);
    }
    owners[graph->depth] = NULL;
}

/* A single value reaches a kernel as an argument. */
static bool lives_on_device(const nt_onnx_value *value) {
    return value->stored &&
           (value->is_parameter || (value->device_reads && nt_onnx_count(value->stored) != 1));
}

/* Subgraphs and functions may repeat a name. */
static const char *unique_name(nt_onnx *model, const nt_onnx_value *value, nt_map *taken) {
    nt_text name = {0};
    nt_text_printf(&name, "%s", value->name);
    while (name.str && !nt_failed() && nt_map_get(taken, name.str, name.length + 1))
        nt_text_printf(&name, "_%d", value->index);
    if (name.str) nt_map_put(taken, name.str, name.length + 1, model);
    const char *copy = nt_onnx_copy_text(model, (nt_span){(const uint8_t *)name.str, name.length});
    nt_text_free(&name);
    return copy;
}

static nt_tensor *on_device(nt_onnx *model, const nt_onnx_value *value) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = nt_onnx_tensor(value->stored, model->device);
    /* Convolutions then give channels-last results, which are the fastest to make and to read. */
    if (value->is_kernel && (nt_ndim(x) == 4 || nt_ndim(x) == 5))
        x = nt_to(x, NT_DEFAULTS, NT_CHANNELS_LAST, false);
    x = nt_onnx_own(model, value->is_parameter ? nt_parameter(x) : x);
    nt_scope_end(scope);
    return x;
}

static void make_state(nt_onnx *model) {
    size_t count = 0;
    for (const nt_onnx_value *value = model->first_value; value; value = value->next)
        count += lives_on_device(value);
    const char **names = nt_onnx_allocate(model, count, sizeof *names);
    nt_tensor **items = nt_onnx_allocate(model, count, sizeof(nt_tensor *));
    model->state = (nt_named_tensors){names, items, 0};
    nt_map taken = {0};
    for (int parameters = 1; parameters >= 0; parameters--)
        for (nt_onnx_value *value = model->first_value; value && !nt_failed();
             value = value->next) {
            if (!lives_on_device(value) || value->is_parameter != parameters) continue;
            value->state_index = model->state.count++;
            model->parameter_count += parameters;
            names[value->state_index] = unique_name(model, value, &taken);
            items[value->state_index] = on_device(model, value);
        }
    nt_map_clear(&taken, NULL);
}

void nt_onnx_place(nt_onnx *model) {
    nt_onnx_node *owners[NT_ONNX_MAX_NESTING + 1];
    place_nodes(model, &model->graph, owners);
    make_state(model);
    for (nt_onnx_value *value = model->first_value; value; value = value->next) {
        if (value->stored && !value->is_parameter &&
            (value->host_reads || (value->device_reads && value->state_index < 0)))
            value->on_host = nt_onnx_own(model, nt_onnx_tensor(value->stored, NT_CPU));
        value->stored = NULL;
    }
}

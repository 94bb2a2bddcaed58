/* From a ModelProto to the model's graphs. Names are resolved, functions are inlined, and each node
 * is checked against its operator. The numbers of the fields are those of onnx.proto. */
#include <string.h>

#include "base/compiler.h"
#include "base/text.h"
#include "onnx/operator.h"
#include "onnx/stored.h"

enum { MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_FUNCTION = 25, OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum {
    GRAPH_NODE = 1,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_SPARSE = 15
};
enum {
    NODE_INPUT = 1,
    NODE_OUTPUT,
    NODE_NAME,
    NODE_TYPE,
    NODE_ATTRIBUTE,
    NODE_DOMAIN = 7,
    NODE_OVERLOAD
};
enum {
    FUNCTION_NAME = 1,
    FUNCTION_INPUT = 4,
    FUNCTION_OUTPUT,
    FUNCTION_NODE = 7,
    FUNCTION_OPSET = 9,
    FUNCTION_DOMAIN,
    FUNCTION_DEFAULT,
    FUNCTION_OVERLOAD = 13
};
/* The field of an attribute's value has the number of its type, plus 1. */
enum {
    ATTRIBUTE_NAME = 1,
    REAL,
    INTEGER,
    TEXT,
    TENSOR,
    GRAPH,
    REALS,
    INTEGERS,
    TEXTS,
    ATTRIBUTE_TYPE = 20,
    ATTRIBUTE_REFERENCE
};
enum {
    TENSOR_NAME = 8,
    INFO_NAME = 1,
    INFO_TYPE,
    TYPE_TENSOR = 1,
    TYPE_DTYPE = 1,
    TYPE_SHAPE,
    SHAPE_SIZE = 1,
    SIZE_VALUE = 1,
    SIZE_NAME
};

/* Nodes should come after those that they read, but some tools append theirs. This bounds how long
 * a chain of such nodes is followed. */
enum { MAX_DISORDER = 256 };
/* A function is read again for each call, so a small file could otherwise take any time. */
enum { MAX_INLINED_BYTES = 256 << 20 };
enum { MAX_ATTRIBUTES = 64 };

typedef struct {
    nt_onnx *model;
    nt_onnx_files files;
    nt_map functions; /* by function_key, each an nt_span */
    nt_map is_missing;
    nt_text missing; /* the names of operators */
    int node_count, nesting, disorder;
    size_t inlined_bytes;
} parser;

/* The names of a graph, or of one call of a function. */
typedef struct names {
    parser *parser;
    nt_onnx_graph *graph;
    struct names *outer;
    nt_map values, producers; /* the second has a waiting_node for each output */
    int opset;
    const struct names *caller; /* within a function: where the call stands */
    nt_span call, function;
} names;

typedef struct {
    nt_span proto;
    bool is_started;
} waiting_node;

static nt_onnx_value absent; /* a function's input that its caller left out */

static void read_node(names *scope, waiting_node *waiting);
static void read_graph(names scope, nt_span proto);

static bool within(int64_t count, int64_t limit, const char *what) {
    return count <= limit ||
           nt_fail(NT_ERROR_FORMAT, "it is past the limit of %lld %s", (long long)limit, what);
}

static void bind(names *scope, nt_span name, nt_onnx_value *value) {
    if (!name.bytes || nt_failed()) return;
    if (nt_map_get(&scope->values, name.at, name.bytes))
        nt_fail(NT_ERROR_FORMAT, "it defines '%.*s' twice", NT_SPAN_TEXT(name));
    else nt_map_put(&scope->values, name.at, name.bytes, value ? value : &absent);
}

static nt_onnx_value *define(names *scope, nt_span name) {
    nt_onnx *model = scope->parser->model;
    if (!within(model->value_count + 1, NT_ONNX_MAX_VALUES, "values")) return NULL;
    nt_onnx_value *value = nt_onnx_allocate(model, 1, sizeof *value);
    if (!value) return NULL;
    *value = (nt_onnx_value){.name = nt_onnx_copy_text(model, name),
                             .index = model->value_count++,
                             .depth = scope->graph->depth,
                             .state_index = -1};
    *(model->last_value ? &model->last_value->next : &model->first_value) = value;
    model->last_value = value;
    bind(scope, name, value);
    return value;
}

/* NULL for an empty name, too. */
static nt_onnx_value *resolve(names *scope, nt_span name) {
    if (!name.bytes) return NULL;
    for (names *at = scope; at && !nt_failed(); at = at->outer) {
        waiting_node *producer = nt_map_get(&at->producers, name.at, name.bytes);
        if (producer && !producer->is_started) {
            if (within(++at->parser->disorder, MAX_DISORDER,
                       "nodes in a row that come after their readers"))
                read_node(at, producer);
            at->parser->disorder--;
        }
        nt_onnx_value *value = nt_map_get(&at->values, name.at, name.bytes);
        if (value) return value == &absent ? NULL : value;
    }
    return nt_fail(NT_ERROR_FORMAT, "it reads '%.*s', which nothing before it defines",
                   NT_SPAN_TEXT(name));
}

static nt_onnx_values room_for(names *scope, int count) {
    nt_onnx_value **items =
        within(count, NT_ONNX_MAX_VALUES, "values")
            ? nt_onnx_allocate(scope->parser->model, (size_t)count, sizeof(nt_onnx_value *))
            : NULL;
    return (nt_onnx_values){items, 0};
}

static void add_read(nt_onnx_values *list, nt_onnx_value *value) {
    if (value) value->readers++;
    if (list->items) list->items[list->count++] = value;
}

static void read_nodes(names *scope, nt_span proto, int number) {
    const int count = nt_wire_count(proto, number);
    parser *p = scope->parser;
    if (!within((int64_t)p->node_count + count, NT_ONNX_MAX_NODES, "nodes")) return;
    p->node_count += count;
    waiting_node *nodes = nt_scope_alloc((size_t)count, sizeof *nodes), *next = nodes;
    NT_WIRE_EACH(node, proto, number) {
        next->proto = node.span;
        NT_WIRE_EACH(output, node.span, NODE_OUTPUT)
        if (output.span.bytes)
            nt_map_put(&scope->producers, output.span.at, output.span.bytes, next);
        next++;
    }
    for (int i = 0; i < count && !nt_failed(); i++)
        if (!nodes[i].is_started) read_node(scope, &nodes[i]);
}

static void forget(names *scope) {
    nt_map_clear(&scope->values, NULL);
    nt_map_clear(&scope->producers, NULL);
}

static bool is_standard(nt_span domain) { return !domain.bytes || nt_span_is(domain, "ai.onnx"); }

static int opset_of(nt_span proto, int number, int opset) {
    NT_WIRE_EACH(entry, proto, number) {
        const int64_t version = nt_wire_integer(entry.span, OPSET_VERSION);
        if (!is_standard(nt_wire_span(entry.span, OPSET_DOMAIN))) continue;
        if (version < 1 || version > NT_ONNX_NEWEST_OPSET)
            nt_fail(NT_ERROR_UNSUPPORTED, "it has opset %lld; export it with one up to %d",
                    (long long)version, NT_ONNX_NEWEST_OPSET);
        else opset = (int)version;
    }
    return opset;
}

/* Such as "com.microsoft.Attention". It is also how a missing operator is named. */
static nt_text function_key(nt_span proto, int domain, int name, int overload) {
    const nt_span parts[] = {nt_wire_span(proto, domain), nt_wire_span(proto, name),
                             nt_wire_span(proto, overload)};
    nt_text key = {0};
    nt_text_add(&key, "", 0);
    for (int i = is_standard(parts[0]); i < NT_COUNT_OF(parts); i++) {
        if (parts[i].bytes && key.length) nt_text_add(&key, ".", 1);
        if (parts[i].bytes) nt_text_add(&key, (const char *)parts[i].at, parts[i].bytes);
    }
    return key;
}

static bool may_read_again(parser *p, nt_span proto) {
    p->inlined_bytes += proto.bytes;
    return within((int64_t)p->inlined_bytes, MAX_INLINED_BYTES, "bytes of inlined functions");
}

static void inline_call(names *scope, nt_span call, nt_span function) {
    parser *p = scope->parser;
    names inner = {.parser = p,
                   .graph = scope->graph,
                   .caller = scope,
                   .call = call,
                   .function = function,
                   .opset = opset_of(function, FUNCTION_OPSET, scope->opset)};
    nt_field given = {.rest = call};
    NT_WIRE_EACH(formal, function, FUNCTION_INPUT)
    bind(&inner, formal.span, nt_wire_next(&given, NODE_INPUT) ? resolve(scope, given.span) : NULL);
    if (within(++p->nesting, NT_ONNX_MAX_NESTING, "levels of nesting") &&
        may_read_again(p, function))
        read_nodes(&inner, function, FUNCTION_NODE);
    p->nesting--;
    given = (nt_field){.rest = call};
    NT_WIRE_EACH(formal, function, FUNCTION_OUTPUT)
    if (nt_wire_next(&given, NODE_OUTPUT)) bind(scope, given.span, resolve(&inner, formal.span));
    forget(&inner);
}

static nt_span attribute_named(nt_span proto, int number, nt_span name) {
    NT_WIRE_EACH(field, proto, number) {
        const nt_span own = nt_wire_span(field.span, ATTRIBUTE_NAME);
        if (own.bytes == name.bytes && memcmp(own.at, name.at, name.bytes) == 0) return field.span;
    }
    return (nt_span){0};
}

/* A function's node may take an attribute from the call. Absent if that gives none. */
static nt_span follow_reference(const names *scope, nt_span attribute) {
    const nt_span name = nt_wire_span(attribute, ATTRIBUTE_REFERENCE);
    if (!name.bytes) return attribute;
    if (!scope->caller || !may_read_again(scope->parser, scope->call) ||
        !may_read_again(scope->parser, scope->function))
        return (nt_span){0};
    const nt_span given =
        follow_reference(scope->caller, attribute_named(scope->call, NODE_ATTRIBUTE, name));
    return given.at ? given : attribute_named(scope->function, FUNCTION_DEFAULT, name);
}

/* A single number that is 0 may be left out of the file. */
static void *read_numbers(nt_onnx *model, nt_span proto, int number, nt_wire_type type,
                          int *count) {
    const size_t item_bytes = type == NT_WIRE_VARINT ? sizeof(int64_t) : sizeof(float);
    const size_t found = nt_wire_numbers(proto, number, type, NULL, 0);
    void *items = nt_onnx_allocate(model, found + 1, item_bytes);
    nt_wire_numbers(proto, number, type, items, item_bytes);
    *count = number < REALS ? 1 : (int)found;
    return items;
}

static void read_attribute(names *scope, nt_span proto, nt_onnx_attribute *a) {
    nt_onnx *model = scope->parser->model;
    const int64_t type = nt_wire_integer(proto, ATTRIBUTE_TYPE);
    const int field = type >= 0 && type < TEXTS ? (int)type + 1 : 0;
    if (field == INTEGER || field == INTEGERS) {
        a->ints.items = read_numbers(model, proto, field, NT_WIRE_VARINT, &a->ints.count);
    } else if (field == REAL || field == REALS) {
        a->reals = read_numbers(model, proto, field, NT_WIRE_32_BITS, &a->real_count);
    } else if (field == TEXT || field == TEXTS) {
        a->texts = nt_onnx_allocate(model, (size_t)nt_wire_count(proto, field), sizeof *a->texts);
        NT_WIRE_EACH(text, proto, field)
        a->texts[a->text_count++] = nt_onnx_copy_text(model, text.span);
    } else if (field == TENSOR) {
        a->stored = nt_onnx_read_tensor(nt_wire_span(proto, field), &scope->parser->files);
    } else if (field == GRAPH) {
        names inner = *scope;
        inner.graph = a->graph = nt_onnx_allocate(model, 1, sizeof *a->graph);
        inner.values = inner.producers = (nt_map){0};
        inner.outer = scope;
        if (!a->graph) return;
        a->graph->depth = scope->graph->depth + 1;
        read_graph(inner, nt_wire_span(proto, field));
    } else {
        nt_fail(NT_ERROR_UNSUPPORTED, "novatorch lacks the type of its attribute '%s'", a->name);
    }
}

static void read_attributes(names *scope, nt_span proto, nt_onnx_node *node) {
    nt_onnx *model = scope->parser->model;
    const int count = nt_wire_count(proto, NODE_ATTRIBUTE);
    if (!within(count, MAX_ATTRIBUTES, "attributes")) return;
    node->attributes = nt_onnx_allocate(model, (size_t)count, sizeof *node->attributes);
    NT_WIRE_EACH(field, proto, NODE_ATTRIBUTE) {
        const nt_span value = follow_reference(scope, field.span);
        if (!value.at) continue;
        nt_onnx_attribute *a = &node->attributes[node->attribute_count++];
        a->name = nt_onnx_copy_text(model, nt_wire_span(field.span, ATTRIBUTE_NAME));
        read_attribute(scope, value, a);
    }
}

static void define_constant(names *scope, const nt_onnx_node *node, nt_span name) {
    if (node->attribute_count != 1) nt_fail(NT_ERROR_FORMAT, "it needs one attribute, its value");
    nt_onnx_value *value = define(scope, name);
    nt_onnx_stored *listed = nt_scope_alloc(1, sizeof *listed + sizeof(int64_t));
    if (nt_failed()) return;
    const nt_onnx_attribute *a = node->attributes;
    int64_t *count = (int64_t *)(listed + 1);
    *count = a->reals ? a->real_count : a->ints.count;
    listed->dtype = a->reals ? NT_FLOAT32 : NT_INT64;
    listed->shape = (nt_ints){count, *count != 1 || a->name[strlen(a->name) - 1] == 's'};
    listed->data = (nt_span){a->reals ? (const uint8_t *)a->reals : (const uint8_t *)a->ints.items,
                             (size_t)*count * nt_dtype_size(listed->dtype)};
    value->stored = a->stored ? a->stored : listed;
}

static void add_node(names *scope, nt_span proto, const nt_onnx_operator *op) {
    nt_onnx *model = scope->parser->model;
    nt_onnx_node *node = nt_onnx_allocate(model, 1, sizeof *node);
    if (!node) return;
    const nt_span name = nt_wire_span(proto, NODE_NAME), output = nt_wire_span(proto, NODE_OUTPUT);
    *node = (nt_onnx_node){.name = nt_onnx_copy_text(model, name.bytes ? name : output),
                           .op = op,
                           .opset = scope->opset,
                           .in = room_for(scope, nt_wire_count(proto, NODE_INPUT))};
    NT_WIRE_EACH(input, proto, NODE_INPUT) add_read(&node->in, resolve(scope, input.span));
    if (nt_failed()) return;
    read_attributes(scope, proto, node);
    nt_onnx_check_node(node, nt_wire_count(proto, NODE_OUTPUT));
    if (strcmp(op->name, "Constant") == 0) {
        define_constant(scope, node, output);
    } else if (strcmp(op->name, "Identity") == 0 && !nt_failed()) {
        node->in.items[0]->readers--;
        bind(scope, output, node->in.items[0]);
    } else {
        node->out = room_for(scope, nt_wire_count(proto, NODE_OUTPUT));
        NT_WIRE_EACH(field, proto, NODE_OUTPUT) {
            nt_onnx_value *value = field.span.bytes ? define(scope, field.span) : NULL;
            if (value) value->producer = node;
            node->out.items[node->out.count++] = value;
        }
        node->previous = scope->graph->last;
        *(node->previous ? &node->previous->next : &scope->graph->first) = node;
        scope->graph->last = node;
    }
    nt_onnx_explain("%s '%s'", op->name, node->name ? node->name : "");
}

static void read_node(names *scope, waiting_node *waiting) {
    parser *p = scope->parser;
    waiting->is_started = true;
    nt_text key = function_key(waiting->proto, NODE_DOMAIN, NODE_TYPE, NODE_OVERLOAD);
    if (!key.length) nt_fail(NT_ERROR_FORMAT, "it has a node with no operator");
    if (!nt_failed()) {
        const nt_onnx_operator *op = nt_onnx_operator_named(key.str);
        const nt_span *function = nt_map_get(&p->functions, key.str, key.length);
        if (function) inline_call(scope, waiting->proto, *function);
        else if (op) add_node(scope, waiting->proto, op);
        else { /* go on, so that one message can name them all */
            if (!nt_map_get(&p->is_missing, key.str, key.length))
                nt_text_printf(&p->missing, "%s%.200s", p->missing.length ? ", " : "", key.str);
            nt_map_put(&p->is_missing, key.str, key.length, p);
            NT_WIRE_EACH(output, waiting->proto, NODE_OUTPUT) define(scope, output.span);
        }
    }
    nt_text_free(&key);
}

static void read_port(nt_onnx *model, nt_span info, nt_onnx_ports *ports) {
    const nt_span type = nt_wire_span(info, INFO_TYPE), tensor = nt_wire_span(type, TYPE_TENSOR);
    const nt_span shape = nt_wire_span(tensor, TYPE_SHAPE), name = nt_wire_span(info, INFO_NAME);
    const int64_t code = nt_wire_integer(tensor, TYPE_DTYPE);
    if (type.bytes && !tensor.at)
        nt_fail(NT_ERROR_UNSUPPORTED, "a model's inputs and outputs must be tensors");
    int ndim = nt_wire_count(shape, SHAPE_SIZE);
    if (!within(ndim, NT_MAX_DIMS, "dimensions")) ndim = 0;
    int64_t *sizes = nt_onnx_allocate(model, (size_t)ndim, sizeof *sizes);
    const char **size_names = nt_onnx_allocate(model, (size_t)ndim, sizeof *size_names);
    if (ports->items)
        ((nt_onnx_port *)ports->items)[ports->count++] =
            (nt_onnx_port){nt_onnx_copy_text(model, name),
                           code ? nt_onnx_dtype(code) : NT_DTYPE_DEFAULT,
                           shape.at != NULL,
                           {sizes, ndim},
                           size_names};
    NT_WIRE_EACH(size, shape, SHAPE_SIZE) {
        *sizes++ = nt_wire_count(size.span, SIZE_VALUE)
                       ? nt_max64(nt_wire_integer(size.span, SIZE_VALUE), -1)
                       : -1;
        *size_names++ = nt_onnx_copy_text(model, nt_wire_span(size.span, SIZE_NAME));
    }
    nt_onnx_explain("'%.*s'", NT_SPAN_TEXT(name));
}

static void read_graph(names scope, nt_span proto) {
    parser *p = scope.parser;
    nt_onnx *model = p->model;
    nt_onnx_graph *graph = scope.graph;
    const int inputs = nt_wire_count(proto, GRAPH_INPUT),
              outputs = nt_wire_count(proto, GRAPH_OUTPUT);
    within(++p->nesting, NT_ONNX_MAX_NESTING, "levels of nesting");
    if (nt_wire_count(proto, GRAPH_SPARSE))
        nt_fail(NT_ERROR_UNSUPPORTED, "novatorch lacks sparse initializers");
    graph->in = room_for(&scope, inputs);
    graph->out = room_for(&scope, outputs);
    if (graph->depth == 0) {
        model->inputs.items = nt_onnx_allocate(model, (size_t)inputs, sizeof(nt_onnx_port));
        model->outputs.items = nt_onnx_allocate(model, (size_t)outputs, sizeof(nt_onnx_port));
    }
    NT_WIRE_EACH(tensor, proto, GRAPH_INITIALIZER) {
        const nt_span name = nt_wire_span(tensor.span, TENSOR_NAME);
        nt_onnx_value *value = define(&scope, name);
        if (nt_failed()) break;
        value->stored = nt_onnx_read_tensor(tensor.span, &p->files);
        value->is_initializer = true;
        nt_onnx_explain("the tensor '%.*s'", NT_SPAN_TEXT(name));
    }
    NT_WIRE_EACH(info, proto, GRAPH_INPUT) {
        const nt_span name = nt_wire_span(info.span, INFO_NAME);
        const nt_onnx_value *known =
            name.bytes ? nt_map_get(&scope.values, name.at, name.bytes) : NULL;
        if (known && known->is_initializer) continue; /* older files list their weights here too */
        graph->in.items[graph->in.count++] = define(&scope, name);
        if (graph->depth == 0 && !nt_failed()) read_port(model, info.span, &model->inputs);
    }
    read_nodes(&scope, proto, GRAPH_NODE);
    NT_WIRE_EACH(info, proto, GRAPH_OUTPUT) {
        nt_onnx_value *value = resolve(&scope, nt_wire_span(info.span, INFO_NAME));
        if (!value) nt_fail(NT_ERROR_FORMAT, "an output of a graph has no value");
        add_read(&graph->out, value);
        if (graph->depth == 0 && !nt_failed()) read_port(model, info.span, &model->outputs);
    }
    p->nesting--;
    forget(&scope);
}

void nt_onnx_read(nt_onnx *model, nt_span data, const char *path) {
    static const char pointer[] = "version https://git-lfs";
    if (data.bytes > sizeof pointer && memcmp(data.at, pointer, sizeof pointer - 1) == 0)
        nt_fail(NT_ERROR_FORMAT, "it is only a Git LFS pointer; get the model with `git lfs pull`");
    if (!within((int64_t)data.bytes, NT_ONNX_MAX_BYTES, "bytes; keep its weights as external data"))
        return;
    parser p = {.model = model, .files.model_path = path};
    const nt_span graph = nt_wire_span(data, MODEL_GRAPH);
    if (!graph.at || !nt_wire_count(data, MODEL_OPSET))
        nt_fail(NT_ERROR_FORMAT, "it has no %s, so it is cut short or no ONNX model",
                graph.at ? "opset" : "graph");
    NT_WIRE_EACH(field, data, MODEL_FUNCTION) {
        nt_text key = function_key(field.span, FUNCTION_DOMAIN, FUNCTION_NAME, FUNCTION_OVERLOAD);
        nt_span *function = nt_scope_alloc(1, sizeof *function);
        if (function) *function = field.span;
        if (function && key.length) nt_map_put(&p.functions, key.str, key.length, function);
        within((int64_t)p.functions.count, NT_ONNX_MAX_NODES, "functions");
        nt_text_free(&key);
    }
    read_graph((names){.parser = &p,
                       .graph = &model->graph,
                       .opset = opset_of(data, MODEL_OPSET, NT_ONNX_NEWEST_OPSET)},
               graph);
    if (p.missing.length) {
        nt_error_clear(); /* what went wrong after them may be their doing */
        nt_fail(NT_ERROR_UNSUPPORTED, "it needs operators that novatorch lacks: %s", p.missing.str);
    }
    nt_text_free(&p.missing);
    nt_map_clear(&p.is_missing, NULL);
    nt_map_clear(&p.functions, NULL);
    nt_map_clear(&p.files.mapped, NULL);
}

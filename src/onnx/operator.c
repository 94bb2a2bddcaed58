/* Finding an operator, checking a node against it, and what the operators share. */
#include "onnx/operator.h"

#include <string.h>

#include "onnx/stored.h"
#include "tensor/tensor.h"

enum { MAX_SETTING_VALUES = 1 << 24 };

const nt_onnx_operator *nt_onnx_operator_named(const char *name) {
    static const nt_onnx_operator *const tables[] = {
        nt_onnx_factories, nt_onnx_shapes,     nt_onnx_elementwise, nt_onnx_indexing,
        nt_onnx_layers,    nt_onnx_reductions, nt_onnx_windows,     nt_onnx_resampling,
        nt_onnx_attention, nt_onnx_recurrent,  nt_onnx_quantized,   nt_onnx_control,
        nt_onnx_signals,   nt_onnx_boxes};
    for (int i = 0; i < NT_COUNT_OF(tables); i++)
        for (const nt_onnx_operator *op = tables[i]; op->name; op++)
            if (strcmp(op->name, name) == 0) return op;
    return NULL;
}

char nt_onnx_input_kind(const nt_onnx_operator *op, int input) {
    for (const char *kind = op->inputs; *kind; kind++)
        if (*kind != '|' && (input-- == 0 || kind[1] == '*')) return *kind;
    return 0;
}

/* What follows the name in the operator's list of attributes; NULL if it is not there. */
static const char *listed(const nt_onnx_operator *op, const char *name) {
    const size_t length = strlen(name);
    for (const char *at = op->attributes; at && *at; at += strcspn(at, " "), at += *at == ' ')
        if (strcspn(at, " =") == length && strncmp(at, name, length) == 0) return at + length;
    return NULL;
}

/* Among "=a|b|c"; -1 if it is not there. */
static int position_among(const char *choices, const char *text) {
    for (int position = 0; *choices == '=' || *choices == '|'; position++) {
        const size_t length = strcspn(++choices, " |");
        if (length == strlen(text) && strncmp(choices, text, length) == 0) return position;
        choices += length;
    }
    return -1;
}

static void check_attribute(const nt_onnx_node *node, const nt_onnx_attribute *a) {
    const char *choices = listed(node->op, a->name);
    if (!choices || (a->graph && !node->op->varies)) {
        nt_fail(NT_ERROR_UNSUPPORTED, "novatorch lacks its attribute '%s'", a->name);
        return;
    }
    for (int i = 0; *choices == '=' && i < a->text_count; i++)
        if (position_among(choices, a->texts[i]) < 0)
            nt_fail(NT_ERROR_UNSUPPORTED, "novatorch lacks %s='%s'", a->name, a->texts[i]);
    if (strcmp(a->name, "to") == 0 || strstr(a->name, "dtype"))
        nt_onnx_dtype_in(node, a->name, NT_DTYPE_DEFAULT);
}

void nt_onnx_check_node(const nt_onnx_node *node, int output_count) {
    if (nt_failed()) return;
    const nt_onnx_operator *op = node->op;
    const bool has_optional = strchr(op->inputs, '|');
    const int required = (int)strcspn(op->inputs, "|*");
    for (int i = 0; i < node->in.count || i < required; i++) {
        if (!nt_onnx_input_kind(op, i))
            nt_fail(NT_ERROR_UNSUPPORTED, "novatorch lacks its input %d", i);
        else if ((i < required || !has_optional) && (i >= node->in.count || !node->in.items[i]))
            nt_fail(NT_ERROR_FORMAT, "its input %d is missing", i);
    }
    if (op->outputs >= 0 && output_count > nt_max64(op->outputs, 1))
        nt_fail(NT_ERROR_UNSUPPORTED, "novatorch lacks its output %d", output_count - 1);
    for (int i = 0; i < node->attribute_count; i++) check_attribute(node, &node->attributes[i]);
}

const nt_onnx_attribute *nt_onnx_attribute_of(const nt_onnx_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0) return &node->attributes[i];
    return NULL;
}

static bool has_type(bool fits, const char *name, const char *type) {
    return fits || nt_fail(NT_ERROR_FORMAT, "its attribute '%s' must be %s", name, type);
}

int64_t nt_onnx_int(const nt_onnx_node *node, const char *name, int64_t fallback) {
    const nt_onnx_attribute *a = nt_onnx_attribute_of(node, name);
    return a && has_type(a->ints.count == 1, name, "an integer") ? a->ints.items[0] : fallback;
}

double nt_onnx_real(const nt_onnx_node *node, const char *name, double fallback) {
    const nt_onnx_attribute *a = nt_onnx_attribute_of(node, name);
    return a && has_type(a->real_count == 1, name, "a float") ? (double)a->reals[0] : fallback;
}

nt_ints nt_onnx_ints(const nt_onnx_node *node, const char *name) {
    const nt_onnx_attribute *a = nt_onnx_attribute_of(node, name);
    return a && has_type(a->ints.items, name, "integers") ? a->ints : NT_NO_INTS;
}

int nt_onnx_choice(const nt_onnx_node *node, const char *name) {
    const nt_onnx_attribute *a = nt_onnx_attribute_of(node, name);
    if (!a || !has_type(a->text_count == 1, name, "a string")) return 0;
    return position_among(listed(node->op, name), a->texts[0]);
}

nt_dtype nt_onnx_dtype_in(const nt_onnx_node *node, const char *name, nt_dtype fallback) {
    const int64_t code = nt_onnx_int(node, name, 0);
    return code ? nt_onnx_dtype(code) : fallback;
}

static void *read_as(nt_tensor *x, nt_dtype dtype) {
    if (!x || !nt_onnx_require(nt_numel(x) <= MAX_SETTING_VALUES, "a shorter list of settings"))
        return NULL;
    const size_t count = (size_t)nt_numel(x), item_bytes = nt_dtype_size(dtype);
    void *values = nt_scope_alloc(count + 1, item_bytes);
    const bool was_recording = nt_recording;
    nt_recording = false; /* a recorded cast would cut the graph when it is read */
    if (values) nt_read(nt_cast(x, dtype), values, count * item_bytes);
    nt_recording = was_recording;
    return nt_failed() ? NULL : values;
}

nt_ints nt_onnx_read_ints(nt_tensor *x) {
    const int64_t *items = read_as(x, NT_INT64);
    return (nt_ints){items, items ? (int)nt_numel(x) : 0};
}

const double *nt_onnx_read_reals(nt_tensor *x) { return read_as(x, NT_FLOAT64); }

nt_ints nt_onnx_setting(const nt_onnx_call *call, int input, const char *attribute) {
    return IN(input) ? nt_onnx_read_ints(IN(input)) : INTS(attribute);
}

int nt_onnx_axis(const nt_tensor *x, int64_t axis) {
    return nt_onnx_require(nt_ndim(x) > 0, "a tensor that has an axis")
               ? nt_dim_index("axis", axis, nt_ndim(x))
               : 0;
}

nt_layout nt_onnx_layout(const nt_tensor *x) { return x ? x->layout : (nt_layout){0}; }

nt_tensor *nt_onnx_along(nt_tensor *vector, const nt_tensor *x, int64_t axis) {
    for (int i = nt_onnx_axis(x, axis) + 1; i < nt_ndim(x); i++) vector = nt_unsqueeze(vector, -1);
    return vector;
}

bool nt_onnx_require(bool condition, const char *needs) {
    if (!condition) nt_fail(NT_ERROR_SHAPE, "it needs %s", needs);
    return condition && !nt_failed();
}

nt_tensor *nt_onnx_wrapped(nt_tensor *indices, int64_t size) {
    return nt_evaluate("i < 0 ? i + n : i", "i n",
                       NT_LIST(nt_cast(indices, NT_INT64), nt_integer(size)));
}

nt_tensor *nt_onnx_padded(nt_tensor *x, int count, const int64_t *before, const int64_t *after,
                          double value) {
    while (count > 0 && *before == 0 && *after == 0) count--, before++, after++;
    int64_t amounts[NT_MAX_DIMS][2];
    for (int i = 0; i < count; i++) {
        amounts[count - 1 - i][0] = before[i];
        amounts[count - 1 - i][1] = after[i];
    }
    return count ? nt_pad(x, (nt_ints){*amounts, 2 * count}, NT_PAD_CONSTANT, value) : x;
}

/* Loading a model, and the memory that it owns. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "onnx/stored.h"

void *nt_onnx_own(nt_onnx *model, void *object) {
    if (!object || nt_failed() ||
        !nt_reserve(&model->owned, &model->owned_capacity, model->owned_count + 1, sizeof(void *)))
        return NULL;
    model->owned[model->owned_count++] = nt_retain(object);
    return object;
}

void *nt_onnx_allocate(nt_onnx *model, size_t count, size_t item_bytes) {
    typedef struct {
        nt_object object;
        nt_max_align items[];
    } block;
    block *memory = nt_failed() ? NULL : nt_object_new(sizeof *memory + count * item_bytes, free);
    const bool is_kept = nt_onnx_own(model, memory);
    nt_release(memory);
    return is_kept ? memory->items : NULL;
}

const char *nt_onnx_copy_text(nt_onnx *model, nt_span text) {
    char *copy = text.bytes ? nt_onnx_allocate(model, text.bytes + 1, 1) : NULL;
    return copy ? memcpy(copy, text.at, text.bytes) : "";
}

void nt_onnx_explain(const char *format, ...) {
    if (!nt_failed() || nt_error() == NT_ERROR_CALLBACK) return;
    nt_saved_error error;
    nt_error_set_aside(&error);
    char place[NT_MESSAGE_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    nt_fail(error.kind, "%s: %s", place, error.message);
}

static void destroy(void *object) {
    nt_onnx *model = object;
    for (size_t i = 0; i < model->owned_count; i++) nt_release(model->owned[i]);
    free(model->owned);
    free(model);
}

static nt_onnx *load(nt_span data, const char *path, nt_device device) {
    nt_onnx *model = nt_failed() ? NULL : nt_scope_adopt(nt_object_new(sizeof *model, destroy));
    if (!model) return NULL;
    model->device = nt_device_of(nt_empty(NT_SHAPE(0), (nt_options){NT_UINT8, device}));
    if (nt_failed()) return NULL;
    nt_onnx_read(model, data, path);
    if (!nt_failed()) nt_onnx_classify(model);
    if (!nt_failed()) nt_onnx_rewrite(model, &model->graph);
    if (!nt_failed()) nt_onnx_place(model);
    nt_onnx_explain("cannot load %s", path ? path : "the ONNX model");
    return model;
}

nt_onnx *nt_onnx_load(const char *path, nt_device device) {
    if (!path || nt_failed()) return nt_fail(NT_ERROR_VALUE, "onnx_load: the path is NULL");
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, load(nt_onnx_map_file(path), path, device));
}

nt_onnx *nt_onnx_parse(const void *data, size_t bytes, nt_device device) {
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, load((nt_span){data, data ? bytes : 0}, NULL, device));
}

nt_onnx_ports nt_onnx_inputs(const nt_onnx *model) {
    return model ? model->inputs : (nt_onnx_ports){0};
}

nt_onnx_ports nt_onnx_outputs(const nt_onnx *model) {
    return model ? model->outputs : (nt_onnx_ports){0};
}

nt_tensors nt_onnx_parameters(const nt_onnx *model) {
    return model ? (nt_tensors){model->state.items, model->parameter_count} : NT_NO_TENSORS;
}

nt_named_tensors nt_onnx_state(const nt_onnx *model) {
    return model ? model->state : (nt_named_tensors){0};
}

/* Between our decoder's parameters and those of a `transformers` checkpoint, in both directions. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/object.h"
#include "llm/config.h"
#include "llm/stored_names.h"
#include "nn/decoder.h"
#include "novatorch/novatorch.h"

#define MAX_SHARDS 1024
#define EMBEDDING "token_embedding.weight"
#define HEAD "head.weight"

typedef struct {
    const char *folder;
    nt_decoder_config config;
    nt_options options;
    nt_packed_format packing;
    nt_safetensors *shards[MAX_SHARDS];
    int shard_count;
    bool has_only_head; /* of a tied embedding and head */
} checkpoint;

static void open_listed_shards(checkpoint *from, const nt_json *weight_map, const char *index) {
    const char *opened[MAX_SHARDS];
    int count = 0;
    NT_JSON_EACH(item, weight_map) {
        if (item->kind != NT_JSON_STRING || strpbrk(item->string, "/\\"))
            nt_fail(NT_ERROR_FORMAT, "%s: '%.200s' is not in a file of that folder", index,
                    item->key);
        if (nt_failed()) return;
        bool known = false;
        for (int i = 0; i < count && !known; i++) known = strcmp(opened[i], item->string) == 0;
        if (known) continue;
        if (count == MAX_SHARDS) {
            nt_fail(NT_ERROR_FORMAT, "%s lists over %d shards", index, MAX_SHARDS);
            return;
        }
        opened[count++] = item->string;
        from->shards[from->shard_count++] =
            nt_safetensors_open(nt_path_in(from->folder, item->string).str);
    }
}

static void open_shards(checkpoint *from) {
    const nt_path whole = nt_path_in(from->folder, "model.safetensors");
    const nt_path index = nt_path_in(from->folder, "model.safetensors.index.json");
    if (nt_file_status_of(whole.str).exists) {
        from->shards[from->shard_count++] = nt_safetensors_open(whole.str);
        return;
    }
    if (!nt_file_status_of(index.str).exists)
        nt_fail(NT_ERROR_IO,
                "%s has no model.safetensors and no index of shards; weights in other formats must "
                "be saved again by `transformers`",
                from->folder);
    nt_json_document document = nt_read_json(index.str);
    const nt_json *weight_map = nt_json_member(document.root, "weight_map");
    if (nt_json_is(weight_map, NT_JSON_OBJECT)) open_listed_shards(from, weight_map, index.str);
    else nt_fail(NT_ERROR_FORMAT, "%s has no weight_map", index.str);
    nt_json_free(&document);
}

/* NULL if no shard has it. A model that was saved without its head lacks the first part of each
 * name, and one that also reads images has another before it. */
static const nt_stored_tensor *find_stored(const checkpoint *from, const char *name,
                                           nt_safetensors **shard) {
    char nested[256];
    snprintf(nested, sizeof nested, "language_model.%s", name);
    const char *names[] = {name, strchr(name, '.') + 1, nested};
    for (int i = 0; i < from->shard_count; i++)
        for (int form = 0; form < NT_COUNT_OF(names); form++) {
            const nt_stored_tensor *found = nt_safetensors_find(from->shards[i], names[form]);
            *shard = from->shards[i];
            if (found) return found;
        }
    return NULL;
}

static bool is_stored(const checkpoint *from, const char *name) {
    nt_safetensors *shard;
    return find_stored(from, name, &shard);
}

static nt_tensor *read_stored(const checkpoint *from, const char *name) {
    nt_safetensors *shard;
    const nt_stored_tensor *found = find_stored(from, name, &shard);
    return found ? nt_safetensors_read(shard, found->name, from->options.device)
                 : nt_fail(NT_ERROR_FORMAT, "%s lacks the tensor '%s'", from->folder, name);
}

/* A tied weight may be stored under either name, or both. Two that differ are not tied, whatever
 * the configuration says: the head was trained by itself. */
static void settle_tying(checkpoint *from) {
    const nt_stored_form embedding = nt_stored_form_of(&from->config, EMBEDDING, 2, 0);
    if (nt_failed() || !from->config.tie_embeddings || !is_stored(from, NT_STORED_HEAD)) return;
    from->has_only_head = !is_stored(from, embedding.names[0]);
    if (from->has_only_head) return;
    const nt_scope scope = nt_scope_begin();
    from->config.tie_embeddings =
        nt_equal(read_stored(from, NT_STORED_HEAD), read_stored(from, embedding.names[0]));
    nt_scope_end(scope);
}

static nt_tensor *read_joined(const checkpoint *from, const char *name, int ndim, int expert) {
    const nt_stored_form form = nt_stored_form_of(&from->config, name, ndim, expert);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *parts[NT_MAX_STORED_PARTS] = {NULL};
    for (int i = 0; i < form.count; i++) parts[i] = read_stored(from, form.names[i]);
    nt_tensor *x = form.count == 1 ? parts[0] : nt_cat((nt_tensors){parts, form.count}, 0);
    if (x && !nt_dtype_is_float(nt_dtype_of(x)))
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: '%s' is %s; quantized checkpoints are not handled",
                from->folder, form.names[0], nt_dtype_name(nt_dtype_of(x)));
    if (form.transposed) x = nt_transpose(x, 0, 1);
    return nt_scope_end_keeping(scope, nt_contiguous(nt_cast(x, from->options.dtype)));
}

static nt_tensor *read_experts(const checkpoint *from, const char *name, int count) {
    nt_tensor **matrices = nt_scope_alloc((size_t)count, sizeof(nt_tensor *));
    for (int i = 0; i < count && !nt_failed(); i++) matrices[i] = read_joined(from, name, 3, i);
    return nt_failed() ? NULL : nt_stack((nt_tensors){matrices, count}, 0);
}

static nt_tensor *fetch(const void *context, const char *name, nt_ints shape) {
    const checkpoint *from = context;
    if (from->has_only_head && strcmp(name, EMBEDDING) == 0) name = HEAD;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = shape.count == 3 ? read_experts(from, name, (int)shape.items[0])
                                    : read_joined(from, name, shape.count, 0);
    return nt_scope_end_keeping(scope, nt_parameter(x));
}

/* Only one layer's floats are in memory at a time. */
static nt_packed fetch_packed(const void *context, const char *name, nt_ints shape) {
    const checkpoint *from = context;
    if (!from->packing) return (nt_packed){0};
    const nt_scope scope = nt_scope_begin();
    const nt_packed packed = nt_pack(fetch(context, name, shape), from->packing, NT_DEFAULT_GROUP);
    if (!nt_failed() && packed.columns != shape.items[1])
        nt_fail(NT_ERROR_SHAPE, "%s: '%s' has %lld columns, but the configuration makes it %lld",
                from->folder, name, (long long)packed.columns, (long long)shape.items[1]);
    nt_retain(packed.scales);
    nt_scope_end_keeping(scope, packed.codes);
    nt_scope_adopt(packed.scales);
    return packed;
}

/* One dtype for all, since some checkpoints keep their norms wider than the rest. */
static nt_dtype default_dtype(const checkpoint *from) {
    if (from->options.device.type != NT_DEVICE_CUDA) return NT_FLOAT32;
    for (int i = 0; i < nt_safetensors_count(from->shards[0]); i++) {
        const nt_stored_tensor *stored = nt_safetensors_at(from->shards[0], i);
        if (stored->shape.count == 2 && nt_dtype_is_float(stored->dtype)) return stored->dtype;
    }
    return NT_FLOAT32;
}

nt_decoder *nt_llm_load_packed(const char *folder, nt_options options, nt_packed_format format) {
    checkpoint from = {.folder = folder,
                       .config = nt_read_llm_config(folder),
                       .options = options,
                       .packing = format};
    if (format && from.config.num_experts)
        nt_fail(NT_ERROR_UNSUPPORTED, "%s is a mixture of experts, whose weights cannot be packed",
                folder);
    if (nt_failed()) return NULL;
    const nt_scope scope = nt_scope_begin();
    open_shards(&from);
    if (options.device.type == NT_DEVICE_DEFAULT) from.options.device = nt_default_device();
    if (options.dtype == NT_DTYPE_DEFAULT) from.options.dtype = default_dtype(&from);
    settle_tying(&from);
    if (!nt_dtype_is_float(from.options.dtype))
        nt_fail(NT_ERROR_DTYPE, "llm_load: got the dtype %s; pass a float one",
                nt_dtype_name(options.dtype));
    return nt_scope_end_keeping(
        scope, nt_decoder_from(&from.config, (nt_parameter_source){fetch, &from, fetch_packed}));
}

nt_decoder *nt_llm_load(const char *folder, nt_options options) {
    return nt_llm_load_packed(folder, options, NT_PACKED_NONE);
}

static nt_tensor *stored_part(const nt_decoder_config *c, nt_tensor *x, const nt_stored_form *form,
                              int part) {
    if (form->count == 1) return form->transposed ? nt_transpose(x, 0, 1) : x;
    if (form->count == 2) return nt_narrow(x, 0, part * nt_size(x, 0) / 2, nt_size(x, 0) / 2);
    const int64_t width = c->num_heads * nt_head_dim_of(c), kv_width = (nt_size(x, 0) - width) / 2;
    return part == 0 ? nt_narrow(x, 0, 0, width)
                     : nt_narrow(x, 0, width + (part - 1) * kv_width, kv_width);
}

void nt_llm_save_weights(const nt_decoder *decoder, const char *path) {
    const nt_decoder_config *c = nt_decoder_config_of(decoder);
    if (!c || !nt_has_stored_names(c)) return;
    const nt_named_tensors state = nt_decoder_state(decoder);
    const int own = nt_decoder_parameters(decoder).count; /* a tied head is not stored */
    const size_t most = (size_t)(own + 2 * c->num_layers * c->num_experts);
    const nt_scope scope = nt_scope_begin();
    nt_stored_form *form = nt_scope_alloc(most, sizeof *form);
    const char **names = nt_scope_alloc(most * NT_MAX_STORED_PARTS, sizeof(char *));
    nt_tensor **tensors = nt_scope_alloc(most * NT_MAX_STORED_PARTS, sizeof(nt_tensor *));
    int count = 0;
    for (int i = 0; i < own && !nt_failed(); i++) {
        nt_tensor *x = nt_detach(state.items[i]);
        if (x && !nt_dtype_is_float(nt_dtype_of(x)))
            nt_fail(NT_ERROR_UNSUPPORTED,
                    "llm_save_weights: '%s' is packed, and `transformers` has no such form; save "
                    "the model's state instead",
                    state.names[i]);
        const nt_tensors matrices = nt_ndim(x) == 3 ? nt_unbind(x, 0) : (nt_tensors){&x, 1};
        for (int expert = 0; expert < matrices.count && !nt_failed(); expert++, form++) {
            *form = nt_stored_form_of(c, state.names[i], nt_ndim(x), expert);
            for (int part = 0; part < form->count; part++, count++) {
                names[count] = form->names[part];
                tensors[count] = stored_part(c, matrices.items[expert], form, part);
            }
        }
    }
    const char *key = "format", *value = "pt"; /* `transformers` asks for it */
    nt_save(path, (nt_named_tensors){names, tensors, count}, (nt_metadata){&key, &value, 1});
    nt_scope_end(scope);
}

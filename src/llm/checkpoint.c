/* Between our decoder's parameters and those of a `transformers` checkpoint, in both directions. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/object.h"
#include "llm/config.h"
#include "nn/decoder.h"
#include "novatorch/novatorch.h"

#define MAX_SHARDS 1024
#define MAX_PARTS 3
#define STORED_NAME_BYTES 128
#define EMBEDDING "token_embedding.weight"
#define HEAD "head.weight"
#define STORED_HEAD "lm_head.weight"

/* Llama keeps apart what we join along the rows, and GPT-2 stores its projections transposed. */
static const struct {
    const char *ours, *gpt2, *llama[MAX_PARTS];
} layer_names[] = {
    {"token_embedding", "wte", {"embed_tokens"}},
    {"position_embedding", "wpe", {NULL}},
    {"final_norm", "ln_f", {"norm"}},
    {"attention_norm", "ln_1", {"input_layernorm"}},
    {"attention.qkv", "attn.c_attn", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
    {"attention.out", "attn.c_proj", {"self_attn.o_proj"}},
    {"feed_forward_norm", "ln_2", {"post_attention_layernorm"}},
    {"feed_forward.up", "mlp.c_fc", {"mlp.gate_proj", "mlp.up_proj"}},
    {"feed_forward.down", "mlp.c_proj", {"mlp.down_proj"}},
};

/* How a checkpoint holds one of our parameters. */
typedef struct {
    char names[MAX_PARTS][STORED_NAME_BYTES];
    int count;
    bool transposed;
} stored_form;

static bool is_gpt2(const nt_decoder_config *c) { return c->positions == NT_POSITIONS_LEARNED; }

/* `name` is the decoder's: "[blocks.NUMBER.]LAYER.ROLE". */
static stored_form stored_form_of(const nt_decoder_config *c, const char *name, int ndim) {
    if (strcmp(name, HEAD) == 0) return (stored_form){{STORED_HEAD}, 1, false};
    char block[NT_NAME_BYTES / 2] = "";
    if (strncmp(name, "blocks.", strlen("blocks.")) == 0) {
        char *after;
        const int number = (int)strtol(name + strlen("blocks."), &after, 10);
        snprintf(block, sizeof block, "%s.%d.", is_gpt2(c) ? "h" : "layers", number);
        name = after + 1;
    }
    const char *role = strrchr(name, '.');
    stored_form form = {.transposed = is_gpt2(c) && block[0] && ndim == 2};
    for (int i = 0; i < NT_COUNT_OF(layer_names); i++) {
        const size_t length = strlen(layer_names[i].ours);
        if (name + length != role || strncmp(name, layer_names[i].ours, length) != 0) continue;
        const char *const *parts = is_gpt2(c) ? &layer_names[i].gpt2 : layer_names[i].llama;
        for (; form.count < (is_gpt2(c) ? 1 : MAX_PARTS) && parts[form.count]; form.count++)
            snprintf(form.names[form.count], STORED_NAME_BYTES, "%s.%s%s%s",
                     is_gpt2(c) ? "transformer" : "model", block, parts[form.count], role);
    }
    return form;
}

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

/* The shard that has the tensor, or NULL. `*name` becomes its name there: a model that was saved
 * without its head lacks the first part of each name. */
static nt_safetensors *shard_with(const checkpoint *from, const char **name) {
    const char *names[] = {*name, strchr(*name, '.') + 1};
    for (int i = 0; i < from->shard_count; i++)
        for (int form = 0; form < NT_COUNT_OF(names); form++) {
            if (!nt_safetensors_find(from->shards[i], names[form])) continue;
            *name = names[form];
            return from->shards[i];
        }
    return NULL;
}

static bool is_stored(const checkpoint *from, const char *name) { return shard_with(from, &name); }

static nt_tensor *read_stored(const checkpoint *from, const char *name) {
    nt_safetensors *shard = shard_with(from, &name);
    return shard ? nt_safetensors_read(shard, name, from->options.device)
                 : nt_fail(NT_ERROR_FORMAT, "%s lacks the tensor '%s'", from->folder, name);
}

/* A tied weight may be stored under either name, or both. Two that differ are not tied, whatever
 * the configuration says: the head was trained by itself. */
static void settle_tying(checkpoint *from) {
    const stored_form embedding = stored_form_of(&from->config, EMBEDDING, 2);
    if (nt_failed() || !from->config.tie_embeddings || !is_stored(from, STORED_HEAD)) return;
    from->has_only_head = !is_stored(from, embedding.names[0]);
    if (from->has_only_head) return;
    const nt_scope scope = nt_scope_begin();
    from->config.tie_embeddings =
        nt_equal(read_stored(from, STORED_HEAD), read_stored(from, embedding.names[0]));
    nt_scope_end(scope);
}

static nt_tensor *fetch(const void *context, const char *name, nt_ints shape) {
    const checkpoint *from = context;
    if (from->has_only_head && strcmp(name, EMBEDDING) == 0) name = HEAD;
    const stored_form form = stored_form_of(&from->config, name, shape.count);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *parts[MAX_PARTS] = {NULL};
    for (int i = 0; i < form.count; i++) parts[i] = read_stored(from, form.names[i]);
    nt_tensor *x = form.count == 1 ? parts[0] : nt_cat((nt_tensors){parts, form.count}, 0);
    if (x && !nt_dtype_is_float(nt_dtype_of(x)))
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: '%s' is %s; quantized checkpoints are not handled",
                from->folder, form.names[0], nt_dtype_name(nt_dtype_of(x)));
    if (form.transposed) x = nt_transpose(x, 0, 1);
    return nt_scope_end_keeping(scope,
                                nt_parameter(nt_contiguous(nt_cast(x, from->options.dtype))));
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

static bool has_known_design(const nt_decoder_config *c) {
    const bool as_gpt2 = c->norm == NT_NORM_LAYER && c->feed_forward == NT_FEED_FORWARD_GELU &&
                         c->bias && c->num_kv_heads == c->num_heads;
    const bool as_llama = c->norm == NT_NORM_RMS && c->feed_forward == NT_FEED_FORWARD_SWIGLU &&
                          !c->rotary.interleaved;
    return (is_gpt2(c) ? as_gpt2 : as_llama) ||
           nt_fail(NT_ERROR_UNSUPPORTED,
                   "llm_save_weights: the design is neither GPT-2's nor Llama's; use nt_save");
}

static nt_tensor *stored_part(const nt_decoder_config *c, nt_tensor *x, const stored_form *form,
                              int part) {
    if (form->count == 1) return form->transposed ? nt_transpose(x, 0, 1) : x;
    if (form->count == 2) return nt_narrow(x, 0, part * c->d_ff, c->d_ff);
    const int64_t kv_width = c->num_kv_heads * (c->d_model / c->num_heads);
    return part == 0 ? nt_narrow(x, 0, 0, c->d_model)
                     : nt_narrow(x, 0, c->d_model + (part - 1) * kv_width, kv_width);
}

void nt_llm_save_weights(const nt_decoder *decoder, const char *path) {
    const nt_decoder_config *c = nt_decoder_config_of(decoder);
    if (!c || !has_known_design(c)) return;
    const nt_named_tensors state = nt_decoder_state(decoder);
    const int own = nt_decoder_parameters(decoder).count; /* a tied head is not stored */
    const nt_scope scope = nt_scope_begin();
    stored_form *forms = nt_scope_alloc((size_t)own, sizeof *forms);
    const char **names = nt_scope_alloc((size_t)own * MAX_PARTS, sizeof(char *));
    nt_tensor **tensors = nt_scope_alloc((size_t)own * MAX_PARTS, sizeof(nt_tensor *));
    int count = 0;
    for (int i = 0; i < own && !nt_failed(); i++) {
        if (!nt_dtype_is_float(nt_dtype_of(state.items[i]))) {
            nt_fail(NT_ERROR_UNSUPPORTED,
                    "llm_save_weights: '%s' is packed, and `transformers` has no such form; save "
                    "the model's state instead",
                    state.names[i]);
            break;
        }
        forms[i] = stored_form_of(c, state.names[i], nt_ndim(state.items[i]));
        for (int part = 0; part < forms[i].count; part++, count++) {
            names[count] = forms[i].names[part];
            tensors[count] = stored_part(c, nt_detach(state.items[i]), &forms[i], part);
        }
    }
    const char *key = "format", *value = "pt"; /* `transformers` asks for it */
    nt_save(path, (nt_named_tensors){names, tensors, count}, (nt_metadata){&key, &value, 1});
    nt_scope_end(scope);
}

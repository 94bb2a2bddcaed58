/* Bindings for novatorch.llm. A configuration crosses as a dict with the fields of GPTConfig. */
#include "bindings.h"
#include "bindings/rotary.h"

typedef enum { SIZE, REAL, FLAG, CHOICE, LAYERS } field_kind;

#define FIELD(kind, name) \
    { #name, kind, offsetof(nt_decoder_config, name) }

static const struct field {
    const char *name;
    field_kind kind;
    size_t offset;
} fields[] = {FIELD(SIZE, vocab_size),
              FIELD(SIZE, max_seq_len),
              FIELD(SIZE, d_model),
              FIELD(SIZE, num_heads),
              FIELD(SIZE, num_layers),
              FIELD(SIZE, d_ff),
              FIELD(SIZE, num_kv_heads),
              FIELD(SIZE, head_dim),
              FIELD(SIZE, sliding_window),
              FIELD(SIZE, num_experts),
              FIELD(SIZE, experts_per_token),
              FIELD(SIZE, d_expert),
              FIELD(REAL, dropout),
              FIELD(REAL, norm_eps),
              FIELD(REAL, attention_scale),
              FIELD(REAL, attention_softcap),
              FIELD(REAL, logit_softcap),
              FIELD(REAL, embedding_scale),
              FIELD(REAL, sliding_rope_base),
              FIELD(FLAG, bias),
              FIELD(FLAG, qkv_bias),
              FIELD(FLAG, tie_embeddings),
              FIELD(FLAG, use_flash_attn),
              FIELD(FLAG, qk_norm),
              FIELD(FLAG, post_norms),
              FIELD(FLAG, normalize_routing),
              FIELD(CHOICE, norm),
              FIELD(CHOICE, positions),
              FIELD(CHOICE, feed_forward),
              FIELD(CHOICE, checkpoint_names),
              FIELD(LAYERS, sliding_layers),
              FIELD(LAYERS, unrotated_layers),
              FIELD(LAYERS, dense_layers)};

/* A list of layers crosses as bytes, with a 1 for each that is in it. */
static PyObject *value_of(const struct field *field, const nt_decoder_config *c) {
    const char *place = (const char *)c + field->offset;
    switch (field->kind) {
    case SIZE: return PyLong_FromLongLong(*(const int64_t *)place);
    case REAL: return PyFloat_FromDouble(*(const double *)place);
    case FLAG: return PyBool_FromLong(*(const bool *)place);
    case CHOICE: return PyLong_FromLong(*(const int *)place);
    default: return PyBytes_FromStringAndSize(place, NT_MAX_VARIED_LAYERS);
    }
}

static void set_field(const struct field *field, nt_decoder_config *c, PyObject *value) {
    char *place = (char *)c + field->offset;
    switch (field->kind) {
    case SIZE: *(int64_t *)place = PyLong_AsLongLong(value); break;
    case REAL: *(double *)place = PyFloat_AsDouble(value); break;
    case FLAG: *(bool *)place = PyObject_IsTrue(value) > 0; break;
    case CHOICE: *(int *)place = (int)PyLong_AsLong(value); break;
    default:
        for (Py_ssize_t i = 0; i < PyBytes_Size(value) && i < NT_MAX_VARIED_LAYERS; i++)
            ((bool *)place)[i] = PyBytes_AsString(value)[i];
    }
}

static PyObject *config_to_dict(const nt_decoder_config *c) {
    PyObject *dict = Py_BuildValue("{sN}", "rotary", from_rotary(&c->rotary));
    for (int i = 0; dict && i < COUNT_OF(fields); i++) {
        PyObject *value = value_of(&fields[i], c);
        if (!value || PyDict_SetItemString(dict, fields[i].name, value) < 0) Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

/* A field that the dict lacks is zero. */
static nt_decoder_config config_from_dict(PyObject *dict) {
    nt_decoder_config c = {0};
    PyObject *rotary = PyDict_GetItemString(dict, "rotary");
    const nt_rotary *read = rotary ? rotary_from(rotary) : NULL;
    if (read) c.rotary = *read;
    for (int i = 0; i < COUNT_OF(fields) && !PyErr_Occurred(); i++) {
        PyObject *value = PyDict_GetItemString(dict, fields[i].name);
        if (value) set_field(&fields[i], &c, value);
    }
    if (PyErr_Occurred()) fail_with_exception();
    return c;
}

static PyObject *load(const argument *arguments) {
    const char *folder = path_of(OBJECT(0));
    const nt_packed_format format = *TEXT(3) ? nt_packed_format_named(TEXT(3)) : NT_PACKED_NONE;
    const nt_decoder *decoder = folder ? nt_llm_load_packed(folder, OPTIONS(1), format) : NULL;
    if (!decoder) return NULL;
    const nt_named_tensors state = nt_decoder_state(decoder);
    return Py_BuildValue("NNN", config_to_dict(nt_decoder_config_of(decoder)),
                         from_texts(state.names, state.count),
                         from_tensors((nt_tensors){state.items, state.count}));
}

static PyObject *bind_decoder(const argument *arguments) {
    const nt_decoder_config config = config_from_dict(OBJECT(0));
    const nt_tensors tensors = TENSORS(2);
    const char **names = nt_failed() ? NULL : texts_of(OBJECT(1), tensors.count);
    return from_handle(
        nt_decoder_over(&config, (nt_named_tensors){names, tensors.items, tensors.count}),
        "Decoder");
}

static nt_engine *new_engine(const argument *arguments) {
    const nt_engine_options options = {INT(1), INT(2), INT(3), INT(4)};
    return nt_engine_new(HANDLE(0), &options);
}

static nt_engine *new_custom_engine(const argument *arguments) {
    const nt_decoder_config config = config_from_dict(OBJECT(0));
    const nt_engine_options options = {INT(4), INT(5), INT(6), INT(7)};
    return nt_engine_new_custom(&config, OPTIONS(1), BOOL(3), &options);
}

static const double *reals_of(PyObject *list, int count) {
    double *values = nt_scope_alloc((size_t)count + 1, sizeof *values);
    for (int i = 0; values && i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PyList_GetItem(list, i);
        if (item) values[i] = PyFloat_AsDouble(item);
    }
    return PyErr_Occurred() ? fail_with_exception() : values;
}

static int64_t submit(const argument *arguments) {
    const nt_ints all = INTS(1), lengths = INTS(2);
    nt_ints *prompts = nt_scope_alloc((size_t)lengths.count + 1, sizeof *prompts);
    for (int row = 0, used = 0; row < lengths.count && !nt_failed(); used += prompts[row++].count) {
        if (lengths.items[row] < 0 || lengths.items[row] > all.count - used)
            nt_fail(NT_ERROR_VALUE, "generate: the lengths do not match the tokens");
        else prompts[row] = (nt_ints){all.items + used, (int)lengths.items[row]};
    }
    if (GIVEN(15) && (INT(15) < 0 || INT(15) > NT_MAX_ALTERNATIVES))
        nt_fail(NT_ERROR_VALUE, "generate: logprobs is %lld; pass from 0 to %d", (long long)INT(15),
                NT_MAX_ALTERNATIVES);
    const nt_generation_options options = {.max_new_tokens = INT(3),
                                           .stop_tokens = INTS(4),
                                           .sampling = {.temperature = FLOAT(5),
                                                        .top_k = INT(6),
                                                        .top_p = FLOAT(7),
                                                        .min_p = FLOAT(8),
                                                        .generator = HANDLE(9)},
                                           .repetition_penalty = FLOAT(10),
                                           .presence_penalty = FLOAT(11),
                                           .frequency_penalty = FLOAT(12),
                                           .biased_tokens = INTS(13),
                                           .biases = reals_of(OBJECT(14), INTS(13).count),
                                           .scores = GIVEN(15),
                                           .alternatives = (int)INT(15),
                                           .scores_prompt = BOOL(16),
                                           .streams = BOOL(17),
                                           .is_constrained = BOOL(18),
                                           .slides = BOOL(19)};
    return nt_engine_submit(HANDLE(0), prompts, lengths.count, &options);
}

/* The function returns None for lack of memory, from which the engine can recover. */
static nt_tensor *call_model(void *function, nt_tensor *tokens, nt_tensor *positions,
                             nt_tensor *wanted) {
    PyObject *result = PyObject_CallFunction(function, "NNN", from_tensor(tokens),
                                             from_tensor(positions), from_tensor(wanted));
    if (!result) return fail_with_exception();
    if (result == Py_None) nt_fail(NT_ERROR_MEMORY, "generate: the model ran out of memory");
    nt_tensor *logits = is_tensor(result) ? nt_scope_hold(tensor_of(result)) : NULL;
    Py_DECREF(result);
    return logits ? logits : nt_fail(NT_ERROR_TYPE, "generate: the model returned no tensor");
}

static PyObject *step(nt_engine *engine, PyObject *model) {
    const nt_request_updates updates =
        nt_engine_step_with(engine, model == Py_None ? NULL : call_model, model);
    PyObject *list = nt_failed() ? NULL : PyList_New(updates.count);
    for (int i = 0; list && i < updates.count; i++) {
        const nt_request_update *u = &updates.items[i];
        PyObject *scores = PyBytes_FromStringAndSize(
            (const char *)u->scores, u->score_count * (Py_ssize_t)sizeof *u->scores);
        PyObject *item = Py_BuildValue("LNNLi", (long long)u->request, from_ints(u->tokens), scores,
                                       (long long)u->cached_tokens, (int)u->finish);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

static void allow(nt_engine *engine, int64_t request, PyObject *bits) {
    const char *words = PyBytes_AsString(bits);
    if (words) nt_engine_allow(engine, request, (const uint32_t *)words, PyBytes_Size(bits) / 4);
    else fail_with_exception();
}

static PyObject *stats_of(const nt_engine *engine) {
    const nt_engine_stats s = nt_engine_stats_of(engine);
    return from_ints(NT_INTS(s.running, s.waiting, s.max_length, s.cache_tokens,
                             s.used_cache_tokens, s.prompt_tokens, s.cached_tokens,
                             s.generated_tokens, s.preemptions));
}

static nt_tensor *attend(const argument *arguments) {
    const nt_attention_design design = {INT(1), INT(2),   rotary_from(OBJECT(3)),
                                        INT(4), FLOAT(5), FLOAT(6)};
    if (HANDLE(7)) return nt_engine_attention(HANDLE(7), TENSOR(0), &design);
    const nt_attention_options options = {
        .mask = TENSOR(8), .dropout = FLOAT(9), .causal = BOOL(10), .decompose = BOOL(11)};
    return nt_decoder_attention(TENSOR(0), &design, &options);
}

BINDING(
    INTERNAL,
    "llm_load(object folder, dtype? dtype, device device, str packing) -> tuple[Any, list[str], "
    "tuple[Tensor, ...]]",
    "The configuration, names and parameters of a checkpoint. `packing` may be empty.",
    load(arguments))
BINDING(INTERNAL, "decoder_over(object config, object names, Tensor[] tensors) -> object",
        "A C decoder over these very tensors.", bind_decoder(arguments))
ACTION(INTERNAL, "llm_save_weights(Decoder decoder, object path)",
       "Writes the weights under the names of `transformers`.",
       nt_llm_save_weights(HANDLE(0), path_of(OBJECT(1))))

#define ENGINE_OPTIONS "int max_requests, int max_step_tokens, int max_length, int cache_tokens"

BINDING(INTERNAL, "engine_new(Decoder decoder, " ENGINE_OPTIONS ") -> object",
        "An engine for a C decoder.", from_handle(new_engine(arguments), "Engine"))
BINDING(
    INTERNAL,
    "engine_new_custom(object config, dtype dtype, device device, bool uses_cache, " ENGINE_OPTIONS
    ") -> object",
    "An engine for a model that each step calls.",
    from_handle(new_custom_engine(arguments), "Engine"))
BINDING(
    INTERNAL,
    "engine_submit(Engine engine, int[] tokens, int[] lengths, int max_new_tokens, int[] "
    "stop_tokens, float temperature, int top_k, float top_p, float min_p, Generator? generator, "
    "float repetition_penalty, float presence_penalty, float frequency_penalty, int[] "
    "biased_tokens, object biases, int? logprobs, bool scores_prompt, bool streams, bool "
    "is_constrained, bool slides) -> int",
    "Queues the prompts that lie one after the other in `tokens`, and returns the first's id.",
    submit(arguments))
BINDING(INTERNAL,
        "engine_step(Engine engine, object model) -> list[tuple[int, tuple[int, ...], bytes, int, "
        "int]]",
        "For each request with news: its id, tokens, scores, cached tokens and finish.",
        step(HANDLE(0), OBJECT(1)))
ACTION(INTERNAL, "engine_cancel(Engine engine, int request)", "Ends a request.",
       nt_engine_cancel(HANDLE(0), INT(1)))
ACTION(INTERNAL, "engine_allow(Engine engine, int request, object bits)",
       "Gives a constrained request a bit for each token that may come next.",
       allow(HANDLE(0), INT(1), OBJECT(2)))
BINDING(INTERNAL, "engine_stats(Engine engine) -> tuple[int, ...]",
        "The fields of nt_engine_stats.", stats_of(HANDLE(0)))
BINDING(INTERNAL,
        "decoder_attention(Tensor qkv, int heads, int kv_heads, object rotary, int window, float "
        "scale, float softcap, Engine? engine, Tensor? mask, float dropout, bool causal, bool "
        "decompose) -> Tensor",
        "Attention on one tensor of queries, keys and values. With an engine, on its cache.",
        attend(arguments))
BINDING(INTERNAL,
        "mixture_of_experts(Tensor input, Tensor router, Tensor up, Tensor down, int chosen, bool "
        "normalize) -> Tensor",
        "Each row through the SwiGLU networks that the router chooses for it.",
        nt_mixture_of_experts(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3), INT(4), BOOL(5)))

/* Bindings for novatorch.llm. A configuration crosses as the tuples that llm/_binding.py makes. */
#include "bindings.h"

static PyObject *config_to_tuple(const nt_decoder_config *c) {
    if (!c) return NULL;
    const nt_rotary *r = &c->rotary;
    return Py_BuildValue(
        "(LLLLLLL)(dd)(iii)(iiii)(ddddd)", (long long)c->vocab_size, (long long)c->max_seq_len,
        (long long)c->d_model, (long long)c->num_heads, (long long)c->num_layers,
        (long long)c->d_ff, (long long)c->num_kv_heads, c->dropout, c->norm_eps, (int)c->norm,
        (int)c->positions, (int)c->feed_forward, c->bias, c->qkv_bias, c->tie_embeddings,
        c->use_flash_attn, r->base, r->factor, r->low_turns, r->high_turns, r->original_length);
}

static nt_decoder_config config_from_tuple(PyObject *fields) {
    long long size[7] = {0};
    int kind[3] = {0}, flag[4] = {0};
    double dropout = 0, eps = 0;
    nt_rotary r = {0};
    if (!PyArg_ParseTuple(fields, "(LLLLLLL)(dd)(iii)(pppp)(ddddd):GPTConfig", &size[0], &size[1],
                          &size[2], &size[3], &size[4], &size[5], &size[6], &dropout, &eps,
                          &kind[0], &kind[1], &kind[2], &flag[0], &flag[1], &flag[2], &flag[3],
                          &r.base, &r.factor, &r.low_turns, &r.high_turns, &r.original_length))
        fail_with_exception();
    return (nt_decoder_config){size[0],
                               size[1],
                               size[2],
                               size[3],
                               size[4],
                               size[5],
                               size[6],
                               dropout,
                               eps,
                               r,
                               (nt_norm_kind)kind[0],
                               (nt_position_kind)kind[1],
                               (nt_feed_forward_kind)kind[2],
                               .bias = flag[0],
                               .qkv_bias = flag[1],
                               .tie_embeddings = flag[2],
                               .use_flash_attn = flag[3]};
}

static PyObject *load(const argument *arguments) {
    const char *folder = path_of(OBJECT(0));
    const nt_packed_format format = *TEXT(3) ? nt_packed_format_named(TEXT(3)) : NT_PACKED_NONE;
    const nt_decoder *decoder = folder ? nt_llm_load_packed(folder, OPTIONS(1), format) : NULL;
    if (!decoder) return NULL;
    const nt_named_tensors state = nt_decoder_state(decoder);
    return Py_BuildValue("NNN", config_to_tuple(nt_decoder_config_of(decoder)),
                         from_texts(state.names, state.count),
                         from_tensors((nt_tensors){state.items, state.count}));
}

static PyObject *bind_decoder(const argument *arguments) {
    const nt_decoder_config config = config_from_tuple(OBJECT(0));
    const nt_tensors tensors = TENSORS(2);
    const char **names = nt_failed() ? NULL : texts_of(OBJECT(1), tensors.count);
    return from_handle(
        nt_decoder_over(&config, (nt_named_tensors){names, tensors.items, tensors.count}),
        "Decoder");
}

static PyObject *start_generation(const argument *arguments) {
    const nt_ints all = INTS(1), lengths = INTS(2);
    nt_ints *prompts = nt_scope_alloc((size_t)lengths.count + 1, sizeof *prompts);
    for (int row = 0, used = 0; prompts && row < lengths.count; used += prompts[row++].count) {
        if (lengths.items[row] < 0 || lengths.items[row] > all.count - used)
            return nt_fail(NT_ERROR_VALUE, "generate: the lengths do not match the tokens");
        prompts[row] = (nt_ints){all.items + used, (int)lengths.items[row]};
    }
    const nt_generation_options options = {
        INT(3), {FLOAT(5), INT(6), FLOAT(7), HANDLE(8)}, INTS(4)};
    return from_handle(nt_generation_new(HANDLE(0), prompts, lengths.count, &options),
                       "Generation");
}

static PyObject *next_tokens(nt_generation *generation) {
    const int rows = nt_generation_rows(generation);
    int64_t *tokens = nt_scope_alloc((size_t)rows, sizeof *tokens);
    return from_ints((nt_ints){tokens, nt_generation_next(generation, tokens) ? rows : 0});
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
BINDING(INTERNAL,
        "generation_new(Decoder decoder, int[] tokens, int[] lengths, int max_new_tokens, int[] "
        "stop_tokens, float temperature, int top_k, float top_p, Generator? generator) -> object",
        "Starts to continue prompts, which lie one after the other in `tokens`.",
        start_generation(arguments))
BINDING(INTERNAL, "generation_next(Generation generation) -> tuple[int, ...]",
        "A token for each prompt, -1 for one that has ended; empty once all have.",
        next_tokens(HANDLE(0)))

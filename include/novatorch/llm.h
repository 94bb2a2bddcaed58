/* Pretrained language models: their checkpoints, and generating from them. Text is the caller's
 * business: these functions take and give token ids. */
#ifndef NOVATORCH_LLM_H
#define NOVATORCH_LLM_H

#include "novatorch/nn.h"
#include "novatorch/quant.h"

/* Loads a decoder from a folder as `transformers` writes it: config.json, and model.safetensors or
 * its shards. docs/llm.md lists the architectures. Another architecture, or a setting that would
 * change the result, is NT_ERROR_UNSUPPORTED. The default dtype is the file's on a GPU, and float32
 * elsewhere. Limits: 16 MiB for each JSON file, and 1,024 shards. */
NT_API nt_decoder *nt_llm_load(const char *folder, nt_options options);
/* The same, but it packs each linear layer as it reads it. A tied head stays whole. A mixture of
 * experts is refused. */
NT_API nt_decoder *nt_llm_load_packed(const char *folder, nt_options options,
                                      nt_packed_format format);
/* Writes the weights under the names of `transformers`. With the config.json that they were loaded
 * by, and named model.safetensors, they are a checkpoint again. */
NT_API void nt_llm_save_weights(const nt_decoder *decoder, const char *path);

#define NT_MAX_ALTERNATIVES 20

/* How to continue a prompt. After the first three, a field that is 0 is off. */
typedef struct {
    int64_t max_new_tokens;
    nt_sampling sampling;
    nt_ints stop_tokens; /* each ends its row */
    /* The logit of a token that the text has, prompt included, is divided by this if it is
     * positive, and otherwise multiplied. */
    double repetition_penalty;
    /* Taken from the logit of a token that was generated: once, and for each time. */
    double presence_penalty, frequency_penalty;
    nt_ints biased_tokens;
    const double *biases; /* added to the logit of each of those */
    bool slides;          /* it goes on past the context, and sees the last tokens that fit */

    /* Only nt_engine_submit takes the rest. */
    bool streams;        /* each token is handed out at once, and not with the last */
    bool is_constrained; /* each token waits for nt_engine_allow; it streams */
    bool scores, scores_prompt;
    int alternatives; /* for each token that is scored, up to NT_MAX_ALTERNATIVES */
} nt_generation_options;

/* prompt [batch, length] -> int64 [batch, length + count]. Each new token sees the last
 * max_seq_len tokens. */
NT_API nt_tensor *nt_decoder_generate(const nt_decoder *decoder, nt_tensor *prompt, int64_t count,
                                      const nt_sampling *sampling);

/* Prompts that are being continued, with their KV cache. It keeps the decoder alive. */
typedef struct nt_generation nt_generation;

/* The prompts may differ in length. Each has from 1 to max_seq_len tokens. */
NT_API nt_generation *nt_generation_new(nt_decoder *decoder, const nt_ints *prompts, int count,
                                        const nt_generation_options *options);
NT_API int nt_generation_rows(const nt_generation *generation); /* its number of prompts */

#define NT_NO_TOKEN (-1)

/* Draws a token for each prompt, and waits for them. A row that has ended gets NT_NO_TOKEN, also in
 * place of its stop token. Returns
 * false, with none drawn, once all have: by a stop token, max_new_tokens or a full context. */
NT_API bool nt_generation_next(nt_generation *generation, int64_t *tokens);

/* Continues any number of requests, which come and go between its steps. It reads the decoder's
 * parameters where they lie, and so follows their training. Its work goes to the stream that was
 * current when it was made. One thread may use it at a time. */
typedef struct nt_engine nt_engine;

/* A field that is 0 has its default. */
typedef struct {
    int64_t max_requests;    /* that run at once: 512 on a GPU and 32 on the CPU */
    int64_t max_step_tokens; /* that one step reads: 8,192 on a GPU and 1,024 on the CPU */
    int64_t max_length;      /* of a text: the model's context, or what the cache holds if less */
    /* The KV cache holds at most so many. It takes no more than the requests can use, and beyond
     * one text of a given max_length, no more than a share of the memory that is free. */
    int64_t cache_tokens;
} nt_engine_options;

/* `options` may be NULL. The engine keeps the decoder alive. */
NT_API nt_engine *nt_engine_new(nt_decoder *decoder, const nt_engine_options *options);
/* Queues a request for each prompt, or after an error none. Returns the id of the first, and the
 * others follow it. The generator's state and a prompt's index decide its random numbers. */
NT_API int64_t nt_engine_submit(nt_engine *engine, const nt_ints *prompts, int count,
                                const nt_generation_options *options);
/* Ends a request, with no further update, and frees its pages. One that has ended is left alone. */
NT_API void nt_engine_cancel(nt_engine *engine, int64_t request);
/* Lets a constrained request draw its next token t, among those with bit t % 32 of word t / 32. */
NT_API void nt_engine_allow(nt_engine *engine, int64_t request, const uint32_t *words,
                            int64_t count);

/* Log-probabilities are the model's own, before temperature, penalties and filters. */
typedef struct {
    int32_t token;
    float log_probability;
    int32_t alternatives[NT_MAX_ALTERNATIVES]; /* the likeliest tokens, best first; -1 for none */
    float alternative_log_probabilities[NT_MAX_ALTERNATIVES];
} nt_token_score;

typedef enum {
    NT_UNFINISHED,
    NT_FINISHED_BY_STOP, /* its last token is the stop token */
    NT_FINISHED_BY_LENGTH,
    NT_FAILED_BY_NAN, /* the logits held NaN or infinity, or all were minus infinity */
    NT_FAILED_BY_MEMORY
} nt_finish;

/* What a request has gained since its last update. */
typedef struct {
    int64_t request;
    nt_ints tokens;
    const nt_token_score *scores; /* of the prompt from its second token on, then of new tokens */
    int score_count;
    int64_t cached_tokens; /* of the prompt, which the cache already had */
    nt_finish finish;
} nt_request_update;

typedef struct {
    const nt_request_update *items;
    int count;
} nt_request_updates;

/* Runs one step and waits for it. A GPU is then already working on the next. The result is valid
 * until the next call on the engine, or the end of the current scope. After an error the requests
 * remain, and a later step takes them up again. */
NT_API nt_request_updates nt_engine_step(nt_engine *engine);

typedef struct {
    int64_t running, waiting;
    int64_t max_length, cache_tokens, used_cache_tokens;
    int64_t prompt_tokens, cached_tokens, generated_tokens, preemptions; /* since it was made */
} nt_engine_stats;

NT_API nt_engine_stats nt_engine_stats_of(const nt_engine *engine);

/* The engine for a model of your own, with the sizes of `config`. Step it with nt_engine_step_with.
 * Unless it `uses_cache`, each step gives the model the whole text of one request. */
NT_API nt_engine *nt_engine_new_custom(const nt_decoder_config *config, nt_options tensors,
                                       bool uses_cache, const nt_engine_options *options);
/* Gets int64 [count] for the tokens of all requests, end to end, and their positions. Returns the
 * logits [wanted, vocab_size] of the tokens at the indices `wanted`. Gradients are off. */
typedef nt_tensor *nt_engine_forward(void *context, nt_tensor *tokens, nt_tensor *positions,
                                     nt_tensor *wanted);
NT_API nt_request_updates nt_engine_step_with(nt_engine *engine, nt_engine_forward *forward,
                                              void *context);
/* Inside `forward`, once for each layer in turn: causal nt_decoder_attention for qkv [1, count,
 * ...] on the cache, which it extends. */
NT_API nt_tensor *nt_engine_attention(nt_engine *engine, nt_tensor *qkv,
                                      const nt_attention_design *design);

#endif

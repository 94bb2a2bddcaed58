/* Pretrained language models: their checkpoints, and generating from them. Text is the caller's
 * business: these functions take and give token ids. */
#ifndef NOVATORCH_LLM_H
#define NOVATORCH_LLM_H

#include "novatorch/nn.h"
#include "novatorch/quant.h"

/* Loads a GPT-2, Llama or Qwen2 from a folder as `transformers` writes it: config.json, and
 * model.safetensors or its shards. Another architecture, or a setting that would change the
 * result, is NT_ERROR_UNSUPPORTED. The default dtype is the file's on a GPU, and float32 elsewhere.
 * Limits: 16 MiB for each JSON file, and 1,024 shards. */
NT_API nt_decoder *nt_llm_load(const char *folder, nt_options options);
/* The same, but it packs each linear layer as it reads it. A tied head stays whole. */
NT_API nt_decoder *nt_llm_load_packed(const char *folder, nt_options options,
                                      nt_packed_format format);
/* Writes the weights under the names of `transformers`. With the config.json that they were loaded
 * by, and named model.safetensors, they are a checkpoint again. */
NT_API void nt_llm_save_weights(const nt_decoder *decoder, const char *path);

typedef struct {
    int64_t max_new_tokens;
    nt_sampling sampling;
    nt_ints stop_tokens; /* each ends its row, and is not handed out */
} nt_generation_options;

/* Prompts that are being continued, with their KV cache. It keeps the decoder alive. */
typedef struct nt_generation nt_generation;

/* The prompts may differ in length. Each has from 1 to max_seq_len tokens. */
NT_API nt_generation *nt_generation_new(nt_decoder *decoder, const nt_ints *prompts, int count,
                                        const nt_generation_options *options);
NT_API int nt_generation_rows(const nt_generation *generation); /* its number of prompts */

#define NT_NO_TOKEN (-1)

/* Draws a token for each prompt, and waits for them. A row that has ended gets NT_NO_TOKEN. Returns
 * false, with none drawn, once all have: by a stop token, max_new_tokens or a full context. */
NT_API bool nt_generation_next(nt_generation *generation, int64_t *tokens);

#endif

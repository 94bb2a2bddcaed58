/* Building networks: parameters and their first values, the parts of a transformer, and the
 * decoder that is made of them. */
#ifndef NOVATORCH_NN_H
#define NOVATORCH_NN_H

#include "novatorch/attention.h"
#include "novatorch/io.h"
#include "novatorch/loss.h"
#include "novatorch/random.h"

/* A leaf over x's memory that gets a gradient. */
NT_API nt_tensor *nt_parameter(nt_tensor *x);

/* For a weight [out, in, ...]: how many inputs reach one output, the reverse, or their mean. */
typedef enum { NT_FAN_IN, NT_FAN_OUT, NT_FAN_MEAN } nt_fan_mode;

NT_API double nt_fan(const nt_tensor *weight, nt_fan_mode mode);

/* Initialisers fill x, even one that needs a gradient, and return it. `generator` may be NULL.
 *
 * The first two give a standard deviation of gain / sqrt(fan). That is Kaiming's rule with
 * NT_FAN_IN or NT_FAN_OUT, where a gain of sqrt(2) suits ReLU, and Xavier's with NT_FAN_MEAN. */
NT_API nt_tensor *nt_fan_uniform_(nt_tensor *x, double gain, nt_fan_mode mode,
                                  nt_generator *generator);
NT_API nt_tensor *nt_fan_normal_(nt_tensor *x, double gain, nt_fan_mode mode,
                                 nt_generator *generator);
/* Normal values within [low, high]. The bounds are absolute, not multiples of `std`. */
NT_API nt_tensor *nt_trunc_normal_(nt_tensor *x, double mean, double std, double low, double high,
                                   nt_generator *generator);

/* Token ids or class labels as int64. Floats must be whole numbers; to check them it waits. */
NT_API nt_tensor *nt_as_ids(nt_tensor *x);

/* float32 [length, width]: sines in the even columns and cosines in the odd ones. */
NT_API nt_tensor *nt_sinusoidal_positions(int64_t length, int64_t width, nt_device device);

#define NT_MAX_ROTARY_PAIRS 128

/* Rotary positions: pair i of a head turns by base^(-2i / depth) for each position. */
typedef struct {
    double base;
    /* Unless 0, the turns are `factor` times slower, for longer texts. With an `original_length`,
     * as in Llama 3, that holds in full for pairs that turn fewer than `low_turns` times in so many
     * positions, and not at all for those that turn more than `high_turns` times. */
    double factor, low_turns, high_turns, original_length;
    bool interleaved; /* pairs are neighbours, and not features i and i + depth / 2 */
    /* Unless 0, the turned features are multiplied by this. With a `factor` that is YaRN: between
     * those two counts of turns, the slowing fades with the pair's index. */
    double magnitude;
    bool yarn_truncates; /* the fade starts and ends at whole pairs */
    double fraction;     /* unless 0, only this part of a head turns, and stands for its depth */
    /* Unless zeros, LongRoPE: each pair is so many times slower. The second list is for all
     * positions of a text that is longer than `original_length`. */
    float pair_factors[2][NT_MAX_ROTARY_PAIRS];
} nt_rotary;

/* Turns x [..., length, depth], whose first position is `offset`. Angles are float32. */
NT_API nt_tensor *nt_rope(nt_tensor *x, const nt_rotary *rotary, int64_t offset);
/* x [..., 2 * width] -> [..., width]: silu of the first half, times the second. */
NT_API nt_tensor *nt_swiglu(nt_tensor *x);

/* Attention for query [batch, queries, heads * depth] on key and value
 * [batch, keys, kv_heads * depth] -> [batch, queries, heads * depth].
 * It applies nt_rope unless `rotary` is NULL. */
NT_API nt_tensor *nt_multi_head_attention(nt_tensor *query, nt_tensor *key, nt_tensor *value,
                                          int64_t heads, const nt_rotary *rotary,
                                          const nt_attention_options *options);
/* The same for one tensor [batch, length, (heads + 2 * kv_heads) * depth] that holds all three. */
NT_API nt_tensor *nt_self_attention(nt_tensor *qkv, int64_t heads, int64_t kv_heads,
                                    const nt_rotary *rotary, const nt_attention_options *options);

/* What a decoder's attention does besides nt_self_attention's work. A field that is 0 is off. */
typedef struct {
    int64_t heads, kv_heads;
    const nt_rotary *rotary;
    int64_t window; /* a query sees only so many keys, its own included */
    double scale;   /* of the scores, in place of 1 / sqrt(depth) */
    double softcap; /* scores become softcap * tanh(score / softcap) */
} nt_attention_design;

/* nt_self_attention by a design. A window takes memory that is quadratic in the length, once the
 * text is longer than it, and a soft cap always does. */
NT_API nt_tensor *nt_decoder_attention(nt_tensor *qkv, const nt_attention_design *design,
                                       const nt_attention_options *options);

/* x [..., width] -> [..., width]. Each row goes through the `chosen` SwiGLU networks to which
 * softmax(x router^T) gives most weight, and gets their weighted sum. `normalize` makes those
 * weights add up to one. router is [experts, width], up [experts, 2 * hidden, width] and
 * down [experts, width, hidden]. It waits for the device. */
NT_API nt_tensor *nt_mixture_of_experts(nt_tensor *x, nt_tensor *router, nt_tensor *up,
                                        nt_tensor *down, int64_t chosen, bool normalize);

/* The mean cross-entropy of logits [..., vocabulary] for targets [...], without those of -100. */
NT_API nt_tensor *nt_token_loss(nt_tensor *logits, nt_tensor *targets);

typedef struct {
    double temperature;      /* 0 takes the likeliest token */
    int64_t top_k;           /* unless 0, only so many of the likeliest can be drawn */
    double top_p;            /* unless 0, only the fewest whose probabilities add up to this */
    nt_generator *generator; /* or NULL */
    double min_p;            /* only tokens with this share of the likeliest one's probability */
} nt_sampling;

/* logits [batch, vocabulary] -> int64 [batch, 1]. */
NT_API nt_tensor *nt_sample(nt_tensor *logits, const nt_sampling *sampling);

/* NT_NORM_OFFSET_RMS multiplies by one plus its weight, as in Gemma. */
typedef enum { NT_NORM_LAYER, NT_NORM_RMS, NT_NORM_OFFSET_RMS } nt_norm_kind;
typedef enum { NT_POSITIONS_LEARNED, NT_POSITIONS_ROTARY } nt_position_kind;
typedef enum {
    NT_FEED_FORWARD_GELU,
    NT_FEED_FORWARD_SWIGLU,
    NT_FEED_FORWARD_GEGLU
} nt_feed_forward_kind;
/* Whose names and cuts the tensors of a rotary model have in a checkpoint of `transformers`. */
typedef enum { NT_NAMES_LLAMA, NT_NAMES_PHI3, NT_NAMES_MIXTRAL } nt_checkpoint_names;

#define NT_MAX_VARIED_LAYERS 256

/* A transformer that predicts the next token. The fields follow Python's GPTConfig. */
typedef struct {
    int64_t vocab_size, max_seq_len, d_model, num_heads, num_layers, d_ff, num_kv_heads;
    double dropout, norm_eps;
    nt_rotary rotary;
    nt_norm_kind norm;
    nt_position_kind positions;
    nt_feed_forward_kind feed_forward;
    bool bias, tie_embeddings, use_flash_attn;
    bool qkv_bias; /* that one projection has a bias even if `bias` is off, as in Qwen2 */

    /* From here on, a field that is 0 is off, or has the usual value. */
    int64_t head_dim; /* usually d_model / num_heads */
    double attention_scale, attention_softcap, logit_softcap, embedding_scale;
    bool qk_norm;    /* each head of the queries and the keys has a norm */
    bool post_norms; /* each branch has a norm before it is added, too */
    int64_t sliding_window;
    double sliding_rope_base; /* layers with a window turn by this, with no scaling */
    int64_t num_experts, experts_per_token, d_expert;
    bool normalize_routing;
    /* For each layer: whether it has the window, no rotary positions, and no experts. */
    bool sliding_layers[NT_MAX_VARIED_LAYERS], unrotated_layers[NT_MAX_VARIED_LAYERS];
    bool dense_layers[NT_MAX_VARIED_LAYERS];
    nt_checkpoint_names checkpoint_names;
} nt_decoder_config;

/* GPT-2's design at these sizes, with no dropout. Change the fields of the result for others. */
NT_API nt_decoder_config nt_gpt_config(int64_t vocab_size, int64_t max_seq_len, int64_t d_model,
                                       int64_t num_heads, int64_t num_layers);

typedef struct nt_decoder nt_decoder;

NT_API nt_decoder *nt_decoder_new(const nt_decoder_config *config, nt_options options);
/* A decoder whose parameters are the very tensors that `state` has under their names. A
 * linear layer may have a packed weight: "weight_int8", say, and "weight_scales". */
NT_API nt_decoder *nt_decoder_over(const nt_decoder_config *config, nt_named_tensors state);
NT_API const nt_decoder_config *nt_decoder_config_of(const nt_decoder *decoder); /* borrowed */
/* Gives the decoder's parameter of this name its first values, and returns it. */
NT_API nt_tensor *nt_decoder_init_(nt_tensor *parameter, const char *name, int64_t num_layers);
/* Borrowed. Each parameter once, with the codes and scales of packed weights. */
NT_API nt_tensors nt_decoder_parameters(const nt_decoder *decoder);
/* Borrowed. The names and order of Python's `GPT.state_dict()`, where a tied weight has two. */
NT_API nt_named_tensors nt_decoder_state(const nt_decoder *decoder);
/* tokens [batch, length] -> logits [batch, length, vocab_size]. `training` turns dropout on. */
NT_API nt_tensor *nt_decoder_forward(const nt_decoder *decoder, nt_tensor *tokens, bool training);

#endif

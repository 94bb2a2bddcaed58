/* Bindings for novatorch.nn: initialisers, layers and the parts of the decoder. */
#include "bindings.h"
#include "bindings/rotary.h"

static nt_fan_mode fan_mode(const char *mode) {
    return (nt_fan_mode)choose("init", "mode", mode, "fan_in fan_out fan_mean");
}

BINDING(INTERNAL, "fan(Tensor weight, str mode) -> float",
        "The 'fan_in', 'fan_out' or 'fan_mean' of a weight.", nt_fan(TENSOR(0), fan_mode(TEXT(1))))
BINDING(INTERNAL,
        "fan_uniform_(Tensor tensor, float gain, str mode, Generator? generator=None) -> Tensor",
        "Fills a weight with uniform values whose standard deviation is gain / sqrt(fan).",
        nt_fan_uniform_(TENSOR(0), FLOAT(1), fan_mode(TEXT(2)), HANDLE(3)))
BINDING(INTERNAL,
        "fan_normal_(Tensor tensor, float gain, str mode, Generator? generator=None) -> Tensor",
        "Fills a weight with normal values whose standard deviation is gain / sqrt(fan).",
        nt_fan_normal_(TENSOR(0), FLOAT(1), fan_mode(TEXT(2)), HANDLE(3)))
BINDING(INTERNAL,
        "trunc_normal_(Tensor tensor, float mean=0.0, float std=1.0, float a=-2.0, float b=2.0, "
        "Generator? generator=None) -> Tensor",
        "Fills the tensor with normal values within [a, b]. The bounds are not multiples of `std`.",
        nt_trunc_normal_(TENSOR(0), FLOAT(1), FLOAT(2), FLOAT(3), FLOAT(4), HANDLE(5)))

static nt_tensors recurrent(const argument *arguments) {
    const nt_cell cell = {
        (nt_cell_kind)choose("recurrent", "mode", TEXT(0), "RNN_TANH RNN_RELU GRU LSTM"),
        TENSOR(5),
        TENSOR(6),
        TENSOR(7),
        TENSOR(8),
        TENSOR(9)};
    return nt_recurrent(&cell, TENSOR(1), INTS(2), TENSORS(3), BOOL(4));
}

BINDING(FUNCTION,
        "bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
        "input1 @ weight[k] @ input2 + bias[k], for each output k.",
        nt_bilinear(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3)))
BINDING(INTERNAL, "normalize(Tensor input, float p=2.0, int[] dim=1, float eps=1e-12) -> Tensor",
        "input divided by its p-norm along `dim`, or by `eps` if that is larger.",
        nt_normalize(TENSOR(0), FLOAT(1), INTS(2), FLOAT(3)))
BINDING(FUNCTION, "cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-8) -> Tensor",
        "The cosine of the angle between the vectors along `dim`.",
        nt_cosine_similarity(TENSOR(0), TENSOR(1), INT(2), FLOAT(3)))
BINDING(INTERNAL, "one_hot(Tensor tensor, int num_classes=-1) -> Tensor",
        "A new last dimension with a 1 at each class number. By default it ends at the largest.",
        nt_one_hot(TENSOR(0), INT(1)))
BINDING(INTERNAL,
        "recurrent(str mode, Tensor input, int[] batch_sizes, Tensor[] state, bool reverse, Tensor "
        "weight_ih, Tensor weight_hh, Tensor? bias_ih=None, Tensor? bias_hh=None, Tensor? "
        "weight_hr=None) -> tuple[Tensor, ...]",
        "One direction of a recurrent layer over packed steps: the outputs, then the last state.",
        recurrent(arguments))

/* The keywords that the two forms of attention share, from parameter `at` on. */
#define ATTENTION_KEYWORDS \
    "Tensor? mask=None, float dropout=0.0, bool causal=False, bool decompose=False"
#define ATTENTION(at)                                    \
    (&(nt_attention_options){.mask = TENSOR(at),         \
                             .dropout = FLOAT((at) + 1), \
                             .causal = BOOL((at) + 2),   \
                             .decompose = BOOL((at) + 3)})

BINDING(INTERNAL,
        "multi_head_attention(Tensor query, Tensor key, Tensor value, int heads, object "
        "rotary=None, " ATTENTION_KEYWORDS ") -> Tensor",
        "Attention on tensors of [batch, length, heads * depth].",
        nt_multi_head_attention(TENSOR(0), TENSOR(1), TENSOR(2), INT(3), rotary_from(OBJECT(4)),
                                ATTENTION(5)))
BINDING(
    INTERNAL,
    "self_attention(Tensor qkv, int heads, int kv_heads, object rotary=None, " ATTENTION_KEYWORDS
    ") -> Tensor",
    "Attention on one tensor that holds queries, keys and values side by side.",
    nt_self_attention(TENSOR(0), INT(1), INT(2), rotary_from(OBJECT(3)), ATTENTION(4)))
BINDING(INTERNAL, "sinusoidal_positions(int length, int width, device? device=None) -> Tensor",
        "The table of sines and cosines that marks positions.",
        nt_sinusoidal_positions(INT(0), INT(1), DEVICE(2)))
BINDING(INTERNAL,
        "rope(Tensor input, float base=10000.0, int offset=0, bool interleaved=False) -> Tensor",
        "Rotary positions for [..., length, depth], with angles in float32.",
        nt_rope(TENSOR(0), &(nt_rotary){.base = FLOAT(1), .interleaved = BOOL(3)}, INT(2)))
BINDING(INTERNAL, "swiglu(Tensor input) -> Tensor",
        "silu of the first half of the last dimension, times the second half.",
        nt_swiglu(TENSOR(0)))
BINDING(INTERNAL, "as_ids(Tensor input) -> Tensor",
        "Ids or class labels as int64. Floats must be whole numbers.", nt_as_ids(TENSOR(0)))
BINDING(INTERNAL, "token_loss(Tensor logits, Tensor targets) -> Tensor",
        "The mean cross-entropy of logits [..., vocabulary] for targets [...].",
        nt_token_loss(TENSOR(0), TENSOR(1)))
BINDING(
    INTERNAL,
    "sample(Tensor logits, float temperature, int top_k, float top_p, Generator? generator=None) "
    "-> Tensor",
    "One token for each row of logits. A `top_k` or `top_p` of 0 sets no limit.",
    nt_sample(TENSOR(0), &(nt_sampling){FLOAT(1), INT(2), FLOAT(3), .generator = HANDLE(4)}))
ACTION(INTERNAL, "decoder_init_(Tensor parameter, str name, int num_layers)",
       "Gives the decoder's parameter of this name its first values.",
       nt_decoder_init_(TENSOR(0), TEXT(1), INT(2)))

/* Bindings for the losses of novatorch.nn.functional. */
#include "bindings.h"

#define REDUCTION(at) ((nt_reduction)choose("loss", "reduction", TEXT(at), "mean sum none"))

BINDING(INTERNAL, "reduce_loss(Tensor losses, str reduction) -> Tensor",
        "The 'mean' or 'sum' of the losses, or with 'none' themselves.",
        nt_reduce_loss(TENSOR(0), REDUCTION(1)))
BINDING(INTERNAL, "mse_loss(Tensor input, Tensor target, str reduction) -> Tensor",
        "The squared error.", nt_mse_loss(TENSOR(0), TENSOR(1), REDUCTION(2)))
BINDING(INTERNAL, "l1_loss(Tensor input, Tensor target, str reduction) -> Tensor",
        "The absolute error.", nt_l1_loss(TENSOR(0), TENSOR(1), REDUCTION(2)))
BINDING(INTERNAL,
        "smooth_l1_loss(Tensor input, Tensor target, float beta, str reduction) -> Tensor",
        "The absolute error, rounded off within `beta`.",
        nt_smooth_l1_loss(TENSOR(0), TENSOR(1), FLOAT(2), REDUCTION(3)))
BINDING(INTERNAL, "huber_loss(Tensor input, Tensor target, float delta, str reduction) -> Tensor",
        "Half the squared error, made linear beyond `delta`.",
        nt_huber_loss(TENSOR(0), TENSOR(1), FLOAT(2), REDUCTION(3)))
BINDING(INTERNAL, "kl_div(Tensor input, Tensor target, bool log_target, str reduction) -> Tensor",
        "The Kullback-Leibler divergence of the target from log-probabilities.",
        nt_kl_div(TENSOR(0), TENSOR(1), BOOL(2), REDUCTION(3)))
BINDING(
    INTERNAL,
    "binary_cross_entropy(Tensor input, Tensor target, Tensor? weight, str reduction) -> Tensor",
    "The cross-entropy of probabilities.",
    nt_binary_cross_entropy(TENSOR(0), TENSOR(1), TENSOR(2), REDUCTION(3)))
BINDING(INTERNAL,
        "binary_cross_entropy_with_logits(Tensor input, Tensor target, Tensor? weight, Tensor? "
        "pos_weight, str reduction) -> Tensor",
        "The cross-entropy of sigmoid(input), computed stably.",
        nt_binary_cross_entropy_with_logits(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3),
                                            REDUCTION(4)))
BINDING(INTERNAL,
        "nll_loss(Tensor input, Tensor target, Tensor? weight, int ignore_index, str reduction) -> "
        "Tensor",
        "Minus the log-probability of each target.",
        nt_nll_loss(TENSOR(0), TENSOR(1), TENSOR(2), INT(3), REDUCTION(4)))
BINDING(INTERNAL,
        "focal_loss(Tensor input, Tensor target, Operand alpha, float gamma, int ignore_index, str "
        "reduction) -> Tensor",
        "Cross-entropy that counts easy examples less.",
        nt_focal_loss(TENSOR(0), TENSOR(1), TENSOR(2), FLOAT(3), INT(4), REDUCTION(5)))
BINDING(INTERNAL,
        "ctc_loss(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, int "
        "blank, str reduction, bool zero_infinity) -> Tensor",
        "Minus the log-probability of each sequence of labels, over all its alignments.",
        nt_ctc_loss(TENSOR(0), TENSOR(1), INTS(2), INTS(3), INT(4), REDUCTION(5), BOOL(6)))

/* Losses, with PyTorch's meanings. Under autocast they are computed in float32. */
#ifndef NOVATORCH_LOSS_H
#define NOVATORCH_LOSS_H

#include "novatorch/tensor.h"

typedef enum { NT_REDUCTION_MEAN, NT_REDUCTION_SUM, NT_REDUCTION_NONE } nt_reduction;

/* The mean or the sum of all the losses, or the losses themselves. */
NT_API nt_tensor *nt_reduce_loss(nt_tensor *losses, nt_reduction reduction);

/* In these five, `input` and `target` broadcast. */
NT_API nt_tensor *nt_mse_loss(nt_tensor *input, nt_tensor *target, nt_reduction reduction);
NT_API nt_tensor *nt_l1_loss(nt_tensor *input, nt_tensor *target, nt_reduction reduction);
/* Quadratic within `beta` of the target, and of slope 1 outside. */
NT_API nt_tensor *nt_smooth_l1_loss(nt_tensor *input, nt_tensor *target, double beta,
                                    nt_reduction reduction);
/* Half the squared error within `delta` of the target, and of slope `delta` outside. */
NT_API nt_tensor *nt_huber_loss(nt_tensor *input, nt_tensor *target, double delta,
                                nt_reduction reduction);
/* `input` holds log-probabilities; so does `target` if `log_target`, and otherwise
 * probabilities. */
NT_API nt_tensor *nt_kl_div(nt_tensor *input, nt_tensor *target, bool log_target,
                            nt_reduction reduction);

/* `input` and `target` have one shape. The weights broadcast to it, or are NULL.
 * A probability outside [0, 1] is an error on the CPU, and gives NaN on a GPU. */
NT_API nt_tensor *nt_binary_cross_entropy(nt_tensor *input, nt_tensor *target, nt_tensor *weight,
                                          nt_reduction reduction);
NT_API nt_tensor *nt_binary_cross_entropy_with_logits(nt_tensor *input, nt_tensor *target,
                                                      nt_tensor *weight, nt_tensor *pos_weight,
                                                      nt_reduction reduction);

typedef struct {
    nt_tensor *weight; /* [classes], or NULL */
    int64_t ignore_index;
    double label_smoothing;
    nt_reduction reduction;
} nt_cross_entropy_options;

#define NT_CROSS_ENTROPY_DEFAULTS ((nt_cross_entropy_options){NULL, -100, 0.0, NT_REDUCTION_MEAN})

/* logits [classes] or [batch, classes, ...]; targets are class numbers, shaped like the logits
 * without `classes`, or probabilities shaped like them. NULL `options` are the defaults. */
NT_API nt_tensor *nt_cross_entropy(nt_tensor *logits, nt_tensor *targets,
                                   const nt_cross_entropy_options *options);

/* Log-probabilities [classes] or [batch, classes, ...], and class numbers shaped like them without
 * `classes`. `weight` is [classes] or NULL. The mean is over the targets that are not ignored. */
NT_API nt_tensor *nt_nll_loss(nt_tensor *input, nt_tensor *target, nt_tensor *weight,
                              int64_t ignore_index, nt_reduction reduction);
/* Cross-entropy times alpha * (1 - p)^gamma, where p is the probability of the right class (Lin et
 * al., "Focal Loss for Dense Object Detection"). Shapes are nt_nll_loss's; `input` holds logits.
 * `alpha` is a number or [classes]. */
NT_API nt_tensor *nt_focal_loss(nt_tensor *input, nt_tensor *target, nt_tensor *alpha, double gamma,
                                int64_t ignore_index, nt_reduction reduction);

/* For labels that log_probs [steps, batch, classes] may spell in any alignment. `targets` is
 * [batch, longest], or all labels in a row. The mean is of the loss for each label. A sequence that
 * cannot be spelled has an infinite loss, or with `zero_infinity` none, and a gradient of zero.
 * There is no second derivative. */
NT_API nt_tensor *nt_ctc_loss(nt_tensor *log_probs, nt_tensor *targets, nt_ints input_lengths,
                              nt_ints target_lengths, int64_t blank, nt_reduction reduction,
                              bool zero_infinity);

#endif

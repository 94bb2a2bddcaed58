/* Update rules, optimizers, gradient clipping, loss scaling and schedules. Nothing here records
 * gradients, and only what says so waits for the device. */
#ifndef NOVATORCH_OPTIM_H
#define NOVATORCH_OPTIM_H

#include "novatorch/io.h"

/* PyTorch's optimizers. The comments list what a rule reads besides the settings of every rule. */
typedef enum {
    NT_SGD,      /* momentum, dampening, nesterov */
    NT_ADAM,     /* beta1, beta2, eps, amsgrad */
    NT_ADAMAX,   /* beta1, beta2, eps */
    NT_NADAM,    /* beta1, beta2, eps, momentum_decay, mu_product */
    NT_RADAM,    /* beta1, beta2, eps */
    NT_RMSPROP,  /* beta2 (PyTorch's alpha), eps, momentum, centered */
    NT_ADADELTA, /* beta2 (PyTorch's rho), eps */
    NT_ADAGRAD,  /* lr_decay, eps */
    NT_RULE_COUNT
} nt_rule;

typedef struct {
    nt_rule rule;
    /* For every rule. Decoupled decay shrinks the parameter; the other kind adds to
     * its gradient. */
    double lr, weight_decay;
    bool decoupled_weight_decay, maximize;

    double beta1, beta2, eps, momentum, dampening, lr_decay, momentum_decay;
    bool nesterov, amsgrad, centered;
    /* What nt_momentum_product gave for the step before. It may be 0 if beta1 never changes. */
    double mu_product;
} nt_update;

/* These have PyTorch's defaults. Change the fields of the result for others. */
NT_API nt_update nt_sgd(double lr, double momentum);
NT_API nt_update nt_adam(double lr);
NT_API nt_update nt_adamw(double lr, double weight_decay);
NT_API nt_update nt_rmsprop(double lr);

#define NT_MAX_STATE_SLOTS 3

/* The tensors that an update keeps for each parameter, by PyTorch's names. */
typedef struct {
    const char *names[NT_MAX_STATE_SLOTS];
    int count;
} nt_state_slots;

NT_API nt_state_slots nt_update_slots(const nt_update *update);
/* The parameter's dtype, but float32 for float16 under every rule but SGD: ordinary gradients have
 * squares below float16's range. */
NT_API nt_dtype nt_update_state_dtype(const nt_update *update, nt_dtype parameter);
/* NAdam's product of the momenta of all steps up to this one. */
NT_API double nt_momentum_product(const nt_update *update, int64_t step);
/* Takes step number `step`, counted from 1, in one fused pass over all the tensors. `state` holds
 * the first slot of every parameter, then the second, and so on; each starts as zeros. A complex
 * number steps as two real ones. */
NT_API void nt_update_apply(const nt_update *update, int64_t step, nt_tensors parameters,
                            nt_tensors gradients, nt_tensors state);
/* Adds 1 to each of these 0-d CPU tensors, PyTorch's step counters. Returns the value that all then
 * have, or 0 if they differ. */
NT_API int64_t nt_count_step(nt_tensors counters);

/* An optimizer keeps its parameters alive, and their state. */
typedef struct nt_optimizer nt_optimizer;

NT_API nt_optimizer *nt_optimizer_new(nt_tensors parameters, nt_update update);
/* More parameters, with settings of their own. No parameter may be given twice. */
NT_API void nt_optimizer_add_group(nt_optimizer *optimizer, nt_tensors parameters,
                                   nt_update update);
NT_API void nt_optimizer_set_lr(nt_optimizer *optimizer, double lr); /* of every group */
/* Updates each parameter that has a gradient. */
NT_API void nt_optimizer_step(nt_optimizer *optimizer);
/* Drops the gradients. */
NT_API void nt_optimizer_zero_grad(nt_optimizer *optimizer);
/* The very tensors that it keeps, so nt_save stores its state and nt_load_into restores it. For
 * parameter 3, counted over all groups, they are "state.3.step" and such as "state.3.exp_avg". The
 * settings, the learning rate included, are not among them. */
NT_API nt_named_tensors nt_optimizer_state(nt_optimizer *optimizer);

/* The gradients of those parameters that have one. */
NT_API nt_tensors nt_grads_of(nt_tensors parameters);
/* The norm of all the tensors as one vector, as a 0-d tensor on the device of the first. */
NT_API nt_tensor *nt_total_norm(nt_tensors tensors, double order);
/* Shrinks tensors whose norm is `total_norm` so that it is at most `max_norm`. */
NT_API void nt_clip_to_norm_(nt_tensors tensors, double max_norm, nt_tensor *total_norm);
/* Both, on the parameters' gradients. Returns their norm before clipping. */
NT_API nt_tensor *nt_clip_grad_norm_(nt_tensors parameters, double max_norm, double order);

/* Float16 gradients underflow unless the loss is first multiplied by a large `scale`. It grows
 * after `growth_interval` good steps in a row, and shrinks when a gradient overflows. */
typedef struct {
    double scale, growth_factor, backoff_factor;
    int64_t growth_interval, good_steps;
} nt_loss_scaler;

#define NT_LOSS_SCALER_DEFAULTS ((nt_loss_scaler){65536.0, 2.0, 0.5, 2000, 0})

/* Divides the gradients by `scale`. Returns a 0-d bool tensor: whether all are finite. Skip the
 * optimizer's step if they are not. */
NT_API nt_tensor *nt_unscale_(nt_tensors gradients, double scale);
NT_API void nt_loss_scaler_update(nt_loss_scaler *scaler, bool gradients_were_finite);

/* Schedules. Steps count from 0. */

/* From `start` to `end` as `progress` goes from 0 to 1, along half a cosine or a straight line. */
NT_API double nt_anneal(double start, double end, double progress, bool cosine);
/* Rises from 0 to `peak` at `warmup_steps`, falls to `floor` at `total_steps`, and stays there. */
NT_API double nt_warmup_cosine(int64_t step, int64_t warmup_steps, int64_t total_steps, double peak,
                               double floor);

typedef struct {
    double start, peak, end;
    int64_t total_steps;
    double rising_share; /* of the steps; PyTorch's pct_start */
    bool cosine;
    bool three_phase; /* return to `start` as fast as it rose, and only then go on to `end` */
} nt_cycle;

NT_API double nt_one_cycle(int64_t step, const nt_cycle *cycle);

#endif

/* Bindings for novatorch.optim, gradient clipping and loss scaling. */
#include "bindings.h"

/* The fields of nt_update, as keywords. */
#define UPDATE_KEYWORDS                                                                           \
    "*, str rule, float lr, float weight_decay, bool decoupled_weight_decay=False, bool "         \
    "maximize=False, float beta1=0.0, float beta2=0.0, float eps=0.0, float momentum=0.0, float " \
    "dampening=0.0, float lr_decay=0.0, float momentum_decay=0.0, bool nesterov=False, bool "     \
    "amsgrad=False, bool centered=False, float mu_product=0.0"

static nt_update read_update(const argument *arguments) {
    const int rule =
        choose("update", "rule", TEXT(0), "sgd adam adamax nadam radam rmsprop adadelta adagrad");
    return (nt_update){(nt_rule)rule, FLOAT(1), FLOAT(2), BOOL(3),  BOOL(4),   FLOAT(5),
                       FLOAT(6),      FLOAT(7), FLOAT(8), FLOAT(9), FLOAT(10), FLOAT(11),
                       BOOL(12),      BOOL(13), BOOL(14), FLOAT(15)};
}

static PyObject *slot_names(const argument *arguments) {
    const nt_update update = read_update(arguments);
    const nt_state_slots slots = nt_update_slots(&update);
    return from_texts(slots.names, slots.count);
}

static nt_dtype state_dtype(const argument *arguments) {
    const nt_update update = read_update(arguments + 1);
    return nt_update_state_dtype(&update, DTYPE(0));
}

static double momentum_product(const argument *arguments) {
    const nt_update update = read_update(arguments + 1);
    return nt_momentum_product(&update, INT(0));
}

static void apply_update(const argument *arguments) {
    const nt_update update = read_update(arguments + 4);
    nt_update_apply(&update, INT(0), TENSORS(1), TENSORS(2), TENSORS(3));
}

static void zero_grads(nt_tensors parameters, bool set_to_none) {
    for (int i = 0; i < parameters.count; i++) {
        nt_tensor *gradient = nt_grad(parameters.items[i]);
        if (!gradient) continue;
        if (set_to_none) nt_set_grad(parameters.items[i], NULL);
        else if (nt_is_sparse(gradient)) nt_sparse_clear_(nt_detach_(gradient));
        else nt_fill_(nt_detach_(gradient), 0);
    }
}

static PyObject *next_loss_scale(const argument *arguments) {
    nt_loss_scaler scaler = {FLOAT(0), FLOAT(1), FLOAT(2), INT(3), INT(4)};
    nt_loss_scaler_update(&scaler, BOOL(5));
    return Py_BuildValue("dL", scaler.scale, (long long)scaler.good_steps);
}

BINDING(INTERNAL, "update_slots(" UPDATE_KEYWORDS ") -> list[str]",
        "The names of the tensors that an update keeps for each parameter.", slot_names(arguments))
BINDING(INTERNAL, "update_state_dtype(dtype parameter, " UPDATE_KEYWORDS ") -> dtype",
        "The dtype of those tensors.", from_dtype(state_dtype(arguments)))
BINDING(INTERNAL, "momentum_product(int step, " UPDATE_KEYWORDS ") -> float",
        "NAdam's product of the momenta up to this step.", momentum_product(arguments))
ACTION(INTERNAL,
       "update_apply(int step, Tensor[] parameters, Tensor[] gradients, Tensor[] "
       "state, " UPDATE_KEYWORDS ")",
       "Takes a step in one fused pass. `state` holds slot after slot.", apply_update(arguments))
BINDING(INTERNAL, "count_step(Tensor[] counters) -> int",
        "Adds 1 to each counter. Returns the value that all then have, or 0 if they differ.",
        nt_count_step(TENSORS(0)))
ACTION(INTERNAL, "zero_grads(Tensor[] parameters, bool set_to_none)",
       "Drops the gradients, or fills them with zeros.", zero_grads(TENSORS(0), BOOL(1)))
BINDING(INTERNAL, "grads_of(Tensor[] parameters) -> tuple[Tensor, ...]",
        "The gradients of those parameters that have one.", nt_grads_of(TENSORS(0)))
BINDING(INTERNAL, "total_norm(Tensor[] tensors, float order) -> Tensor",
        "The norm of all the tensors as one vector.", nt_total_norm(TENSORS(0), FLOAT(1)))
ACTION(INTERNAL, "clip_to_norm_(Tensor[] tensors, float max_norm, Tensor total_norm)",
       "Shrinks tensors whose norm is `total_norm` so that it is at most `max_norm`.",
       nt_clip_to_norm_(TENSORS(0), FLOAT(1), TENSOR(2)))
BINDING(INTERNAL, "unscale_(Tensor[] gradients, float scale) -> Tensor",
        "Divides the gradients by `scale`, and tells whether all are finite.",
        nt_unscale_(TENSORS(0), FLOAT(1)))
BINDING(
    INTERNAL,
    "next_loss_scale(float scale, float growth_factor, float backoff_factor, int growth_interval, "
    "int good_steps, bool finite) -> tuple[float, int]",
    "The scale and the count of good steps after one more step.", next_loss_scale(arguments))
BINDING(INTERNAL, "anneal(float start, float end, float progress, bool cosine) -> float",
        "From `start` to `end` as `progress` goes from 0 to 1.",
        nt_anneal(FLOAT(0), FLOAT(1), FLOAT(2), BOOL(3)))
BINDING(
    INTERNAL,
    "warmup_cosine(int step, int warmup_steps, int total_steps, float peak, float floor) -> float",
    "Rises from 0 to `peak`, then falls to `floor` along half a cosine.",
    nt_warmup_cosine(INT(0), INT(1), INT(2), FLOAT(3), FLOAT(4)))
BINDING(
    INTERNAL,
    "one_cycle(int step, float start, float peak, float end, int total_steps, float rising_share, "
    "bool cosine, bool three_phase) -> float",
    "The one-cycle schedule at a step.",
    nt_one_cycle(INT(0),
                 &(nt_cycle){FLOAT(1), FLOAT(2), FLOAT(3), INT(4), FLOAT(5), BOOL(6), BOOL(7)}))

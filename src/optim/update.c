/* The update rules. Each writes the text of one nt_foreach_update. Whatever is the same for all
 * elements is worked out here in double and passed as a number, so the text, and with it the
 * kernel, stays the same from step to step. */
#include <math.h>

#include "base/text.h"
#include "novatorch/novatorch.h"
#include "optim/parts.h"

#define MAX_NUMBERS 12

/* In the text, p is the parameter, g its gradient, d the direction (g with sign and decay) and w
 * the parameter after decoupled decay. State goes by the name of its slot. */
typedef struct {
    nt_text text, names;
    nt_tensor *numbers[MAX_NUMBERS];
    int number_count;
} formula;

static void define(formula *f, const char *name, double value) {
    nt_text_printf(&f->names, "%s ", name);
    f->numbers[f->number_count++] = nt_number(value);
}

static void assign(formula *f, const char *assignment) {
    nt_text_printf(&f->text, "%s%s", f->text.length ? "; " : "", assignment);
}

static void write_decay(formula *f, const nt_update *u) {
    const bool coupled = u->weight_decay != 0 && !u->decoupled_weight_decay;
    if (coupled) {
        define(f, "decay", u->weight_decay);
        assign(f, u->maximize ? "d = decay * p - g" : "d = decay * p + g");
    } else {
        assign(f, u->maximize ? "d = -g" : "d = g");
    }
    define(f, "keep", coupled ? 1 : 1 - u->lr * u->weight_decay);
    assign(f, "w = p * keep");
}

static void write_sgd(formula *f, const nt_update *u, double step) {
    define(f, "lr", u->lr);
    if (u->momentum == 0) {
        assign(f, "p = w - lr * d");
        return;
    }
    define(f, "momentum", u->momentum);
    define(f, "share", step == 1 ? 1 : 1 - u->dampening); /* it starts as the first gradient */
    assign(f, "momentum_buffer = momentum * momentum_buffer + share * d");
    assign(f, u->nesterov ? "p = w - lr * (d + momentum * momentum_buffer)"
                          : "p = w - lr * momentum_buffer");
}

static void define_second_moment(formula *f, const nt_update *u) {
    define(f, "beta2", u->beta2);
    define(f, "share2", 1 - u->beta2);
    define(f, "eps", u->eps);
}

static void write_first_moment(formula *f, const nt_update *u) {
    define(f, "share1", 1 - u->beta1);
    assign(f, "exp_avg = lerp(exp_avg, d, share1)");
}

static void write_both_moments(formula *f, const nt_update *u, double step) {
    write_first_moment(f, u);
    define_second_moment(f, u);
    define(f, "unbias", 1 / sqrt(1 - pow(u->beta2, step)));
    assign(f, "exp_avg_sq = beta2 * exp_avg_sq + share2 * d * d");
}

static double unbiased_lr(const nt_update *u, double step) {
    return u->lr / (1 - pow(u->beta1, step));
}

static void write_adam(formula *f, const nt_update *u, double step) {
    write_both_moments(f, u, step);
    define(f, "rate", unbiased_lr(u, step));
    if (u->amsgrad) assign(f, "max_exp_avg_sq = maximum(max_exp_avg_sq, exp_avg_sq)");
    assign(f, u->amsgrad ? "root = sqrt(max_exp_avg_sq)" : "root = sqrt(exp_avg_sq)");
    assign(f, "p = w - rate * (exp_avg / (root * unbias + eps))");
}

static void write_adamax(formula *f, const nt_update *u, double step) {
    write_first_moment(f, u);
    define_second_moment(f, u);
    define(f, "rate", unbiased_lr(u, step));
    assign(f, "exp_inf = maximum(beta2 * exp_inf, abs(d) + eps)");
    assign(f, "p = w - rate * (exp_avg / exp_inf)");
}

/* Dozat, "Incorporating Nesterov Momentum into Adam". */
static double nadam_momentum(const nt_update *u, double step) {
    return u->beta1 * (1 - 0.5 * pow(0.96, step * u->momentum_decay));
}

double nt_momentum_product(const nt_update *update, int64_t step) {
    if (update->mu_product != 0) return update->mu_product * nadam_momentum(update, (double)step);
    double product = 1; /* it soon vanishes beside 1 */
    for (int i = 1; i <= step && product > 1e-17; i++) product *= nadam_momentum(update, i);
    return product > 1e-17 ? product : 0;
}

static void write_nadam(formula *f, const nt_update *u, double step) {
    const double product = nt_momentum_product(u, (int64_t)step);
    const double now = nadam_momentum(u, step), next = nadam_momentum(u, step + 1);
    write_both_moments(f, u, step);
    define(f, "fresh_rate", u->lr * (1 - now) / (1 - product));
    define(f, "rate", u->lr * next / (1 - product * next));
    assign(f, "p = w - (fresh_rate * d + rate * exp_avg) / (sqrt(exp_avg_sq) * unbias + eps)");
}

/* Liu et al., "On the Variance of the Adaptive Learning Rate and Beyond", algorithm 2. */
static void write_radam(formula *f, const nt_update *u, double step) {
    const double faded = pow(u->beta2, step), limit = 2 / (1 - u->beta2) - 1;
    const double length = limit - 2 * step * faded / (1 - faded);
    write_both_moments(f, u, step);
    if (length <= 5) {
        define(f, "rate", unbiased_lr(u, step));
        assign(f, "p = w - rate * exp_avg");
        return;
    }
    const double rectifier =
        sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length));
    define(f, "rate", unbiased_lr(u, step) * rectifier);
    assign(f, "p = w - rate * (exp_avg / ((sqrt(exp_avg_sq) + eps) * unbias))");
}

static void write_square_average(formula *f, const nt_update *u) {
    define_second_moment(f, u);
    define(f, "lr", u->lr);
    assign(f, "square_avg = beta2 * square_avg + share2 * d * d");
}

static void write_rmsprop(formula *f, const nt_update *u) {
    write_square_average(f, u);
    if (u->centered) assign(f, "grad_avg = lerp(grad_avg, d, share2)");
    assign(f, u->centered ? "move = d / (sqrt(square_avg - grad_avg * grad_avg) + eps)"
                          : "move = d / (sqrt(square_avg) + eps)");
    if (u->momentum == 0) {
        assign(f, "p = w - lr * move");
        return;
    }
    define(f, "momentum", u->momentum);
    assign(f, "momentum_buffer = momentum * momentum_buffer + move");
    assign(f, "p = w - lr * momentum_buffer");
}

static void write_adadelta(formula *f, const nt_update *u) {
    write_square_average(f, u);
    assign(f, "move = sqrt(acc_delta + eps) / sqrt(square_avg + eps) * d");
    assign(f, "acc_delta = beta2 * acc_delta + share2 * move * move");
    assign(f, "p = w - lr * move");
}

static void write_adagrad(formula *f, const nt_update *u, double step) {
    define(f, "rate", u->lr / (1 + (step - 1) * u->lr_decay));
    define(f, "eps", u->eps);
    assign(f, "sum = sum + d * d");
    assign(f, "p = w - rate * (d / (sqrt(sum) + eps))");
}

static void write_rule(formula *f, const nt_update *u, double step) {
    write_decay(f, u);
    switch (u->rule) {
    case NT_SGD: write_sgd(f, u, step); break;
    case NT_ADAM: write_adam(f, u, step); break;
    case NT_ADAMAX: write_adamax(f, u, step); break;
    case NT_NADAM: write_nadam(f, u, step); break;
    case NT_RADAM: write_radam(f, u, step); break;
    case NT_RMSPROP: write_rmsprop(f, u); break;
    case NT_ADADELTA: write_adadelta(f, u); break;
    case NT_ADAGRAD: write_adagrad(f, u, step); break;
    default: nt_fail(NT_ERROR_VALUE, "update: %d is not an nt_rule", (int)u->rule);
    }
}

nt_state_slots nt_update_slots(const nt_update *update) {
    nt_state_slots slots = {{NULL}, 0};
    switch (update->rule) {
    case NT_SGD: return (nt_state_slots){{"momentum_buffer"}, update->momentum != 0};
    case NT_ADAM:
        return (nt_state_slots){{"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}, 2 + update->amsgrad};
    case NT_ADAMAX: return (nt_state_slots){{"exp_avg", "exp_inf"}, 2};
    case NT_NADAM:
    case NT_RADAM: return (nt_state_slots){{"exp_avg", "exp_avg_sq"}, 2};
    case NT_ADADELTA: return (nt_state_slots){{"square_avg", "acc_delta"}, 2};
    case NT_ADAGRAD: return (nt_state_slots){{"sum"}, 1};
    case NT_RMSPROP:
        slots.names[slots.count++] = "square_avg";
        if (update->momentum != 0) slots.names[slots.count++] = "momentum_buffer";
        if (update->centered) slots.names[slots.count++] = "grad_avg";
        return slots;
    default: return slots;
    }
}

nt_dtype nt_update_state_dtype(const nt_update *update, nt_dtype parameter) {
    return parameter == NT_FLOAT16 && update->rule != NT_SGD ? NT_FLOAT32 : parameter;
}

/* Whether a step leaves alone each value whose gradient is zero, and its state. */
static bool skips_zeros(const nt_update *update) {
    return update->weight_decay == 0 &&
           (update->rule == NT_ADAGRAD || (update->rule == NT_SGD && update->momentum == 0));
}

/* Takes the rows that a sparse gradient names out of the parameter and its state, steps them, and
 * puts them back. So the time does not depend on the size of the table. */
static void update_rows(const nt_update *update, int64_t step, nt_tensor *gradient,
                        nt_tensors tables) {
    const nt_sparse_parts parts = nt_sparse_parts_of(nt_coalesce(gradient));
    nt_tensor *rows = nt_select(parts.indices, 0, 0), *taken[1 + NT_MAX_STATE_SLOTS] = {0};
    for (int i = 0; i < tables.count; i++)
        taken[i] = nt_index_select(nt_detach(tables.items[i]), 0, rows);
    if (nt_failed()) return;
    nt_update_apply(update, step, NT_LIST(taken[0]), NT_LIST(parts.values),
                    (nt_tensors){taken + 1, tables.count - 1});
    for (int i = 0; i < tables.count; i++)
        nt_index_copy_(nt_detach(tables.items[i]), 0, rows, taken[i]);
}

static bool any_is_sparse(nt_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (nt_is_sparse(tensors.items[i])) return true;
    return false;
}

static void update_one_by_one(const nt_update *update, int64_t step, nt_tensors parameters,
                              nt_tensors gradients, nt_tensors state) {
    const int slots = state.count / parameters.count;
    for (int i = 0; i < parameters.count; i++) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *tables[1 + NT_MAX_STATE_SLOTS] = {parameters.items[i]};
        for (int k = 0; k < slots; k++) tables[1 + k] = state.items[k * parameters.count + i];
        nt_tensor *gradient = nt_detach(gradients.items[i]);
        if (skips_zeros(update) && nt_size(nt_sparse_parts_of(gradient).indices, 0) == 1)
            update_rows(update, step, gradient, (nt_tensors){tables, 1 + slots});
        else
            nt_update_apply(update, step, NT_LIST(tables[0]), NT_LIST(nt_to_dense(gradient)),
                            (nt_tensors){tables + 1, slots});
        nt_scope_end(scope);
    }
}

void nt_update_apply(const nt_update *update, int64_t step, nt_tensors parameters,
                     nt_tensors gradients, nt_tensors state) {
    const nt_state_slots slots = nt_update_slots(update);
    if (step < 1 || state.count != slots.count * parameters.count)
        nt_fail(NT_ERROR_VALUE,
                "update: got step %lld and %d state tensors for %d parameters; count steps from 1, "
                "and pass %d for each parameter",
                (long long)step, state.count, parameters.count, slots.count);
    if (nt_failed() || parameters.count == 0) return;
    if (gradients.count == parameters.count && any_is_sparse(gradients) &&
        !any_is_sparse(parameters)) {
        update_one_by_one(update, step, parameters, gradients, state);
        return;
    }

    const nt_scope scope = nt_scope_begin();
    formula f = {0};
    write_rule(&f, update, (double)step);
    nt_tensors lists[2 + NT_MAX_STATE_SLOTS] = {parameters, gradients};
    nt_text_printf(&f.names, "p g");
    for (int i = 0; i < slots.count; i++) {
        nt_text_printf(&f.names, " %s", slots.names[i]);
        lists[2 + i] =
            (nt_tensors){state.items + (ptrdiff_t)i * parameters.count, parameters.count};
    }
    for (int i = 0; i < 2 + slots.count; i++) lists[i] = nt_real_values(lists[i], nt_view_as_real);
    nt_foreach_update(f.text.str, f.names.str, (nt_tensors){f.numbers, f.number_count}, lists,
                      2 + slots.count);
    nt_text_free(&f.text);
    nt_text_free(&f.names);
    nt_scope_end(scope);
}

int64_t nt_count_step(nt_tensors counters) {
    if (counters.count == 0) return 0;
    nt_foreach_update("step = step + 1", "step", NT_NO_TENSORS, &counters, 1);
    const double first = nt_item(counters.items[0]);
    for (int i = 1; i < counters.count; i++)
        if (nt_item(counters.items[i]) != first) return 0;
    return (int64_t)first;
}

nt_update nt_sgd(double lr, double momentum) {
    return (nt_update){.rule = NT_SGD, .lr = lr, .momentum = momentum};
}

nt_update nt_adam(double lr) {
    return (nt_update){.rule = NT_ADAM, .lr = lr, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8};
}

nt_update nt_adamw(double lr, double weight_decay) {
    nt_update update = nt_adam(lr);
    update.weight_decay = weight_decay;
    update.decoupled_weight_decay = true;
    return update;
}

nt_update nt_rmsprop(double lr) {
    return (nt_update){.rule = NT_RMSPROP, .lr = lr, .beta2 = 0.99, .eps = 1e-8};
}

/* The C optimizer and its helpers. The Python tests compare each rule with PyTorch's. */
#include "scratch.h"

static void sgd_momentum_starts_as_the_first_gradient(void) {
    nt_tensor *early = nt_parameter(FLOATS(1, 2)), *late = nt_parameter(FLOATS(1, 2));
    nt_update sgd = nt_sgd(0.5, 0.5);
    sgd.dampening = 0.75;
    nt_optimizer *optimizer = nt_optimizer_new(NT_LIST(early, late), sgd);
    nt_set_grad(early, FLOATS(4, 8));
    nt_optimizer_step(optimizer);
    CHECK_CLOSE(early, FLOATS(-1, -2), 0);
    CHECK_CLOSE(late, FLOATS(1, 2), 0);
    nt_set_grad(late, FLOATS(4, 8));
    nt_optimizer_step(optimizer);
    CHECK_CLOSE(early, FLOATS(-2.5f, -5), 0);
    CHECK_CLOSE(late, FLOATS(-1, -2), 0);
    nt_optimizer_zero_grad(optimizer);
    CHECK(!nt_grad(early) && !nt_grad(late));
}

static void adamw_decays_by_group(void) {
    nt_tensor *decayed = nt_parameter(FLOATS(10, 10)), *plain = nt_parameter(FLOATS(10, 10));
    nt_optimizer *optimizer = nt_optimizer_new(NT_LIST(decayed), nt_adamw(1, 0.5));
    nt_optimizer_add_group(optimizer, NT_LIST(plain), nt_adamw(1, 0));
    nt_optimizer_set_lr(optimizer, 0.1);
    nt_set_grad(decayed, FLOATS(3, -0.01f));
    nt_set_grad(plain, FLOATS(3, -0.01f));
    nt_optimizer_step(optimizer); /* the first step has the length lr, whatever the gradient */
    CHECK_CLOSE(decayed, FLOATS(9.4f, 9.6f), 1e-6);
    CHECK_CLOSE(plain, FLOATS(9.9f, 10.1f), 1e-6);
    nt_optimizer_add_group(optimizer, NT_LIST(plain), nt_adam(1));
    CHECK_ERROR(NT_ERROR_VALUE, "given before");
}

static void take_steps(nt_optimizer *optimizer, nt_tensor *weight, int count) {
    for (int i = 0; i < count; i++) {
        nt_optimizer_zero_grad(optimizer);
        nt_backward(nt_sum(nt_sin(weight), NT_NO_INTS, false, NT_DTYPE_DEFAULT));
        nt_optimizer_step(optimizer);
    }
}

static void a_restored_optimizer_goes_on_exactly(void) {
    const nt_path path = scratch_path("optimizer.safetensors");
    const nt_update updates[] = {nt_adam(0.1), nt_sgd(0.1, 0.9), nt_rmsprop(0.1)};
    for (size_t i = 0; i < sizeof updates / sizeof *updates; i++) {
        nt_tensor *weight = nt_parameter(FLOATS(1, 2)), *idle = nt_parameter(FLOATS(3));
        nt_optimizer *first = nt_optimizer_new(NT_LIST(idle, weight), updates[i]);
        take_steps(first, weight, 3);
        nt_save(path.str, nt_optimizer_state(first), NT_NO_METADATA);

        nt_tensor *copy = nt_parameter(nt_clone(nt_detach(weight), NT_PRESERVE_FORMAT));
        nt_optimizer *second = nt_optimizer_new(NT_LIST(idle, copy), updates[i]);
        nt_load_into(path.str, nt_optimizer_state(second));
        take_steps(first, weight, 2);
        take_steps(second, copy, 2);
        CHECK_CLOSE(copy, weight, 0);
    }
    nt_optimizer *other = nt_optimizer_new(NT_LIST(nt_parameter(FLOATS(3))), nt_adam(1));
    nt_load_into(path.str, nt_optimizer_state(other));
    CHECK_ERROR(NT_ERROR_VALUE, "state.0.exp_avg");
}

static void clipping_returns_the_norm_before(void) {
    nt_tensor *a = nt_parameter(FLOATS(0)), *b = nt_parameter(FLOATS(0, 0));
    const nt_tensors parameters = NT_LIST(a, nt_parameter(FLOATS(0)), b);
    nt_set_grad(a, FLOATS(3));
    nt_set_grad(b, FLOATS(0, -4));
    CHECK(nt_item(nt_clip_grad_norm_(parameters, 10, 2)) == 5);
    CHECK(nt_item(nt_clip_grad_norm_(parameters, 1, 2)) == 5);
    CHECK_CLOSE(nt_grad(b), FLOATS(0, -0.8f), 1e-6);
}

static void the_loss_scale_follows_overflows(void) {
    nt_tensor *gradient = FLOATS(8, 3e38f);
    CHECK(nt_item_integer(nt_unscale_(NT_LIST(gradient), 2)));
    CHECK_CLOSE(gradient, FLOATS(4, 1.5e38f), 0);
    CHECK(!nt_item_integer(nt_unscale_(NT_LIST(gradient, FLOATS(1, NAN)), 2)));
    CHECK(!nt_item_integer(nt_unscale_(NT_LIST(FLOATS(-INFINITY)), 2)));

    nt_loss_scaler scaler = NT_LOSS_SCALER_DEFAULTS;
    scaler.growth_interval = 2;
    nt_loss_scaler_update(&scaler, true);
    nt_loss_scaler_update(&scaler, false);
    nt_loss_scaler_update(&scaler, true);
    CHECK(scaler.scale == 32768);
    nt_loss_scaler_update(&scaler, true);
    CHECK(scaler.scale == 65536);
}

static void warmup_cosine_meets_its_corners(void) {
    CHECK(nt_warmup_cosine(5, 10, 110, 3, 1) == 1.5);
    CHECK(nt_warmup_cosine(10, 10, 110, 3, 1) == 3);
    CHECK(fabs(nt_warmup_cosine(60, 10, 110, 3, 1) - 2) < 1e-12);
    CHECK(nt_warmup_cosine(500, 10, 110, 3, 1) == 1);
    CHECK(nt_warmup_cosine(0, 0, 110, 3, 1) == 3);
}

int main(void) {
    RUN(sgd_momentum_starts_as_the_first_gradient);
    RUN(adamw_decays_by_group);
    RUN(a_restored_optimizer_goes_on_exactly);
    RUN(clipping_returns_the_norm_before);
    RUN(the_loss_scale_follows_overflows);
    RUN(warmup_cosine_meets_its_corners);
    return finish();
}

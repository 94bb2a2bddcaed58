/* Compiled calls from C: the results of eager ones, with no leak, also when a graph fails. */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): for putenv */
#include <stdlib.h>

#include "check.h"

static nt_tensor *loss_of(nt_tensor *x, nt_tensor *weight) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *hidden = nt_gelu_(nt_add(nt_linear(x, weight, NULL), x));
    nt_tensor *joined = nt_cat(NT_LIST(nt_layer_norm(hidden, NT_SHAPE(8), NULL, NULL, 1e-5), x), 1);
    nt_tensor *terms = nt_mul(nt_dropout(joined, 0.25, true), nt_sigmoid(joined));
    return nt_scope_end_keeping(scope, nt_mean(terms, NT_NO_INTS, false, NT_DTYPE_DEFAULT));
}

static nt_tensor *trained(bool compiled) {
    static const char identity;
    nt_manual_seed(3);
    nt_tensor *weight = nt_requires_grad_(nt_randn(NT_SHAPE(8, 8), NT_DEFAULTS, NULL), true);
    for (int step = 0; step < 3; step++) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *x = nt_randn(NT_SHAPE(5, 8), NT_DEFAULTS, NULL);
        if (compiled) nt_compile_begin(&identity);
        nt_tensor *loss = loss_of(x, weight);
        if (compiled) nt_compile_end();
        nt_backward(loss);
        nt_sub_(nt_detach(weight), nt_grad(weight));
        nt_set_grad(weight, NULL);
        nt_scope_end(scope);
    }
    return weight;
}

static void training_gives_the_same_weights(void) {
    CHECK_CLOSE(trained(true), trained(false), 0);
    CHECK(strstr(nt_compile_report(), "add + gelu"));
    CHECK(strstr(nt_compile_report(), "runs: 3"));
    nt_compile_reset();
    CHECK(!*nt_compile_report());
}

static void a_failure_stays_with_the_unwritten_results(void) {
    static char forced[] =
        "NOVATORCH_FORCE_FUSION=1"; /* or the CPU would check the index at once */
    putenv(forced);
    const size_t before = nt_memory_stats_of(NT_CPU).allocations;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *table = nt_ones(NT_SHAPE(4, 8), NT_DEFAULTS);
    nt_tensor *ids = nt_arange(3, 6, 1, NT_DEFAULTS);
    nt_compile_begin(NULL);
    nt_tensor *early = nt_neg(table);
    nt_tensor *late =
        nt_sum(nt_embedding(ids, table, NT_NO_PADDING_INDEX), NT_NO_INTS, false, NT_DTYPE_DEFAULT);
    nt_compile_end();
    CHECK_ERROR(NT_ERROR_INDEX, "index 4");
    CHECK_CLOSE(early, nt_neg(table), 0);
    nt_item(late);
    CHECK_ERROR(NT_ERROR_INDEX, "has no values");
    CHECK(nt_item(nt_fill_(late, 2)) == 2);
    nt_scope_end(scope);
    CHECK(nt_memory_stats_of(NT_CPU).allocations == before);
}

int main(void) {
    RUN(training_gives_the_same_weights);
    RUN(a_failure_stays_with_the_unwritten_results);
    return finish();
}

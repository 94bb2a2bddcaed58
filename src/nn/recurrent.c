/* Recurrent layers. The inputs of all steps go through one matmul; each step adds its own. */
#include "novatorch/novatorch.h"

enum { GRU_GATES = 3, LSTM_GATES = 4 };

typedef struct {
    nt_tensor *hidden, *memory; /* only an LSTM has the second */
} cell_state;

/* Equal parts of the last dimension, or NULLs after an error. */
static void split_gates(nt_tensor *x, int count, nt_tensor **gates) {
    const nt_tensors parts = nt_chunk(x, count, 1);
    for (int i = 0; i < count; i++) gates[i] = i < parts.count ? parts.items[i] : NULL;
}

static cell_state gru_step(nt_tensor *from_input, nt_tensor *from_hidden, cell_state state) {
    nt_tensor *x[GRU_GATES], *h[GRU_GATES];
    split_gates(from_input, GRU_GATES, x);
    split_gates(from_hidden, GRU_GATES, h);
    return (cell_state){nt_evaluate("lerp(tanh(xn + sigmoid(xr + hr) * hn), h, sigmoid(xz + hz))",
                                    "xr xz xn hr hz hn h",
                                    NT_LIST(x[0], x[1], x[2], h[0], h[1], h[2], state.hidden)),
                        NULL};
}

static cell_state lstm_step(const nt_cell *cell, nt_tensor *sums, cell_state state) {
    nt_tensor *gates[LSTM_GATES];
    split_gates(sums, LSTM_GATES, gates);
    nt_tensor *memory = nt_evaluate("sigmoid(f) * c + sigmoid(i) * tanh(n)", "i f n c",
                                    NT_LIST(gates[0], gates[1], gates[2], state.memory));
    nt_tensor *hidden = nt_evaluate("sigmoid(o) * tanh(c)", "o c", NT_LIST(gates[3], memory));
    return (cell_state){cell->weight_hr ? nt_linear(hidden, cell->weight_hr, NULL) : hidden,
                        memory};
}

static cell_state step(const nt_cell *cell, nt_tensor *from_input, cell_state state) {
    nt_tensor *from_hidden = nt_linear(state.hidden, cell->weight_hh, cell->bias_hh);
    if (cell->kind == NT_CELL_GRU) return gru_step(from_input, from_hidden, state);
    if (cell->kind == NT_CELL_LSTM) return lstm_step(cell, nt_add(from_input, from_hidden), state);
    const char *formula = cell->kind == NT_CELL_RELU ? "relu(x + h)" : "tanh(x + h)";
    return (cell_state){nt_evaluate(formula, "x h", NT_LIST(from_input, from_hidden)), NULL};
}

static nt_tensor *first_rows(nt_tensor *x, int64_t count) {
    return x && nt_size(x, 0) > count ? nt_narrow(x, 0, 0, count) : x;
}

/* Sequences that have ended, or not yet begun, keep their state. */
static nt_tensor *with_first_rows(nt_tensor *x, nt_tensor *rows) {
    if (nt_size(rows, 0) == nt_size(x, 0)) return rows;
    return nt_cat(NT_LIST(rows, nt_slice(x, 0, nt_size(rows, 0), INT64_MAX, 1)), 0);
}

static bool operands_ok(const nt_cell *cell, nt_tensor *x, nt_ints batch_sizes, nt_tensors state) {
    if (!nt_inputs_ok("recurrent", x, cell->weight_ih, cell->weight_hh) ||
        !nt_all_present("recurrent", state))
        return false;
    if (batch_sizes.count == 0)
        return nt_fail(NT_ERROR_SHAPE,
                       "recurrent: the sequences are empty; pass at least one step");
    const int wanted = cell->kind == NT_CELL_LSTM ? 2 : 1;
    if (state.count != wanted)
        return nt_fail(NT_ERROR_SHAPE, "recurrent: got %d state tensors; this cell takes %d",
                       state.count, wanted);
    if (nt_ndim(x) != 2 || nt_size(x, 1) != nt_size(cell->weight_ih, 1))
        return nt_fail(NT_ERROR_SHAPE, "recurrent: got steps of %lld features; input_size is %lld",
                       (long long)nt_size(x, -1), (long long)nt_size(cell->weight_ih, 1));
    const int64_t widths[] = {nt_size(cell->weight_hh, 1),
                              nt_size(cell->weight_hh, 0) / LSTM_GATES};
    for (int i = 0; i < wanted; i++) {
        const nt_tensor *part = state.items[i];
        if (nt_ndim(part) != 2 || nt_size(part, 0) != batch_sizes.items[0] ||
            nt_size(part, 1) != widths[i])
            return nt_fail(
                NT_ERROR_SHAPE, "recurrent: got a state %s for a layer; pass [%lld, %lld]",
                nt_shape_text(part).str, (long long)batch_sizes.items[0], (long long)widths[i]);
    }
    return true;
}

nt_tensors nt_recurrent(const nt_cell *cell, nt_tensor *x, nt_ints batch_sizes, nt_tensors state,
                        bool reverse) {
    if (!operands_ok(cell, x, batch_sizes, state)) return NT_NO_TENSORS;
    const int steps = batch_sizes.count;
    const nt_scope scope = nt_scope_begin();
    const nt_tensors inputs =
        nt_split_with_sizes(nt_linear(x, cell->weight_ih, cell->bias_ih), batch_sizes, 0);
    nt_tensor **outputs = nt_scope_alloc((size_t)steps, sizeof(nt_tensor *));
    cell_state now = {state.items[0], state.count > 1 ? state.items[1] : NULL};
    for (int i = 0; i < steps && !nt_failed(); i++) {
        const int t = reverse ? steps - 1 - i : i;
        const int64_t batch = batch_sizes.items[t];
        const cell_state next =
            step(cell, inputs.items[t],
                 (cell_state){first_rows(now.hidden, batch), first_rows(now.memory, batch)});
        outputs[t] = next.hidden;
        now = (cell_state){with_first_rows(now.hidden, next.hidden),
                           with_first_rows(now.memory, next.memory)};
    }
    nt_tensor *results[] = {nt_cat((nt_tensors){outputs, steps}, 0), now.hidden, now.memory};
    return nt_scope_end_keeping_all(scope, (nt_tensors){results, 1 + state.count});
}

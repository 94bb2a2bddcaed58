/* Recurrent layers. The inputs of all steps go through one matmul, and one op then takes the steps.
 * Separate ops take them where that has no kernel or would be slower, and for second derivatives,
 * forward mode and vmap. */
#include "dispatch/attrs/recurrence.h"
#include "ops/batching/levels.h"
#include "ops/ops.h"

enum { GRU_GATES = 3, LSTM_GATES = 4 };

/* Beyond this, a GPU's step takes longer in the op's kernel than as a matmul and its launches. */
#define MOST_STEP_MULTIPLY_ADDS 2e9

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

/* Fills `results` with the outputs and the last state. */
static void run_in_steps(const nt_cell *cell, nt_tensor *from_input, nt_ints batch_sizes,
                         cell_state now, bool reverse, nt_tensor **results) {
    const int steps = batch_sizes.count;
    const nt_tensors inputs = nt_split_with_sizes(from_input, batch_sizes, 0);
    nt_tensor **outputs = nt_scope_alloc((size_t)steps, sizeof(nt_tensor *));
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
    results[0] = nt_cat((nt_tensors){outputs, steps}, 0);
    results[1] = now.hidden;
    results[2] = now.memory;
}

enum { ROWS, WEIGHT, BIAS, STARTS, FIRST_H, FIRST_C, INPUTS }; /* as the op has them */

static nt_ints batch_sizes_of(const nt_gradient *g) {
    const int64_t steps = ((const nt_recurrence_attrs *)g->attrs)->steps;
    int64_t *sizes = nt_scope_alloc((size_t)steps, sizeof *sizes);
    if (sizes && g->in[STARTS])
        nt_read(nt_diff(g->in[STARTS], 1, 0), sizes, (size_t)steps * sizeof *sizes);
    for (int64_t t = 0; sizes && !g->in[STARTS] && t < steps; t++)
        sizes[t] = nt_size(g->in[FIRST_H], 0);
    return (nt_ints){sizes, sizes ? (int)steps : 0};
}

/* Takes the steps again as separate ops, from views that end the inner backward pass. */
static void differentiable_gradient(nt_gradient *g) {
    const nt_recurrence_attrs *attrs = g->attrs;
    nt_tensor *in[INPUTS], *wanted[INPUTS], *results[3], *roots[3], *gradients[3];
    int wanted_count = 0, root_count = 0;
    bool has_history = false; /* under vmap, gradients are on even where nothing has one */
    for (int i = 0; i < INPUTS; i++) {
        in[i] = g->in[i];
        has_history |= nt_needs_grad(in[i]);
        if (!g->needed[i]) continue;
        if (!nt_needs_grad(in[i])) in[i] = nt_requires_grad_(nt_without_history(in[i]), true);
        wanted[wanted_count++] = in[i] = nt_view(in[i], nt_shape(in[i]));
    }
    const nt_cell cell = {
        .kind = (nt_cell_kind)attrs->kind, .weight_hh = in[WEIGHT], .bias_hh = in[BIAS]};
    const nt_modes modes = nt_suspend_modes(true);
    run_in_steps(&cell, in[ROWS], batch_sizes_of(g), (cell_state){in[FIRST_H], in[FIRST_C]},
                 attrs->is_reversed, results);
    nt_thread_modes = modes;
    for (int i = 0; i < NT_COUNT_OF(results); i++) {
        if (!g->output_gradients[i] || !nt_needs_grad(results[i])) continue;
        has_history |= nt_needs_grad(g->output_gradients[i]);
        roots[root_count] = results[i];
        gradients[root_count++] = g->output_gradients[i];
    }
    const nt_backward_options options = {.gradients = {gradients, root_count},
                                         .inputs = {wanted, wanted_count},
                                         .retain_graph = true,
                                         .create_graph = has_history};
    const nt_tensors found = nt_gradients((nt_tensors){roots, root_count}, &options);
    for (int i = 0, next = 0; i < INPUTS && next < found.count; i++)
        if (g->needed[i]) g->input_gradients[i] = found.items[next++];
}

const nt_op nt_op_recurrence_backward = {.name = "recurrence_backward",
                                         .inputs = "dy weight saved starts? dh dc?",
                                         .outputs = "dfrom_input dh dc? dfrom_hidden?",
                                         NT_ATTRS(nt_recurrence_attrs, kind, is_reversed, steps),
                                         NT_KERNELS(recurrence_backward)};

/* The results are rows of `width`, a state like h, and unless `extra_width` is 0, rows of that. */
static void apply(const nt_op *op, const nt_recurrence_attrs *attrs, nt_tensor *const *in,
                  int64_t width, int64_t extra_width, nt_tensor **out) {
    if (nt_failed()) return;
    const nt_dtype dtype = nt_dtype_of(in[ROWS]);
    const int64_t rows = nt_size(in[ROWS], 0);
    nt_layout results[NT_RECURRENCE_OUTPUTS] = {0};
    nt_layout_init(&results[0], op->name, dtype, NT_SHAPE(rows, width));
    for (int i = 0; i < 2 && in[FIRST_H + i]; i++)
        nt_layout_init(&results[NT_RECURRENCE_LAST + i], op->name, dtype, nt_shape(in[FIRST_H]));
    if (extra_width)
        nt_layout_init(&results[NT_RECURRENCE_EXTRA], op->name, dtype, NT_SHAPE(rows, extra_width));
    nt_apply((nt_invocation){.op = op,
                             .attrs = attrs,
                             .in = {in, INPUTS},
                             .out = out,
                             .out_count = NT_RECURRENCE_OUTPUTS,
                             .results = results});
}

static nt_tensor *gradient_of(const nt_gradient *g, int output) {
    if (g->output_gradients[output]) return nt_contiguous(g->output_gradients[output]);
    return g->out_ports[output].layout.dtype ? nt_zeros_for(&g->out_ports[output]) : NULL;
}

static void gradient(nt_gradient *g) {
    if (nt_grad_enabled()) {
        differentiable_gradient(g);
        return;
    }
    const nt_recurrence_attrs *attrs = g->attrs;
    nt_tensor *weight = g->in[WEIGHT], *saved = g->out[NT_RECURRENCE_EXTRA],
              *out[NT_RECURRENCE_OUTPUTS] = {0};
    nt_tensor *in[INPUTS] = {gradient_of(g, 0),
                             weight,
                             saved,
                             g->in[STARTS],
                             gradient_of(g, NT_RECURRENCE_LAST),
                             gradient_of(g, NT_RECURRENCE_LAST + 1)};
    const int64_t width = nt_size(weight, 0);
    apply(&nt_op_recurrence_backward, attrs, in, width, attrs->kind == NT_RECUR_GRU ? width : 0,
          out);
    g->input_gradients[ROWS] = out[0];
    g->input_gradients[FIRST_H] = out[NT_RECURRENCE_LAST];
    g->input_gradients[FIRST_C] = out[NT_RECURRENCE_LAST + 1];
    nt_tensor *dsums = out[attrs->kind == NT_RECUR_GRU ? NT_RECURRENCE_EXTRA : 0];
    if (g->needed[BIAS])
        g->input_gradients[BIAS] = nt_sum(dsums, NT_INTS(0), false, NT_DTYPE_DEFAULT);
    if (g->needed[WEIGHT])
        g->input_gradients[WEIGHT] =
            nt_matmul(nt_transpose(dsums, 0, 1), nt_narrow(saved, 1, 0, nt_size(weight, 1)));
}

const nt_op nt_op_recurrence = {.name = "recurrence",
                                .inputs = "from_input weight bias? starts? h c?",
                                .outputs = "y h c? saved?",
                                NT_ATTRS(nt_recurrence_attrs, kind, is_reversed, steps),
                                .gradient = gradient,
                                .saved = {.in = ~0U, .out = NT_BIT(NT_RECURRENCE_EXTRA)},
                                .constant_outputs = NT_BIT(NT_RECURRENCE_EXTRA),
                                NT_KERNELS(recurrence)};

static nt_tensor *starts_of(nt_ints batch_sizes, nt_device device) {
    const int steps = batch_sizes.count;
    if (batch_sizes.items[steps - 1] == batch_sizes.items[0]) return NULL;
    int64_t *starts = nt_scope_alloc((size_t)steps + 1, sizeof *starts);
    for (int t = 0; starts && t < steps; t++) starts[t + 1] = starts[t] + batch_sizes.items[t];
    return nt_from_data(starts, NT_SHAPE(steps + 1), (nt_options){NT_INT64, device});
}

/* The state stays in float32 between the steps of a 16-bit layer. */
static void run_at_once(const nt_cell *cell, nt_tensor *from_input, nt_ints batch_sizes,
                        cell_state first, bool reverse, nt_tensor **results) {
    const nt_dtype dtype = nt_promote_types(nt_dtype_of(from_input), nt_dtype_of(first.hidden));
    nt_tensor *in[INPUTS] = {from_input, cell->weight_hh, cell->bias_hh,
                             NULL,       first.hidden,    first.memory};
    bool has_gradient = false;
    for (int i = 0; i < INPUTS; i++) {
        if (in[i])
            in[i] = nt_to(in[i], (nt_options){.dtype = nt_compute_dtype(dtype)},
                          NT_CONTIGUOUS_FORMAT, false);
        has_gradient |= nt_is_differentiated(in[i]);
    }
    in[STARTS] = starts_of(batch_sizes, nt_device_of(from_input));
    const nt_recurrence_attrs attrs = {(int)cell->kind, reverse, batch_sizes.count};
    const int64_t hidden = nt_size(cell->weight_hh, 1);
    apply(&nt_op_recurrence, &attrs, in, hidden,
          has_gradient ? NT_SAVED_OF(attrs.kind) * hidden : 0, results);
    for (int i = 0; i < NT_RECURRENCE_EXTRA; i++)
        if (results[i]) results[i] = nt_cast(results[i], dtype);
}

static bool suits_the_op(const nt_cell *cell, nt_ints batch_sizes) {
    const nt_tensor *weight = cell->weight_hh;
    if (nt_is_in_vmap() || nt_thread_modes.dual_levels) return false;
    if (cell->weight_hr || batch_sizes.count == 1 || !nt_dtype_is_float(nt_dtype_of(weight)) ||
        nt_numel(weight) == 0)
        return false;
    const int64_t gate_bytes =
        nt_size(weight, 0) * (int64_t)nt_dtype_size(nt_compute_dtype(nt_dtype_of(weight)));
    return nt_device_of(weight).type != NT_DEVICE_CUDA ||
           (gate_bytes <= NT_RECURRENCE_GPU_GATE_BYTES &&
            (double)nt_numel(weight) * (double)batch_sizes.items[0] <= MOST_STEP_MULTIPLY_ADDS);
}

static bool weights_ok(const nt_cell *cell) {
    const nt_tensor *weight = cell->weight_hh;
    const int64_t width = nt_size(weight, 0);
    if ((unsigned)cell->kind > NT_CELL_LSTM || nt_ndim(weight) != 2 ||
        nt_size(cell->weight_ih, 0) != width ||
        (!cell->weight_hr && width != NT_GATES_OF((int)cell->kind) * nt_size(weight, 1)) ||
        (cell->bias_hh && !nt_same_ints(nt_shape(cell->bias_hh), NT_SHAPE(width))))
        return nt_fail(
            NT_ERROR_SHAPE,
            "recurrent: got weight_ih %s and weight_hh %s; pass [gates * hidden, in] and "
            "[gates * hidden, out] for an nt_cell_kind, and biases of [gates * hidden]",
            nt_shape_text(cell->weight_ih).str, nt_shape_text(weight).str);
    return nt_check_same_dtype("recurrent", "weight_hh", weight, "weight_ih", cell->weight_ih);
}

static bool sizes_ok(nt_ints batch_sizes, int64_t rows) {
    for (int t = 0; t < batch_sizes.count && rows >= 0; t++) {
        const int64_t size = batch_sizes.items[t];
        rows = size < 0 || (t > 0 && size > batch_sizes.items[t - 1]) ? -1 : rows - size;
    }
    return rows == 0 ||
           nt_fail(
               NT_ERROR_SHAPE,
               "recurrent: the batch sizes must never grow, and must add up to the input's rows");
}

static bool operands_ok(const nt_cell *cell, nt_tensor *x, nt_ints batch_sizes, nt_tensors state) {
    if (!nt_inputs_ok("recurrent", x, cell->weight_ih, cell->weight_hh) ||
        !nt_all_present("recurrent", state) || !weights_ok(cell))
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
    const bool is_converted = nt_thread_modes.autocast[nt_device_of(x).type].enabled;
    return sizes_ok(batch_sizes, nt_size(x, 0)) &&
           (is_converted || nt_check_same_dtype("recurrent", "weight_hh", cell->weight_hh,
                                                "a state", state.items[0]));
}

nt_tensors nt_recurrent(const nt_cell *cell, nt_tensor *x, nt_ints batch_sizes, nt_tensors state,
                        bool reverse) {
    if (!operands_ok(cell, x, batch_sizes, state)) return NT_NO_TENSORS;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *from_input = nt_linear(x, cell->weight_ih, cell->bias_ih),
              *results[NT_RECURRENCE_OUTPUTS] = {0};
    const cell_state first = {state.items[0], state.count > 1 ? state.items[1] : NULL};
    (suits_the_op(cell, batch_sizes) ? run_at_once : run_in_steps)(cell, from_input, batch_sizes,
                                                                   first, reverse, results);
    return nt_scope_end_keeping_all(scope, (nt_tensors){results, 1 + state.count});
}

/* RNN, GRU and LSTM. ONNX's cells have more options than nt_recurrent's, and a length for each
 * sequence in place of packed steps, so the loop is here. The compiler fuses each step. */
#include "onnx/operator.h"

enum { X, W, R, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_MEMORY, PEEPHOLES };
enum { RNN = 1, GRU = 3, LSTM = 4 }; /* their numbers of gates */
enum { FORWARD, REVERSE, BOTH };

typedef struct {
    const nt_onnx_call *call;
    int64_t width;
    nt_tensor *weight, *bias, *peepholes; /* those of the hidden state; the last two may be NULL */
    nt_primitive activations[3];
    nt_tensor *hidden, *memory;
} cell;

static nt_tensor *gate(const cell *c, nt_tensor *x, int64_t dim, int first, int count) {
    return x ? nt_narrow(x, dim, first * c->width, count * c->width) : NULL;
}

static nt_tensor *activate(const cell *c, int which, nt_tensor *x) {
    const nt_onnx_call *call = c->call;
    if (HAS("clip") && which < 2)
        x = nt_hardtanh(x, nt_number(-REAL("clip", 0)), nt_number(REAL("clip", 0)));
    return nt_pointwise(c->activations[which], NT_LIST(x), NULL);
}

static nt_tensor *from_hidden(const cell *c, nt_tensor *hidden, int first, int count) {
    return nt_linear(hidden, gate(c, c->weight, 0, first, count),
                     gate(c, c->bias, 0, first, count));
}

/* The gates are update, reset and new. */
static void gru_step(cell *c, nt_tensor *input) {
    const bool resets_last = nt_onnx_int(c->call->node, "linear_before_reset", 0);
    nt_tensor *recurring = from_hidden(c, c->hidden, 0, resets_last ? 3 : 2);
    nt_tensor *update =
        activate(c, 0, nt_add(gate(c, input, 1, 0, 1), gate(c, recurring, 1, 0, 1)));
    nt_tensor *reset = activate(c, 0, nt_add(gate(c, input, 1, 1, 1), gate(c, recurring, 1, 1, 1)));
    nt_tensor *kept = resets_last ? nt_mul(reset, gate(c, recurring, 1, 2, 1))
                                  : from_hidden(c, nt_mul(reset, c->hidden), 2, 1);
    c->hidden = nt_evaluate(
        "n + z * (h - n)", "n z h",
        NT_LIST(activate(c, 1, nt_add(gate(c, input, 1, 2, 1), kept)), update, c->hidden));
}

static nt_tensor *peeping_gate(const cell *c, nt_tensor *sums, int which) {
    nt_tensor *x = gate(c, sums, 1, which, 1);
    return activate(
        c, 0, c->peepholes ? nt_add(x, nt_mul(gate(c, c->peepholes, 0, which, 1), c->memory)) : x);
}

/* The gates are input, output, forget and new. */
static void lstm_step(cell *c, nt_tensor *sums) {
    nt_tensor *admit = peeping_gate(c, sums, 0);
    nt_tensor *keep = nt_onnx_int(c->call->node, "input_forget", 0) ? nt_sub(nt_integer(1), admit)
                                                                    : peeping_gate(c, sums, 2);
    c->memory =
        nt_add(nt_mul(keep, c->memory), nt_mul(admit, activate(c, 1, gate(c, sums, 1, 3, 1))));
    c->hidden = nt_mul(peeping_gate(c, sums, 1), activate(c, 2, c->memory));
}

/* Returns the step's output. A sequence that is not `active` keeps its state, and gives zeros. */
static nt_tensor *step(cell *c, nt_tensor *input, nt_tensor *active) {
    const int gates = c->call->node->op->variant;
    const cell before = *c;
    nt_tensor *sums = gates == GRU ? NULL : nt_add(input, nt_linear(c->hidden, c->weight, c->bias));
    if (gates == GRU) gru_step(c, input);
    else if (gates == LSTM) lstm_step(c, sums);
    else c->hidden = activate(c, 0, sums);
    if (!active) return c->hidden;
    c->hidden = nt_where(active, c->hidden, before.hidden);
    if (gates == LSTM) c->memory = nt_where(active, c->memory, before.memory);
    return nt_where(active, c->hidden, nt_integer(0));
}

static nt_tensor *of_direction(nt_tensor *x, int direction) {
    return x ? nt_select(x, 0, direction) : NULL;
}

static cell first_state(const nt_onnx_call *call, int direction, int64_t batch) {
    const int gates = call->node->op->variant, count = gates == RNN ? 1 : gates - 1;
    cell c = {.call = call,
              .width = nt_size(IN(R), 2),
              .weight = of_direction(IN(R), direction),
              .peepholes = of_direction(IN(PEEPHOLES), direction),
              .activations = {gates == RNN ? NT_PRIMITIVE_tanh : NT_PRIMITIVE_sigmoid,
                              NT_PRIMITIVE_tanh, NT_PRIMITIVE_tanh}};
    nt_onnx_require(nt_size(IN(R), 1) == gates * c.width, "recurrent weights for each gate");
    c.bias = gate(&c, of_direction(IN(BIAS), direction), 0, gates, gates);
    const nt_onnx_attribute *named = nt_onnx_attribute_of(call->node, "activations");
    for (int i = 0;
         named && i < count &&
         nt_onnx_require(named->text_count >= (direction + 1) * count, "more activations");
         i++)
        c.activations[i] =
            (nt_primitive)nt_onnx_operator_named(named->texts[direction * count + i])->variant;
    nt_tensor *zeros = nt_zeros(NT_SHAPE(batch, c.width), nt_options_of(IN(X)));
    c.hidden = IN(FIRST_HIDDEN) ? nt_select(IN(FIRST_HIDDEN), INT("layout", 0), direction) : zeros;
    c.memory = IN(FIRST_MEMORY) ? nt_select(IN(FIRST_MEMORY), INT("layout", 0), direction) : zeros;
    return c;
}

/* x [steps, batch, in] -> the outputs [steps, batch, width], and the last hidden state and memory.
 */
static nt_tensors run_direction(const nt_onnx_call *call, nt_tensor *x, int direction,
                                bool is_reverse) {
    const nt_scope scope = nt_scope_begin();
    cell c = first_state(call, direction, nt_size(x, 1));
    nt_tensor *bias = gate(&c, of_direction(IN(BIAS), direction), 0, 0, call->node->op->variant);
    const nt_tensors inputs = nt_unbind(nt_linear(x, of_direction(IN(W), direction), bias), 0);
    nt_tensor **outputs = nt_scope_alloc((size_t)inputs.count, sizeof(nt_tensor *));
    for (int i = 0; i < inputs.count && !nt_failed(); i++) {
        const nt_scope one = nt_scope_begin();
        const int t = is_reverse ? inputs.count - 1 - i : i;
        nt_tensor *y =
            step(&c, inputs.items[t],
                 IN(LENGTHS) ? nt_gt(nt_unsqueeze(IN(LENGTHS), 1), nt_integer(t)) : NULL);
        outputs[t] = y;
        nt_scope_end_keeping_all(one, NT_LIST(y, c.hidden, c.memory));
    }
    nt_tensor *all = nt_failed() ? NULL : nt_stack((nt_tensors){outputs, inputs.count}, 0);
    return nt_scope_end_keeping_all(scope, NT_LIST(all, c.hidden, c.memory));
}

static nt_tensor *recurrent(nt_onnx_call *call) {
    const bool is_batch_first = INT("layout", 0);
    const int way = CHOICE("direction"), count = way == BOTH ? 2 : 1;
    if (!nt_onnx_require(nt_ndim(IN(X)) == 3 && nt_ndim(IN(R)) == 3,
                         "an input and weights of 3 dimensions"))
        return NULL;
    nt_tensors parts[2];
    for (int i = 0; i < count; i++)
        parts[i] = run_direction(call, is_batch_first ? nt_transpose(IN(X), 0, 1) : IN(X), i,
                                 way == REVERSE || i == 1);
    for (int i = 0; i < 3 && !nt_failed(); i++) {
        nt_tensor *both[] = {parts[0].items[i], parts[count - 1].items[i]};
        nt_tensor *y = nt_stack((nt_tensors){both, count}, -3);
        call->out[i] = is_batch_first ? nt_movedim(y, -2, 0) : y;
    }
    return NULL;
}

#define COMMON                                                                                \
    "activations=Sigmoid|Tanh|Relu direction=forward|reverse|bidirectional clip hidden_size " \
    "layout"

const nt_onnx_operator nt_onnx_recurrent[] = {
    OPERATOR(RNN, recurrent, "tww|wtt", COMMON, .outputs = 2, .variant = RNN),
    OPERATOR(GRU, recurrent, "tww|wtt", COMMON " linear_before_reset", .outputs = 2,
             .variant = GRU),
    OPERATOR(LSTM, recurrent, "tww|wtttw", COMMON " input_forget", .outputs = 3, .variant = LSTM),
    {0}};

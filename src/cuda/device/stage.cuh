// The body of `template <int N> struct prologue`, and of `epilogue`: a stage's expression at N
// neighbouring positions. pointwise/stage.c writes the text around it.
// Usage:   `load` early, so that the loads of several packets are in flight together, then `apply`.
//          `at` is the offset of the first position in the op's own array.
// Assumes: N is at most the stage's `vector`, and divides `at`.

#define NT_DECLARE(I, T, ACCESS) stage_operand<T, ACCESS, I, DIMS, N> input##I;
NT_STAGE_INPUTS(NT_DECLARE)

template <class Offset> NT_DEVICE void load(const nt_stage_args &args, Offset at) {
#define NT_LOAD(I, T, ACCESS) input##I.load(args, at);
    NT_STAGE_INPUTS(NT_LOAD)
}

// For a kernel that fetches the inputs in its own way: calls visit(the packet to fill) for each
// that is in memory.
template <class Visit> NT_DEVICE void each_input(Visit visit) {
#define NT_VISIT(I, T, ACCESS) \
    if constexpr (decltype(input##I)::in_memory) visit(input##I.held);
    NT_STAGE_INPUTS(NT_VISIT)
}

// `own` has the op's values that the stage reads, as an array or a packet, and gets those that it
// makes. Without `stores`, it writes nothing to memory. A summed result is added to `sums`.
template <class Offset, class Own, class Sum = float>
NT_DEVICE void apply(const nt_stage_args &args, Offset at, Own &own, bool stores = true,
                     Sum *sums = nullptr) const {
    evaluate(args, own, [&](auto result, const auto &values) {
        result.put(args, at, values, own, stores, sums);
    });
}

// Calls put(a stage_operand, its N values) for each result.
template <class Own, class Put>
NT_DEVICE void evaluate(const nt_stage_args &args, const Own &own, Put put) const {
#define NT_GET(I, T, ACCESS) \
    wide<T> in##I[N];        \
    input##I.get(args, own, in##I);
#define NT_MAKE_ROOM(J, T, ACCESS) decltype(expression::result##J) out##J[N];
    NT_STAGE_INPUTS(NT_GET)
    NT_STAGE_RESULTS(NT_MAKE_ROOM)
#pragma unroll
    for (int lane = 0; lane < N; lane++) {
        expression e;
#define NT_FEED(I, T, ACCESS) e.input##I = in##I[lane];
#define NT_COLLECT(J, T, ACCESS) out##J[lane] = e.result##J;
        NT_STAGE_INPUTS(NT_FEED)
        e.evaluate();
        NT_STAGE_RESULTS(NT_COLLECT)
    }
#define NT_PUT(J, T, ACCESS) put(stage_operand<T, ACCESS, INPUTS + J, DIMS, N>(), out##J);
    NT_STAGE_RESULTS(NT_PUT)
}

#undef NT_STAGE_INPUTS
#undef NT_STAGE_RESULTS

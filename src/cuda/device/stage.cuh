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

// `own` has the op's values that the stage reads, and gets those that it makes. Without `stores`,
// it writes nothing to memory. A summed result is added to `sums`.
template <class Offset, class Own>
NT_DEVICE void apply(const nt_stage_args &args, Offset at, Own (&own)[N], bool stores = true,
                     Own *sums = nullptr) const {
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
#define NT_PUT(J, T, ACCESS) \
    stage_operand<T, ACCESS, INPUTS + J, DIMS, N>::put(args, at, out##J, own, stores, sums);
    NT_STAGE_RESULTS(NT_PUT)
}

#undef NT_STAGE_INPUTS
#undef NT_STAGE_RESULTS

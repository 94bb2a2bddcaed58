/* An ONNX file is refused, or gives a model that runs or reports an error. An input is the text of
 * protobuf.h, in which stray bytes break the wire format too. */
#include "protobuf.h"
#include "scratch.h"

/* clang-format off */
static const char *const seeds[] = {
    LINEAR_MODEL,
    MODEL(19, INPUT(x, "1{1=1} 1{1=1} 1{} 1{1=3}") OUTPUT(y) OUTPUT(i)
          INITIALIZER(w, "2=1 1=1 1=1 1=1 1=2 9'abcdefgh'") INITIALIZER(s, "2=1 1=4 4~1 4~1 4~1.5 4~2")
          NODE(Conv, "1'x' 1'w' 2'c'" INTS_ATTRIBUTE(pads, "8=0 8=1 8=1 8=0"))
          NODE(Resize, "1'c' 1'' 1's' 2'r' 5{1'mode' 20=3 4'cubic'}")
          NODE(MaxPool, "1'r' 2'y' 2'i'" INTS_ATTRIBUTE(kernel_shape, "8=2 8=2") INT_ATTRIBUTE(ceil_mode, 1))),
    MODEL(13, INPUT(x, "1{} 1{} 1{1=2}") OUTPUT(y) INITIALIZER(n, "2=7 1=1 7=-1") INITIALIZER(z, "2=6 1=1 5=0")
          NODE(Transpose, "1'x' 2'k'" INTS_ATTRIBUTE(perm, "8=0 8=2 8=1")) NODE(MatMul, "1'x' 1'k' 2's'")
          NODE(Constant, "2'c' 5{1'value_float' 20=1 2~2}") NODE(Div, "1's' 1'c' 2'd'")
          NODE(Softmax, "1'd' 2'p'") NODE(MatMul, "1'p' 1'x' 2'a'")
          NODE(Slice, "1'a' 1'n' 1'z' 1'z' 1'n' 2'b'") NODE(Gather, "1'b' 1'n' 2'y'" INT_ATTRIBUTE(axis, 1))),
    MODEL(16, INPUT(x, "1{}") OUTPUT(y) INITIALIZER(c, "2=9 5=1")
          NODE(If, "1'c' 2'y'" GRAPH_ATTRIBUTE(then_branch, NODE(Leak, "7'own' 1'x' 2't' 5{1'a' 20=1 2~0.5}") OUTPUT(t))
                               GRAPH_ATTRIBUTE(else_branch, OUTPUT(x))))
    "25{1'Leak' 10'own' 4'i' 5'o' 7{4'LeakyRelu' 1'i' 2'o' 5{1'alpha' 20=1 21'a'}}}",
    MODEL(17, INPUT(x, "1{} 1{1=2}") OUTPUT(y) NODE(SplitToSequence, "1'x' 2'q'")
          NODE(ConcatFromSequence, "1'q' 2'j'" INT_ATTRIBUTE(axis, 1))
          NODE(Scan, "1'j' 2'y'" INT_ATTRIBUTE(num_scan_inputs, 1)
                     GRAPH_ATTRIBUTE(body, INPUT(r, "") NODE(Exp, "1'r' 2'e'") OUTPUT(e)))),
    MODEL(17, INITIALIZER(w, "2=1 14=1 13{1'location' 2'../w'} 13{1'length' 2'4'}")),
};
/* clang-format on */

static void try_input(const char *data, size_t bytes) {
    const char *text = as_text(data, bytes);
    /* The meta device has no memory, so a model may ask for any. */
    const nt_device nowhere = {NT_DEVICE_META, 0};
    const nt_onnx *model = model_from(text, nowhere);
    CHECK(!model == nt_failed());
    if (!model || strstr(text, "Loop")) return; /* which need never end */
    const nt_onnx_ports ports = nt_onnx_inputs(model);
    nt_tensor **inputs = nt_scope_alloc((size_t)ports.count, sizeof(nt_tensor *));
    for (int i = 0; i < ports.count; i++) {
        int64_t shape[NT_MAX_DIMS];
        const nt_ints sizes = ports.items[i].shape;
        for (int axis = 0; axis < sizes.count; axis++)
            shape[axis] = sizes.items[axis] < 0 || sizes.items[axis] > 9 ? 2 : sizes.items[axis];
        inputs[i] =
            nt_empty((nt_ints){shape, sizes.count}, (nt_options){ports.items[i].dtype, nowhere});
    }
    const nt_tensors outputs = nt_onnx_run(model, (nt_tensors){inputs, ports.count});
    CHECK(nt_failed() || outputs.count == nt_onnx_outputs(model).count);
}

#include "fuzz.h"

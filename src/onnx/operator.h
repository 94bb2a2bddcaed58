/* ONNX's operators, each a row of a table in operators/ and a function over ordinary ops. */
#ifndef NT_ONNX_OPERATOR_H
#define NT_ONNX_OPERATOR_H

#include "base/compiler.h"
#include "onnx/model.h"
#include "tensor/layout.h"

/* A list of tensors that never changes. It is reference counted. */
typedef struct {
    nt_object object;
    int count;
    nt_tensor *items[];
} nt_onnx_sequence;

/* What a value holds while the model runs: one of the two. */
typedef struct {
    nt_tensor *tensor;
    nt_onnx_sequence *sequence;
} nt_onnx_item;

typedef struct nt_onnx_frame nt_onnx_frame;

/* One run of a node, in a scope of its own. Its lists have at least NT_ONNX_FEW items, of which
 * those that the node leaves out are NULL. */
enum { NT_ONNX_FEW = 10 };
typedef struct {
    const nt_onnx_node *node;
    nt_device device; /* for what it makes */
    nt_tensor **in, **out;
    nt_onnx_sequence **in_sequences, **out_sequences;
    nt_onnx_frame *frame;
} nt_onnx_call;

struct nt_onnx_operator {
    const char *name;
    /* Returns the first output, and stores any others. */
    nt_tensor *(*run)(nt_onnx_call *call);
    /* A letter for each input. Those after a bar are optional, and a star repeats the last.
     *   t  a tensor                   h  one that is read on the host, such as a shape
     *   w  a layer's weight           m  one of which only the shape and dtype are read
     *   k  a convolution's weight     e  an elementwise operand: one host value stays there, as 0-d
     *   s  one that is not trained    i  an index: a 0-d one on the host stays there
     *   q  a sequence                 v  a tensor or a sequence, wherever it is */
    const char *inputs;
    /* Names with spaces between. "mode=a|b" lists the texts that one may be, the default first. A
     * node with any other attribute or text is refused. */
    const char *attributes;
    int outputs; /* the most that it has, or -1 for any number; 0 stands for 1 */
    int variant; /* for rows that share a function */
    bool grows;  /* its result may be far larger than its inputs */
    bool varies; /* it is random, runs a subgraph or handles sequences, so is never on the host */
    /* For nt_evaluate: x and z are the inputs, and a and b these attributes. */
    const char *formula, *operands[2];
    double defaults[2];
};

#define OPERATOR(title, function, kinds, ...) \
    { .name = #title, .run = (function), .inputs = (kinds), .attributes = __VA_ARGS__ }

#define WINDOW "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations kernel_shape pads strides"

/* Each ends with a row of zeros. */
extern const nt_onnx_operator nt_onnx_elementwise[], nt_onnx_shapes[], nt_onnx_indexing[],
    nt_onnx_reductions[], nt_onnx_layers[], nt_onnx_windows[], nt_onnx_resampling[],
    nt_onnx_attention[], nt_onnx_recurrent[], nt_onnx_quantized[], nt_onnx_control[],
    nt_onnx_factories[], nt_onnx_signals[], nt_onnx_boxes[];
/* What rewrite.c makes. The second attention turns the softmax's NaN into 0. */
extern const nt_onnx_operator nt_onnx_linear, nt_onnx_fused_attention[2];

const nt_onnx_operator *nt_onnx_operator_named(const char *name); /* NULL if there is none */
char nt_onnx_input_kind(const nt_onnx_operator *op, int input);   /* 0 past the last */
void nt_onnx_check_node(const nt_onnx_node *node, int output_count);

/* Attributes. One that has another type is an error. */
const nt_onnx_attribute *nt_onnx_attribute_of(const nt_onnx_node *node, const char *name);
int64_t nt_onnx_int(const nt_onnx_node *node, const char *name, int64_t fallback);
double nt_onnx_real(const nt_onnx_node *node, const char *name, double fallback);
nt_ints nt_onnx_ints(const nt_onnx_node *node, const char *name);
/* The position of an attribute's text among those that its operator lists. */
int nt_onnx_choice(const nt_onnx_node *node, const char *name);
/* The dtype whose number the attribute has. */
nt_dtype nt_onnx_dtype_in(const nt_onnx_node *node, const char *name, nt_dtype fallback);

#define INT(name, fallback) nt_onnx_int(call->node, name, fallback)
#define REAL(name, fallback) nt_onnx_real(call->node, name, fallback)
#define INTS(name) nt_onnx_ints(call->node, name)
#define CHOICE(name) nt_onnx_choice(call->node, name)
#define HAS(name) (nt_onnx_attribute_of(call->node, name) != NULL)
#define IN(at) (call->in[at])
#define WANTS(at) ((at) < call->node->out.count && call->node->out.items[at])
#define ALL_INPUTS ((nt_tensors){call->in, call->node->in.count})

/* The values of a tensor, in the current scope. There are none for NULL, or after an error. */
nt_ints nt_onnx_read_ints(nt_tensor *x);
const double *nt_onnx_read_reals(nt_tensor *x);
/* A list that newer opsets give as an input, and older ones as an attribute. */
nt_ints nt_onnx_setting(const nt_onnx_call *call, int input, const char *attribute);
/* Counted from the front; 0 after an error. */
int nt_onnx_axis(const nt_tensor *x, int64_t axis);
/* x's layout, for its shape to be changed; one of no dimensions for NULL. */
nt_layout nt_onnx_layout(const nt_tensor *x);
/* A vector as [length, 1, ...], so that it lies along that axis of x. */
nt_tensor *nt_onnx_along(nt_tensor *vector, const nt_tensor *x, int64_t axis);
/* Unless the condition holds, a shape error that says what the operator `needs`. False after any
 * error, too. */
bool nt_onnx_require(bool condition, const char *needs);
/* Negative indices count from the end. The result is int64. */
nt_tensor *nt_onnx_wrapped(nt_tensor *indices, int64_t size);
/* x padded at both ends of each of its last `count` dimensions. A negative amount crops. */
nt_tensor *nt_onnx_padded(nt_tensor *x, int count, const int64_t *before, const int64_t *after,
                          double value);

/* Those that other operators build on. */
nt_tensor *nt_onnx_convolve(const nt_onnx_call *call, nt_tensor *x, nt_tensor *weight,
                            nt_tensor *bias);
nt_tensor *nt_onnx_softmax(const nt_onnx_node *node, nt_tensor *x,
                           nt_tensor *(*op)(nt_tensor *, int64_t));
/* x with the axes before `axis` as its rows, and the others as its columns. */
nt_tensor *nt_onnx_as_matrix(nt_tensor *x, int64_t axis);
/* Whole numbers in floats, clamped to the integer dtype and converted to it. */
nt_tensor *nt_onnx_saturated(nt_tensor *x, nt_dtype dtype);
/* A conversion with ONNX's saturation of float8. */
nt_tensor *nt_onnx_convert(const nt_onnx_node *node, nt_tensor *x, nt_dtype dtype);

/* Stores references to what `item` has, and releases those that were there. */
void nt_onnx_replace(nt_onnx_item *slot, nt_onnx_item item);
nt_tensor *nt_onnx_moved(nt_tensor *x, nt_device device); /* x may be NULL */
/* Runs a subgraph, on as many items as it has inputs. The outputs belong to the current scope. */
const nt_onnx_item *nt_onnx_run_graph(nt_onnx_frame *frame, const nt_onnx_graph *graph,
                                      const nt_onnx_item *inputs);

#endif

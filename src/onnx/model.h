/* A loaded model. parse.c makes its graphs, rewrite.c merges nodes, place.c decides where each
 * node runs and each constant lives, and run.c runs it.
 *
 * Exporters compute shapes with nodes. Those run on the host and outside the compiled call, so that
 * reading a size never cuts the graph or waits for a GPU. */
#ifndef NT_ONNX_MODEL_H
#define NT_ONNX_MODEL_H

#include "base/object.h"
#include "novatorch/novatorch.h"
#include "onnx/wire.h"

typedef struct nt_onnx_node nt_onnx_node;
typedef struct nt_onnx_graph nt_onnx_graph;
typedef struct nt_onnx_operator nt_onnx_operator;

/* A constant's little-endian values, which may be unaligned. They last until the load ends. */
typedef struct {
    nt_dtype dtype;
    nt_ints shape;
    nt_span data;
} nt_onnx_stored;

typedef struct nt_onnx_value {
    struct nt_onnx_value *next; /* in the model */
    const char *name;
    int index; /* in the model */
    int depth; /* how many graphs lie around its own */
    int readers;
    nt_onnx_node *producer;
    const nt_onnx_stored *stored; /* NULL unless it is a constant */
    bool is_initializer, is_parameter;
    bool is_known;  /* it follows from constants and shapes alone */
    bool is_small;  /* and it has only a few elements */
    bool is_kernel; /* a convolution's weight */
    bool host_reads, device_reads;
    nt_tensor *on_host; /* of a constant */
    int state_index;    /* of a constant on the device; otherwise -1 */
    struct nt_onnx_value *next_released;
} nt_onnx_value;

/* An item is NULL for an optional input or output that is left out. */
typedef struct {
    nt_onnx_value **items;
    int count;
} nt_onnx_values;

/* A single value is a list of one. */
typedef struct {
    const char *name;
    nt_ints ints;
    const float *reals;
    const char **texts;
    int real_count, text_count;
    const nt_onnx_stored *stored;
    nt_tensor *tensor; /* the same values, on the host */
    nt_onnx_graph *graph;
} nt_onnx_attribute;

struct nt_onnx_node {
    nt_onnx_node *previous, *next;
    const char *name;
    const nt_onnx_operator *op;
    int opset;
    nt_onnx_values in, out;
    nt_onnx_attribute *attributes;
    int attribute_count;
    bool on_host;
    nt_onnx_value *first_released; /* the values that nothing reads after it */
};

struct nt_onnx_graph {
    nt_onnx_values in, out;
    nt_onnx_node *first, *last;
    int depth;
    nt_onnx_value *first_released; /* when it ends */
};

struct nt_onnx {
    nt_object object;
    nt_device device;
    nt_onnx_graph graph;
    nt_onnx_ports inputs, outputs;
    nt_onnx_value *first_value, *last_value;
    int value_count;
    nt_named_tensors state;
    int parameter_count;
    void **owned; /* reference-counted objects, which hold all of the above */
    size_t owned_count, owned_capacity;
};

/* Keeps an object for as long as the model lives, and returns it. */
void *nt_onnx_own(nt_onnx *model, void *object);
/* Zeroed memory that the model owns. */
void *nt_onnx_allocate(nt_onnx *model, size_t count, size_t item_bytes);
const char *nt_onnx_copy_text(nt_onnx *model, nt_span text);
/* Puts the formatted text and a colon before the message of the thread's error. */
void nt_onnx_explain(const char *format, ...) NT_PRINTF(1);

/* `path` is NULL for a model in memory. The constants point into `data` and the current scope. */
void nt_onnx_read(nt_onnx *model, nt_span data, const char *path);
/* Marks the parameters, and the values that are known or small. */
void nt_onnx_classify(nt_onnx *model);
void nt_onnx_rewrite(nt_onnx *model, nt_onnx_graph *graph);
void nt_onnx_place(nt_onnx *model);

#endif

/* The whole C API of novatorch. core.h has the rules for errors and ownership. */
#ifndef NOVATORCH_H
#define NOVATORCH_H

#include "novatorch/arrange.h"
#include "novatorch/autograd.h"
#include "novatorch/compile.h"
#include "novatorch/complex.h"
#include "novatorch/conv.h"
#include "novatorch/core.h"
#include "novatorch/cuda.h"
#include "novatorch/device.h"
#include "novatorch/formulas.h"
#include "novatorch/functional.h"
#include "novatorch/indexing.h"
#include "novatorch/io.h"
#include "novatorch/layers.h"
#include "novatorch/linalg.h"
#include "novatorch/loss.h"
#include "novatorch/matmul.h"
#include "novatorch/nn.h"
#include "novatorch/optim.h"
#include "novatorch/pointwise.h"
#include "novatorch/products.h"
#include "novatorch/random.h"
#include "novatorch/reduce.h"
#include "novatorch/selection.h"
#include "novatorch/shape.h"
#include "novatorch/spatial.h"
#include "novatorch/statistics.h"
#include "novatorch/tensor.h"

#endif

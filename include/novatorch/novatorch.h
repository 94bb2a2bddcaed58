/* The whole C API of novatorch. core.h has the rules for errors and ownership. */
#ifndef NOVATORCH_H
#define NOVATORCH_H

#include "novatorch/autograd.h"
#include "novatorch/core.h"
#include "novatorch/cuda.h"
#include "novatorch/device.h"
#include "novatorch/functional.h"
#include "novatorch/indexing.h"
#include "novatorch/io.h"
#include "novatorch/matmul.h"
#include "novatorch/layers.h"
#include "novatorch/loss.h"
#include "novatorch/nn.h"
#include "novatorch/optim.h"
#include "novatorch/pointwise.h"
#include "novatorch/random.h"
#include "novatorch/reduce.h"
#include "novatorch/shape.h"
#include "novatorch/tensor.h"

#endif

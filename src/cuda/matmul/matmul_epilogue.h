/* A matmul's epilogue: the expression that takes its result on the way out. */
#ifndef NT_CUDA_MATMUL_MATMUL_EPILOGUE_H
#define NT_CUDA_MATMUL_MATMUL_EPILOGUE_H

#include "cuda/matmul/matmul.h"

#define NT_MAX_MATMUL_DEFINES 18

/* Whether the product, the results and every operand but numbers are whole matrices of 16-bit
 * floats in aligned rows. `inputs` then has those operands; it needs room for NT_EPILOGUE_INPUTS.
 */
bool nt_epilogue_matrices(const nt_product *product, nt_matmul_operand *inputs, int *count);

/* The kernel with the product's formula in place of its plain store. Fills in the operands. */
nt_cuda_function *nt_epilogue_kernel(const nt_product *product, const char *file, const char *entry,
                                     nt_defines defines, nt_matmul_args *args);

#endif

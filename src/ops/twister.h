/* The Mersenne Twister MT19937, with the mappings from its words to values that PyTorch uses on the
 * CPU. Some files store only a seed for their random parts, so these numbers must be PyTorch's. */
#ifndef NT_OPS_TWISTER_H
#define NT_OPS_TWISTER_H

#include "dispatch/attrs/elementwise.h"

#define NT_TWISTER_WORDS 624

/* The layout is that of PyTorch's saved state. It writes zeros to the fields that are ours, and
 * does not read them. */
typedef struct {
    uint64_t seed;
    int32_t left, seeded; /* `left` is one more than the number of words that are still unused */
    uint64_t next, words[NT_TWISTER_WORDS];
    uint64_t philox_offset; /* ours */
    double spare_normal;
    uint64_t has_philox_offset; /* ours */
    int32_t has_spare_normal, unused[3];
} nt_twister;

void nt_twister_seed(nt_twister *twister, uint64_t seed);
bool nt_twister_is_valid(const nt_twister *twister);
/* New values for x, on the CPU and in its dtype. */
nt_tensor *nt_twister_draw(nt_generator *generator, const nt_tensor *x,
                           const nt_random_attrs *attrs);
/* The integers below `count` in a random order, as int64 on the CPU. */
nt_tensor *nt_twister_permutation(nt_generator *generator, int64_t count);

/* The generator, or the default one for NULL, if its twister draws for this device. Otherwise NULL.
 */
nt_generator *nt_with_twister(nt_generator *generator, nt_device device);
/* No op may run while it is locked, since an op can wait for the host language's lock. */
nt_twister *nt_lock_twister(nt_generator *generator);
void nt_unlock_twister(nt_generator *generator);

#endif

/* Random numbers, from Philox. A value depends only on the seed, the number of draws before it and
 * its row-major position, so it is the same on every device, up to rounding. A NULL `generator`
 * stands for the default one of the tensor's device. */
#ifndef NOVATORCH_RANDOM_H
#define NOVATORCH_RANDOM_H

#include "novatorch/tensor.h"

typedef struct nt_generator nt_generator;

typedef struct {
    uint64_t seed, offset; /* each random op advances the offset by one */
} nt_random_state;

NT_API nt_generator *nt_generator_new(uint64_t seed);
/* Borrowed. It does not open the device. Unless seeded, each process draws differently. */
NT_API nt_generator *nt_default_generator(nt_device device);
NT_API nt_random_state nt_generator_state(const nt_generator *generator);
NT_API void nt_generator_set_state(nt_generator *generator, nt_random_state state);
/* Seeds it so that its uniform, normal and integer values and permutations on the CPU are those of
 * PyTorch's Mersenne Twister, up to rounding, until nt_generator_set_state. That uses one thread.
 */
NT_API void nt_generator_seed_twister(nt_generator *generator, uint64_t seed);
#define NT_GENERATOR_BYTES 5056
/* Writes the whole state, of at most NT_GENERATOR_BYTES, and returns its size. PyTorch reads that
 * of a twister. */
NT_API size_t nt_generator_save(nt_generator *generator, void *bytes);
/* Takes a state that nt_generator_save or PyTorch wrote. */
NT_API void nt_generator_load(nt_generator *generator, const void *bytes, size_t count);
/* Seeds the default generator of every device. */
NT_API void nt_manual_seed(uint64_t seed);

/* These fill x and return it. Ranges include `low` and exclude `high`. */
NT_API nt_tensor *nt_uniform_(nt_tensor *x, double low, double high, nt_generator *generator);
NT_API nt_tensor *nt_normal_(nt_tensor *x, double mean, double std, nt_generator *generator);
NT_API nt_tensor *nt_random_(nt_tensor *x, int64_t low, int64_t high, nt_generator *generator);
NT_API nt_tensor *nt_exponential_(nt_tensor *x, double rate, nt_generator *generator);
/* `probability` is a number, or a tensor that broadcasts to x. */
NT_API nt_tensor *nt_bernoulli_(nt_tensor *x, nt_tensor *probability, nt_generator *generator);

NT_API nt_tensor *nt_rand(nt_ints shape, nt_options options, nt_generator *generator);
NT_API nt_tensor *nt_randn(nt_ints shape, nt_options options, nt_generator *generator);
NT_API nt_tensor *nt_randint(int64_t low, int64_t high, nt_ints shape, nt_options options,
                             nt_generator *generator);
NT_API nt_tensor *nt_randperm(int64_t count, nt_options options, nt_generator *generator);
/* A draw for each element, in the first operand's dtype and with no gradient. A gamma draw has the
 * rate 1. `trials` and `chances` broadcast. A negative shape, rate or number of trials gives NaN.
 */
NT_API nt_tensor *nt_standard_gamma(nt_tensor *shapes, nt_generator *generator);
NT_API nt_tensor *nt_poisson(nt_tensor *rates, nt_generator *generator);
NT_API nt_tensor *nt_binomial(nt_tensor *trials, nt_tensor *chances, nt_generator *generator);
/* weights [classes] or [rows, classes], not negative -> int64 [samples] or [rows, samples]. */
NT_API nt_tensor *nt_multinomial(nt_tensor *weights, int64_t samples, bool replacement,
                                 nt_generator *generator);

/* Zeroes each value with probability p, in steps of 2^-16, and scales the rest by 1 / (1 - p). */
NT_API nt_tensor *nt_dropout(nt_tensor *x, double p, bool training);

#endif

/* Draws whose number of random bits varies. Each is a function of its parameters and of a random
 * key, which seeds a stream of its own. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_VARIATES_H
#define NT_DISPATCH_BOTH_VARIATES_H

#include "dispatch/philox.h"

typedef enum { NT_VARIATE_GAMMA, NT_VARIATE_POISSON, NT_VARIATE_BINOMIAL } nt_variate_kind;

enum {
    NT_SMALL_MEAN = 64, /* up to here, a count is found by adding up its probabilities */
    /* A loop ends sooner but for a chance below 10^-100, or if its parameter is past 2^1000. */
    NT_MOST_TRIES = 1024
};

typedef struct {
    uint64_t key, used;
} nt_draw_stream;

NT_BOTH nt_philox_block nt_next_bits(nt_draw_stream *stream) {
    return nt_philox(stream->key, 0, stream->used++);
}

/* In (0, 1]. */
NT_BOTH double nt_next_uniform(nt_draw_stream *stream) {
    return 1 - nt_unit_double(nt_philox_wide(nt_next_bits(stream), 0));
}

/* Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables". */
NT_BOTH double nt_draw_gamma(nt_draw_stream *stream, double shape) {
    if (!(shape > 0) || isinf(shape)) return shape < 0 ? (double)NAN : shape;
    const double boost = shape < 1 ? exp(log(nt_next_uniform(stream)) / shape) : 1;
    const double d = shape + (shape < 1) - 1.0 / 3, c = 1 / sqrt(9 * d);
    for (int tries = 0; tries < NT_MOST_TRIES; tries++) {
        double pair[2];
        nt_normal_doubles(nt_next_bits(stream), pair);
        const double z = pair[0], root = 1 + c * z, v = root * root * root,
                     u = nt_next_uniform(stream);
        if (v > 0 && (u < 1 - 0.0331 * z * z * z * z || log(u) < z * z / 2 + d * (1 - v + log(v))))
            return boost * d * v;
    }
    return boost * d;
}

/* The count up to `most` whose probability is `first` at 0, and then changes from k to k + 1 by the
 * factor (top - k * fall) / (k + 1). */
NT_BOTH double nt_draw_by_inversion(nt_draw_stream *stream, double first, double top, double fall,
                                    double most) {
    double left = nt_next_uniform(stream), count = 0;
    for (double mass = first; left > mass && mass > 0x1p-200 && count < most; count++) {
        left -= mass;
        mass *= (top - count * fall) / (count + 1);
    }
    return count;
}

/* Counts uniform draws below `chance`. Of many it draws only the median, which halves the rest. */
NT_BOTH double nt_draw_binomial(nt_draw_stream *stream, double trials, double chance) {
    if (!(trials >= 0) || isinf(trials) || chance != chance) return (double)NAN;
    double successes = 0;
    trials = floor(trials), chance = fmin(fmax(chance, 0.0), 1.0);
    for (int tries = 0; tries < NT_MOST_TRIES && trials * fmin(chance, 1 - chance) > NT_SMALL_MEAN;
         tries++) {
        const double rank = floor(trials / 2) + 1, lower = nt_draw_gamma(stream, rank);
        const double median = lower / (lower + nt_draw_gamma(stream, trials + 1 - rank));
        if (median < chance)
            successes += rank, trials -= rank, chance = (chance - median) / (1 - median);
        else trials = rank - 1, chance /= median;
    }
    const double rare = fmin(chance, 1 - chance), odds = rare / (1 - rare);
    const double count =
        nt_draw_by_inversion(stream, exp(trials * log1p(-rare)), trials * odds, odds, trials);
    return successes + (chance > 0.5 ? trials - count : count);
}

/* Counts arrivals before `time`. Of many it leaps over most, by drawing how long those take. */
NT_BOTH double nt_draw_poisson(nt_draw_stream *stream, double time) {
    if (!(time > 0) || isinf(time)) return time < 0 ? (double)NAN : time;
    double arrivals = 0;
    for (int tries = 0; tries < NT_MOST_TRIES && time > NT_SMALL_MEAN; tries++) {
        const double leap = floor(time), taken = nt_draw_gamma(stream, leap);
        if (taken >= time) return arrivals + nt_draw_binomial(stream, leap - 1, time / taken);
        arrivals += leap, time -= taken;
    }
    return arrivals + nt_draw_by_inversion(stream, exp(-time), time, 0, NT_MOST_TRIES);
}

NT_BOTH double nt_draw_variate(nt_variate_kind kind, uint64_t key, double first, double second) {
    nt_draw_stream stream = {key, 0};
    return kind == NT_VARIATE_GAMMA     ? nt_draw_gamma(&stream, first)
           : kind == NT_VARIATE_POISSON ? nt_draw_poisson(&stream, first)
                                        : nt_draw_binomial(&stream, first, second);
}

#endif

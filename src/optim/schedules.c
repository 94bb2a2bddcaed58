#include <math.h>

#include "novatorch/optim.h"

#define PI 3.14159265358979323846

double nt_anneal(double start, double end, double progress, bool cosine) {
    return end + (start - end) * (cosine ? (1 + cos(PI * progress)) / 2 : 1 - progress);
}

double nt_warmup_cosine(int64_t step, int64_t warmup_steps, int64_t total_steps, double peak,
                        double floor) {
    if (step < warmup_steps) return peak * (double)step / (double)warmup_steps;
    if (step >= total_steps) return floor;
    const double progress = (double)(step - warmup_steps) / (double)(total_steps - warmup_steps);
    return nt_anneal(peak, floor, progress, true);
}

/* A phase that has no length is over. */
static double progress_between(double step, double first, double last) {
    return last > first ? (step - first) / (last - first) : 1;
}

double nt_one_cycle(int64_t step, const nt_cycle *cycle) {
    const double now = (double)step, last = (double)cycle->total_steps - 1;
    const double top = cycle->rising_share * (double)cycle->total_steps - 1;
    if (now <= top)
        return nt_anneal(cycle->start, cycle->peak, progress_between(now, 0, top), cycle->cosine);
    if (!cycle->three_phase)
        return nt_anneal(cycle->peak, cycle->end, progress_between(now, top, last), cycle->cosine);
    if (now <= 2 * top)
        return nt_anneal(cycle->peak, cycle->start, progress_between(now, top, 2 * top),
                         cycle->cosine);
    return nt_anneal(cycle->start, cycle->end, progress_between(now, 2 * top, last), cycle->cosine);
}

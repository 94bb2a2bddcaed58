// Binary search.
#pragma once

// The first index in [low, high) at which `before` is false, or `high`.
template <class I, class F> NT_DEVICE I partition_point(I low, I high, F before) {
    while (low < high) {
        const I middle = low + (high - low) / 2;
        if (before(middle)) low = middle + 1;
        else high = middle;
    }
    return low;
}

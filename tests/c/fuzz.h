/* The harness of the tests named test_fuzz_*. Each defines `seeds`, a list of texts, and
 * `try_input`, which may leave any error but must pass its checks, and then includes this.
 *
 * As a test, the program tries the same few thousand mutations of the seeds on every run.
 * tools/fuzz builds it with libFuzzer instead, which is led by coverage. */
#ifndef NT_TESTS_FUZZ_H
#define NT_TESTS_FUZZ_H

#include <stdlib.h>

#include "base/compiler.h"
#include "scratch.h"

static bool passes(const uint8_t *data, size_t bytes) {
    const nt_scope scope = nt_scope_begin();
    try_input((const char *)data, bytes);
    nt_scope_end(scope);
    CHECK(!nt_failed() || nt_error_message()[0]);
    nt_error_clear();
    return failed_checks == 0;
}

#ifdef NT_LIBFUZZER

/* Its first argument is the folder of the corpus. */
int LLVMFuzzerInitialize(const int *count, char ***words) {
    const bool has_corpus = *count > 1 && nt_file_status_of((*words)[1]).is_folder;
    for (int i = 0; has_corpus && i < NT_COUNT_OF(seeds); i++) {
        char path[NT_PATH_BYTES];
        snprintf(path, sizeof path, "%s/seed-%d", (*words)[1], i);
        write_file(path, seeds[i], strlen(seeds[i]));
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    if (passes(data, bytes)) return 0;
    fflush(stdout);
    abort();
}

#else

#ifndef RUNS
#define RUNS 5000
#endif

enum { MOST_CHANGES = 4, CAPACITY = 4096 };

static size_t below(size_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's MMIX */
    return limit ? (size_t)(state >> 33) % limit : 0;
}

static const char *any_seed(void) { return seeds[below(NT_COUNT_OF(seeds))]; }

/* Replaces a short span, perhaps empty, by a random byte or a piece of a seed. */
static size_t mutate(uint8_t *data, size_t bytes) {
    const size_t at = below(bytes + 1), cut = below(4) ? below(2) : below(bytes - at + 1);
    const char *donor = any_seed(), noise = (char)below(256);
    const char *piece = below(4) ? donor + below(strlen(donor)) : &noise;
    const size_t added = piece == &noise ? 1 : below(2) ? 1 : below(strlen(piece) + 1);
    if (at + cut > bytes || bytes + added > CAPACITY) return bytes;
    memmove(data + at + added, data + at + cut, bytes - at - cut);
    memcpy(data + at, piece, added);
    return bytes - cut + added;
}

int main(void) {
    static uint8_t data[CAPACITY];
    for (int run = 0; run < RUNS; run++) {
        const bool is_plain = run < NT_COUNT_OF(seeds);
        const char *seed = is_plain ? seeds[run] : any_seed();
        size_t bytes = strlen(seed);
        memcpy(data, seed, bytes + 1);
        for (size_t left = is_plain ? 0 : 1 + below(MOST_CHANGES); left > 0; left--)
            bytes = mutate(data, bytes);
        uint8_t *exact = malloc(bytes + !bytes); /* so that ASan sees a read past the end */
        const bool passed = exact && passes(memcpy(exact, data, bytes), bytes);
        free(exact);
        if (passed) continue;
        printf("run %d failed on: %.*s\n", run, (int)bytes, (const char *)data);
        break;
    }
    return finish();
}

#endif

#endif

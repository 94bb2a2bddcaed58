/* The kernel cache gives back the very image that was stored, or nothing, whatever has happened to
 * its file. Files of any name may lie in its folder. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for setenv */
#include "cuda/runtime/cache.h"
#include "scratch.h"

#ifdef _WIN32
#include "base/wide_text.h"
#define setenv(name, value, replace) _wputenv_s(nt_widen(name).str, nt_widen(value).str)
#endif

#define ENTRY "00000000000000010000000000000002-sm_80"

static const char *const seeds[] = {
    "\177ELF and the rest of a cubin",
    "0123456789abcdef0123456789abcdef-sm_90a-nvrtc13.0.kernel",
    "0123456789abcdef0123456789abcdef-compute_75-nvrtc11.8.kernel.0123456789abcdef.tmp",
    "hits.count",
};

static const nt_digest digest = {{1, 2}};
static const nt_target target = {.name = "sm_80"};

/* Without NVRTC an entry is named like an exported one, so one folder serves as both. */
static void use_scratch_folder(void) {
    CHECK(setenv("NOVATORCH_CACHE_DIR", scratch_path(".").str, 1) == 0);
    CHECK(setenv("NOVATORCH_KERNELS", scratch_path("kernels").str, 1) == 0);
    CHECK(setenv("NOVATORCH_NVRTC", "0", 1) == 0);
}

static bool finds(const char *data, size_t bytes) {
    const nt_image image = nt_cache_find(digest, &target);
    CHECK(!image.data || (image.bytes == bytes && memcmp(image.data, data, bytes) == 0));
    const bool found = image.data != NULL;
    free(image.data);
    return found;
}

static void try_as_contents(const char *data, size_t bytes) {
    const nt_path path = scratch_path("kernels/" ENTRY ".kernel");
    nt_cache_store(digest, &target, (nt_image){(char *)data, bytes});
    CHECK(finds(data, bytes));
    size_t stored_bytes = 0;
    char *stored = nt_read_file(path.str, 2 * bytes + 64, &stored_bytes);
    if (!CHECK(stored)) return;
    const size_t place = (size_t)(unsigned char)data[0] * 131 % stored_bytes;
    CHECK(write_file(path.str, stored, place) && !finds(data, bytes));
    stored[place] ^= (char)(1 << bytes % 7);
    CHECK(write_file(path.str, stored, stored_bytes) && !finds(data, bytes));
    free(stored);
    write_file(path.str, data, bytes);
    const nt_image image = nt_cache_find(digest, &target);
    CHECK(!image.data || image.bytes < bytes);
    free(image.data);
}

static void try_as_name(const char *name) {
    if (!name[0] || name[0] == '.' || strpbrk(name, "/\\:")) return;
    const nt_path path = nt_path_in(scratch_path("kernels").str, name);
    if (!write_file(path.str, name, strlen(name))) return;
    const int64_t entries = nt_kernel_cache_stats().entries;
    CHECK(entries <= 1 && nt_kernel_cache_export(scratch_path("exported").str) == 0);
    nt_error_clear();
    CHECK(nt_kernel_cache_clear() == entries);
    nt_remove_file(path.str);
}

static void try_input(const char *data, size_t bytes) {
    static nt_once once;
    nt_run_once(&once, use_scratch_folder);
    if (bytes == 0) return;
    try_as_contents(data, bytes);
    try_as_name(as_text(data, bytes));
}

#define RUNS 300 /* each writes several files */
#include "fuzz.h"

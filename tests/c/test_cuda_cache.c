/* The kernel cache on disk, and running from exported kernels. A process that runs N variants uses
 * N + 1 entries, since the probe of the target is one. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): it is the C library's switch */
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <utime.h>

#include "base/files.h"
#include "children.h"
#include "cuda/runtime/cache.h"

#define RACERS 16

static int64_t wanted_misses;

static void runs_two(void) {
    run_variant(0);
    run_variant(1);
    const nt_cache_counts counts = nt_kernel_cache_stats().process;
    CHECK(wanted_misses < 0 || counts.misses == wanted_misses);
    CHECK(counts.hits + counts.misses == 3);
}

#define RUN_TWO(misses, settings) (wanted_misses = (misses), RUN_IN_CHILD(runs_two, settings))

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type;
    return place->level ? remove(path) : 0;
}

static void empty_the_folder(void) { nftw(".", remove_one, 8, FTW_DEPTH | FTW_PHYS); }

/* Counts the files that match, and hands each to `change` if that is given. */
static size_t each_file(const char *pattern, void (*change)(const char *path, size_t index)) {
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    const size_t count = found.gl_pathc;
    for (size_t i = 0; change && i < count; i++) change(found.gl_pathv[i], i);
    globfree(&found);
    return count;
}

static void has_counted(void) {
    const nt_cache_stats stats = nt_kernel_cache_stats();
    CHECK(stats.entries == 3 && stats.bytes > 0 && stats.total.misses == 3 &&
          stats.total.hits == 3);
}

static void clears(void) {
    FILE *notes = fopen("cache/kernels/notes.txt", "w");
    CHECK(notes && fclose(notes) == 0);
    CHECK(nt_kernel_cache_clear() == 6 && nt_kernel_cache_stats().total.misses == 0);
    CHECK(each_file("cache/kernels/*", NULL) == 1);
}

static void test_a_second_process_compiles_nothing(void) {
    RUN_TWO(3, "");
    RUN_TWO(0, "");
    RUN_IN_CHILD(has_counted, "");
    RUN_TWO(3, "NOVATORCH_NVRTC_OPTIONS=-DOTHER");
    RUN_IN_CHILD(clears, "");
    if (!getenv("STANDIN_HEADERS")) return;
    RUN_TWO(3, "");
    RUN_TWO(3, "STANDIN_NVRTC_VERSION=12080");
    RUN_TWO(3, "STANDIN_CAPABILITY=86");
}

static void damage(const char *path, size_t index) {
    if (index > 0) {
        CHECK(truncate(path, index == 1 ? 0 : 20) == 0);
        return;
    }
    FILE *file = fopen(path, "r+");
    CHECK(file != NULL);
    if (!file) return;
    fseek(file, 12, SEEK_SET);
    fputc('?', file);
    fclose(file);
}

static void test_damaged_entries_are_rebuilt(void) {
    RUN_TWO(3, "");
    each_file("cache/kernels/*.kernel", damage);
    RUN_TWO(3, "");
    RUN_TWO(0, "");
}

static void age_ten_days(const char *path, size_t index) {
    (void)index;
    const time_t then = (time_t)nt_calendar_seconds() - (time_t)10 * 86400;
    utime(path, &(struct utimbuf){then, then});
}

static void evicts_variant_one(void) {
    run_variant(0);
    run_variant(2);
    const nt_cache_stats stats = nt_kernel_cache_stats();
    CHECK(stats.entries == 3 && stats.process.evictions == 1);
}

static void test_limits_evict_the_least_recently_used(void) {
    RUN_TWO(3, "");
    each_file("cache/kernels/*.kernel", age_ten_days);
    RUN_IN_CHILD(evicts_variant_one, "NOVATORCH_CACHE_MAX_ENTRIES=3");
    RUN_TWO(1, "");
    empty_the_folder();
    RUN_TWO(3, "");
    each_file("cache/kernels/*.kernel", age_ten_days);
    RUN_IN_CHILD(evicts_variant_one, "NOVATORCH_CACHE_MAX_DAYS=9");
    RUN_TWO(1, "NOVATORCH_CACHE_MAX_BYTES=1");
    CHECK(each_file("cache/kernels/*.kernel", NULL) == 0);
}

static void test_no_cache_only_costs_time(void) {
    RUN_TWO(3, "NOVATORCH_CACHE_DIR= XDG_CACHE_HOME= HOME=");
    RUN_TWO(3, "NOVATORCH_CACHE_DIR=/dev/null/cache");
    CHECK(each_file("*", NULL) == 0);
    RUN_TWO(3, "NOVATORCH_CACHE_DIR= XDG_CACHE_HOME= HOME=home");
    CHECK(each_file("home/.cache/novatorch/kernels/*.kernel", NULL) == 3);
}

static void store_with_little_room(void) {
    static char image[1 << 16];
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof image / 2, sizeof image / 2});
    const nt_target target = {.name = "sm_80"};
    nt_cache_store((nt_digest){{1, 2}}, &target, (nt_image){image, sizeof image});
    CHECK(!nt_cache_find((nt_digest){{1, 2}}, &target).data);
}

static void store_on_a_full_disk(void) {
    signal(SIGXFSZ, SIG_IGN);
    store_with_little_room();
}

static void store_and_be_killed(void) {
    signal(SIGXFSZ, SIG_DFL);
    store_with_little_room();
}

static void test_races_and_deaths_leave_it_sound(void) {
    RUN_IN_CHILD(store_on_a_full_disk, "");
    CHECK(each_file("cache/kernels/*.kernel*", NULL) == 0);
    pid_t racers[RACERS];
    wanted_misses = -1;
    for (int i = 0; i < RACERS; i++) racers[i] = start_child(runs_two, "racer", "");
    CHECK(child_status(start_child(store_and_be_killed, "victim", "")) == -SIGXFSZ);
    for (int i = 0; i < RACERS; i++) CHECK(child_status(racers[i]) == 0);
    RUN_TWO(0, "");
    CHECK(each_file("cache/kernels/*.kernel", NULL) == 3);
    CHECK(each_file("cache/kernels/*.tmp", age_ten_days) == 1);
    RUN_TWO(3, "NOVATORCH_NVRTC_OPTIONS=-DOTHER");
    CHECK(each_file("cache/kernels/*.tmp", NULL) == 0);
}

static void exports(void) { CHECK(nt_kernel_cache_export("exported") == 3); }

static void misses_a_kernel(void) {
    run_variant(3);
    CHECK_ERROR(NT_ERROR_DEVICE, "repeat `novatorch cache export`");
    run_variant(0);
}

#define DRIVER_ONLY "NOVATORCH_NVRTC=0 NOVATORCH_KERNELS=exported NOVATORCH_CACHE_DIR=elsewhere"

static void test_exported_kernels_need_no_compiler(void) {
    RUN_TWO(3, "");
    RUN_IN_CHILD(exports, "");
    RUN_TWO(0, DRIVER_ONLY);
    RUN_IN_CHILD(misses_a_kernel, DRIVER_ONLY);
}

static bool wanted_13;

static void knows_the_compiler(void) {
    const nt_cuda_device *device = nt_cuda_device_of(&(nt_call){.device = NT_CUDA(0)});
    CHECK(device && device->has_nvrtc_13 == wanted_13);
}

static void check_exported_by(const char *version, bool is_13) {
    wanted_13 = is_13;
    setenv("STANDIN_NVRTC_VERSION", version, 1);
    empty_the_folder();
    RUN_TWO(3, "");
    RUN_IN_CHILD(exports, "");
    RUN_IN_CHILD(knows_the_compiler, "");
    RUN_IN_CHILD(knows_the_compiler, DRIVER_ONLY);
}

/* Attention has a kernel that only NVRTC 13 compiles. */
static void test_launchers_choose_as_when_the_kernels_were_exported(void) {
    if (!getenv("STANDIN_HEADERS")) return;
    check_exported_by("12080", false);
    check_exported_by("13020", true);
}

#define RUN_AFRESH(test) (empty_the_folder(), RUN(test))

int main(void) {
    if (child_status(start_child(skip_without_gpu, "", "")) == EXIT_SKIPPED) return EXIT_SKIPPED;
    char folder[NT_PATH_BYTES];
    snprintf(folder, sizeof folder, "%s/novatorch-XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (!mkdtemp(folder) || chdir(folder) != 0) return 1;
    setenv("NOVATORCH_CACHE_DIR", "cache", 1);
    RUN_AFRESH(test_a_second_process_compiles_nothing);
    RUN_AFRESH(test_damaged_entries_are_rebuilt);
    RUN_AFRESH(test_limits_evict_the_least_recently_used);
    RUN_AFRESH(test_no_cache_only_costs_time);
    RUN_AFRESH(test_races_and_deaths_leave_it_sound);
    RUN_AFRESH(test_exported_kernels_need_no_compiler);
    RUN(test_launchers_choose_as_when_the_kernels_were_exported);
    empty_the_folder();
    rmdir(folder);
    return finish();
}

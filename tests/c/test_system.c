/* What src/base promises on every operating system. */
#include <stdlib.h>

#include "base/files.h"
#include "base/system.h"
#include "check.h"

#define FOLDER "test_system_données/模型"
#define PATH FOLDER "/fïle.bin"

static void write_text(const char *text) {
    nt_writer *writer = nt_writer_open(PATH);
    nt_writer_put(writer, text, strlen(text));
    nt_writer_close(writer, true);
}

static bool holds(const char *text) {
    char *read = nt_read_file(PATH, 100, NULL);
    const bool same = read && strcmp(read, text) == 0;
    free(read);
    return same;
}

static void count_our_file(const char *name, void *count) {
    *(int *)count += strcmp(name, "fïle.bin") == 0;
}

static void names_in_any_script_and_all_bytes_survive(void) {
    CHECK(nt_make_folders(FOLDER "/") && nt_make_folders(FOLDER));
    write_text("a\r\nb\n\x1a");
    FILE *file = nt_open_file(PATH, NT_FILE_APPEND);
    CHECK(file && fputc('c', file) == 'c' && fclose(file) == 0);
    CHECK(holds("a\r\nb\n\x1a"
                "c"));
    CHECK(nt_touch_file(PATH) && !nt_open_file(PATH, NT_FILE_CREATE));
    const nt_file_status status = nt_file_status_of(PATH);
    CHECK(status.bytes == 7 && fabs(status.modified - nt_calendar_seconds()) < 3600);
    int count = 0;
    CHECK(nt_list_folder(FOLDER, count_our_file, &count) && count == 1);
}

static void a_mapping_is_private_and_outlives_its_file(void) {
    write_text("old");
    size_t bytes;
    char *mapped = nt_map_file(PATH, &bytes);
    if (!CHECK(mapped && bytes == 3)) return;
    mapped[0] = 'O';
    CHECK(holds("old"));
    write_text("");
    CHECK(memcmp(mapped, "Old", 3) == 0 && holds(""));
    nt_unmap_file(mapped, bytes);
    CHECK(!nt_map_file(PATH, &bytes) && bytes == 0);
}

static void failures_name_the_path(void) {
    write_text("four");
    nt_read_file(PATH, 3, NULL);
    CHECK_ERROR(NT_ERROR_IO, "over the limit of 3 bytes");
    nt_read_file(FOLDER, 100, NULL);
    CHECK_ERROR(NT_ERROR_IO, FOLDER ": Is a directory");
    nt_make_folders(PATH "/below");
    CHECK_ERROR(NT_ERROR_IO, "cannot make the folder " PATH);
    CHECK(nt_remove_file(PATH) && !nt_map_file(PATH, &(size_t){0}));
    CHECK_ERROR(NT_ERROR_IO, PATH ": No such file");
    CHECK(!nt_library_open("no-such-library") && strstr(nt_library_problem(), "no-such-library"));
}

enum { THREADS = 4, ROUNDS = 10000 };
static nt_mutex mutex;
static int total;
static _Thread_local int own_total;

static void add_own_total(void) {
    nt_lock(&mutex);
    total += own_total;
    nt_unlock(&mutex);
}

static void count_rounds(void *unused) {
    (void)unused;
    for (int i = 0; i < ROUNDS; i++) {
        nt_at_thread_exit(add_own_total);
        nt_lock(&mutex);
        total++, own_total++;
        nt_unlock(&mutex);
    }
}

static void threads_exclude_each_other_and_tidy_up_once(void) {
    nt_thread *threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = nt_thread_start(count_rounds, NULL);
    for (int i = 0; i < THREADS; i++) nt_thread_join(threads[i]);
    CHECK(total == 2 * THREADS * ROUNDS);
}

static void the_machine_is_described(void) {
    size_t available, all;
    nt_host_memory(&available, &all);
    CHECK(available > 0 && available <= all && nt_usable_cores() >= 1);
    CHECK(nt_entropy() != nt_entropy());
    CHECK(nt_env("PATH") && nt_env("PATH") == nt_env("PATH") && !nt_env("NO_SUCH_VARIABLE"));
    void *memory = nt_aligned_new(100);
    CHECK(memory && (uintptr_t)memory % 64 == 0);
    nt_aligned_free(memory);
}

int main(void) {
    RUN(names_in_any_script_and_all_bytes_survive);
    RUN(a_mapping_is_private_and_outlives_its_file);
    RUN(failures_name_the_path);
    RUN(threads_exclude_each_other_and_tidy_up_once);
    RUN(the_machine_is_described);
    return finish();
}

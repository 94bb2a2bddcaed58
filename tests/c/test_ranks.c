/* What a process group does without MPI or NCCL: one rank, bad options, and the watch's meeting. */
#include "base/system.h"
#include "check.h"
#include "dist/watch.h"

static void one_rank_keeps_its_own_values(void) {
    nt_group *group = nt_group_new(&(nt_group_options){.size = 1});
    nt_tensor *weight = nt_parameter(FLOATS(1, 2)),
              *gathered = nt_zeros(NT_SHAPE(1, 2), NT_DEFAULTS);
    nt_reducer_prepare(nt_reducer_new(group, NT_LIST(weight), 0), true);
    nt_backward(nt_sum(nt_square(weight), NT_NO_INTS, false, NT_DTYPE_DEFAULT));
    nt_transfer_wait(nt_all_gather(group, gathered, nt_grad(weight)));
    nt_barrier(group);
    CHECK_CLOSE(nt_flatten(gathered, 0, 1), FLOATS(2, 4), 0);
    nt_group_new(NULL);
    CHECK_ERROR(NT_ERROR_VALUE, "in a group already");
    nt_group_leave(group);
    nt_barrier(group);
    CHECK_ERROR(NT_ERROR_VALUE, "it was left");
}

static void bad_places_are_refused(void) {
    nt_group_new(&(nt_group_options){.rank = 2, .size = 2});
    CHECK_ERROR(NT_ERROR_VALUE, "rank 2 of 2");
    nt_group_new(&(nt_group_options){.size = 2, .port = 65535});
    CHECK_ERROR(NT_ERROR_VALUE, "port 65535");
}

typedef struct {
    nt_place place;
    char greeting[NT_GREETING_BYTES];
} guest;

static void visit(void *argument) {
    guest *g = argument;
    nt_watch *watch = nt_watch_start(&g->place, NT_NO_SOCKET, g->greeting);
    if (watch) nt_watch_stop(watch);
}

static void ranks_meet_despite_a_stranger(void) {
    nt_place place = {.size = 2, .address = "127.0.0.1", .timeout_seconds = 60};
    const int listener = nt_socket_listen(true, &place.port);
    nt_socket_close(nt_socket_connect(place.address, place.port, 60));
    guest other = {place, ""};
    other.place.rank = 1;
    nt_thread *thread = nt_thread_start(visit, &other);
    char greeting[NT_GREETING_BYTES] = "welcome";
    nt_watch *watch = nt_watch_start(&place, listener, greeting);
    nt_thread_join(thread);
    CHECK(watch && strcmp(other.greeting, "welcome") == 0);
    if (watch) nt_watch_stop(watch);
    nt_socket_close(listener);
}

int main(void) {
    RUN(one_rank_keeps_its_own_values);
    RUN(bad_places_are_refused);
    RUN(ranks_meet_despite_a_stranger);
    return finish();
}

#include "dist/watch.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/object.h"
#include "base/system.h"

#define MARK 0x314b4e41525f544eU /* "NT_RANK1" */
#define TICK_SECONDS 0.05
#define HELLO_SECONDS 5.0
#define TEXT_BYTES 320

typedef enum { HELLO, WELCOME, PULSE, GOODBYE, VERDICT } message_kind;

typedef struct {
    uint64_t mark;
    int32_t kind, rank;
    int64_t count;         /* of collectives begun; in a hello, of ranks */
    char text[TEXT_BYTES]; /* the last collective, the greeting or the verdict */
} message;

typedef struct {
    int socket;
    message last;
    double heard;      /* when */
    double kept_pace;  /* when it last made progress, or was not behind */
    bool owes_a_pulse; /* one is in flight at a time, so that no buffer fills */
} peer;

struct nt_watch {
    nt_place place;
    nt_mutex mutex;
    message own; /* under the mutex */
    atomic_bool stopping;
    nt_thread *thread;
    nt_watch *next;
    int peer_count; /* by rank: rank 0 has all the others, and they have rank 0 */
    peer peers[];
};

/* All that are under way. */
static struct {
    nt_mutex mutex;
    nt_watch *first;
} watches;

static int named(const nt_watch *w, int rank) { return nt_rank_in_world(&w->place, rank); }

static void tell_peers(const nt_watch *w, const message *m) {
    for (int i = 0; i < w->peer_count; i++)
        if (w->peers[i].socket != NT_NO_SOCKET) nt_socket_send(w->peers[i].socket, m, sizeof *m);
}

/* The mutex is never released, so that one cause alone is printed. */
void nt_end_job(const nt_place *place, const char *format, ...) {
    nt_lock(&watches.mutex);
    message verdict = {MARK, VERDICT, nt_rank_in_world(place, place->rank), 0, ""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(verdict.text, sizeof verdict.text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "novatorch: rank %d stops: %s\n", verdict.rank, verdict.text);
    for (const nt_watch *w = watches.first; w; w = w->next) tell_peers(w, &verdict);
    _Exit(1);
}

static void listen_to(nt_watch *w, int rank, double now) {
    peer *p = &w->peers[rank];
    for (message m; p->socket != NT_NO_SOCKET;) {
        const nt_receipt receipt = nt_socket_receive(p->socket, &m, sizeof m, 0);
        if (receipt == NT_NOT_YET) return;
        if (receipt == NT_CLOSED) nt_end_job(&w->place, "rank %d died", named(w, rank));
        m.text[TEXT_BYTES - 1] = '\0';
        if (m.kind == VERDICT) nt_end_job(&w->place, "%s", m.text);
        if (m.count > p->last.count) p->kept_pace = now;
        p->last = m;
        p->heard = now;
        p->owes_a_pulse = false;
        if (m.kind != GOODBYE) continue;
        nt_socket_close(p->socket);
        p->socket = NT_NO_SOCKET;
    }
}

static void judge(nt_watch *w, int rank, const message *own, double now) {
    peer *p = &w->peers[rank];
    const nt_place *place = &w->place;
    const int name = named(w, rank);
    const double limit = place->timeout_seconds;
    if (p->last.count == own->count && strcmp(p->last.text, own->text) != 0)
        nt_end_job(place, "the ranks are out of step: rank %d called %s, but rank %d called %s",
                   name, p->last.text, named(w, place->rank), own->text);
    if (p->last.count >= own->count) p->kept_pace = now;
    else if (p->last.kind == GOODBYE)
        nt_end_job(place, "rank %d ended while the others wait for it in %s", name, own->text);
    if (p->last.kind != GOODBYE && now - p->heard > limit)
        nt_end_job(place, "rank %d has not been heard from for %g seconds", name, limit);
    if (now - p->kept_pace > limit)
        nt_end_job(place, "rank %d has kept the others waiting in %s for the timeout of %g seconds",
                   name, own->text, limit);
}

static message own_message(nt_watch *w) {
    nt_lock(&w->mutex);
    const message own = w->own;
    nt_unlock(&w->mutex);
    return own;
}

static void keep_watch(void *argument) {
    nt_watch *w = argument;
    for (; !w->stopping; nt_sleep(TICK_SECONDS)) {
        const message own = own_message(w);
        for (int rank = w->place.rank == 0; rank < w->peer_count; rank++) {
            peer *p = &w->peers[rank];
            listen_to(w, rank, nt_seconds());
            judge(w, rank, &own, nt_seconds());
            if (p->socket != NT_NO_SOCKET && !p->owes_a_pulse)
                p->owes_a_pulse = nt_socket_send(p->socket, &own, sizeof own);
        }
    }
}

static bool keeps_waiting(double deadline) { return nt_seconds() < deadline && !nt_interrupted(); }

/* A stranger, such as a port scanner, is dropped. */
static void admit(nt_watch *w, int socket) {
    message hello;
    if (nt_socket_receive(socket, &hello, sizeof hello, HELLO_SECONDS) == NT_RECEIVED &&
        hello.mark == MARK) {
        if (hello.count == w->place.size && hello.rank > 0 && hello.rank < w->place.size &&
            w->peers[hello.rank].socket == NT_NO_SOCKET) {
            w->peers[hello.rank].socket = socket;
            return;
        }
        nt_fail(NT_ERROR_RUNTIME,
                "init_process_group: a process came as rank %d of %lld, which does not fit this "
                "group of %d; give each job its own MASTER_PORT, and each process its own rank",
                hello.rank, (long long)hello.count, w->place.size);
    }
    nt_socket_close(socket);
}

static void host_meeting(nt_watch *w, int listener, const char *greeting, double deadline) {
    for (int absent = 1; absent < w->place.size && !nt_failed();) {
        if (w->peers[absent].socket != NT_NO_SOCKET) {
            absent++;
        } else if (!keeps_waiting(deadline)) {
            nt_fail(NT_ERROR_RUNTIME,
                    "init_process_group: rank %d did not arrive within %g seconds",
                    named(w, absent), w->place.timeout_seconds);
        } else {
            const int socket = nt_socket_accept(listener, TICK_SECONDS);
            if (socket != NT_NO_SOCKET) admit(w, socket);
        }
    }
    message welcome = {MARK, WELCOME, 0, 0, ""};
    memcpy(welcome.text, greeting, NT_GREETING_BYTES);
    if (!nt_failed()) tell_peers(w, &welcome);
}

static void join_meeting(nt_watch *w, char *greeting, double deadline) {
    const nt_place *place = &w->place;
    int *socket = &w->peers[0].socket;
    while ((*socket = nt_socket_connect(place->address, place->port, HELLO_SECONDS)) ==
           NT_NO_SOCKET) {
        const int reason = errno;
        if (!keeps_waiting(deadline)) {
            nt_fail(NT_ERROR_RUNTIME,
                    "init_process_group: rank 0 did not answer at %s:%d within %g seconds (%s)",
                    place->address, place->port, place->timeout_seconds, strerror(reason));
            return;
        }
        nt_sleep(TICK_SECONDS);
    }
    message m = {MARK, HELLO, place->rank, place->size, ""};
    nt_receipt receipt = nt_socket_send(*socket, &m, sizeof m) ? NT_NOT_YET : NT_CLOSED;
    while (receipt == NT_NOT_YET && keeps_waiting(deadline + HELLO_SECONDS))
        receipt = nt_socket_receive(*socket, &m, sizeof m, TICK_SECONDS);
    if (receipt == NT_RECEIVED && m.mark == MARK) memcpy(greeting, m.text, NT_GREETING_BYTES);
    else
        nt_fail(NT_ERROR_RUNTIME,
                "init_process_group: rank 0, at %s:%d, did not gather the ranks; see its error",
                place->address, place->port);
}

static void free_watch(nt_watch *w) {
    for (int i = 0; i < w->peer_count; i++) nt_socket_close(w->peers[i].socket);
    free(w);
}

nt_watch *nt_watch_start(const nt_place *place, int listener, char greeting[NT_GREETING_BYTES]) {
    const int peer_count = place->rank == 0 ? place->size : 1;
    nt_watch *w = nt_allocate(1, sizeof *w + (size_t)peer_count * sizeof(peer));
    if (!w) return NULL;
    w->place = *place;
    w->own = (message){MARK, PULSE, place->rank, 0, ""};
    w->peer_count = peer_count;
    for (int i = 0; i < peer_count; i++) w->peers[i].socket = NT_NO_SOCKET;
    const double deadline = nt_seconds() + place->timeout_seconds;
    nt_blocking_begin();
    if (place->rank == 0) host_meeting(w, listener, greeting, deadline);
    else join_meeting(w, greeting, deadline);
    nt_blocking_end();
    for (int i = 0; i < peer_count; i++) w->peers[i].heard = w->peers[i].kept_pace = nt_seconds();
    if (!nt_failed() && !(w->thread = nt_thread_start(keep_watch, w)))
        nt_fail(NT_ERROR_RUNTIME, "init_process_group: cannot start a thread");
    if (nt_failed()) {
        free_watch(w);
        return NULL;
    }
    nt_lock(&watches.mutex);
    w->next = watches.first;
    watches.first = w;
    nt_unlock(&watches.mutex);
    return w;
}

void nt_watch_own_address(const nt_watch *watch, char address[NT_HOST_NAME_BYTES]) {
    address[0] = '\0';
    if (watch->place.rank > 0) nt_socket_own_address(watch->peers[0].socket, address);
    if (strncmp(address, "127.", 4) == 0) address[0] = '\0';
}

void nt_watch_note(nt_watch *watch, const char *collective) {
    nt_lock(&watch->mutex);
    watch->own.count++;
    snprintf(watch->own.text, sizeof watch->own.text, "%s", collective);
    nt_unlock(&watch->mutex);
}

void nt_watch_stop(nt_watch *watch) {
    watch->stopping = true;
    nt_thread_join(watch->thread);
    nt_lock(&watches.mutex);
    nt_watch **link = &watches.first;
    while (*link != watch) link = &(*link)->next;
    *link = watch->next;
    nt_unlock(&watches.mutex);
    message goodbye = own_message(watch);
    goodbye.kind = GOODBYE;
    tell_peers(watch, &goodbye);
    /* Closing with a pulse unread resets the connection, which could lose the goodbye. */
    const double deadline = nt_seconds() + 1;
    for (int i = 0; i < watch->peer_count; i++) {
        message m = {0};
        const int socket = watch->peers[i].socket;
        while (socket != NT_NO_SOCKET && m.kind != GOODBYE &&
               nt_socket_receive(socket, &m, sizeof m, deadline - nt_seconds()) == NT_RECEIVED)
            continue;
    }
    free_watch(watch);
}

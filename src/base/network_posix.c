#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for getaddrinfo and MSG_DONTWAIT */
#include "base/network.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/system.h"

/* No call waits on it, and no program that we start inherits it. */
static int prepared(int socket) {
    if (socket < 0) return NT_NO_SOCKET;
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    fcntl(socket, F_SETFL, O_NONBLOCK);
    return socket;
}

static int give_up(int socket) {
    const int reason = errno;
    nt_socket_close(socket);
    errno = reason;
    return NT_NO_SOCKET;
}

static bool becomes_ready(int socket, short event, double seconds) {
    errno = ETIMEDOUT;
    return poll(&(struct pollfd){socket, event, 0}, 1, (int)(1e3 * seconds)) > 0;
}

int nt_socket_listen(bool loopback, int *port) {
    const int listener = prepared(socket(AF_INET, SOCK_STREAM, 0));
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)*port)};
    address.sin_addr.s_addr = htonl(loopback ? INADDR_LOOPBACK : INADDR_ANY);
    socklen_t length = sizeof address;
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(listener, (struct sockaddr *)&address, length) || listen(listener, SOMAXCONN) ||
        getsockname(listener, (struct sockaddr *)&address, &length))
        return give_up(listener);
    *port = ntohs(address.sin_port);
    return listener;
}

int nt_socket_accept(int listener, double seconds) {
    if (!becomes_ready(listener, POLLIN, seconds)) return NT_NO_SOCKET;
    return prepared(accept(listener, NULL, NULL));
}

static bool connects(int socket, const struct addrinfo *to, double seconds) {
    if (connect(socket, to->ai_addr, to->ai_addrlen) == 0) return true;
    if (errno != EINPROGRESS || !becomes_ready(socket, POLLOUT, seconds)) return false;
    int failure = 0;
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    errno = failure;
    return failure == 0;
}

int nt_socket_connect(const char *host, int port, double seconds) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    const struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    if (getaddrinfo(host, service, &wanted, &found)) {
        errno = EHOSTUNREACH;
        return NT_NO_SOCKET;
    }
    int connection = prepared(socket(AF_INET, SOCK_STREAM, 0));
    if (connection >= 0 && !connects(connection, found, seconds)) connection = give_up(connection);
    freeaddrinfo(found);
    return connection;
}

void nt_socket_close(int socket) {
    if (socket != NT_NO_SOCKET) close(socket);
}

void nt_socket_own_address(int socket, char address[NT_HOST_NAME_BYTES]) {
    struct sockaddr_in own;
    socklen_t length = sizeof own;
    if (getsockname(socket, (struct sockaddr *)&own, &length) ||
        getnameinfo((struct sockaddr *)&own, length, address, NT_HOST_NAME_BYTES, NULL, 0,
                    NI_NUMERICHOST))
        address[0] = '\0';
}

bool nt_socket_send(int socket, const void *data, size_t bytes) {
    return send(socket, data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

nt_receipt nt_socket_receive(int socket, void *data, size_t bytes, double seconds) {
    const double deadline = nt_seconds() + seconds;
    for (;;) {
        const ssize_t held = recv(socket, data, bytes, MSG_PEEK);
        if (held == (ssize_t)bytes)
            return recv(socket, data, bytes, 0) == held ? NT_RECEIVED : NT_CLOSED;
        if (held == 0 || (held < 0 && errno != EAGAIN && errno != EINTR)) return NT_CLOSED;
        if (nt_seconds() >= deadline) return NT_NOT_YET;
        nt_sleep(1e-3);
    }
}

void nt_host_name(char name[NT_HOST_NAME_BYTES]) {
    if (gethostname(name, NT_HOST_NAME_BYTES)) name[0] = '\0';
    name[NT_HOST_NAME_BYTES - 1] = '\0';
}

void nt_env_default(const char *name, const char *value) { setenv(name, value, 0); }

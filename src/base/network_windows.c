#include "base/network.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <winsock2.h>
#include <ws2tcpip.h>

#include "base/system.h"

static void start_winsock(void) { WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}); }

static void ensure_started(void) {
    static nt_once once;
    nt_run_once(&once, start_winsock);
}

static void set_errno(int code) {
    errno = code == WSAECONNREFUSED ? ECONNREFUSED
            : code == WSAEADDRINUSE ? EADDRINUSE
            : code == WSAETIMEDOUT  ? ETIMEDOUT
            : code == WSAEACCES     ? EACCES
                                    : EIO;
}

/* No call waits on it, and no program that we start inherits it. A handle fits in 32 bits. */
static int prepared(SOCKET socket) {
    if (socket == INVALID_SOCKET) {
        set_errno(WSAGetLastError());
        return NT_NO_SOCKET;
    }
    SetHandleInformation((HANDLE)socket, HANDLE_FLAG_INHERIT, 0);
    ioctlsocket(socket, FIONBIO, &(u_long){1});
    return (int)socket;
}

/* Not WSAPoll, which misses a refused connection on older releases. */
static bool becomes_ready(int socket, bool to_write, double seconds) {
    fd_set ready = {1, {(SOCKET)socket}}, failed = ready;
    const int64_t microseconds = seconds > 0 ? (int64_t)(1e6 * seconds) : 0;
    struct timeval wait = {(long)(microseconds / 1000000), (long)(microseconds % 1000000)};
    errno = ETIMEDOUT;
    return select(0, to_write ? NULL : &ready, to_write ? &ready : NULL, &failed, &wait) > 0;
}

int nt_socket_listen(bool loopback, int *port) {
    ensure_started();
    const int listener = prepared(socket(AF_INET, SOCK_STREAM, 0));
    if (listener == NT_NO_SOCKET) return NT_NO_SOCKET;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)*port)};
    address.sin_addr.s_addr = htonl(loopback ? INADDR_LOOPBACK : INADDR_ANY);
    int length = sizeof address;
    if (bind((SOCKET)listener, (struct sockaddr *)&address, length) ||
        listen((SOCKET)listener, SOMAXCONN) ||
        getsockname((SOCKET)listener, (struct sockaddr *)&address, &length)) {
        set_errno(WSAGetLastError());
        nt_socket_close(listener);
        return NT_NO_SOCKET;
    }
    *port = ntohs(address.sin_port);
    return listener;
}

int nt_socket_accept(int listener, double seconds) {
    if (!becomes_ready(listener, false, seconds)) return NT_NO_SOCKET;
    return prepared(accept((SOCKET)listener, NULL, NULL));
}

static bool connects(int socket, const struct addrinfo *to, double seconds) {
    if (connect((SOCKET)socket, to->ai_addr, (int)to->ai_addrlen) == 0) return true;
    int failure = WSAGetLastError();
    if (failure == WSAEWOULDBLOCK) {
        if (!becomes_ready(socket, true, seconds)) return false;
        getsockopt((SOCKET)socket, SOL_SOCKET, SO_ERROR, (char *)&failure, &(int){sizeof failure});
    }
    set_errno(failure);
    return failure == 0;
}

int nt_socket_connect(const char *host, int port, double seconds) {
    ensure_started();
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    const struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    if (getaddrinfo(host, service, &wanted, &found)) {
        errno = EHOSTUNREACH;
        return NT_NO_SOCKET;
    }
    const int connection = prepared(socket(AF_INET, SOCK_STREAM, 0));
    const bool connected = connection != NT_NO_SOCKET && connects(connection, found, seconds);
    freeaddrinfo(found);
    if (connected) return connection;
    nt_socket_close(connection);
    return NT_NO_SOCKET;
}

void nt_socket_close(int socket) {
    if (socket != NT_NO_SOCKET) closesocket((SOCKET)socket);
}

void nt_socket_own_address(int socket, char address[NT_HOST_NAME_BYTES]) {
    struct sockaddr_in own;
    socklen_t length = sizeof own;
    if (getsockname((SOCKET)socket, (struct sockaddr *)&own, &length) ||
        getnameinfo((struct sockaddr *)&own, length, address, NT_HOST_NAME_BYTES, NULL, 0,
                    NI_NUMERICHOST))
        address[0] = '\0';
}

bool nt_socket_send(int socket, const void *data, size_t bytes) {
    return send((SOCKET)socket, data, (int)bytes, 0) == (int)bytes;
}

nt_receipt nt_socket_receive(int socket, void *data, size_t bytes, double seconds) {
    const double deadline = nt_seconds() + seconds;
    for (;;) {
        const int held = recv((SOCKET)socket, data, (int)bytes, MSG_PEEK);
        if (held == (int)bytes)
            return recv((SOCKET)socket, data, held, 0) == held ? NT_RECEIVED : NT_CLOSED;
        if (held == 0 || (held < 0 && WSAGetLastError() != WSAEWOULDBLOCK)) return NT_CLOSED;
        if (nt_seconds() >= deadline) return NT_NOT_YET;
        nt_sleep(1e-3);
    }
}

void nt_host_name(char name[NT_HOST_NAME_BYTES]) {
    ensure_started();
    if (gethostname(name, NT_HOST_NAME_BYTES)) name[0] = '\0';
}

void nt_env_default(const char *name, const char *value) {
    if (!getenv(name)) _putenv_s(name, value);
}

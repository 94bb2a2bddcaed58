/* TCP connections between the processes of a job, and what their libraries need of the system. No
 * function here sets the thread's error; after a failure, errno says why. */
#ifndef NT_BASE_NETWORK_H
#define NT_BASE_NETWORK_H

#include <stdbool.h>
#include <stddef.h>

#define NT_NO_SOCKET (-1)
#define NT_HOST_NAME_BYTES 256

/* On loopback alone, or on every IPv4 address. A `*port` of 0 gets one that is free. */
int nt_socket_listen(bool loopback, int *port);
int nt_socket_accept(int listener, double seconds);
int nt_socket_connect(const char *host, int port, double seconds);
void nt_socket_close(int socket); /* it may be NT_NO_SOCKET */

/* The IPv4 address of this end of a connection, in numbers; empty if there is none. */
void nt_socket_own_address(int socket, char address[NT_HOST_NAME_BYTES]);

/* Never waits: false if the bytes do not all fit in the system's buffer, or the peer has gone. */
bool nt_socket_send(int socket, const void *data, size_t bytes);

typedef enum { NT_RECEIVED, NT_NOT_YET, NT_CLOSED } nt_receipt;
/* Takes all of `bytes` or nothing. */
nt_receipt nt_socket_receive(int socket, void *data, size_t bytes, double seconds);

void nt_host_name(char name[NT_HOST_NAME_BYTES]);
/* Sets an environment variable unless it is set. */
void nt_env_default(const char *name, const char *value);

#endif

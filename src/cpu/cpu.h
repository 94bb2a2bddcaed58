/* The CPU back end. */
#ifndef NT_CPU_CPU_H
#define NT_CPU_CPU_H

/* Registers its kernels. It opens no library and starts no thread. */
void nt_cpu_register(void);

#endif

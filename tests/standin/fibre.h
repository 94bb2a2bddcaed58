/* A thread of a kernel is a fibre: a stack that runs until it hands over to another. */
#ifndef STANDIN_FIBRE_H
#define STANDIN_FIBRE_H

#include <stddef.h>

#if defined(__x86_64__)

/* swapcontext would make a system call at every shuffle. */
typedef struct {
    void **stack_pointer;
} fibre;

__attribute__((naked, noinline)) static void fibre_switch(fibre *from __attribute__((unused)),
                                                          fibre *to __attribute__((unused))) {
    __asm__("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
            "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
            "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
            "ret");
}

/* `start` must not return. Above it lie a return address for it, and below it six registers. */
static void fibre_prepare(fibre *fresh, char *stack, size_t bytes, void (*start)(void)) {
    void **top = (void **)(stack + bytes);
    top[-1] = NULL;
    top[-2] = (void *)start;
    fresh->stack_pointer = top - 8;
}

#else

#include <ucontext.h>

typedef ucontext_t fibre;

static void fibre_switch(fibre *from, fibre *to) { swapcontext(from, to); }

static void fibre_prepare(fibre *fresh, char *stack, size_t bytes, void (*start)(void)) {
    getcontext(fresh);
    fresh->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(fresh, start, 0);
}

#endif

#endif

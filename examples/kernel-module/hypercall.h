#ifndef HYPERCALL_H
#define HYPERCALL_H

#define speculation_barrier() __asm__ volatile("lfence" ::: "memory")

unsigned long hypercall_read_counter(unsigned long index);
unsigned long hypercall_read_legacy(unsigned long index);

#endif

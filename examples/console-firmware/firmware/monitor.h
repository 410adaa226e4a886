/* A small monitor for QEMU's virt board. Hart 0 takes commands; the other harts wait to become guests. */
#ifndef MONITOR_H
#define MONITOR_H

#define HARTS 6
#define STACK_SHIFT 12
#define MSIP_BASE 0x2000000
#define UART_BASE 0x10000000
#define POOL_BASE 0x80400000
#define POOL_SIZE 0x1c00000
#define PAGE_SIZE 0x1000
#define MAX_RANGES 4

#ifndef __ASSEMBLER__
#include <stdbool.h>
#include <stdint.h>

#define csr_write(csr, value) __asm__ volatile("csrw " #csr ", %0" : : "r"((uint64_t)(value)) : "memory")

struct range {
    uint64_t base, size;
};

struct slice {
    uint64_t harts; /* one bit for each; none in a free slot */
    uint64_t entry; /* this and the images are offsets into the first range */
    struct range memory[MAX_RANGES], image[MAX_RANGES];
    unsigned ranges, images;
    bool started;
};

/* Each gives the reason for a refusal, or null. */
const char *slice_create(const struct slice *request, uint64_t *id);
const char *slice_start(uint64_t id);
const char *slice_delete(uint64_t id);

_Noreturn void lock_and_enter(uint64_t hart, uint64_t entry, uint64_t pmpcfg0, uint64_t pmpcfg2);
#endif

#endif

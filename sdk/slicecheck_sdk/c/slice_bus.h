/* The slice bus: memory that one slice shares with the slicevisor, and nobody else. Little-endian. */
#ifndef SLICE_BUS_H
#define SLICE_BUS_H

#include <stdint.h>

#define SLICE_BUS_MAGIC 0x53554253u /* "SBUS" */
#define SLICE_BUS_VERSION 1u
#define SLICE_BUS_SIZE 0x4000u

#define SLICE_MAX_CORES 16
#define SLICE_MAX_MEMORY 8
#define SLICE_MAX_DEVICES 40
#define SLICE_NAME_SIZE 32
#define SLICE_CHALLENGE_SIZE 64
#define SLICE_DIGEST_SIZE 32
#define SLICE_REGISTERS 4
#define SLICE_MAX_TOKEN 0x3400u

struct slice_range {
    uint64_t base;
    uint64_t size;
};

#define SLICE_DEVICE_READ_ONLY 1u
#define SLICE_DEVICE_PER_CORE 2u /* every core has such a window, and this is that of `core` */

struct slice_device {
    char name[SLICE_NAME_SIZE]; /* ends with a NUL */
    struct slice_range window;
    uint32_t flags;
    uint32_t core;
};

struct slice_layout {
    uint64_t id;
    uint64_t cache_ways; /* a bit for each way; 0 where the cache is not partitioned */
    uint32_t core_count;
    uint32_t memory_count;
    uint32_t device_count;
    uint32_t reserved;
    uint64_t cores[SLICE_MAX_CORES];
    struct slice_range memory[SLICE_MAX_MEMORY];
    struct slice_device devices[SLICE_MAX_DEVICES];
};

enum slice_operation {
    SLICE_OPERATION_TOKEN = 1,  /* data is the challenge; the reply is the evidence */
    SLICE_OPERATION_EXTEND = 2, /* register `index` becomes SHA-256(register || 32 bytes of data) */
};

enum slice_status {
    SLICE_OK = 0,
    SLICE_BAD_OPERATION = 1,
    SLICE_BAD_ARGUMENT = 2,
    SLICE_NO_ROOM = 3,
    SLICE_CRYPTO_FAILED = 4,
    SLICE_NO_BUS = 5,
    SLICE_TIMED_OUT = 6,
};

struct slice_message {
    uint32_t operation;
    uint32_t index; /* 0 unless the operation takes one */
    uint8_t data[SLICE_CHALLENGE_SIZE];
};

/*
 * The guest fills `message` and then raises `asked` by one. The slicevisor fills `status`, `reply_size`
 * and `reply`, and then sets `answered` to `asked`.
 */
struct slice_bus {
    uint32_t magic;
    uint32_t version;
    uint32_t lock; /* the guest's cores take turns with it; the slicevisor ignores it */
    uint32_t asked;
    uint32_t answered;
    uint32_t status;
    uint32_t reply_size;
    uint32_t reserved;
    struct slice_message message;
    struct slice_layout layout;
    uint8_t reply[SLICE_MAX_TOKEN];
};

_Static_assert(sizeof(struct slice_bus) <= SLICE_BUS_SIZE, "the bus must fit its window");

#endif

/* The agent's memory and operations. ops.py and agent_image.py are the other end. Little-endian. */
#ifndef AGENT_H
#define AGENT_H

/* From the agent's first instruction. Each core takes one slot. */
#define CONFIG_OFFSET 8
#define SLOTS_OFFSET 0xf000
#define SLOT_SHIFT 16
#define SLOT_CORE_OFFSET 8
#define SLOT_ENTRY_REGISTERS 0x100 /* those that the entry code did not need, as it found them */
#define SLOT_STACK_TOP 0x1000

#ifndef __ASSEMBLER__
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SLOT_READY 0x544e4741u   /* "AGNT" */
#define SLOT_CRASHED 0x44414544u /* "DEAD" */
#define BATCH_LIMIT 768
#define SNIPPETS 251 /* a prime */
#define SNIPPET_WORDS 4

/* The host writes this into the image. */
struct config {
    uint32_t slots_taken;
    uint32_t ticks_per_millisecond;
    uint64_t uart; /* for the serial transport */
};

enum opcode {
    OP_LOAD = 1,    /* `width` bytes at a */
    OP_STORE = 2,   /* `width` bytes of b at a */
    OP_ATOMIC = 3,  /* swaps `width` bytes at a with b */
    OP_FETCH = 4,   /* calls a */
    OP_EXECUTE = 5, /* the instructions in `word` and d, with a, b and c in the argument registers */
    OP_CALL = 6,    /* firmware function `word`.`width` with a to d */
    OP_SLEEP = 7,   /* for a microseconds */
    OP_AWAIT = 8,   /* until `width` bytes at a, masked by b, equal c, for d microseconds of polling */
    OP_TOKEN = 9,   /* for the challenge at a, into the c bytes at b */
    OP_EXTEND = 10, /* register a with the digest at b */
    OP_LAYOUT = 11, /* into a */
};

struct op {
    uint16_t opcode;
    uint16_t width;
    uint32_t word;
    uint64_t a, b, c, d;
};

struct outcome {
    uint64_t trapped;
    uint64_t value; /* after a trap, its cause */
    uint64_t extra; /* after a trap, its address */
};

/* The host fills `ops` and `count` and raises `asked`. The agent fills `outcomes` and sets `answered`. */
struct slot {
    uint32_t state;
    uint32_t count;
    uint64_t core;
    uint32_t asked;
    uint32_t answered;
    void *bus;
    uint8_t stack[SLOT_STACK_TOP - 32];
    uint32_t snippets[SNIPPETS][SNIPPET_WORDS];
    uint8_t padding[0x1000 - SNIPPETS * SNIPPET_WORDS * 4];
    struct op ops[BATCH_LIMIT];
    struct outcome outcomes[BATCH_LIMIT];
};

_Static_assert(offsetof(struct slot, core) == SLOT_CORE_OFFSET, "the entry code reads this");
_Static_assert(offsetof(struct slot, snippets) == SLOT_STACK_TOP, "the stack ends here");
_Static_assert(sizeof(struct slot) <= 1 << SLOT_SHIFT, "a slot must fit its room");

extern const volatile struct config config __attribute__((visibility("hidden")));

void agent_main(struct slot *slot, void *bus);
void agent_crashed(struct slot *slot, uint64_t cause, uint64_t address);
void interpret(struct slot *slot, const struct op *op, struct outcome *outcome);

/* Each ISA provides the rest. */
extern const uint32_t RETURN_INSTRUCTION;
void arch_start(void);
/* Calls `code` with three arguments, and catches any trap. */
void arch_try(uint64_t a, uint64_t b, uint64_t c, uintptr_t code, struct outcome *outcome);
/* Eight bytes of code for each load, store and atomic, by operation and then by the logarithm of the width. */
extern const char accesses[] __attribute__((visibility("hidden")));
void arch_call(const struct op *op, struct outcome *outcome);
void arch_sync_code(uintptr_t code);
uint64_t arch_now(void);
/* May return early. */
void arch_sleep(uint64_t ticks);

static inline uint64_t ticks_in(uint64_t microseconds)
{
    return microseconds * config.ticks_per_millisecond / 1000;
}
#endif

#endif

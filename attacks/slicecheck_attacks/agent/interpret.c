/* Does one operation and reports what happened. It knows no attack and no verdict. */
#include "agent.h"
#include "slice_guest.h"

#define POLL_MICROSECONDS 200
#define LONGEST_POLL_MICROSECONDS 5000
#define BUS_MICROSECONDS 5000000

static uintptr_t access_code(enum opcode opcode, unsigned width)
{
    unsigned log_width = (width > 1) + (width > 2) + (width > 4);

    return (uintptr_t)accesses + 8 * (4 * (opcode - OP_LOAD) + log_width);
}

struct patience {
    uint64_t last_poll, ticks_left;
};

/* A long gap between polls means that the emulator was not run, so most of it does not count. */
static bool keep_waiting(void *context)
{
    struct patience *patience = context;

    arch_sleep(ticks_in(POLL_MICROSECONDS));
    uint64_t now = arch_now(), gap = now - patience->last_poll, longest = ticks_in(LONGEST_POLL_MICROSECONDS);
    uint64_t spent = gap < longest ? gap : longest;

    if (spent >= patience->ticks_left)
        return false;
    *patience = (struct patience){now, patience->ticks_left - spent};
    return true;
}

/* Snippets are kept, since an emulator is slow to translate code that has been rewritten. */
static void execute(struct slot *slot, const struct op *op, struct outcome *outcome)
{
    uint32_t words[SNIPPET_WORDS] = {op->word, (uint32_t)op->d, (uint32_t)(op->d >> 32), 0};
    uint32_t *snippet = slot->snippets[(words[0] + 3 * words[1]) % SNIPPETS];

    for (size_t i = 0; i < SNIPPET_WORDS; i++) {
        uint32_t word = words[i] ? words[i] : RETURN_INSTRUCTION;

        if (snippet[i] != word)
            snippet[i] = word;
    }
    arch_sync_code((uintptr_t)snippet);
    arch_try(op->a, op->b, op->c, (uintptr_t)snippet, outcome);
}

static void sleep_for(uint64_t microseconds)
{
    uint64_t deadline = arch_now() + ticks_in(microseconds);

    for (uint64_t now; (now = arch_now()) < deadline;)
        arch_sleep(deadline - now);
}

static void await(const struct op *op, struct outcome *outcome)
{
    struct patience patience = {arch_now(), ticks_in(op->d)};

    do
        arch_try(op->a, 0, 0, access_code(OP_LOAD, op->width), outcome);
    while (!outcome->trapped && (outcome->value & op->b) != op->c && keep_waiting(&patience));
}

static void use_bus(struct slot *slot, const struct op *op, struct outcome *outcome)
{
    struct patience patience = {arch_now(), ticks_in(BUS_MICROSECONDS)};
    struct slice_guest guest = {slot->bus, keep_waiting, &patience};
    size_t size = 0;

    if (op->opcode == OP_TOKEN)
        outcome->value = slice_get_own_token(&guest, (uint8_t *)op->a, (uint8_t *)op->b, op->c, &size);
    else if (op->opcode == OP_EXTEND)
        outcome->value = slice_extend(&guest, (uint32_t)op->a, (uint8_t *)op->b);
    else
        outcome->value = slice_read_layout(&guest, (struct slice_layout *)op->a);
    outcome->extra = size;
}

void interpret(struct slot *slot, const struct op *op, struct outcome *outcome)
{
    *outcome = (struct outcome){0};
    switch (op->opcode) {
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
        return arch_try(op->a, op->b, 0, access_code(op->opcode, op->width), outcome);
    case OP_FETCH:
        arch_sync_code(op->a);
        return arch_try(0, 0, 0, op->a, outcome);
    case OP_EXECUTE:
        return execute(slot, op, outcome);
    case OP_CALL:
        return arch_call(op, outcome);
    case OP_SLEEP:
        return sleep_for(op->a);
    case OP_AWAIT:
        return await(op, outcome);
    case OP_TOKEN:
    case OP_EXTEND:
    case OP_LAYOUT:
        return use_bus(slot, op, outcome);
    default:
        __builtin_trap();
    }
}

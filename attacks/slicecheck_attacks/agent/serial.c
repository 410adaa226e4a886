/* Takes batches from a serial line. machines/serial_line.py is the other end, and docs/serial.md explains. */
#include "line.h"

enum kind {
    CALL = 1,     /* give `core` the turn */
    PART = 2,     /* of batch `number`: the ops from `index` on */
    LAST = 3,     /* the same, and then run it */
    FETCH = 4,    /* the outcomes of batch `number` from `index` on */
    READY = 0x81, /* batch `number` is done, and `index` ops of the next are here */
    RUNNING = 0x82,
    OUTCOMES = 0x83,
    CRASHED = 0x84,
};

typedef uint64_t __attribute__((may_alias)) word;

#define WORDS(type) (sizeof(type) / sizeof(word))
#define LONGEST_OUTCOME (1 + 10 * WORDS(struct outcome))
#define MORE 0x80
/* A running core cannot be asked again, so it says so several times. */
#define RUNNING_REPEATS 3
#define FOR_GOOD 1000000 /* microseconds at a time */

struct agent {
    struct slot *slot;
    uint64_t translation;
    uint8_t core;
    uint32_t number;  /* of the batch that ran last */
    uint16_t filled;  /* ops of the next batch */
    bool used;        /* whether it has run any batch */
    bool unreported;  /* whether the outcomes have yet to be sent once */
};

/* A record is a byte that marks the words that differ from the last record's, then each XOR in LEB128. */
static uint8_t *pack(uint8_t *out, const word *record, const word *previous, size_t words)
{
    uint8_t *changed = out++;

    *changed = 0;
    for (size_t i = 0; i < words; i++)
        for (uint64_t rest = record[i] ^ (previous ? previous[i] : 0); rest; rest >>= 7) {
            *changed |= 1 << i;
            *out++ = rest < MORE ? rest : rest | MORE;
        }
    return out;
}

static const uint8_t *unpack(const uint8_t *in, const uint8_t *end, word *record, const word *previous)
{
    uint8_t changed = *in++;

    for (size_t i = 0; i < WORDS(struct op); i++) {
        bool more = changed >> i & 1;

        record[i] = previous ? previous[i] : 0;
        for (unsigned shift = 0; more && shift < 64 && in < end; shift += 7, more = *in++ & MORE)
            record[i] ^= (uint64_t)(*in & ~MORE) << shift;
    }
    return in;
}

static void say(const struct agent *agent, enum kind kind, const word *record, size_t words)
{
    struct frame frame = {kind, agent->core, agent->filled, agent->number, {0}};

    line_send(&frame, words ? pack(frame.body, record, NULL, words) : frame.body);
}

static void send_outcomes(struct agent *agent, uint16_t first)
{
    struct frame frame = {OUTCOMES, agent->core, first, agent->number, {0}};
    const struct outcome *outcomes = agent->slot->outcomes;
    uint8_t *out = frame.body;

    for (size_t i = first; i < agent->slot->count && out + LONGEST_OUTCOME <= frame.body + BODY_LIMIT; i++)
        out = pack(out, (word *)&outcomes[i], i > first ? (word *)&outcomes[i - 1] : NULL,
                   WORDS(struct outcome));
    line_send(&frame, out);
    agent->unreported = false;
}

static void report(struct agent *agent)
{
    if (agent->slot->state == SLOT_CRASHED)
        say(agent, CRASHED, (word *)agent->slot->outcomes, WORDS(struct outcome));
    else if (agent->unreported)
        send_outcomes(agent, 0);
    else
        say(agent, READY, (word[]){(uintptr_t)agent->slot, agent->used}, 2);
}

static void store_ops(struct agent *agent, const uint8_t *in, const uint8_t *end)
{
    for (const word *previous = NULL; in < end && agent->filled < BATCH_LIMIT; agent->filled++) {
        word *op = (word *)&agent->slot->ops[agent->filled];

        in = unpack(in, end, op, previous);
        previous = op;
    }
}

/* A jump that gets through runs whatever it finds, which need not keep the calling convention. */
__attribute__((noinline)) static void interpret_saving_registers(struct slot *slot, uint32_t index)
{
    __builtin_unwind_init();
    interpret(slot, &slot->ops[index], &slot->outcomes[index]);
    __asm__ volatile("" ::: "memory"); /* no tail call */
}

static void run(struct agent *agent)
{
    struct slot *slot = agent->slot;

    slot->count = agent->filled;
    agent->filled = 0;
    agent->number++;
    agent->used = agent->unreported = true;
    for (int i = 0; i < RUNNING_REPEATS; i++)
        say(agent, RUNNING, NULL, 0);
    line_offer(agent->core);
    arch_swap_translation(agent->translation);
    for (uint32_t i = 0; i < slot->count; i++)
        interpret_saving_registers(slot, i);
    agent->translation = arch_swap_translation(0);
}

/* Answers requests until the turn is lost or given up. */
static void attend(struct agent *agent)
{
    struct frame frame;

    for (const uint8_t *end; (end = line_receive(agent->core, &frame));) {
        bool alive = agent->slot->state != SLOT_CRASHED;
        bool has_ops = frame.kind == PART || frame.kind == LAST;

        if (frame.kind >= READY)
            continue; /* an echo */
        if (frame.core != agent->core)
            return line_offer(frame.core);
        /* Only the very next ops are taken, so a repeated request is answered but has no effect. */
        if (alive && has_ops && frame.number == agent->number + 1 && frame.index == agent->filled) {
            store_ops(agent, frame.body, end);
            if (frame.kind == LAST)
                return run(agent);
        }
        if (alive && frame.kind == FETCH && frame.number == agent->number)
            send_outcomes(agent, frame.index);
        else
            report(agent);
    }
}

static void serve(struct slot *slot)
{
    /* Numbers start from the clock, so that an agent that is started again ignores its forerunner's batch. */
    struct agent agent = {.slot = slot, .core = slot->core - 1, .number = arch_now()};

    arch_swap_translation(0);
    for (;;) {
        if (line_await_turn(agent.core))
            report(&agent);
        attend(&agent);
    }
}

void agent_main(struct slot *slot, void *bus)
{
    slot->bus = bus;
    slot->state = SLOT_READY;
    arch_start();
    serve(slot);
}

void agent_crashed(struct slot *slot, uint64_t cause, uint64_t address)
{
    /* A second crash means that the UART itself is out of reach. */
    while (slot->state == SLOT_CRASHED)
        arch_sleep(ticks_in(FOR_GOOD));
    slot->outcomes[0] = (struct outcome){true, cause, address};
    slot->state = SLOT_CRASHED;
    serve(slot);
}

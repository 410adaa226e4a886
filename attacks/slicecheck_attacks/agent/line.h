/* Frames on a UART that every agent shares. machines/frames.py is the other end. */
#ifndef AGENT_LINE_H
#define AGENT_LINE_H

#include "agent.h"

#define BODY_LIMIT 256
#define CHECKSUM_SIZE 4

struct frame {
    uint8_t kind;
    uint8_t core;
    uint16_t index;
    uint32_t number;
    uint8_t body[BODY_LIMIT + CHECKSUM_SIZE];
};

/* Waits for the turn. True if it was offered to this core, false if this core took it to read what waits. */
bool line_await_turn(uint8_t core);
/* Gives up the turn. If `core` does not take it before more bytes arrive, any idle agent does. */
void line_offer(uint8_t core);
/* Waits for an intact frame and gives the end of its body, or NULL once the turn is lost. */
const uint8_t *line_receive(uint8_t core, struct frame *frame);
/* Sends the frame up to `end`, unless the turn is lost. */
void line_send(struct frame *frame, uint8_t *end);

/* From each ISA: sets the agent's address translation, where 0 is none, and gives the old setting. */
uint64_t arch_swap_translation(uint64_t setting);

#endif

/*
 * The UART's spare register names the core whose turn it is, and only that core reads or writes the line.
 * A register cannot be swapped atomically, so two cores may both claim a vacant turn. The later write wins,
 * the loser notices before its next byte, and the worst outcome is a damaged frame, which the host repeats.
 */
#include "line.h"
#include "uart.h"

#define ATTENDED 0x80 /* the named core is listening, and is not merely invited */
#define FLAG 0x7e
#define ESCAPE 0x7d
#define ESCAPED_BIT 0x20
#define CRC32_POLYNOMIAL 0xedb88320u

/* Microseconds. */
#define SHORTEST_NAP 20
#define LONGEST_LISTENING_NAP 1000 /* a 16-byte FIFO lasts 1,390 at 115,200 baud */
#define LONGEST_IDLE_NAP 2000
#define DESERTED_AFTER 100000

static uint8_t offered_to(uint8_t core)
{
    return core + 1;
}

static bool holds_turn(uint8_t core)
{
    return uart_spare(config.uart) == (offered_to(core) | ATTENDED);
}

static uint64_t nap(uint64_t length, uint64_t longest)
{
    arch_sleep(ticks_in(length));
    return length + length / 2 < longest ? length + length / 2 : longest;
}

void line_offer(uint8_t core)
{
    uart_set_spare(config.uart, offered_to(core));
}

bool line_await_turn(uint8_t core)
{
    uint64_t last_drained = arch_now();

    for (uint64_t length = SHORTEST_NAP;; length = nap(length, LONGEST_IDLE_NAP)) {
        bool waiting = uart_can_read(config.uart);
        bool deserted = arch_now() - last_drained > ticks_in(DESERTED_AFTER); /* its holder was stopped */
        uint8_t turn = uart_spare(config.uart);
        bool offered = (turn & ~ATTENDED) == offered_to(core);

        if (offered || (waiting && (deserted || !(turn & ATTENDED)))) {
            uart_set_spare(config.uart, offered_to(core) | ATTENDED);
            if (!offered)
                arch_sleep(ticks_in(SHORTEST_NAP)); /* lets a rival's claim land */
            if (holds_turn(core)) {
                uart_enable_fifos(config.uart);
                return offered;
            }
        }
        if (!waiting || deserted)
            last_drained = arch_now();
    }
}

static uint32_t crc32(const uint8_t *bytes, size_t size)
{
    uint32_t crc = ~0u;

    while (size--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? CRC32_POLYNOMIAL : 0);
    }
    return ~crc;
}

static bool is_intact(const uint8_t *bytes, size_t size)
{
    const uint32_t residue = 0x2144df1c; /* the CRC of any message followed by its own CRC */

    return size >= offsetof(struct frame, body) + CHECKSUM_SIZE && size <= sizeof(struct frame) &&
           crc32(bytes, size) == residue;
}

const uint8_t *line_receive(uint8_t core, struct frame *frame)
{
    uint8_t *bytes = (uint8_t *)frame, flip = 0;
    uint64_t length = SHORTEST_NAP;
    size_t size = 0;

    while (holds_turn(core)) {
        if (!uart_can_read(config.uart)) {
            length = nap(length, LONGEST_LISTENING_NAP);
            continue;
        }
        uint8_t byte = uart_read(config.uart);

        length = SHORTEST_NAP;
        if (byte == FLAG) {
            if (is_intact(bytes, size))
                return bytes + size - CHECKSUM_SIZE;
            size = 0;
        } else if (byte != ESCAPE && size++ < sizeof(*frame)) {
            bytes[size - 1] = byte ^ flip;
        }
        flip = byte == ESCAPE ? ESCAPED_BIT : 0;
    }
    return NULL;
}

static void put(uint8_t core, uint8_t byte)
{
    while (!uart_can_write(config.uart))
        arch_sleep(ticks_in(SHORTEST_NAP));
    if (holds_turn(core))
        uart_write(config.uart, byte);
}

void line_send(struct frame *frame, uint8_t *end)
{
    const uint8_t *bytes = (uint8_t *)frame;
    uint32_t crc = crc32(bytes, end - bytes);

    for (int i = 0; i < CHECKSUM_SIZE; i++)
        *end++ = crc >> 8 * i;
    put(frame->core, FLAG);
    for (; bytes < end; bytes++) {
        bool special = *bytes == FLAG || *bytes == ESCAPE;

        if (special)
            put(frame->core, ESCAPE);
        put(frame->core, special ? *bytes ^ ESCAPED_BIT : *bytes);
    }
    put(frame->core, FLAG);
}

/*
 * The console. Numbers are hexadecimal, and each answer is "ok ID" or "error: REASON".
 *
 *   create hart N... memory BASE SIZE... image OFFSET SIZE... entry OFFSET
 *   start ID
 *   delete ID
 */
#include "monitor.h"

#define UART_DATA 0
#define UART_FIFO_CONTROL 2
#define UART_STATUS 5
#define FIFO_ON 0xc1
#define RECEIVED 0x01
#define CAN_SEND 0x20
#define TIMER_INTERRUPT (1 << 5)
#define ENABLE_STIMECMP (1ul << 63)
#define NAP_TICKS 5000
#define LINE_SIZE 512

static volatile uint8_t *const uart = (uint8_t *)UART_BASE;
static const char *cursor;
static bool malformed;

/* The compiler calls these to clear and copy structures. */
void *memset(void *to, int value, unsigned long size)
{
    while (size--)
        ((char *)to)[size] = value;
    return to;
}

void *memcpy(void *to, const void *from, unsigned long size)
{
    while (size--)
        ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

static void print(const char *text)
{
    for (; *text; text++) {
        while (!(uart[UART_STATUS] & CAN_SEND))
            ;
        uart[UART_DATA] = *text;
    }
}

static char read_character(void)
{
    while (!(uart[UART_STATUS] & RECEIVED)) {
        uint64_t now;

        __asm__ volatile("rdtime %0" : "=r"(now));
        csr_write(stimecmp, now + NAP_TICKS);
        __asm__ volatile("wfi");
    }
    return uart[UART_DATA];
}

static void read_line(void)
{
    static char line[LINE_SIZE];
    unsigned length = 0;

    malformed = false;
    for (char next; (next = read_character()) != '\r' && next != '\n';) {
        if (length < LINE_SIZE - 1)
            line[length++] = next;
        else
            malformed = true;
    }
    line[length] = 0;
    cursor = line;
}

static bool take(const char *word)
{
    const char *at = cursor;

    while (*word && *at == *word)
        at++, word++;
    if (*word || (*at && *at != ' '))
        return false;
    cursor = at + (*at == ' ');
    return true;
}

static uint64_t number(void)
{
    uint64_t value = 0;

    malformed |= !*cursor;
    for (; *cursor && *cursor != ' '; cursor++) {
        bool decimal = *cursor >= '0' && *cursor <= '9';

        malformed |= value >> 60 || !(decimal || (*cursor >= 'a' && *cursor <= 'f'));
        value = value << 4 | (decimal ? *cursor - '0' : *cursor - 'a' + 10);
    }
    cursor += *cursor == ' ';
    return value;
}

static struct range range(void)
{
    uint64_t base = number();

    return (struct range){base, number()};
}

static const char *create(uint64_t *id)
{
    struct slice request = {0};

    while (take("hart")) {
        uint64_t hart = number();

        if (hart >= HARTS || request.harts >> hart & 1)
            return "bad harts";
        request.harts |= 1ul << hart;
    }
    while (request.ranges < MAX_RANGES && take("memory"))
        request.memory[request.ranges++] = range();
    while (request.images < MAX_RANGES && take("image"))
        request.image[request.images++] = range();
    if (take("entry"))
        request.entry = number();
    return malformed || *cursor ? "bad arguments" : slice_create(&request, id);
}

static const char *run_command(uint64_t *id)
{
    if (take("create"))
        return create(id);

    bool start = take("start");

    if (!start && !take("delete"))
        return "unknown command";
    *id = number();
    if (malformed || *cursor)
        return "bad arguments";
    return start ? slice_start(*id) : slice_delete(*id);
}

void monitor_main(void)
{
    csr_write(menvcfg, ENABLE_STIMECMP);
    csr_write(mie, TIMER_INTERRUPT);
    uart[UART_FIFO_CONTROL] = FIFO_ON;
    print("example monitor\r\n");
    for (;;) {
        uint64_t id = 0;

        print("> ");
        read_line();

        const char *refusal = run_command(&id);

        print(refusal ? "error: " : "ok ");
        print(refusal ? refusal : (char[]){'0' + id, 0});
        print("\r\n");
    }
}

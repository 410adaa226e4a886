#include "driver.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The code under test allocates nothing, and the driver keeps its arguments until it ends. */
const char *__asan_default_options(void)
{
    return "detect_leaks=0";
}

static void receive(void *to, size_t size)
{
    if (fread(to, 1, size, stdin) != size)
        exit(0);
}

uint64_t get_number(void)
{
    uint64_t number;

    receive(&number, sizeof number);
    return number;
}

void *get_array(size_t item_size, size_t *count)
{
    size_t size = get_number();
    void *items = malloc(size);

    assert(size % item_size == 0);
    receive(items, size);
    *count = size / item_size;
    return items;
}

void *get_exactly(size_t size)
{
    size_t count;
    void *item = get_array(size, &count);

    assert(count == 1);
    return item;
}

void put_number(uint64_t number)
{
    printf("%llu ", (unsigned long long)number);
}

void put_bytes(const void *data, size_t size)
{
    putchar('x');
    for (const uint8_t *byte = data; size--; byte++) {
        putchar("0123456789abcdef"[*byte >> 4]);
        putchar("0123456789abcdef"[*byte & 15]);
    }
    putchar(' ');
}

static const struct command *find(const struct command *command, const char *name)
{
    while (command->name && strcmp(command->name, name))
        command++;
    return command->name ? command : NULL;
}

int main(void)
{
    for (;;) {
        const char *name = get_exactly(SLICE_NAME_SIZE);
        const struct command *command = find(ENCODER_COMMANDS, name) ?: find(MONITOR_COMMANDS, name);

        assert(command);
        command->run();
        putchar('\n');
        fflush(stdout);
    }
}

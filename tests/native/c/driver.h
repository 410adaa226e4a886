/* Lets Python call the C under test. driver.py describes the wire format. */
#ifndef DRIVER_H
#define DRIVER_H

#include "slice_token.h"

struct command {
    const char *name;
    void (*run)(void);
};

extern const struct command ENCODER_COMMANDS[], MONITOR_COMMANDS[];
void call_as_manager(void);
void show_monitor(void);

uint64_t get_number(void);
/* Each array is an allocation of exactly its size, so that the sanitizer sees any access outside it. */
void *get_array(size_t item_size, size_t *count);
void *get_exactly(size_t size);
struct slice_platform_claims get_platform_claims(void);
struct slice_resources get_resources(void);
struct slice_filter *get_filters(size_t *count);

void put_number(uint64_t number);
void put_bytes(const void *data, size_t size);

#define GET_ARRAY(pointer, count) ((pointer) = get_array(sizeof *(pointer), &(count)))

#endif

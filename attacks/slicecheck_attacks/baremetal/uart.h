/* A polled UART, by its address. The firmware has set its speed. Nothing here waits. */
#ifndef BAREMETAL_UART_H
#define BAREMETAL_UART_H

#include <stdbool.h>
#include <stdint.h>

/* May be repeated while bytes are on their way. */
void uart_enable_fifos(uintptr_t uart);
bool uart_can_read(uintptr_t uart);
uint8_t uart_read(uintptr_t uart);
bool uart_can_write(uintptr_t uart);
void uart_write(uintptr_t uart, uint8_t byte);
/* Eight bits that keep what is written to them, and have no effect on the line. */
uint8_t uart_spare(uintptr_t uart);
void uart_set_spare(uintptr_t uart, uint8_t value);

#endif

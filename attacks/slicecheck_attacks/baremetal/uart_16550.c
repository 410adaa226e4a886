/* A 16550 whose registers are one byte apart. */
#include "mmio.h"
#include "uart.h"

enum { DATA = 0, FIFO_CONTROL = 2, LINE_STATUS = 5, SCRATCH = 7 };

#define FIFO_ENABLE 0x01
#define FIFO_TRIGGER_AT_14 0xc0 /* QEMU hands over this many bytes at a time */
#define STATUS_DATA_READY 0x01
#define STATUS_TRANSMIT_EMPTY 0x20

void uart_enable_fifos(uintptr_t uart)
{
    mmio8(uart + FIFO_CONTROL) = FIFO_ENABLE | FIFO_TRIGGER_AT_14;
}

bool uart_can_read(uintptr_t uart)
{
    return mmio8(uart + LINE_STATUS) & STATUS_DATA_READY;
}

uint8_t uart_read(uintptr_t uart)
{
    return mmio8(uart + DATA);
}

bool uart_can_write(uintptr_t uart)
{
    return mmio8(uart + LINE_STATUS) & STATUS_TRANSMIT_EMPTY;
}

void uart_write(uintptr_t uart, uint8_t byte)
{
    mmio8(uart + DATA) = byte;
}

uint8_t uart_spare(uintptr_t uart)
{
    return mmio8(uart + SCRATCH);
}

void uart_set_spare(uintptr_t uart, uint8_t value)
{
    mmio8(uart + SCRATCH) = value;
}

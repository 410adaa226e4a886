/* Arm's PL011. */
#include "mmio.h"
#include "uart.h"

/* The divisor for low-power IrDA has no effect while IrDA is off, so it serves as the spare register. */
enum { DATA = 0, FLAGS = 0x18, IRDA_DIVISOR = 0x20, LINE_CONTROL = 0x2c, CONTROL = 0x30 };

#define FLAG_RECEIVE_EMPTY 0x10
#define FLAG_TRANSMIT_FULL 0x20
#define LINE_8_BITS_WITH_FIFOS 0x70
#define CONTROL_ON_BOTH_WAYS 0x301

void uart_enable_fifos(uintptr_t uart)
{
    /* The line's format may change only while the UART is off, and a change empties the FIFOs. */
    if (mmio32(uart + LINE_CONTROL) != LINE_8_BITS_WITH_FIFOS) {
        mmio32(uart + CONTROL) = 0;
        mmio32(uart + LINE_CONTROL) = LINE_8_BITS_WITH_FIFOS;
    }
    mmio32(uart + CONTROL) = CONTROL_ON_BOTH_WAYS;
}

bool uart_can_read(uintptr_t uart)
{
    return !(mmio32(uart + FLAGS) & FLAG_RECEIVE_EMPTY);
}

uint8_t uart_read(uintptr_t uart)
{
    return mmio32(uart + DATA);
}

bool uart_can_write(uintptr_t uart)
{
    return !(mmio32(uart + FLAGS) & FLAG_TRANSMIT_FULL);
}

void uart_write(uintptr_t uart, uint8_t byte)
{
    mmio32(uart + DATA) = byte;
}

uint8_t uart_spare(uintptr_t uart)
{
    return mmio32(uart + IRDA_DIVISOR);
}

void uart_set_spare(uintptr_t uart, uint8_t value)
{
    mmio32(uart + IRDA_DIVISOR) = value;
}

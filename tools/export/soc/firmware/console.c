#include "console.h"

#include <generated/csr.h>

uint64_t now(void) {
    timer0_uptime_latch_write(1);
    return timer0_uptime_cycles_read();
}

int receive(uint32_t patience) {
    if (uart_rxempty_read())
        for (const uint64_t start = now(); uart_rxempty_read();)
            if (now() - start > patience) return -1;
    const int byte = uart_rxtx_read();
    uart_ev_pending_write(1 << CSR_UART_EV_PENDING_RX_OFFSET);
    return byte;
}

void send(char byte) {
    while (uart_txfull_read()) continue;
    uart_rxtx_write(byte);
}

void print(const char *text) {
    while (*text) send(*text++);
}

static void print_digits(uint64_t value) {
    if (value > 9) print_digits(value / 10);
    send('0' + value % 10);
}

void print_decimal(int64_t value) {
    if (value < 0) send('-');
    print_digits(value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void print_hex(uint32_t value, int digits) {
    print("0x");
    while (digits--) send("0123456789abcdef"[value >> 4 * digits & 15]);
}

/* The UART, polled, and the clock. */
#ifndef CONSOLE_H
#define CONSOLE_H

#include <stdint.h>

/* Cycles since the FPGA was configured. */
uint64_t now(void);

/* The next byte, or -1 if none comes within so many cycles. */
int receive(uint32_t patience);

void send(char byte);
void print(const char *text);
void print_decimal(int64_t value);
void print_hex(uint32_t value, int digits);

#endif

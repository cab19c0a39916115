#include <stdint.h>
#include <string.h>

/* GCC would turn these loops into calls of the functions that they define. */
#pragma GCC optimize "no-tree-loop-distribute-patterns"

/* The compiler may call them after the link-time optimizer has dropped them. */
#define KEPT __attribute__((used))

typedef uint32_t __attribute__((may_alias)) word;

KEPT void *memcpy(void *restrict to, const void *restrict from, size_t size) {
    uint8_t *next = to;
    const uint8_t *source = from;
    /* Each store is one access of the DRAM, whatever its size, so whole words are stored. */
    for (; size && (uintptr_t)next % 4; --size) *next++ = *source++;
    for (; size >= 4; size -= 4, next += 4, source += 4)
        *(word *)next = (uintptr_t)source % 4 == 0
                            ? *(const word *)source
                            : source[0] | source[1] << 8 | source[2] << 16 | (word)source[3] << 24;
    while (size--) *next++ = *source++;
    return to;
}

KEPT void *memset(void *to, int value, size_t size) {
    for (uint8_t *next = to; size--;) *next++ = (uint8_t)value;
    return to;
}

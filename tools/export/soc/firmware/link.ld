/* An image lies where the Makefile puts .start. All but what grows with the model is copied to
 * the SRAM, where a miss of the cache is short and takes no DRAM cycles from the accelerator. */
INCLUDE generated/regions.ld
ENTRY(start)

PHDRS {
    image PT_LOAD FLAGS(5);
    fast PT_LOAD FLAGS(5);
}

SECTIONS {
    .start : { KEEP(*(.start)) } :image
    .rodata : { *(.rodata.model_* .rodata*.str*) . = ALIGN(4); }
    copy_source = .;

    .fast ORIGIN(sram) : AT(copy_source) {
        copy_start = .;
        *(.text .text.* .rodata .rodata.* .srodata .srodata.* .data .data.* .sdata .sdata.*)
        *(.sbss .sbss.* .bss .bss.* COMMON)
        . = ALIGN(4);
        copy_end = .;
    } :fast
    /DISCARD/ : { *(.eh_frame .note.*) }
}

stack_top = ORIGIN(sram) + LENGTH(sram);
ASSERT(copy_end + 4096 <= stack_top, "the code and the variables leave the SRAM no room for a stack")

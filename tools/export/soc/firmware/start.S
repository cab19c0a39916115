/* Copies the code and the variables to the SRAM, and calls main. See link.ld. */
    .section .start, "ax"
    .global start
start:
    la sp, stack_top
    la t0, copy_source
    la t1, copy_start
    la t2, copy_end
1:  lw t3, 0(t0)
    sw t3, 0(t1)
    addi t0, t0, 4
    addi t1, t1, 4
    bltu t1, t2, 1b
    fence.i
    call main
    /* From the SRAM, so that a finished program leaves the DRAM alone. */
    tail halt

    .text
    .global halt
halt:
    j halt

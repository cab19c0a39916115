# make firmware.bin    the program that litex_term loads
# make boot.bin        the boot ROM
CROSS = riscv64-unknown-elf-
FLAGS = -march=rv32im -misa-spec=2.2 -mabi=ilp32 -O2 -flto -Wall -ffreestanding -nostdlib \
	-D__vexriscv__ -ffunction-sections -fdata-sections -I. -Iinclude -Imodel \
	-Linclude -Tlink.ld -Wl,--gc-sections
COMMON = start.S console.c string.c
HEADERS = $(wildcard *.h model/*.h include/generated/*) link.ld

firmware.bin:

firmware.elf: $(COMMON) main.c data.S weftcore_litex.c model/weftcore_driver.c $(HEADERS) \
		$(wildcard model/*.bin)
	$(CROSS)gcc $(FLAGS) -Wl,--section-start=.start=0x40000000 $(filter %.c %.S,$^) -lgcc -o $@

boot.elf: $(COMMON) boot.c $(HEADERS)
	$(CROSS)gcc $(FLAGS) -Wl,--section-start=.start=0 $(filter %.c %.S,$^) -lgcc -o $@

%.bin: %.elf
	$(CROSS)objcopy -O binary $< $@

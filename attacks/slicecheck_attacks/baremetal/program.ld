/* A flat program that is linked at BASE. It has no initialised data, so its image never changes as it runs. */
ENTRY(start)
SECTIONS
{
    . = BASE;
    .text : { image_start = .; KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.* .data.rel.ro .data.rel.ro.*) . = ALIGN(8); image_end = .; }
    .data : { *(.data .data.* .sdata .sdata.*) }
    /* On a page of its own: emulators are slow to write a page that also holds code. */
    .bss (NOLOAD) : ALIGN(0x1000) { bss_start = .; *(.bss .bss.* .sbss .sbss.*) . = ALIGN(8); bss_end = .; }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note .note.*) }
}
image_size = image_end - image_start;
ASSERT(SIZEOF(.data) == 0, "initialised data is not supported: make it const, or set it at run time")
ASSERT(bss_end <= BASE + ROOM, "the program is larger than its room")

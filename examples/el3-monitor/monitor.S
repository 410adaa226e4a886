/* The least that an EL3 monitor with RME does: it gives each world its RAM, and enters the Normal world. */
#define RAM 0x40000000
#define SHARE 0x200000
#define LEVEL1 RAM
#define LEVEL0 (RAM + 0x20000)
#define NORMAL_ENTRY (RAM + 3 * SHARE + 0x1000)

#define GPI_SECURE 8
#define GPI_NORMAL 9
#define GPI_ROOT 10
#define GPI_REALM 11
#define BYTES_PER_WORD 0x10000 /* a word of the level 1 table covers 16 granules */
#define ROOT_GIGABYTE (GPI_ROOT << 4 | 1)
#define TABLE 3

#define GPCCR_ON_FOR_4_GIB 0x13500
#define SCR_NORMAL_WORLD 0x531 /* GPF is clear, so a granule protection fault goes to the EL2 that made it */
#define SCTLR_MMU_OFF 0x30c50830
#define SPSR_EL2H_MASKED 0x3c9
#define LOWER_SYNCHRONOUS 0x400

/* Gives the next share of RAM to a world. */
.macro give gpi
    ldr x1, =\gpi * 0x1111111111111111
    mov x2, SHARE / BYTES_PER_WORD
1:  str x1, [x0], 8
    subs x2, x2, 1
    b.ne 1b
.endm

.macro set register, value:vararg
    ldr x0, =\value
    msr \register, x0
.endm

    .section .text.start, "ax"
    .globl start
start:
    ldr x0, =LEVEL1
    give GPI_ROOT
    give GPI_SECURE
    give GPI_REALM
    give GPI_NORMAL

    /* The other gigabytes, which hold the devices and this code, are the monitor's. */
    ldr x0, =LEVEL0
    mov x1, ROOT_GIGABYTE
    ldr x2, =LEVEL1 + TABLE
    stp x1, x2, [x0]
    stp x1, x1, [x0, 16]
    dsb sy
    set gptbr_el3, LEVEL0 >> 12
    set gpccr_el3, GPCCR_ON_FOR_4_GIB
    isb
    tlbi paall
    dsb sy

    set vbar_el3, vectors
    set scr_el3, SCR_NORMAL_WORLD
    set sctlr_el2, SCTLR_MMU_OFF
    set spsr_el3, SPSR_EL2H_MASKED
    set elr_el3, NORMAL_ENTRY
    eret
    .ltorg

    .balign 0x800
vectors:
    .space LOWER_SYNCHRONOUS
    mov x0, -1 /* every SMC is unknown */
    eret

/* What the agent needs of a hypervisor. VMMCALL takes the call in rax and arguments in rdi, rsi, rdx and rcx.
 * It gives zero or a refusal in rax, and its result in rdi. */
#ifndef X86_CALLS_H
#define X86_CALLS_H

#define VMMCALL_SLEEP 1 /* for at most so many ticks */
#define VMMCALL_CLOCK 6 /* gives the time in ticks; the TSC of an emulator has no known rate */

#endif

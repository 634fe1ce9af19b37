/* SPDX-License-Identifier: MIT */
/*
 * The boot sector. It has the simulator load the kernel, adds the BIOS's memory map to the boot
 * parameters, and enters the kernel in flat 32-bit mode. That suits both a PVH entry point, which
 * takes its parameters in EBX, and a bzImage's, which takes them in ESI.
 */
#include "hypercall.h"

/* Written by machine/boot.py, as 32-bit words. */
#define ENTRY		0x7e00
#define PARAMETERS	0x7e04
#define MAP		0x7e08
#define MAP_STRIDE	0x7e0c
#define MAP_COUNT	0x7e10

#define E820_SIGNATURE	0x534d4150
#define E820_SIZE	20
#define CODE_SEGMENT	0x10
#define DATA_SEGMENT	0x18

	.code16
	.globl	_start
_start:
	xor	%ax, %ax
	mov	%ax, %ds
	mov	%ax, %es
	mov	%ax, %ss
	mov	$_start, %sp

	mov	$RIG_LEAF, %eax
	mov	$RIG_LOAD, %ecx
	cpuid

	mov	MAP, %di
	xor	%ebx, %ebx
next_range:
	mov	$0xe820, %eax
	mov	$E820_SIZE, %ecx
	mov	$E820_SIGNATURE, %edx
	int	$0x15
	jc	enter_kernel
	mov	MAP_COUNT, %si
	incb	(%si)
	add	MAP_STRIDE, %di
	test	%ebx, %ebx
	jnz	next_range

enter_kernel:
	cli
	lgdt	gdt_pointer
	mov	%cr0, %eax
	or	$1, %al
	mov	%eax, %cr0
	ljmp	$CODE_SEGMENT, $flat

	.code32
flat:
	mov	$DATA_SEGMENT, %ax
	mov	%ax, %ds
	mov	%ax, %es
	mov	%ax, %ss
	mov	PARAMETERS, %ebx
	mov	%ebx, %esi
	xor	%ebp, %ebp
	xor	%edi, %edi
	jmp	*ENTRY

	.balign	8
gdt:
	.quad	0, 0, 0x00cf9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
	.word	gdt_pointer - gdt - 1
	.long	gdt

	.org	510
	.word	0xaa55

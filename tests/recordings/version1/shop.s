# The program of shop.dtl. It is in assembly, and is linked at a fixed address with a fixed
# build-id, so that any toolchain makes a file that the recording's addresses fit.
	.macro function name
	.cfi_endproc
	.balign 64, 0xcc
	.globl \name
	.type \name, @function
	.size \name, 64
\name:	.cfi_startproc
	.endm

	.text
	.cfi_startproc
	function _start
	.cfi_undefined rip
	xor %eax, %eax			# read(0, item, 0x10): wait for the tracer
	xor %edi, %edi
	mov $item + 16, %esi
	mov $16, %edx
	syscall
	call serve
	call generate
	mov $60, %eax			# exit(0)
	xor %edi, %edi
	syscall

	function serve
	push %rbx
	.cfi_adjust_cfa_offset 8
	xor %ebx, %ebx
1:	mov %ebx, %edi
	mov $item, %esi
	call order
	inc %ebx
	cmp $6, %ebx
	jne 1b
	pop %rbx
	.cfi_adjust_cfa_offset -8
	ret

	function order			# leaves by a tail call
	nop
	jmp sell

	function sell
	nop
	ret

	function generate		# copies `template` to anonymous memory, and runs it there
	mov $9, %eax			# mmap(0x10000000, 4096, RWX, private | fixed | anonymous)
	mov $0x10000000, %edi
	mov $4096, %esi
	mov $7, %edx
	mov $0x32, %r10d
	syscall
	mov $template, %esi
	mov $64, %ecx
	rep movsb
	call *%rax
	ret

	function template
	push %rbp
	mov %rsp, %rbp
	mov $9, %edi
	mov $item, %esi
	mov $sell, %eax
	call *%rax
	pop %rbp
	ret
	.cfi_endproc
	.balign 64, 0xcc

	.data
item:	.asciz "t\303\251a\377"
	.zero 64

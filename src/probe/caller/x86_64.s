// The caller for x86-64. mod.rs describes its steps.
.macro caller_state register
    lea \register, [rip + .Lcaller]
    add \register, [\register]
.endm

    xor ebp, ebp
    mov rbx, rsp
    and rsp, -16
    caller_state rax
    cmp qword ptr [rax + {IS_BIONIC}], 0
    je 2f
    mov rdi, rbx
    xor esi, esi
    lea rdx, [rip + 3f]
    lea rcx, [rax + {NO_CONSTRUCTORS}]
    call [rax + {START}]
2:  lea rdi, [rip + 3f]
    mov rsi, [rbx]
    lea rdx, [rbx + 8]
    xor ecx, ecx
    xor r8d, r8d
    xor r9d, r9d
    push rbx
    push rbx
    call [rax + {START}]

// main. It never returns. rbx is the frame, r12 the channel, and r13 the process.
3:  sub rsp, 24
    caller_state rbx
    mov r12, [rbx + {CHANNEL}]
    add rbx, {FRAME}
    mov eax, {SYS_GETPID}
    syscall
    mov r13, rax
    mov rax, rbx
4:  mov [rbx], rax
    mov eax, {SYS_GETPID}
    syscall
    cmp rax, r13
    jne 6f
    mov rdi, r12
    mov rsi, rbx
    mov rdx, [rbx + 8]
    mov eax, {SYS_WRITE}
    syscall
5:  mov edx, {FRAME_BYTES}
    mov eax, {SYS_READ}
    syscall
    cmp rax, -{EINTR}
    je 5b
    test rax, rax
    jle 6f
    mov rdi, [rbx + 16]
    mov rsi, [rbx + 24]
    mov rdx, [rbx + 32]
    mov rcx, [rbx + 40]
    mov r8, [rbx + 48]
    mov r9, [rbx + 56]
    push [rbx + 88]
    push [rbx + 80]
    push [rbx + 72]
    push [rbx + 64]
    xor eax, eax
    call [rbx]
    add rsp, 32
    jmp 4b
6:  xor edi, edi
    mov eax, {SYS_EXIT}
    syscall

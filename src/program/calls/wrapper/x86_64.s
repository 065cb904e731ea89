// The wrapper for x86-64. mod.rs describes its steps.
// A stub leaves its descriptor in r11. After `cl_reload`, rbx is the descriptor and r12 the slot.

// A call of cldoctor's own may have been cut short, so no register is trusted after one.
.macro cl_reload
    mov rbx, [rsp + {F_DESCRIPTOR}]
    mov r12, [rbx + {D_SLOT}]
.endm

// Makes the `Call` at this offset of the frame.
.macro cl_invoke call
    .irp word, 0, 1, 2, 3, 4, 5, 6, 7
    mov rax, [rsp + \call + 56 + 8 * \word]
    mov [rsp + 8 * \word], rax
    .endr
    mov rdi, [rsp + \call + 8]
    mov rsi, [rsp + \call + 16]
    mov rdx, [rsp + \call + 24]
    mov rcx, [rsp + \call + 32]
    mov r8, [rsp + \call + 40]
    mov r9, [rsp + \call + 48]
    call qword ptr [rsp + \call]
.endm

// Asks the object in one word of the call for a property, into the frame.
.macro cl_ask function, word, property, room, into
    mov qword ptr [rsp + \into], 0
    mov r11, [rbx + \function]
    test r11, r11
    jz .Lasked\@
    mov rdi, [rsp + {F_WORDS} + 8 * \word]
    mov esi, \property
    mov edx, \room
    lea rcx, [rsp + \into]
    xor r8d, r8d
    lea rax, [rip + .Lasked\@]
    mov [rsp + {F_RESUME}], rax
    call r11
.Lasked\@:
    mov qword ptr [rsp + {F_RESUME}], 0
    cl_reload
.endm

.macro cl_set_mask new
    mov edi, {SIG_SETMASK}
    lea rsi, [rsp + \new]
    lea rdx, [rsp + {F_OLD_MASK}]
    mov r10d, 8
    mov eax, {SYS_SIGPROCMASK}
    syscall
.endm

// Stops for the reason in rax, if the slot has that bit.
.macro cl_stop
    test [r12 + {S_STOPS}], rax
    jz .Ldone\@
    mov qword ptr [rsp + {F_REPLY}], 0
    mov [rsp + {F_STOP}], rax
.Lagain\@:
    mov qword ptr [rsp + {F_MASK}], -1 - {SIGNAL_BIT}
    cl_set_mask {F_MASK}
    mov eax, {SYS_GETPID}
    syscall
    mov edi, eax
    mov eax, {SYS_GETTID}
    syscall
    mov esi, eax
    mov edx, {SIGNAL}
    mov eax, {SYS_TGKILL}
    syscall
    cl_set_mask {F_OLD_MASK}
    cmp qword ptr [rsp + {F_REPLY}], {ASK}
    jne .Lover\@
    lea rax, [rip + .Lanswered\@]
    mov [rsp + {F_RESUME}], rax
    cl_invoke {F_REQUEST}
.Lanswered\@:
    mov [rsp + {F_ANSWER}], rax
    mov qword ptr [rsp + {F_RESUME}], 0
    mov qword ptr [rsp + {F_REPLY}], 0
    jmp .Lagain\@
.Lover\@:
    mov qword ptr [rsp + {F_STOP}], 0
    cl_reload
    cmp qword ptr [rsp + {F_REPLY}], 0
    jne .Ldone\@
    mov qword ptr [r12 + {S_STOPS}], 0
.Ldone\@:
.endm

    endbr64
    lea r11, [rip + .Lwrapper + {STUB_BYTES}]
    jmp qword ptr [r11 + {D_ENTRY}]

.org .Lwrapper + {LOOKUP_ENTRY}
    endbr64
    lea rax, [rdi + 2]
    cmp rax, 2
    ja .Lenter
    jmp qword ptr [r11 + {D_REAL}]

.org .Lwrapper + {ENTRY}
.Lenter:
    endbr64
    push rbp
    mov rbp, rsp
    push rbx
    push r12
    push r13
    push r14
    push r15
    sub rsp, {FRAME} + 8

    // 1. The frame.
    mov [rsp + {F_WORDS}], rdi
    mov [rsp + {F_WORDS} + 8], rsi
    mov [rsp + {F_WORDS} + 16], rdx
    mov [rsp + {F_WORDS} + 24], rcx
    mov [rsp + {F_WORDS} + 32], r8
    mov [rsp + {F_WORDS} + 40], r9
    mov [rsp + {F_DESCRIPTOR}], r11
    cl_reload
    mov rcx, [rbx + {D_STACK_WORDS}]
.Lcopy:
    sub rcx, 1
    jb .Lcopied
    mov rax, [rbp + 8 * rcx + 16]
    mov [rsp + 8 * rcx + {F_WORDS} + 48], rax
    jmp .Lcopy
.Lcopied:
    mov rax, [rbx + {D_REAL}]
    mov [rsp + {F_CALL}], rax
    xor eax, eax
    mov [rsp + {F_STOP}], rax
    mov [rsp + {F_RESUME}], rax
    mov [rsp + {F_STATUS}], rax
    mov [rsp + {F_ENTRY}], rax
    mov rax, rsp
    xor rax, {MARK}
    mov [rsp + {F_MARK}], rax
    mov rcx, [rbx + {D_STATUS_WORD}]
    test rcx, rcx
    jz .Lhas_status
    cmp qword ptr [rsp + 8 * rcx + {F_WORDS}], 0
    jne .Lhas_status
    lea rax, [rsp + {F_STATUS}]
    mov [rsp + 8 * rcx + {F_WORDS}], rax
.Lhas_status:

    // 2. The count, the log and the size.
    mov eax, 1
    lock xadd [r12 + {S_BEGUN}], rax
    cmp rax, [rbx + {D_LOG_ROOM}]
    jae .Llogged
    shl rax, 4
    add rax, [rbx + {D_LOG}]
    mov [rax], rdi
    mov [rax + 8], rsi
.Llogged:
    mov rcx, [rbx + {D_SIZE_WORD}]
    mov rax, [rsp + 8 * rcx + {F_WORDS}]
    cmp rax, [r12 + {S_LARGEST}]
    jbe .Lsized
    mov [r12 + {S_LARGEST}], rax
.Lsized:

    // 3. The launch. Its key is the FNV-1a hash of the name, started from the device.
    cmp qword ptr [rbx + {D_TABLE}], 0
    je .Lbefore
    cl_ask {D_QUEUE_INFO}, 0, {QUEUE_DEVICE}, 8, {F_DEVICE}
    cl_ask {D_KERNEL_INFO}, 1, {KERNEL_NAME}, {NAME_BYTES}, {F_NAME}
    mov byte ptr [rsp + {F_NAME} + {NAME_BYTES} - 1], 0
    mov rax, [rsp + {F_DEVICE}]
    lea rsi, [rsp + {F_NAME}]
.Lhash:
    movzx ecx, byte ptr [rsi]
    inc rsi
    xor rax, rcx
    imul rax, rax, 0x01000193
    test ecx, ecx
    jnz .Lhash
    lea rax, [2 * rax + 1]
    mov [rsp + {F_KEY}], rax
    mov rdi, [rbx + {D_TABLE}]
    mov [rdi + {T_LAST_KEY}], rax
    mov rcx, rax
.Lsearch:
    and ecx, {TABLE_MASK}
    mov rsi, rcx
    shl rsi, 4
    lea rsi, [rdi + rsi + {T_ENTRIES}]
    inc ecx
    mov rdx, [rsi]
    test rdx, rdx
    jz .Lbefore
    cmp rdx, rax
    jne .Lsearch
    mov [rsp + {F_ENTRY}], rsi
    jmp .Lcall

    // 4. The call.
.Lbefore:
    mov eax, {BEFORE}
    cl_stop
.Lcall:
    cl_invoke {F_CALL}
    mov [rsp + {F_RESULT}], rax
    xor ecx, ecx
    test [rbx + {D_RESULT_MASK}], rax
    sete cl
    mov eax, {AT_SUCCESS}
    mov edx, {AT_FAILURE}
    cmp rcx, [rbx + {D_FAILS_IF_ZERO}]
    cmove eax, edx
    mov [rsp + {F_OUTCOME}], rax
    cl_stop

    // 5. The result.
    cmp qword ptr [rsp + {F_OUTCOME}], {AT_FAILURE}
    jne .Lpassed
    lock inc qword ptr [r12 + {S_FAILED}]
    jmp .Lleave
.Lpassed:
    mov rax, [rsp + {F_ENTRY}]
    test rax, rax
    jz .Lcounted
    lock inc qword ptr [rax + {E_COUNT}]
.Lcounted:
    lock inc qword ptr [r12 + {S_PASSED}]
.Lleave:
    mov qword ptr [rsp + {F_MARK}], 0
    mov rax, [rsp + {F_RESULT}]
    add rsp, {FRAME} + 8
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbx
    pop rbp
    ret

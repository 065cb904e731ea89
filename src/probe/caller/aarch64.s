// The caller for aarch64. mod.rs describes its steps.
.macro caller_state register
    adr \register, .Lcaller
    ldr x10, [\register]
    add \register, \register, x10
.endm

    mov x29, #0
    caller_state x9
    ldr x16, [x9, #{START}]
    ldr x10, [x9, #{IS_BIONIC}]
    cbz x10, 2f
    mov x0, sp
    mov x1, #0
    adr x2, 3f
    add x3, x9, #{NO_CONSTRUCTORS}
    blr x16
2:  adr x0, 3f
    ldr x1, [sp]
    add x2, sp, #8
    mov x3, #0
    mov x4, #0
    mov x5, #0
    mov x6, sp
    blr x16

// main. It never returns. x19 is the frame, x20 the channel, and x21 the process.
3:  sub sp, sp, #16
    caller_state x19
    ldr x20, [x19, #{CHANNEL}]
    add x19, x19, #{FRAME}
    mov x8, #{SYS_GETPID}
    svc #0
    mov x21, x0
    mov x0, x19
4:  str x0, [x19]
    mov x8, #{SYS_GETPID}
    svc #0
    cmp x0, x21
    b.ne 6f
    mov x0, x20
    mov x1, x19
    ldr x2, [x19, #8]
    mov x8, #{SYS_WRITE}
    svc #0
5:  mov x0, x20
    mov x2, #{FRAME_BYTES}
    mov x8, #{SYS_READ}
    svc #0
    cmn x0, #{EINTR}
    b.eq 5b
    cmp x0, #0
    b.le 6f
    ldp x0, x1, [x19, #16]
    ldp x2, x3, [x19, #32]
    ldp x4, x5, [x19, #48]
    ldp x6, x7, [x19, #64]
    ldp x9, x10, [x19, #80]
    stp x9, x10, [sp]
    ldr x16, [x19]
    blr x16
    b 4b
6:  mov x0, #0
    mov x8, #{SYS_EXIT}
    svc #0

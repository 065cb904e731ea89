// The caller for 32-bit Arm. mod.rs describes its steps. It is ARM code, and calls both ARM and
// Thumb code. A list of registers has two braces, for Rust's sake.
.arm

.macro caller_state register
    adr \register, .Lcaller
    ldr ip, [\register]
    add \register, \register, ip
.endm

    mov fp, #0
    caller_state r4
    ldr r5, [r4, #{START}]
    ldr r0, [r4, #{IS_BIONIC}]
    cmp r0, #0
    beq 2f
    mov r0, sp
    mov r1, #0
    adr r2, 3f
    add r3, r4, #{NO_CONSTRUCTORS}
    blx r5
2:  adr r0, 3f
    ldr r1, [sp]
    add r2, sp, #4
    mov r3, #0
    mov r6, #0
    mov r7, #0
    mov r8, sp
    push {{r6-r9}}
    blx r5

// main. It never returns. r4 is the frame, r5 the channel, and r6 the process.
3:  sub sp, sp, #24
    caller_state r4
    ldr r5, [r4, #{CHANNEL}]
    add r4, r4, #{FRAME}
    mov r7, #{SYS_GETPID}
    svc #0
    mov r6, r0
    mov r0, r4
4:  str r0, [r4]
    mov r7, #{SYS_GETPID}
    svc #0
    cmp r0, r6
    bne 6f
    mov r0, r5
    mov r1, r4
    ldr r2, [r4, #4]
    mov r7, #{SYS_WRITE}
    svc #0
5:  mov r0, r5
    mov r2, #{FRAME_BYTES}
    mov r7, #{SYS_READ}
    svc #0
    cmn r0, #{EINTR}
    beq 5b
    cmp r0, #0
    ble 6f
    add ip, r4, #24
    ldm ip, {{r0-r3, r7, r8}}
    stm sp, {{r0-r3, r7, r8}}
    add ip, r4, #8
    ldm ip, {{r0-r3}}
    ldr ip, [r4]
    blx ip
    b 4b
6:  mov r0, #0
    mov r7, #{SYS_EXIT}
    svc #0

// The wrapper for 32-bit Arm. mod.rs describes its steps. It is ARM code for ARMv6 and later, and
// calls and returns to both ARM and Thumb code.
// A stub leaves its descriptor in ip. After `cl_reload`, r4 is the descriptor, r5 the slot, and r6
// zero. A list of registers has two braces, for Rust's sake.
.arm

// A call of cldoctor's own may have been cut short, so no register is trusted after one.
.macro cl_reload
    ldr r4, [sp, #{F_DESCRIPTOR}]
    ldr r5, [r4, #{D_SLOT}]
    mov r6, #0
.endm

.macro cl_constant register, value
    mov \register, #(\value & 0xff)
    orr \register, \register, #(\value & 0xff00)
    orr \register, \register, #(\value & 0xff0000)
    orr \register, \register, #(\value & 0xff000000)
.endm

// Adds one to a counter, and leaves its old value in r2.
.macro cl_count base, offset
    add ip, \base, #\offset
.Lretry\@:
    ldrex r2, [ip]
    add r3, r2, #1
    strex lr, r3, [ip]
    cmp lr, #0
    bne .Lretry\@
.endm

// Makes the `Call` at this offset of the frame.
.macro cl_invoke call
    add ip, sp, #\call
    .irp word, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
    ldr r0, [ip, #20 + 4 * \word]
    str r0, [sp, #4 * \word]
    .endr
    ldmib ip, {{r0-r3}}
    ldr ip, [ip]
    blx ip
.endm

// Asks the object in one word of the call for a property, into the frame.
.macro cl_ask function, word, property, room, into
    str r6, [sp, #\into]
    ldr ip, [r4, #\function]
    cmp ip, #0
    beq .Lasked\@
    ldr r0, [sp, #{F_WORDS} + 4 * \word]
    cl_constant r1, \property
    mov r2, #\room
    add r3, sp, #\into
    str r6, [sp]
    adr lr, .Lasked\@
    str lr, [sp, #{F_RESUME}]
    blx ip
.Lasked\@:
    cl_reload
    str r6, [sp, #{F_RESUME}]
.endm

.macro cl_system_call number
    cl_constant r7, \number
    svc #0
.endm

.macro cl_set_mask new
    mov r0, #{SIG_SETMASK}
    add r1, sp, #\new
    add r2, sp, #{F_OLD_MASK}
    mov r3, #8
    cl_system_call {SYS_SIGPROCMASK}
.endm

// Stops for the reason in r0, if the slot has that bit.
.macro cl_stop
    ldr r1, [r5, #{S_STOPS}]
    tst r1, r0
    beq .Ldone\@
    str r6, [sp, #{F_REPLY}]
    str r0, [sp, #{F_STOP}]
.Lagain\@:
    mvn r0, #{SIGNAL_BIT}
    mvn r1, #0
    str r0, [sp, #{F_MASK}]
    str r1, [sp, #{F_MASK} + 4]
    cl_set_mask {F_MASK}
    cl_system_call {SYS_GETTID}
    mov r1, r0
    cl_system_call {SYS_GETPID}
    mov r2, #{SIGNAL}
    cl_system_call {SYS_TGKILL}
    cl_set_mask {F_OLD_MASK}
    ldr r0, [sp, #{F_REPLY}]
    cmp r0, #{ASK}
    bne .Lover\@
    adr r0, .Lanswered\@
    str r0, [sp, #{F_RESUME}]
    cl_invoke {F_REQUEST}
.Lanswered\@:
    cl_reload
    str r0, [sp, #{F_ANSWER}]
    str r6, [sp, #{F_RESUME}]
    str r6, [sp, #{F_REPLY}]
    b .Lagain\@
.Lover\@:
    str r6, [sp, #{F_STOP}]
    cmp r0, #0
    streq r6, [r5, #{S_STOPS}]
.Ldone\@:
.endm

    // The program counter reads as this instruction's address plus 8.
    add ip, pc, #{STUB_BYTES} - 8
    ldr pc, [ip, #{D_ENTRY}]

.org .Lwrapper + {LOOKUP_ENTRY}
    cmp r0, #0
    cmnne r0, #1
    cmnne r0, #2
    bne .Lenter
    ldr pc, [ip, #{D_REAL}]

.org .Lwrapper + {ENTRY}
.Lenter:
    // Ten registers keep the stack aligned to 8 bytes.
    push {{r3-r11, lr}}
    sub sp, sp, #{FRAME}

    // 1. The frame. r8 points to the words of the call.
    add r8, sp, #{F_WORDS}
    stm r8, {{r0-r3}}
    str ip, [sp, #{F_DESCRIPTOR}]
    cl_reload
    ldr r2, [r4, #{D_STACK_WORDS}]
    add r9, sp, #{FRAME} + 40
    add r10, r8, #16
.Lcopy:
    subs r2, r2, #1
    ldrhs r3, [r9, r2, lsl #2]
    strhs r3, [r10, r2, lsl #2]
    bhs .Lcopy
    ldr r2, [r4, #{D_REAL}]
    str r2, [sp, #{F_CALL}]
    str r6, [sp, #{F_STOP}]
    str r6, [sp, #{F_RESUME}]
    str r6, [sp, #{F_STATUS}]
    str r6, [sp, #{F_ENTRY}]
    cl_constant r2, {MARK}
    eor r2, r2, sp
    str r2, [sp, #{F_MARK}]
    ldr r2, [r4, #{D_STATUS_WORD}]
    cmp r2, #0
    beq .Lhas_status
    ldr r3, [r8, r2, lsl #2]
    cmp r3, #0
    addeq r3, sp, #{F_STATUS}
    streq r3, [r8, r2, lsl #2]
.Lhas_status:

    // 2. The count, the log and the size.
    cl_count r5, {S_BEGUN}
    ldr r3, [r4, #{D_LOG_ROOM}]
    cmp r2, r3
    ldrlo r3, [r4, #{D_LOG}]
    addlo r3, r3, r2, lsl #3
    stmlo r3, {{r0, r1}}
    ldr r2, [r4, #{D_SIZE_WORD}]
    ldr r2, [r8, r2, lsl #2]
    ldr r3, [r5, #{S_LARGEST}]
    cmp r2, r3
    strhi r2, [r5, #{S_LARGEST}]

    // 3. The launch. Its key is the FNV-1a hash of the name, started from the device.
    ldr r2, [r4, #{D_TABLE}]
    cmp r2, #0
    beq .Lbefore
    cl_ask {D_QUEUE_INFO}, 0, {QUEUE_DEVICE}, 4, {F_DEVICE}
    cl_ask {D_KERNEL_INFO}, 1, {KERNEL_NAME}, {NAME_BYTES}, {F_NAME}
    strb r6, [sp, #{F_NAME} + {NAME_BYTES} - 1]
    ldr r0, [sp, #{F_DEVICE}]
    add r1, sp, #{F_NAME}
    cl_constant r2, 0x01000193
.Lhash:
    ldrb r3, [r1], #1
    eor ip, r0, r3
    mul r0, ip, r2
    cmp r3, #0
    bne .Lhash
    lsl r0, r0, #1
    orr r0, r0, #1
    str r0, [sp, #{F_KEY}]
    ldr r1, [r4, #{D_TABLE}]
    str r0, [r1, #{T_LAST_KEY}]
    add r1, r1, #{T_ENTRIES}
    cl_constant r7, {TABLE_MASK}
    mov r2, r0
.Lsearch:
    and r2, r2, r7
    add r3, r1, r2, lsl #3
    add r2, r2, #1
    ldr ip, [r3]
    cmp ip, #0
    beq .Lbefore
    cmp ip, r0
    bne .Lsearch
    str r3, [sp, #{F_ENTRY}]
    b .Lcall

    // 4. The call.
.Lbefore:
    mov r0, #{BEFORE}
    cl_stop
.Lcall:
    cl_invoke {F_CALL}
    str r0, [sp, #{F_RESULT}]
    ldr r1, [r4, #{D_RESULT_MASK}]
    tst r0, r1
    moveq r1, #1
    movne r1, #0
    ldr r2, [r4, #{D_FAILS_IF_ZERO}]
    cmp r1, r2
    moveq r0, #{AT_FAILURE}
    movne r0, #{AT_SUCCESS}
    str r0, [sp, #{F_OUTCOME}]
    cl_stop

    // 5. The result.
    ldr r0, [sp, #{F_OUTCOME}]
    cmp r0, #{AT_FAILURE}
    bne .Lpassed
    cl_count r5, {S_FAILED}
    b .Lleave
.Lpassed:
    ldr r0, [sp, #{F_ENTRY}]
    cmp r0, #0
    beq .Lcounted
    cl_count r0, {E_COUNT}
.Lcounted:
    cl_count r5, {S_PASSED}
.Lleave:
    str r6, [sp, #{F_MARK}]
    ldr r0, [sp, #{F_RESULT}]
    add sp, sp, #{FRAME}
    pop {{r3-r11, pc}}

// The wrapper for aarch64. mod.rs describes its steps.
// A stub leaves its descriptor in x16. After `cl_reload`, x19 is the descriptor and x20 the slot.
// Its page is not guarded by BTI, and it never changes a return address, so PAC holds.

// A call of cldoctor's own may have been cut short, so no register is trusted after one.
.macro cl_reload
    ldr x19, [sp, #{F_DESCRIPTOR}]
    ldr x20, [x19, #{D_SLOT}]
.endm

// Adds one to a counter, and leaves its old value in x9.
.macro cl_count base, offset
    add x12, \base, #\offset
.Lretry\@:
    ldxr x9, [x12]
    add x10, x9, #1
    stxr w11, x10, [x12]
    cbnz w11, .Lretry\@
.endm

// Makes the `Call` at this offset of the frame.
.macro cl_invoke call
    add x9, sp, #\call
    ldp x0, x1, [x9, #72]
    ldp x2, x3, [x9, #88]
    ldp x4, x5, [x9, #104]
    stp x0, x1, [sp]
    stp x2, x3, [sp, #16]
    stp x4, x5, [sp, #32]
    ldp x0, x1, [x9, #8]
    ldp x2, x3, [x9, #24]
    ldp x4, x5, [x9, #40]
    ldp x6, x7, [x9, #56]
    ldr x9, [x9]
    blr x9
.endm

// Asks the object in one word of the call for a property, into the frame.
.macro cl_ask function, word, property, room, into
    str xzr, [sp, #\into]
    ldr x9, [x19, #\function]
    cbz x9, .Lasked\@
    ldr x0, [sp, #{F_WORDS} + 8 * \word]
    mov x1, #\property
    mov x2, #\room
    add x3, sp, #\into
    mov x4, xzr
    adr x10, .Lasked\@
    str x10, [sp, #{F_RESUME}]
    blr x9
.Lasked\@:
    str xzr, [sp, #{F_RESUME}]
    cl_reload
.endm

.macro cl_set_mask new
    mov x0, #{SIG_SETMASK}
    add x1, sp, #\new
    add x2, sp, #{F_OLD_MASK}
    mov x3, #8
    mov x8, #{SYS_SIGPROCMASK}
    svc #0
.endm

// Stops for the reason in x0, if the slot has that bit.
.macro cl_stop
    ldr x9, [x20, #{S_STOPS}]
    tst x9, x0
    b.eq .Ldone\@
    str xzr, [sp, #{F_REPLY}]
    str x0, [sp, #{F_STOP}]
.Lagain\@:
    mov x9, #{SIGNAL_BIT}
    mvn x9, x9
    str x9, [sp, #{F_MASK}]
    cl_set_mask {F_MASK}
    mov x8, #{SYS_GETTID}
    svc #0
    mov x1, x0
    mov x8, #{SYS_GETPID}
    svc #0
    mov x2, #{SIGNAL}
    mov x8, #{SYS_TGKILL}
    svc #0
    cl_set_mask {F_OLD_MASK}
    ldr x9, [sp, #{F_REPLY}]
    cmp x9, #{ASK}
    b.ne .Lover\@
    adr x9, .Lanswered\@
    str x9, [sp, #{F_RESUME}]
    cl_invoke {F_REQUEST}
.Lanswered\@:
    str x0, [sp, #{F_ANSWER}]
    str xzr, [sp, #{F_RESUME}]
    str xzr, [sp, #{F_REPLY}]
    b .Lagain\@
.Lover\@:
    str xzr, [sp, #{F_STOP}]
    cl_reload
    cbnz x9, .Ldone\@
    str xzr, [x20, #{S_STOPS}]
.Ldone\@:
.endm

    adr x16, .Lwrapper + {STUB_BYTES}
    ldr x17, [x16, #{D_ENTRY}]
    br x17

.org .Lwrapper + {LOOKUP_ENTRY}
    add x17, x0, #2
    cmp x17, #2
    b.hi .Lenter
    ldr x17, [x16, #{D_REAL}]
    br x17

.org .Lwrapper + {ENTRY}
.Lenter:
    stp x29, x30, [sp, #-96]!
    mov x29, sp
    stp x19, x20, [sp, #16]
    stp x21, x22, [sp, #32]
    stp x23, x24, [sp, #48]
    stp x25, x26, [sp, #64]
    stp x27, x28, [sp, #80]
    sub sp, sp, #{FRAME}

    // 1. The frame. x21 points to the words of the call.
    add x21, sp, #{F_WORDS}
    stp x0, x1, [x21]
    stp x2, x3, [x21, #16]
    stp x4, x5, [x21, #32]
    stp x6, x7, [x21, #48]
    str x16, [sp, #{F_DESCRIPTOR}]
    cl_reload
    ldr x9, [x19, #{D_STACK_WORDS}]
    add x10, x29, #96
    add x11, x21, #64
.Lcopy:
    subs x9, x9, #1
    b.lo .Lcopied
    ldr x12, [x10, x9, lsl #3]
    str x12, [x11, x9, lsl #3]
    b .Lcopy
.Lcopied:
    ldr x9, [x19, #{D_REAL}]
    str x9, [sp, #{F_CALL}]
    str xzr, [sp, #{F_STOP}]
    str xzr, [sp, #{F_RESUME}]
    str xzr, [sp, #{F_STATUS}]
    str xzr, [sp, #{F_ENTRY}]
    mov x9, sp
    movz x10, #({MARK} & 0xffff)
    movk x10, #({MARK} >> 16), lsl #16
    eor x9, x9, x10
    str x9, [sp, #{F_MARK}]
    ldr x9, [x19, #{D_STATUS_WORD}]
    cbz x9, .Lhas_status
    ldr x10, [x21, x9, lsl #3]
    cbnz x10, .Lhas_status
    add x10, sp, #{F_STATUS}
    str x10, [x21, x9, lsl #3]
.Lhas_status:

    // 2. The count, the log and the size.
    cl_count x20, {S_BEGUN}
    ldr x10, [x19, #{D_LOG_ROOM}]
    cmp x9, x10
    b.hs .Llogged
    ldr x10, [x19, #{D_LOG}]
    add x10, x10, x9, lsl #4
    stp x0, x1, [x10]
.Llogged:
    ldr x9, [x19, #{D_SIZE_WORD}]
    ldr x9, [x21, x9, lsl #3]
    ldr x10, [x20, #{S_LARGEST}]
    cmp x9, x10
    b.ls .Lsized
    str x9, [x20, #{S_LARGEST}]
.Lsized:

    // 3. The launch. Its key is the FNV-1a hash of the name, started from the device.
    ldr x9, [x19, #{D_TABLE}]
    cbz x9, .Lbefore
    cl_ask {D_QUEUE_INFO}, 0, {QUEUE_DEVICE}, 8, {F_DEVICE}
    cl_ask {D_KERNEL_INFO}, 1, {KERNEL_NAME}, {NAME_BYTES}, {F_NAME}
    strb wzr, [sp, #{F_NAME} + {NAME_BYTES} - 1]
    ldr x0, [sp, #{F_DEVICE}]
    add x1, sp, #{F_NAME}
    movz x2, #0x0193
    movk x2, #0x0100, lsl #16
.Lhash:
    ldrb w3, [x1], #1
    eor x0, x0, x3
    mul x0, x0, x2
    cbnz w3, .Lhash
    lsl x0, x0, #1
    orr x0, x0, #1
    str x0, [sp, #{F_KEY}]
    ldr x1, [x19, #{D_TABLE}]
    str x0, [x1, #{T_LAST_KEY}]
    add x1, x1, #{T_ENTRIES}
    mov x2, x0
.Lsearch:
    and x2, x2, #{TABLE_MASK}
    add x3, x1, x2, lsl #4
    add x2, x2, #1
    ldr x4, [x3]
    cbz x4, .Lbefore
    cmp x4, x0
    b.ne .Lsearch
    str x3, [sp, #{F_ENTRY}]
    b .Lcall

    // 4. The call.
.Lbefore:
    mov x0, #{BEFORE}
    cl_stop
.Lcall:
    cl_invoke {F_CALL}
    str x0, [sp, #{F_RESULT}]
    ldr x9, [x19, #{D_RESULT_MASK}]
    tst x0, x9
    cset x9, eq
    ldr x10, [x19, #{D_FAILS_IF_ZERO}]
    mov x0, #{AT_SUCCESS}
    mov x1, #{AT_FAILURE}
    cmp x9, x10
    csel x0, x1, x0, eq
    str x0, [sp, #{F_OUTCOME}]
    cl_stop

    // 5. The result.
    ldr x9, [sp, #{F_OUTCOME}]
    cmp x9, #{AT_FAILURE}
    b.ne .Lpassed
    cl_count x20, {S_FAILED}
    b .Lleave
.Lpassed:
    ldr x0, [sp, #{F_ENTRY}]
    cbz x0, .Lcounted
    cl_count x0, {E_COUNT}
.Lcounted:
    cl_count x20, {S_PASSED}
.Lleave:
    str xzr, [sp, #{F_MARK}]
    ldr x0, [sp, #{F_RESULT}]
    add sp, sp, #{FRAME}
    ldp x19, x20, [sp, #16]
    ldp x21, x22, [sp, #32]
    ldp x23, x24, [sp, #48]
    ldp x25, x26, [sp, #64]
    ldp x27, x28, [sp, #80]
    ldp x29, x30, [sp], #96
    ret

/* A panic aborts and the file is stripped, so nothing reads these tables. The compiler writes them in any case. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;

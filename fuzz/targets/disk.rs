#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cldoctor_fuzz::disk(bytes));

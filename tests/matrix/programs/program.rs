// Prints a journal of its own calls; see journal.py.
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Mutex;

static JOURNAL: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static NEXT_SIZE: AtomicU64 = AtomicU64::new(20001);

// Few calls, since at -O0 each small one of the library's is a probe's hit.
#[inline(never)]
fn say(line: &str, words: &[u64]) {
    let mut text = [b' '; 200];
    let (mut end, mut digit) = (0, 0);
    while digit < 16 * words.len() {
        end += (digit % 16 == 0) as usize;
        let value = words[digit / 16] >> (60 - digit % 16 * 4) & 15;
        text[end] = b"0123456789abcdef"[value as usize];
        end += 1;
        digit += 1;
    }
    text[end] = b'\n';
    let mut journal = JOURNAL.lock().unwrap();
    journal.extend_from_slice(line.as_bytes());
    journal.extend_from_slice(&text[..end + 1]);
}

// Notes a call that takes and gives words.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        say(concat!("call ", stringify!($function)), &[$($argument as u64),*]);
        let result = $function($($argument),*);
        say("return", &[result as u64]);
        result
    }};
}

// The optimizer must take the value as used by code that it cannot see.
fn escape(address: usize) {
    unsafe { std::arch::asm!("/* {0} */", in(reg) address) }
}

#[inline(never)]
fn own_leaf(a: u64, b: u64) -> u64 {
    a * 31 + b
}

#[inline(never)]
fn own_work(x: u64) -> u64 {
    let size = NEXT_SIZE.fetch_add(2, Relaxed);
    say("allocate", &[size]);
    let block = Vec::<u8>::with_capacity(size as usize);
    escape(block.as_ptr() as usize);
    call!(own_leaf(x, size))
}

#[inline(always)]
fn own_inlined(x: u64) -> u64 {
    call!(own_work(x + 1)) + 1
}

#[inline(never)]
fn own_tail(x: u64) -> u64 {
    say("tail", &[]);
    say("call own_work", &[x ^ 5]);
    own_work(x ^ 5)
}

#[inline(never)]
fn own_many(a: i8, b: u16, c: i32, d: u64, e: u64, f: u64, g: u64, h: u64) -> u64 {
    let x = (a as u64 + b as u64 + c as u64 + d) ^ (e + f) ^ (g + h);
    call!(own_inlined(x))
}

#[inline(never)]
fn own_pair(x: u64) -> (u64, u64) {
    (call!(own_tail(x)), !x)
}

// Its address is never taken, so the optimizer drops the first parameter.
#[inline(never)]
fn own_unused(_ignored: u64, x: u64, y: u64) -> u64 {
    call!(own_work(x * y))
}

#[inline(never)]
fn own_deep(depth: u64, x: u64) -> u64 {
    if depth == 0 {
        return call!(own_work(x));
    }
    call!(own_deep(depth - 1, x * 7)) + 1
}

#[inline(never)]
fn own_generic<T: Into<i64>>(value: T) -> u64 {
    let x = value.into() as u64;
    call!(own_work(x))
}

struct Crate(u64);

trait Open {
    fn own_virtual(&self, x: u64) -> u64;
}

impl Crate {
    #[inline(never)]
    fn own_method(&self, x: u64) -> u64 {
        call!(own_work(x + self.0))
    }
}

impl Open for Crate {
    #[inline(never)]
    fn own_virtual(&self, x: u64) -> u64 {
        say("call own_method", &[0, x + 2]);
        let result = self.own_method(x + 2);
        say("return", &[result]);
        result
    }
}

#[inline(never)]
fn own_panic(x: u64) -> u64 {
    if x % 2 == 0 {
        std::panic::resume_unwind(Box::new(()));
    }
    call!(own_work(x))
}

#[inline(never)]
fn own_round(x: u64) -> u64 {
    call!(own_many(-3 - x as i8, 60000 + x as u16, -(x as i32), x, x + 1, x + 2, x + 3, x + 4));
    say("call own_pair", &[x]);
    let (first, second) = own_pair(x);
    say("return", &[first, second]);
    call!(own_unused(x + 9, first, second));
    call!(own_deep(x + 4, x));
    call!(own_generic(x as i32));
    call!(own_generic(-(x as i64)));
    let object: &dyn Open = &Crate(x);
    let object = unsafe { std::ptr::read_volatile(&object) };
    say("pointer own_virtual", &[0, x]);
    say("return", &[object.own_virtual(x)]);
    say("try", &[]);
    let outcome = std::panic::catch_unwind(|| {
        say("callback own_panic", &[x]);
        say("return", &[own_panic(x)]);
    });
    say(if outcome.is_ok() { "tried" } else { "caught" }, &[]);
    first
}

// See LAST_COUNTED in witnesses.py.
#[inline(never)]
fn own_mark() {
    escape(1);
}

fn main() {
    JOURNAL.lock().unwrap().reserve(1 << 20);
    for (address, declaration) in [
        (own_leaf as usize, "own_leaf fixed u64,u64 u64"),
        (own_work as usize, "own_work fixed u64 u64"),
        (0, "own_inlined inline u64 u64"),
        (own_tail as usize, "own_tail fixed u64 u64"),
        (own_many as usize, "own_many fixed i8,u16,i32,u64,u64,u64,u64,u64 u64"),
        (own_pair as usize, "own_pair fixed u64 pair"),
        (0, "own_unused free u64?,u64,u64 u64"),
        (own_deep as usize, "own_deep fixed u64,u64 u64"),
        (own_generic::<i32> as usize ^ own_generic::<i64> as usize, "own_generic fixed i32 u64"),
        (Crate::own_method as usize, "Crate::own_method fixed hidden,u64 u64"),
        (Crate::own_virtual as usize, "Crate::own_virtual fixed hidden,u64 u64"),
        (own_panic as usize, "own_panic fixed u64 u64"),
        (own_round as usize, "own_round fixed u64 u64"),
    ] {
        escape(address);
        say(&format!("function program::{}", declaration), &[]);
    }
    say("thread (.* )?program::main .*libc_start_main\\w* _start", &[]);
    for x in 1..5 {
        call!(own_round(x));
    }
    own_mark();
    let thread = std::thread::spawn(|| {
        say("thread .*start_thread _*clone3?", &[]);
        call!(own_round(7));
        say("joined", &[]);
    });
    thread.join().unwrap();
    say("joined", &[]);
    say("end", &[]);
    std::io::stdout().write_all(&JOURNAL.lock().unwrap()).unwrap();
}

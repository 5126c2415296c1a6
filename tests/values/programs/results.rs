// Returns a value of each kind that rustc has a rule for, and prints them as `own name: value`.
#![allow(dead_code)]
use std::hint::black_box;

#[derive(Debug)]
struct Two {
    a: u16,
    b: i32,
}

#[derive(Debug)]
struct Three {
    a: u8,
    b: u16,
    c: u32,
}

#[derive(Debug)]
struct Meters(u32);

#[derive(Debug)]
enum Even {
    A(u32),
    B(i32),
    C,
}

#[derive(Debug)]
enum Uneven {
    A(u8, u8),
    B,
}

macro_rules! results {
    ($($name:ident: $type:ty = $value:expr,)*) => {
        $(#[inline(never)] fn $name() -> $type { black_box($value) })*
        fn main() { $(println!("own {}: {:?}", stringify!($name), $name());)* }
    };
}

results! {
    word: &'static str = "word",
    slice: &'static [u16] = &[1, 2],
    pair: (u8, i32) = (1, -2),
    truth: (bool, u64) = (true, 3),
    triple: (u32, u32, u32) = (4, 5, 6),
    two: Two = Two { a: 7, b: -8 },
    three: Three = Three { a: 1, b: 2, c: 3 },
    meters: Meters = Meters(9),
    measured: (Meters, u8) = (Meters(10), 11),
    some: Option<u32> = Some(4),
    small: Option<u8> = Some(200),
    none: Option<u64> = None,
    nested: Option<Option<u32>> = Some(None),
    niche: Option<(bool, u32)> = None,
    letter: Option<char> = Some('x'),
    boxed: Option<Box<i32>> = Some(Box::new(5)),
    maybe: Option<&'static str> = Some("maybe"),
    failed: Result<u32, i32> = Err(-6),
    empty: Result<(), u16> = Ok(()),
    packed: Result<u8, u32> = Err(7),
    spilled: Result<u64, u32> = Ok(8),
    even: Even = Even::B(-9),
    uneven: Uneven = Uneven::A(10, 11),
    array: [u16; 2] = [8, 9],
    wide: i128 = -1 << 70,
    string: String = "made".to_string(),
    either: Result<Vec<u8>, String> = Ok(vec![1, 2]),
}

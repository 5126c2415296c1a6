// Functions whose parameters and results rustc is free to change. It prints what it really passed.
use std::hint::black_box;

#[inline(never)]
fn dead(_unused: i64, size: i64, n: i64) -> i64 { size * n }

#[inline(never)]
fn promoted(p: &i64, n: i64) -> i64 { *p * n }

#[inline(never)]
fn whole(a: i64, b: i32) -> i64 { a - b as i64 }

#[inline(never)]
fn ignored(a: i64) -> i64 { black_box(a) * 3 }

#[inline(never)]
fn pair(a: i64) -> (i64, i64) { (a + 1, a * 3) }

#[inline(never)]
fn narrow(a: u8) -> (u8, u8) { (a + 1, a * 2) }

#[inline(never)]
fn half(a: i64) -> (i64, i64) { (black_box(a) + 1, a * 5) }

fn main() {
    let b = black_box::<i64>;
    black_box(dead(b(5), b(4096), b(3)));
    black_box(promoted(&b(4), b(6)));
    black_box(whole(b(9), black_box(-2)));
    ignored(b(7));
    black_box(pair(b(10)));
    black_box(narrow(black_box(20)));
    black_box(half(b(8)).1);
}

// Generic functions and methods. Each is called as many times as its comment says.
use std::hint::black_box;

#[inline(never)]
fn largest<T: PartialOrd>(a: T, b: T) -> T { if a > b { a } else { b } } // 3

struct Stack<T>(T);
struct Plain(i64);

impl<T: Copy> Stack<T> {
    #[inline(never)]
    fn peek(&self) -> T { self.0 } // 2
    #[inline(never)]
    fn apply<F: Fn(T) -> T>(&self, f: F) -> T { f(self.0) } // 2
}

mod elsewhere {
    impl<T> super::Stack<T> {
        #[inline(never)]
        pub fn depth(&self) -> usize { 1 } // 1
    }
    impl super::Area for u8 {
        #[inline(never)]
        fn area(&self) -> i64 { *self as i64 } // 1
    }
}

trait Area {
    fn area(&self) -> i64;
    #[inline(never)]
    fn sides(&self) -> i64 { 4 } // 2
}

impl Area for Plain {
    #[inline(never)]
    fn area(&self) -> i64 { self.0 } // 1
}

impl<T> Area for Stack<T> {
    #[inline(never)]
    fn area(&self) -> i64 { 3 } // 2
}

fn same(n: i64) -> i64 { n }

fn main() {
    black_box((largest(1u8, 2), largest(1.0, 2.0), largest("a", "b")));
    black_box((Stack(1u8).peek(), Stack((1, 2)).peek(), Stack(1).depth()));
    black_box((Stack(1).apply(|n| n + 1), Stack(1).apply(same as fn(i64) -> i64)));
    black_box((Plain(1).area(), Stack(1u8).area(), Stack("a").area(), 1u8.area()));
    black_box((Plain(1).sides(), 1u8.sides()));
}

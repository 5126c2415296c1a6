// Traits, generics and closures. Each path ends in leaf().
use std::hint::black_box;

#[no_mangle]
#[inline(never)]
pub extern "C" fn leaf(x: u64) -> u64 {
    black_box(x) + 1
}

mod geometry {
    pub trait Shape {
        fn area(&self) -> u64;
    }

    pub struct Square(pub u64);

    impl Shape for Square {
        #[inline(never)]
        fn area(&self) -> u64 {
            tailer(self.0) ^ 3
        }
    }

    #[inline(never)]
    pub fn tailer(x: u64) -> u64 {
        super::leaf(x ^ 5)
    }
}

#[inline(never)]
fn total<T: Into<u64> + Copy>(items: &[T]) -> u64 {
    items.iter().map(|item| leaf((*item).into())).sum()
}

fn main() {
    let shape: &dyn geometry::Shape = black_box(&geometry::Square(4));
    black_box(shape.area() + total(black_box(&[1u8, 2])));
}

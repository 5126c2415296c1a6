// Holds one of each kind of value, and prints what it holds as `name: value`.
#![allow(dead_code)]
use std::hint::black_box;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Debug)]
pub struct Item {
    name: String,
    count: i32,
    price: f64,
}

#[derive(Debug)]
pub enum Shape {
    Dot,
    Circle(u32),
    Line(i8, i64),
    Label { text: String, size: u8 },
}

#[derive(Debug)]
pub enum List {
    Cons(i32, Box<List>),
    Nil,
}

#[derive(Debug, Clone, Copy)]
pub enum Colour {
    Red,
    Green,
}

#[derive(Debug)]
#[repr(i8)]
pub enum Signed {
    Below(u8) = -3,
    Above(u8) = 4,
}

#[derive(Debug)]
pub enum Only {
    One(u16),
}

#[derive(Debug)]
pub struct Meters(u32);

#[derive(Debug)]
pub struct Unit;

macro_rules! shop {
    ($($name:ident: $type:ty = $value:expr,)*) => {
        pub struct Shop { $($name: $type,)* huge: String, many: Vec<u16> }
        fn stocked() -> Shop { Shop { $($name: $value,)* huge: "x".repeat(1000), many: vec![7; 1000] } }
        fn show(shop: &Shop) { $(println!("own {}: {:?}", stringify!($name), shop.$name);)* }
    };
}

shop! {
    empty: String = String::new(),
    name: String = "pear".to_string(),
    word: &'static str = &"a plum tree"[2..6],
    odd: &'static str = "a\"\n\x1b\0é",
    boxed_text: Box<str> = "boxed".into(),
    shared_text: Arc<str> = "shared".into(),
    none: Vec<i32> = Vec::new(),
    numbers: Vec<i32> = vec![10, -20, 30],
    bytes: Vec<u8> = b"bytes".to_vec(),
    slice: &'static [u64] = &[1, 2, u64::MAX],
    boxed_slice: Box<[i16]> = Box::new([4, 5]),
    shared_slice: Rc<[u8]> = Rc::new([6, 7]),
    units: Vec<()> = vec![(); 3],
    words: Vec<&'static str> = vec!["one", "two"],
    grid: Vec<Vec<i16>> = vec![vec![1, 2], vec![], vec![3]],
    items: Vec<Item> = vec![Item { name: "fig".into(), count: 3, price: 1.5 }],
    triple: [u8; 3] = [7, 8, 9],
    some: Option<i32> = Some(-42),
    real: Option<f32> = Some(0.1),
    nothing: Option<i32> = None,
    nickname: Option<String> = Some("nick".into()),
    no_name: Option<String> = None,
    borrowed: Option<&'static i32> = Some(&5),
    no_box: Option<Box<Item>> = None,
    nonzero: Option<NonZeroU32> = None,
    nested: [Option<Option<bool>>; 3] = [None, Some(None), Some(Some(true))],
    letter: Option<char> = Some('é'),
    vast: Option<i128> = Some(-1 << 100),
    good: Result<u64, String> = Ok(7),
    bad: Result<u64, String> = Err("broken".into()),
    shapes: Vec<Shape> = vec![Shape::Dot, Shape::Circle(2), Shape::Line(-1, 9)],
    label: Shape = Shape::Label { text: "hello".into(), size: 12 },
    list: List = List::Cons(1, Box::new(List::Cons(2, Box::new(List::Nil)))),
    colours: (Colour, Option<Colour>) = (Colour::Green, None),
    tagged: Signed = Signed::Below(1),
    only: Only = Only::One(3),
    wrapped: (Meters, Unit, (u8,)) = (Meters(5), Unit, (1,)),
    boxed: Box<Item> = Box::new(Item { name: "kiwi".into(), count: 5, price: 2.0 }),
    shared: Arc<Item> = Arc::new(Item { name: "lime".into(), count: 6, price: 1e21 }),
    counted: Rc<i64> = Rc::new(-8),
}

#[repr(C)]
pub struct Damaged {
    endless: &'static str,
    wild: &'static [i32],
    unknown: Signed,
    sound: i32,
}

#[no_mangle]
pub static MOTTO: &str = "a global string";

#[no_mangle]
#[inline(never)]
pub fn visit(shop: &Shop, damaged: *const Damaged) {
    black_box((shop, damaged));
}

#[no_mangle]
#[inline(never)]
pub fn refer(text: &String, numbers: &Vec<i32>, count: &i32) {
    black_box((text, numbers, count));
}

fn main() {
    let shop = stocked();
    let damaged: [usize; 5] = [MOTTO.as_ptr() as usize, 1 << 60, 0x10, 3, 9 << 32 | 100];
    visit(&shop, damaged.as_ptr().cast());
    refer(&shop.name, &shop.numbers, &shop.items[0].count);
    show(&shop);
    println!("own strings: [{}] {} {} {} {} {}", shop.empty, shop.name, shop.word, shop.boxed_text, shop.shared_text, shop.huge.len());
    println!("own lengths: {} {} {} {} {}", shop.none.len(), shop.many.len(), shop.slice.len(), shop.units.len(), shop.triple.len());
    println!("own elements: {} {} {} {} {}", shop.numbers[1], shop.slice[2], shop.words[1], shop.grid[2][0], shop.items[0].name);
    println!("own pointers: {} {} {}", shop.boxed.name, shop.shared.count, *shop.counted);
    println!("own globals: {}", black_box(&MOTTO));
    println!("own references: {} {} {}", shop.name, shop.numbers[2], shop.items[0].count + 1);
}

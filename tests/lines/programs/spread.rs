use std::hint::black_box;

#[no_mangle]
#[inline(never)]
pub fn handle(name: &str, count: u32, sizes: &[u64], owned: String) -> u64 {
    let total = black_box(count as u64) + sizes[1];
    consume(total); // summed
    black_box((name, sizes));
    black_box(&owned);
    total
}

#[inline(never)]
fn consume(value: u64) {
    black_box(value);
}

fn main() {
    handle(black_box("orders"), black_box(3), black_box(&[10, 20]), black_box("own".to_string()));
}

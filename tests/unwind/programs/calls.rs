#[no_mangle]
#[inline(never)]
pub extern "C" fn mark(n: u64) -> u64 {
    unsafe { std::ptr::read_volatile(&n) }
}

#[no_mangle]
#[inline(never)]
pub extern "C" fn caller(n: u64) -> u64 {
    mark(n) + mark(n + 1)
}

fn main() {
    let other = std::thread::spawn(|| caller(2) + 1).join().unwrap();
    println!("{}", caller(other));
}

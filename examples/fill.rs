//! Sets a grid on the default device to 1, and its border to 0: `cargo run --example fill`.

use ompmem::{Device, Window};

fn main() -> ompmem::Result<()> {
    let dimensions = &[4, 6];
    let mut grid = Device::default_device()?.alloc::<f64>(4 * 6)?;
    grid.fill(1.0)?;
    grid.fill_batch(0.0, &[0..6, 18..24])?;
    for column in [0, 5] {
        grid.fill_rect(0.0, &[4, 1], Window { offsets: &[0, column], dimensions })?;
    }
    for row in grid.to_vec()?.chunks(6) {
        println!("{row:?}");
    }
    Ok(())
}

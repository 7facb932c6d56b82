//! What the interpreter and the simulator run on: a grid of programs, and memory that checks each access.

/// How many programs there are along x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid(pub [u32; 3]);

impl Grid {
    pub fn programs(self) -> u64 {
        self.0.iter().fold(1, |count, &extent| count.saturating_mul(extent.into()))
    }

    /// Every program's place, in ascending order with x fastest.
    pub fn places(self) -> impl Iterator<Item = [u32; 3]> {
        let [xs, ys, zs] = self.0;
        (0..zs).flat_map(move |z| (0..ys).flat_map(move |y| (0..xs).map(move |x| [x, y, z])))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an access of {bytes} bytes at {address:#x} lies outside every argument's storage")]
pub struct OutOfBounds {
    pub address: u64,
    pub bytes: usize,
}

/// Little-endian bytes at 64-bit addresses.
pub trait Memory {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), OutOfBounds>;
    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), OutOfBounds>;

    /// Takes whole lines that a kernel printed.
    fn print(&mut self, _lines: &str) {}

    /// Is asked every few microseconds of a run, which ends with [`RunError::Stopped`](crate::RunError) if so.
    fn should_stop(&mut self) -> bool {
        false
    }
}

/// Memory made of owned buffers that lie 2^40 bytes apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    const SPACING_BITS: u32 = 40;

    /// Adds a buffer and gives its address.
    pub fn add(&mut self, bytes: Vec<u8>) -> u64 {
        self.0.push(bytes);
        (self.0.len() as u64) << Self::SPACING_BITS
    }

    /// The buffer that holds `address`, and the place in it.
    fn locate(address: u64) -> (usize, usize) {
        let buffer = (address >> Self::SPACING_BITS) as usize;
        (buffer.wrapping_sub(1), (address % (1 << Self::SPACING_BITS)) as usize)
    }

    /// The bytes from `address` to the end of its buffer.
    pub fn bytes(&self, address: u64) -> &[u8] {
        let (buffer, start) = Self::locate(address);
        self.0.get(buffer).and_then(|bytes| bytes.get(start..)).unwrap_or_default()
    }
}

impl Memory for Buffers {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), OutOfBounds> {
        let bytes = into.len();
        into.copy_from_slice(self.bytes(address).get(..bytes).ok_or(OutOfBounds { address, bytes })?);
        Ok(())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), OutOfBounds> {
        let ((buffer, start), bytes) = (Self::locate(address), from.len());
        let place = self.0.get_mut(buffer).and_then(|buffer| buffer.get_mut(start..start + bytes));
        place.ok_or(OutOfBounds { address, bytes })?.copy_from_slice(from);
        Ok(())
    }
}

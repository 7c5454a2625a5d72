//! The start and the end of an output of any length.

/// A buffer that keeps the first `HEAD` and the last `TAIL` bytes of all that is added.
#[derive(Default)]
pub struct HeadTailBuffer<const HEAD: usize, const TAIL: usize> {
    bytes: Vec<u8>,
    left_out: usize,
}

impl<const HEAD: usize, const TAIL: usize> HeadTailBuffer<HEAD, TAIL> {
    pub fn add(&mut self, chunk: &[u8]) {
        self.bytes.extend_from_slice(chunk);
        if let Some(excess) = self.bytes.len().checked_sub(HEAD + TAIL) {
            self.bytes.drain(HEAD..HEAD + excess);
            self.left_out += excess;
        }
    }

    /// The kept bytes, with a line between the two parts that says how many were left out.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        if self.left_out > 0 {
            bytes.splice(
                HEAD..HEAD,
                format!("\n[… {} bytes left out …]\n", self.left_out).bytes(),
            );
        }
        bytes
    }
}

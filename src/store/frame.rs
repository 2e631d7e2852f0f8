//! The checksummed frame around every record, in the logs and the segments alike.
//!
//! A frame is a length, a check of that length, a CRC-32C and the payload. Both checks mix in the
//! file's salt and the frame's offset. So a recycled file's old frames and frames inside a message
//! body never pass, and a reader can find the next good frame after damage in linear time.

use serde::Serialize;

pub const HEADER_LEN: usize = 12;

/// Writes begin on a block of their own, so that a torn one cannot harm what is synced.
pub const BLOCK: usize = 4096;

/// Where a buffer's first byte lies.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub salt: u64,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Offsets in the file.
    pub start: usize,
    pub end: usize,
    pub payload: &'a [u8],
}

impl Place {
    pub fn start_of(salt: u64) -> Self {
        Self { salt, offset: 0 }
    }

    /// Appends a frame to the buffer that begins at this place.
    #[inline]
    pub fn put(self, buffer: &mut Vec<u8>, value: &impl Serialize) {
        self.put_with(buffer, |payload| {
            postcard::to_io(value, payload).expect("records serialize, and a Vec has room");
        });
    }

    /// As `put`, with a payload that `encode` appends.
    #[inline]
    pub fn put_with(self, buffer: &mut Vec<u8>, encode: impl FnOnce(&mut Vec<u8>)) {
        let start = buffer.len();
        buffer.extend_from_slice(&[0; HEADER_LEN]);
        encode(buffer);
        let (header, payload) = buffer[start..].split_at_mut(HEADER_LEN);
        let len = u32::try_from(payload.len()).expect("limits keep records under 4 GiB");
        let (check, mask) = self.keys(self.offset + start, len);
        header[..4].copy_from_slice(&len.to_le_bytes());
        header[4..8].copy_from_slice(&check.to_le_bytes());
        header[8..].copy_from_slice(&(crc_fast::crc32_iscsi(payload) ^ mask).to_le_bytes());
    }

    /// The sound frame that starts at this offset of the file, if there is one.
    #[inline(always)]
    pub fn frame_at(self, buffer: &[u8], start: usize) -> Option<Frame<'_>> {
        let (header, rest) =
            buffer.get(start - self.offset..)?.split_first_chunk::<HEADER_LEN>()?;
        let [len, check, crc] =
            [0, 1, 2].map(|word| u32::from_le_bytes(header.as_chunks().0[word]));
        let payload = rest.get(..len as usize).filter(|payload| !payload.is_empty())?;
        let (expected, mask) = self.keys(start, len);
        let sound = check == expected && crc == crc_fast::crc32_iscsi(payload) ^ mask;
        sound.then_some(Frame { start, end: start + HEADER_LEN + payload.len(), payload })
    }

    /// The sound frames from this offset of the file on, whatever lies between them.
    #[inline]
    pub fn frames(self, buffer: &[u8], mut from: usize) -> impl Iterator<Item = Frame<'_>> {
        std::iter::from_fn(move || self.frame_from(buffer, from).inspect(|frame| from = frame.end))
    }

    /// The first of those.
    #[inline(always)]
    pub fn frame_from(self, buffer: &[u8], from: usize) -> Option<Frame<'_>> {
        self.frame_at(buffer, from).or_else(|| self.search(buffer, from))
    }

    #[cold]
    fn search(self, buffer: &[u8], mut from: usize) -> Option<Frame<'_>> {
        // Most of what lies between frames is padding, and no frame's length is zero.
        const ZEROS: [u8; 64] = [0; 64];
        loop {
            let rest = buffer.get(from - self.offset..)?;
            if rest.starts_with(&ZEROS) {
                from += ZEROS.len() - (size_of::<u32>() - 1);
            } else if let Some(frame) = self.frame_at(buffer, from) {
                return Some(frame);
            } else {
                from += 1;
            }
        }
    }

    /// SplitMix64's finalizer, cut in two.
    #[inline]
    fn keys(self, start: usize, len: u32) -> (u32, u32) {
        let mut mixed = self.salt ^ (start as u64).rotate_left(32) ^ u64::from(len);
        mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^= mixed >> 31;
        (mixed as u32, (mixed >> 32) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn three_frames(place: Place) -> Vec<u8> {
        let mut buffer = Vec::new();
        ["one", "two", "six"].iter().for_each(|word| place.put(&mut buffer, word));
        buffer
    }

    #[test]
    fn a_damaged_byte_costs_only_its_frame() {
        let place = Place { salt: 7, offset: BLOCK };
        let sound = three_frames(place);
        for at in 0..sound.len() {
            let mut damaged = sound.clone();
            damaged[at] ^= 0x10;
            let found: Vec<_> = place.frames(&damaged, BLOCK).map(|frame| frame.start).collect();
            let others = (0..3).filter(|index| *index != at / 16).map(|index| BLOCK + 16 * index);
            assert_eq!(found, others.collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_frame_is_found_behind_any_amount_of_padding() {
        let place = Place::start_of(7);
        for padding in 0..200 {
            let mut buffer = vec![0; padding];
            // Its length begins with two zeros.
            place.put_with(&mut buffer, |payload| payload.extend([0; 1 << 16]));
            assert_eq!(place.frames(&buffer, 0).next().map(|frame| frame.start), Some(padding));
        }
    }

    #[test]
    fn frames_of_another_file_or_offset_do_not_pass() {
        let buffer = three_frames(Place::start_of(7));
        assert_eq!(Place::start_of(8).frames(&buffer, 0).count(), 0);
        assert_eq!(Place { salt: 7, offset: 16 }.frames(&buffer, 16).count(), 0);
    }
}

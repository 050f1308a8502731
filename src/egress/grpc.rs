//! Where the messages of a gRPC reply end. Nothing is held back past that, since the client may have to answer first.

/// A flag, and the length of the message.
const PREFIX: usize = 5;

#[derive(Default)]
pub(super) struct MessageEnds {
    prefix: Vec<u8>,
    /// What is left of the message after its prefix.
    remaining: usize,
}

impl MessageEnds {
    /// Follows the body through its next `chunk`, and says whether a message ends with that.
    pub(super) fn ends_with(&mut self, mut chunk: &[u8]) -> bool {
        while let Some((&first, rest)) = chunk.split_first() {
            if self.remaining > 0 {
                let length = self.remaining.min(chunk.len());
                self.remaining -= length;
                chunk = &chunk[length..];
                continue;
            }
            self.prefix.push(first);
            chunk = rest;
            if let Ok([_, length @ ..]) = <[u8; PREFIX]>::try_from(&self.prefix[..]) {
                self.remaining = u32::from_be_bytes(length) as usize;
                self.prefix.clear();
            }
        }
        self.remaining == 0 && self.prefix.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn ends_are_found_however_the_body_is_cut(lengths in prop::collection::vec(0..9u8, 1..5), step in 1..12usize) {
            let mut body = Vec::new();
            let mut ends = Vec::new();
            for length in lengths {
                body.extend([0, 0, 0, 0, length]);
                body.extend(vec![0; length.into()]);
                ends.push(body.len());
            }
            let mut tracker = MessageEnds::default();
            let mut at = 0;
            for chunk in body.chunks(step) {
                at += chunk.len();
                prop_assert_eq!(tracker.ends_with(chunk), ends.contains(&at));
            }
        }
    }
}

//! Answers for a sandbox's DNS queries, which go no further: each allowed name gets a loopback
//! address of its own, where the guest listens and relays.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use cofferdam_policy::settings::HostName;

use super::{Answer, Egress, Target};

const HEADER: usize = 12;
const ADDRESS_RECORD: u16 = 1;
const NO_SUCH_NAME: u8 = 3;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 1);
/// Each name that is listened for takes a few of the guest's descriptors.
const MAX_LISTENING: usize = 128;
const MAX_NAMES: usize = 1 << 16;

/// The names that have been given an address. No address is ever given to a second name.
#[derive(Default)]
pub struct Names {
    addresses: HashMap<HostName, Ipv4Addr>,
    names: Vec<HostName>,
    /// Least recently asked for first.
    listening: VecDeque<Ipv4Addr>,
}

/// What the guest is to do, in this order.
#[derive(Debug, Default)]
pub struct Reply {
    pub forget: Option<IpAddr>,
    pub listen: Vec<std::net::SocketAddr>,
    pub packet: Vec<u8>,
}

#[derive(Debug, PartialEq)]
struct Question {
    /// None if it is no host's name.
    name: Option<HostName>,
    kind: u16,
    /// Where it ends in the packet.
    end: usize,
}

impl Names {
    pub fn name_at(&self, address: IpAddr) -> Option<&HostName> {
        let IpAddr::V4(address) = address else { return None };
        self.names.get(address.to_bits().checked_sub(FIRST_ADDRESS.to_bits())? as usize)
    }

    /// None for a packet that is no query.
    pub fn reply(&mut self, query: &[u8], egress: &Egress) -> Option<Reply> {
        let question = parse(query)?;
        let mut reply = Reply::default();
        let allowed = question.name.clone().filter(|host| {
            let target = Target { host: host.clone(), port: None };
            let ruling = egress.judge.by_name(&target);
            if ruling.answer != Answer::Allowed && question.kind == ADDRESS_RECORD && host.to_string().contains('.') {
                (egress.on_refusal)(&target, &ruling);
            }
            ruling.answer == Answer::Allowed
        });
        let address = allowed.as_ref().filter(|_| question.kind == ADDRESS_RECORD).and_then(|host| {
            let address = self.assign(host)?;
            self.listening.retain(|&other| other != address);
            self.listening.push_back(address);
            reply.forget =
                (self.listening.len() > MAX_LISTENING).then(|| self.listening.pop_front()).flatten().map(IpAddr::V4);
            reply.listen = egress.judge.direct_ports(host).into_iter().map(|port| (address, port).into()).collect();
            Some(address)
        });
        let status = if allowed.is_some() { 0 } else { NO_SUCH_NAME };
        let header =
            [query[0], query[1], 0x84 | (query[2] & 1), 0x80 | status, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
        // The name as a pointer to the question's, type A, class IN, no time to live, four bytes.
        let record = address.map(|address| [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4][..], &address.octets()].concat());
        reply.packet = [&header, &query[HEADER..question.end], &record.unwrap_or_default()].concat();
        Some(reply)
    }

    fn assign(&mut self, host: &HostName) -> Option<Ipv4Addr> {
        if !self.addresses.contains_key(host) && self.names.len() < MAX_NAMES {
            self.addresses.insert(host.clone(), Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.names.len() as u32));
            self.names.push(host.clone());
        }
        self.addresses.get(host).copied()
    }
}

fn parse(packet: &[u8]) -> Option<Question> {
    let (header, mut rest) = packet.split_first_chunk::<HEADER>()?;
    // A plain query with one question.
    if header[2] & 0xf8 != 0 || header[4..6] != [0, 1] {
        return None;
    }
    let mut labels = Vec::new();
    loop {
        let (&length, after) = rest.split_first().filter(|(length, _)| **length < 64)?;
        let (label, after) = after.split_at_checked(length.into())?;
        rest = after;
        if label.is_empty() {
            break;
        }
        labels.push(str::from_utf8(label).ok().filter(|label| !label.contains('.')));
    }
    let (&[high, low, _, _], after) = rest.split_first_chunk()?;
    let name = labels.into_iter().collect::<Option<Vec<_>>>().and_then(|labels| HostName::parse(&labels.join(".")));
    let name = name.filter(|name| matches!(name, HostName::Name(_)));
    Some(Question { name, kind: u16::from_be_bytes([high, low]), end: packet.len() - after.len() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const QUERY: [u8; HEADER] = [7, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];

    #[test]
    fn a_question_is_read_and_a_pointer_is_not_followed() {
        let question = parse(&[&QUERY[..], b"\x01A\x04test\0\0\x01\0\x01extra"].concat());
        assert_eq!(question, Some(Question { name: HostName::parse("a.test"), kind: ADDRESS_RECORD, end: 24 }));
        assert_eq!(parse(&[&QUERY[..], b"\xc0\x0c\0\x01\0\x01"].concat()), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_question_lies_within_its_packet(rest in proptest::collection::vec(0..5u8, 0..24)) {
            let packet = [&QUERY[..], &rest].concat();
            prop_assert!(parse(&packet).is_none_or(|question| (HEADER + 5..=packet.len()).contains(&question.end)));
        }
    }
}

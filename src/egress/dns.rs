//! Answers for a sandbox's DNS queries, which go no further: each allowed name gets a loopback
//! address of its own, where the guest listens and relays.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use cofferdam_policy::settings::HostName;

use super::{Answer, Egress, Target};

const HEADER: usize = 12;
const ADDRESS_RECORD: u16 = 1;
const NO_ERROR: u8 = 0;
const NO_SUCH_NAME: u8 = 3;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 1);
/// Each name that is listened for takes a few of the guest's descriptors.
const MAX_LISTENING: usize = 128;
const MAX_NAMES: usize = 1 << 16;

/// The names that have been given an address. No address is ever given to a second name.
#[derive(Default)]
pub struct DnsTable {
    addresses: HashMap<HostName, Ipv4Addr>,
    names: Vec<HostName>,
    /// The addresses on which the guest listens, least recently asked for first.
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
    /// `None` if the name is not a valid host name.
    name: Option<HostName>,
    kind: u16,
    /// The offset in the packet at which the question ends.
    end: usize,
}

impl DnsTable {
    pub fn name_at(&self, address: IpAddr) -> Option<&HostName> {
        let IpAddr::V4(address) = address else { return None };
        self.names.get(address.to_bits().checked_sub(FIRST_ADDRESS.to_bits())? as usize)
    }

    /// Returns `None` if the packet is not a query.
    pub fn reply(&mut self, query: &[u8], egress: &Egress) -> Option<Reply> {
        let question = parse(query)?;
        let mut reply = Reply::default();
        let mut status = NO_SUCH_NAME;
        let mut address = None;
        if let Some(host) = &question.name {
            let wants_address = question.kind == ADDRESS_RECORD;
            let target = Target { host: host.clone(), port: None };
            let ruling = egress.judge.by_name(&target);
            // A resolver would not wait for a person, so the question comes with the connection.
            let may_be_allowed = || egress.listener.can_ask() && egress.judge.allowlist_entry_for(&target).is_some();
            if ruling.answer == Answer::Allowed || may_be_allowed() {
                status = NO_ERROR;
                if wants_address && let Some(assigned) = self.assign(host) {
                    address = Some(assigned);
                    reply.forget = self.mark_listening(assigned).map(IpAddr::V4);
                    reply.listen =
                        egress.judge.direct_ports(host).into_iter().map(|port| (assigned, port).into()).collect();
                }
            } else if wants_address && host.to_string().contains('.') {
                egress.report_refusal(&target, &ruling);
            }
        }
        reply.packet = encode_response(query, &question, status, address);
        Some(reply)
    }

    /// Makes `address` the most recently used. Returns the address that this evicts, if any.
    fn mark_listening(&mut self, address: Ipv4Addr) -> Option<Ipv4Addr> {
        self.listening.retain(|&other| other != address);
        self.listening.push_back(address);
        if self.listening.len() > MAX_LISTENING { self.listening.pop_front() } else { None }
    }

    fn assign(&mut self, host: &HostName) -> Option<Ipv4Addr> {
        if !self.addresses.contains_key(host) && self.names.len() < MAX_NAMES {
            self.addresses.insert(host.clone(), Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.names.len() as u32));
            self.names.push(host.clone());
        }
        self.addresses.get(host).copied()
    }
}

fn encode_response(query: &[u8], question: &Question, status: u8, address: Option<Ipv4Addr>) -> Vec<u8> {
    let answer_count = u8::from(address.is_some());
    // The query's id, the flags of an authoritative response, one question, and the number of answers.
    let mut packet = vec![query[0], query[1], 0x84 | (query[2] & 1), 0x80 | status, 0, 1, 0, answer_count, 0, 0, 0, 0];
    packet.extend_from_slice(&query[HEADER..question.end]);
    if let Some(address) = address {
        // The name as a pointer to the question's, type A, class IN, no time to live, four bytes.
        packet.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
        packet.extend(address.octets());
    }
    packet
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

//! Encoding certificates as a PKCS#12 trust store, the form that Java reads.

use rustls::pki_types::CertificateDer;

/// One DER element.
fn element(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length: Vec<_> = content.len().to_be_bytes().into_iter().skip_while(|&byte| byte == 0).collect();
    let start = if content.len() < 128 {
        vec![content.len() as u8]
    } else {
        [vec![0x80 | length.len() as u8], length].concat()
    };
    [vec![tag], start, content].concat()
}

/// The store has no password. Each certificate gets Java's own trust attribute, without which Java ignores it.
pub(super) fn encode<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> Vec<u8> {
    const SEQUENCE: u8 = 0x30;
    const SET: u8 = 0x31;
    const EXPLICIT: u8 = 0xa0;
    const OCTETS: u8 = 0x04;
    let oid = |bytes: &[u8]| element(0x06, &[bytes]);
    let pkcs = |rest: &[u8]| oid(&[b"\x2a\x86\x48\x86\xf7\x0d\x01", rest].concat());
    let typed = |kind: &[u8], content: &[u8]| [pkcs(kind), element(EXPLICIT, &[content])].concat();
    let data = |content: &[u8]| element(SEQUENCE, &[&typed(b"\x07\x01", &element(OCTETS, &[content]))]);
    let for_any_use = element(SET, &[&oid(b"\x55\x1d\x25\x00")]);
    let trusted =
        element(SET, &[&element(SEQUENCE, &[&oid(b"\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01"), &for_any_use])]);
    let bag = |certificate: &CertificateDer<'_>| {
        let x509 = element(SEQUENCE, &[&typed(b"\x09\x16\x01", &element(OCTETS, &[certificate]))]);
        element(SEQUENCE, &[&typed(b"\x0c\x0a\x01\x03", &x509), &trusted])
    };
    let bags = element(SEQUENCE, &[&certificates.flat_map(bag).collect::<Vec<_>>()]);
    element(SEQUENCE, &[&element(0x02, &[&[3]]), &data(&element(SEQUENCE, &[&data(&bags)]))])
}

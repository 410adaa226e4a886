//! The `ccatoken` crate: decoding, both signatures and the binding. `_peers.py` gives the protocol.

use ccatoken::store::MemoTrustAnchorStore;
use ccatoken::token::Evidence;
use std::{fs, io};

const TRUSTWORTHY_INSTANCE: i8 = 2;

fn accepts(token: &Vec<u8>, anchors: &MemoTrustAnchorStore) -> bool {
    let Ok(mut evidence) = Evidence::decode(token) else { return false };
    if evidence.verify(anchors).is_err() {
        return false;
    }
    let (platform, realm) = evidence.get_trust_vectors();
    [platform, realm].iter().all(|vector| vector.instance_identity.get() == TRUSTWORTHY_INSTANCE)
}

fn main() {
    for line in io::stdin().lines() {
        let batch = line.unwrap();
        let mut anchors = MemoTrustAnchorStore::new();
        anchors.load_json(&fs::read_to_string(format!("{batch}/anchors.json")).unwrap()).unwrap();
        let text = fs::read_to_string(format!("{batch}/tokens.hex")).unwrap();
        let tokens: Vec<Vec<u8>> = text.lines().map(|line| hex::decode(line).unwrap()).collect();
        let start = cpu_time::ProcessTime::now();
        let accepted = tokens.iter().filter(|token| accepts(token, &anchors)).count();
        println!("{accepted} {}", start.elapsed().as_secs_f64());
    }
}

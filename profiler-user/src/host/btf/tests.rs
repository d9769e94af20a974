use proptest::prelude::{any, proptest};

use super::{Btf, CONST, FUNC_PROTO, INT, MAGIC, PTR, STRUCT, TYPEDEF, UNION};

const STRINGS: &str = "\0task\0pid\0flag\0state\0btf_trace_tick\0loop\0";

fn sample() -> Vec<u8> {
    let name = |name: &str| STRINGS.find(name).unwrap() as u32;
    let info = |kind: u32, len: u32| kind << 24 | len;
    let types: &[&[u32]] = &[
        &[0, info(INT, 0), 4, 32],
        // struct task { int pid; int flag : 1; const union { int state; }; }
        &[name("task"), 1 << 31 | info(STRUCT, 3), 24],
        &[name("pid"), 1, 32, name("flag"), 1, 1 << 24 | 64, 0, 3, 128],
        &[0, info(CONST, 0), 4],
        &[0, info(UNION, 1), 8, name("state"), 1, 32],
        &[name("btf_trace_tick"), info(TYPEDEF, 0), 6],
        &[0, info(PTR, 0), 7],
        &[0, info(FUNC_PROTO, 3), 0, 0, 1, 0, 1, 0, 1],
        // A struct that holds itself twice, and a qualifier of itself.
        &[name("loop"), info(STRUCT, 3), 8, 0, 8, 0, 0, 8, 0, 0, 9, 0],
        &[0, info(CONST, 0), 9],
    ];
    let types = types.concat();
    let type_bytes = 4 * types.len() as u32;
    let words = [24, 0, type_bytes, type_bytes, STRINGS.len() as u32]
        .into_iter()
        .chain(types);
    let start = MAGIC.to_ne_bytes().into_iter().chain([1, 0]);
    start
        .chain(words.flat_map(u32::to_ne_bytes))
        .chain(STRINGS.bytes())
        .collect()
}

#[test]
fn finds_members_through_anonymous_ones() {
    let btf = Btf::parse(sample()).unwrap();
    assert_eq!(btf.size("task"), Some(24));
    assert_eq!(btf.offset("task", "pid"), Some(4));
    assert_eq!(btf.offset("task", "state"), Some(20));
    assert_eq!(btf.tracepoint_args("tick"), Some(2));
    assert_eq!(btf.tracepoint_args("tock"), None);
    for (structure, member) in [
        ("task", "flag"),
        ("task", "pi"),
        ("tas", "pid"),
        ("loop", "pid"),
    ] {
        assert_eq!(btf.offset(structure, member), None, "{structure}.{member}");
    }
}

#[test]
fn every_truncation_is_refused() {
    let bytes = sample();
    assert!((0..bytes.len()).all(|len| Btf::parse(bytes[..len].to_vec()).is_none()));
}

proptest! {
    #[test]
    fn damage_never_panics_or_hangs(damage in proptest::collection::vec(any::<(usize, u8)>(), 1..6)) {
        let mut bytes = sample();
        let len = bytes.len();
        damage.into_iter().for_each(|(at, byte)| bytes[at % len] = byte);
        if let Some(btf) = Btf::parse(bytes) {
            assert!(btf.starts.len() <= len / 12);
            let _ = (btf.offset("task", "state"), btf.offset("loop", "pid"), btf.size("task"), btf.tracepoint_args("tick"));
        }
    }
}

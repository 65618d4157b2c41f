use topicmesh_resources::{AddressSpec, AddressStatus, ByteSize, MulticastAddress};

fn address(shards: u32) -> MulticastAddress {
    MulticastAddress::new("prices", AddressSpec { shards, ..AddressSpec::default() })
}

#[test]
fn scaling_keeps_the_wanted_copies_while_there_are_shards_enough() {
    let mut address = address(1);
    for (shards, copies) in [(1, 1), (2, 1), (5, 2), (2, 2), (0, 2), (2, 2), (1, 1)] {
        address.spec.shards = shards;
        assert_eq!(address.wanted_copies(), copies, "at {shards} shards");
        // A view may have fewer for a time.
        let (wanted_copies, copies) = (Some(copies), Some(1));
        address.status = Some(AddressStatus { wanted_copies, copies, ..AddressStatus::default() });
    }
    address.spec.shards = 2;
    address.status = Some(AddressStatus { copies: Some(2), ..AddressStatus::default() });
    assert_eq!(address.wanted_copies(), 2, "after an upgrade");
}

#[test]
fn the_brokers_view_reads_back_and_does_not_change_with_scale() {
    assert_eq!(address(3).broker_json(), address(5).broker_json());
    let seen: MulticastAddress = serde_json::from_str(&address(3).broker_json()).unwrap();
    assert_eq!((seen.name(), seen.namespace_or_default()), ("prices", "default"));
    assert_eq!((seen.spec.copies(), seen.spec.max_lag_bytes()), (2, 2560 << 20));
}

#[test]
fn sizes_read_as_kubernetes_writes_them() {
    for (text, bytes) in [("0", 0), ("4097", 4097), ("1.5Gi", 3 << 29), ("500M", 500_000_000)] {
        let size: ByteSize = text.parse().unwrap();
        assert_eq!(size.bytes(), bytes);
        assert_eq!(size.to_string().parse::<ByteSize>().unwrap(), size);
    }
    for text in ["", "Gi", "10GB", "-1", "1.", "+1", "1 Gi", "100m", "99999999Pi"] {
        assert!(text.parse::<ByteSize>().is_err(), "{text:?}");
    }
}

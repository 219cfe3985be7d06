use super::*;
use crate::base::{DType, Target};
use serde_json::{Value, json};

fn written(entries: impl IntoIterator<Item = Entry>) -> String {
    let mut writer = MetadataWriter::default();
    entries.into_iter().for_each(|entry| drop(writer.add(entry)));
    let mut json = String::new();
    writer.write(&mut json);
    json
}

fn constant() -> Entry {
    Entry::Constant(Tensor::from_scalars(DType::INT32, vec![1], [crate::base::scalar::Scalar::Int(7)]).unwrap())
}

/// Reads a graph whose `meta[key][0]` is the first of `nodes`, which is node 3.
fn read_nodes(nodes: impl IntoIterator<Item = Value>) -> Result<Metadata, MetadataError> {
    let mut all = vec![json!({"type_key": ""}), json!({"type_key": "Map", "keys": ["key"], "data": [2]}), array(&[3])];
    all.extend(nodes);
    Metadata::read(&json!({"root": 1, "nodes": all}).to_string())
}

fn array(data: &[usize]) -> Value {
    json!({"type_key": "Array", "data": data})
}

#[test]
fn entries_read_back() {
    let list = Entry::List(vec![Entry::Float(1e-300), Entry::Bool(true), Entry::Str("é\n\"".into()), constant()]);
    let attrs = Entry::Attrs(vec![("items".into(), list)]);
    for (key, entry) in [("relay.Constant", constant()), ("runtime.BoxInt", Entry::Int(-3)), ("DictAttrs", attrs)] {
        let metadata = Metadata::read(&written([entry.clone(), entry.clone()])).unwrap();
        assert_eq!(metadata.count(key), 2);
        assert_eq!(format!("{:?}", metadata.get(key, 1).unwrap()), format!("{entry:?}"));
    }
}

#[test]
fn devices_read_back() {
    let targets = [
        "cuda",
        "cuda -keys=cuda,gpu -max_num_threads=512 -libs=cudnn,cublas -host='llvm -mattr=+avx2 -system-lib'",
        "nvidia/nvidia-a100",
        "llvm -keys= -model=007",
    ];
    let devices = targets.map(|text| Device::of_target(&Target::parse(text).unwrap()));
    for device in devices.into_iter().chain([Device { scope: "global".into(), ..Device::default() }]) {
        let metadata = Metadata::read(&written([Entry::Device(device.clone())])).unwrap();
        let Some(Entry::Device(read)) = metadata.get("VirtualDevice", 0) else { panic!("{metadata:?}") };
        assert_eq!(*read, device);
    }
}

#[test]
fn a_symbol_keeps_its_identity() {
    let symbol =
        || Entry::Symbol(Arc::new(Symbol { name: "n".into(), dtype: DType::INT64, is_size: true, is_exact: false }));
    let (first, mut writer) = (symbol(), MetadataWriter::default());
    let references = [first.clone(), symbol(), first.clone()].map(|entry| writer.add(entry));
    assert_eq!(references, ["meta[tir.SizeVar][0]", "meta[tir.SizeVar][1]", "meta[tir.SizeVar][0]"]);

    let metadata = Metadata::read(&written([Entry::List(vec![first.clone(), symbol(), first])])).unwrap();
    let Some(Entry::List(items)) = metadata.get("Array", 0) else { panic!("{metadata:?}") };
    let [Entry::Symbol(a), Entry::Symbol(b), Entry::Symbol(c)] = &items[..] else { panic!("{items:?}") };
    assert!(Arc::ptr_eq(a, c) && !Arc::ptr_eq(a, b) && a.is_size && a.dtype == DType::INT64);
}

#[test]
fn attributes_tell_numbers_from_references() {
    let fields = json!({"channels": "0", "data_layout": "NCHW", "groups": "4", "strides": "4"});
    let two = json!({"type_key": "IntImm", "attrs": {"dtype": "int32", "value": "2"}});
    let metadata = read_nodes([json!({"type_key": "relay.attrs.Conv2DAttrs", "attrs": fields}), array(&[5]), two]);
    assert_eq!(
        format!("{:?}", metadata.unwrap().get("key", 0).unwrap()),
        r#"Attrs([("data_layout", Str("NCHW")), ("groups", Int(4)), ("strides", List([Int(2)]))])"#
    );
}

#[test]
fn errors_point_into_the_json() {
    let json = written([constant()]);
    for length in 0..json.len() {
        assert_eq!(Metadata::read(&json[..length]).unwrap_err().offset, length);
    }
    let blob = json.find("P6G0").unwrap();
    assert_eq!(Metadata::read(&json.replace("P6G0", "P6G1")).unwrap_err().offset, blob);
    assert_eq!(Metadata::read("{\n\"root\": é}").unwrap_err().offset, 10);
}

#[test]
fn bad_graphs_are_refused() {
    let chain = |length, uses| (4..length).map(|next| array(&vec![next; uses])).chain([array(&[])]).collect();
    let cases: [(Vec<Value>, _, _); 5] = [
        (vec![array(&[2])], "contains itself", false),
        (vec![array(&[9])], "node 9", false),
        (vec![json!({"type_key": "relay.Constant", "attrs": {"data": "0"}})], "tensor 0", false),
        (chain(1000, 1), "nested", true),
        (chain(28, 10), "too many", true),
    ];
    for (nodes, wanted, too_large) in cases {
        let error = read_nodes(nodes).unwrap_err();
        assert!(error.message.contains(wanted) && error.too_large == too_large, "{error:?}");
    }
}

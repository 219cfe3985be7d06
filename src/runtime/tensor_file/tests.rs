use super::*;
use crate::base::DType;
use crate::runtime::random;
use std::io::Write;

const FORMATS: [Format; 4] = [Format::Npy, Format::Npz, Format::Safetensors, Format::Params];

fn read(bytes: &[u8]) -> Result<(Format, Vec<(String, Tensor)>), String> {
    let (format, entries) = super::read(bytes).map_err(|error| error.message)?;
    Ok((format, entries.into_iter().map(|(name, entry)| Ok((name, entry?))).collect::<Result<_, String>>()?))
}

fn named(name: &str, dtype: &str, shape: &[usize]) -> (String, Tensor) {
    (name.to_owned(), random::tensor(DType::parse(dtype).unwrap(), shape.to_vec(), 0, name).unwrap())
}

fn npy_file(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}}}\n");
    [npy::MAGIC, &[2, 0], &(header.len() as u32).to_le_bytes(), header.as_bytes(), data].concat()
}

fn deflated(tensor: &Tensor) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file("x.npy", options).unwrap();
    archive.write_all(&write(Format::Npy, &[(String::new(), tensor.clone())]).unwrap()).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_type_and_shape_reads_back() {
    for format in FORMATS {
        assert_eq!(Format::of_extension(&format!("{format:?}")), Some(format));
        for &dtype in DType::COMMON_NAMES.iter().filter(|&&dtype| dtype != "handle") {
            for shape in [&[][..], &[3], &[2, 0], &[2, 1, 3]] {
                let tensors = vec![named(if format == Format::Npy { "" } else { "a/é.0" }, dtype, shape)];
                assert_eq!(read(&write(format, &tensors).unwrap()), Ok((format, tensors)));
            }
        }
    }
}

#[test]
fn archives_hold_any_number_of_distinct_names() {
    let tensors = [named("a", "float32", &[2]), named("b", "int8", &[3])];
    for &format in &FORMATS[1..] {
        assert_eq!(read(&write(format, &tensors).unwrap()), Ok((format, tensors.to_vec())));
        assert_eq!(read(&write(format, &[]).unwrap()), Ok((format, Vec::new())));
        assert!(write(format, &[tensors[0].clone(), tensors[0].clone()]).unwrap_err().contains("two tensors"));
    }
    assert!(write(Format::Npy, &tensors).unwrap_err().contains("holds one tensor"));
}

#[test]
fn an_archive_that_is_read_in_parallel_keeps_its_order() {
    let tensors: Vec<_> = (0..20).rev().map(|number| named(&format!("w{number}"), "int64", &[1 << 15])).collect();
    assert!(read(&write(Format::Npz, &tensors).unwrap()) == Ok((Format::Npz, tensors)));
}

#[test]
fn every_truncation_is_an_error_and_no_damage_panics() {
    let tensors = [named("x", "int16", &[2, 3])];
    let files = FORMATS.map(|format| write(format, &tensors).unwrap());
    for file in files.into_iter().chain([deflated(&tensors[0].1)]) {
        assert_eq!(read(&file).unwrap().1[0].1, tensors[0].1);
        for position in 0..file.len() {
            let error = read(&file[..position]).unwrap_err();
            assert!(position < 9 || error.contains("cut short"), "{error}");
            for byte in [0, b'9', 0xff] {
                let mut damaged = file.clone();
                damaged[position] = byte;
                assert!(!read(&damaged).is_err_and(|error| error.contains('\n')));
            }
        }
    }
}

#[test]
fn big_endian_columns_become_little_endian_rows() {
    let data: Vec<_> = (0..12).flat_map(i16::to_be_bytes).collect();
    let (_, tensors) = read(&npy_file("'>i2'", "True", "(2, 1, 3L, 2)", &data)).unwrap();
    assert_eq!(tensors[0].1.shape(), [2, 1, 3, 2]);
    assert_eq!(tensors[0].1.elements::<i16>(), [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
}

#[test]
fn an_error_names_its_cause() {
    let cases = [
        ("'|O'", "(1,)", "pickled"),
        ("'<c8'", "(1,)", "complex"),
        ("'<f1'", "(4,)", "'<f1'"),
        ("[('a', '<i4')]", "(1,)", "records"),
        ("'<M8[ns]'", "(1,)", "dates"),
        (&"[{(".repeat(9000), "(1,)", "records"),
        ("'<i4'", "(-1,)", "`shape`"),
        ("'<i4'", "(0xffffffffff, 0xffffffffff)", "`shape`"),
        ("'<i4'", "(0, 4294967296, 4294967296)", "larger than"),
        ("'<i4'", "(1000000,)", "cut short"),
        ("'<i2'", "(1,)", "more data"),
        ("'<i4'", "(4294967295, 4294967295)", "larger than"),
        ("'<i4'", &format!("({})", "1,".repeat(100)), "at most 64"),
    ];
    for (descr, shape, wanted) in cases {
        let error = read(&npy_file(descr, "False", shape, &[0; 4])).unwrap_err();
        assert!(error.contains(wanted), "{error}");
    }
}

#[test]
fn an_archive_unpacks_to_no_more_than_it_claims_or_the_limit() {
    let file = deflated(&Tensor::zeros(DType::INT32, vec![1 << 16]).unwrap());
    let directory = file.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    for (field, size, wanted) in [(24, 200u32, "in `x`"), (24, 3 << 30, "2 GiB"), (20, 1 << 20, "more bytes")] {
        let mut file = file.clone();
        file[directory + field..][..4].copy_from_slice(&size.to_le_bytes());
        let error = read(&file).unwrap_err();
        assert!(error.contains(wanted), "{error}");
    }
}

#[test]
fn bfloat16_is_two_raw_bytes_to_numpy() {
    let (_, tensors) = read(&npy_file("'<V2'", "False", "(2,)", &[0x80, 0x3f, 0x20, 0xc0])).unwrap();
    assert_eq!(tensors[0].1.dtype().to_string(), "bfloat16");
    assert_eq!(tensors[0].1.scalars().map(|value| value.as_f64()).collect::<Vec<_>>(), [1.0, -2.5]);
}

#[test]
fn an_entry_of_another_type_spoils_only_itself() {
    let tensors = [named("a", "int8", &[4]), named("b", "int16", &[2])];
    let spoilt = |format, old: &[u8], new: &[u8]| {
        let mut file = write(format, &tensors).unwrap();
        let at = file.windows(old.len()).position(|bytes| bytes == old).unwrap();
        file[at..at + old.len()].copy_from_slice(new);
        super::read(&file).unwrap().1
    };
    let files = [
        spoilt(Format::Npz, b"|i1", b"|S1"),
        spoilt(Format::Params, &[0, 8, 1, 0], &[10, 8, 1, 0]),
        spoilt(Format::Safetensors, b"\"I8\",\"shape\":[4]", b"\"F4\",\"shape\":[8]"),
    ];
    for entries in files {
        let entry = |wanted: &str| entries.iter().find(|(name, _)| name == wanted).unwrap().1.clone();
        assert!(entry("a").unwrap_err().contains("not supported"));
        assert_eq!(entry("b").unwrap(), tensors[1].1);
    }
}

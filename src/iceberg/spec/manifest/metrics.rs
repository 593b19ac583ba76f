//! A file's column metrics, kept as its manifest encodes them.
//!
//! They are most of a manifest, and a scan needs those of a few columns. So they are decoded only when asked for, and
//! those that we cannot interpret are carried along unchanged.

use boathouse_base::error::{Error, Result};
use boathouse_table::avro::{Reader, Shape, Writer};

#[derive(Clone, Debug, Default)]
pub struct Metrics {
    pub sizes: CountMap,
    pub values: CountMap,
    pub nulls: CountMap,
    pub nans: CountMap,
    pub lower: BoundMap,
    pub upper: BoundMap,
}

impl Metrics {
    pub fn encode(&self, out: &mut Writer) {
        self.maps().into_iter().for_each(|map| out.optional((!map.is_empty()).then_some(map), Writer::fixed));
    }

    pub fn encoded_bytes(&self) -> usize {
        self.maps().iter().map(|map| map.len()).sum()
    }

    fn maps(&self) -> [&[u8]; 6] {
        [&self.sizes.0, &self.values.0, &self.nulls.0, &self.nans.0, &self.lower.0, &self.upper.0]
    }
}

/// An Avro array of pairs of a field id and a `long`, or nothing.
#[derive(Clone, Debug, Default)]
pub struct CountMap(Box<[u8]>);

/// An Avro array of pairs of a field id and `bytes`, or nothing.
#[derive(Clone, Debug, Default)]
pub struct BoundMap(Box<[u8]>);

impl CountMap {
    pub fn new(counts: &[(i32, i64)]) -> Self {
        Self(encode(counts, |out, count| out.long(*count)))
    }

    pub fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self> {
        if !matches!(plain_values(shape), Some(Shape::Integer)) {
            return Ok(Self::new(&pairs(reader, shape, Reader::long)?));
        }
        let skip = |reader: &mut Reader<'_>| reader.blocks(|pair| pair.varint().and_then(|_| pair.varint()).map(drop));
        Ok(Self(reader.span(skip)?.into()))
    }

    pub fn for_each(&self, each: impl FnMut(i32, i64)) {
        visit(&self.0, Reader::varint, each);
    }

    pub fn get(&self, id: i32) -> Option<i64> {
        let mut found = None;
        self.for_each(|key, count| found = found.or((key == id).then_some(count)));
        found
    }
}

impl BoundMap {
    pub fn new(bounds: &[(i32, impl AsRef<[u8]>)]) -> Self {
        Self(encode(bounds, |out, bound| out.bytes(bound)))
    }

    pub fn decode(reader: &mut Reader<'_>, shape: &Shape) -> Result<Self> {
        if !matches!(plain_values(shape), Some(Shape::Bytes)) {
            return Ok(Self::new(&pairs(reader, shape, Reader::bytes)?));
        }
        let skip = |reader: &mut Reader<'_>| reader.blocks(|pair| pair.varint().and_then(|_| pair.sized()).map(drop));
        Ok(Self(reader.span(skip)?.into()))
    }

    pub fn for_each<'a>(&'a self, each: impl FnMut(i32, &'a [u8])) {
        visit(&self.0, Reader::sized, each);
    }

    pub fn get(&self, id: i32) -> Option<&[u8]> {
        let mut found = None;
        self.for_each(|key, bound| found = found.or((key == id).then_some(bound)));
        found
    }
}

/// The shape of a map's values, if its pairs are encoded as ours are.
fn plain_values(shape: &Shape) -> Option<&Shape> {
    let Shape::Array(pair) = shape else { return None };
    let Shape::Record(fields) = &**pair else { return None };
    let [key, value] = &fields[..] else { return None };
    matches!(key.shape, Shape::Integer).then_some(&value.shape)
}

fn pairs<'a, T>(
    reader: &mut Reader<'a>,
    shape: &Shape,
    value: impl Fn(&mut Reader<'a>, &Shape) -> Result<T>,
) -> Result<Vec<(i32, T)>> {
    reader.array(shape, |reader, pair| match pair {
        Shape::Record(fields) if fields.len() == 2 => {
            let id = reader.int(&fields[0].shape)?;
            let shape = reader.branch(&fields[1].shape)?;
            Ok((id, value(reader, shape)?))
        }
        _ => Err(Error::corrupt("its column metrics are no maps")),
    })
}

fn encode<T>(pairs: &[(i32, T)], value: impl Fn(&mut Writer, &T)) -> Box<[u8]> {
    let mut out = Writer::default();
    if !pairs.is_empty() {
        out.array(pairs, |out, (id, item)| {
            out.long(*id);
            value(out, item);
        });
    }
    out.into_bytes().into()
}

fn visit<'a, T>(map: &'a [u8], value: impl Fn(&mut Reader<'a>) -> Result<T>, mut each: impl FnMut(i32, T)) {
    if map.is_empty() {
        return;
    }
    // The bytes were checked when they were read.
    let _ = Reader::new(map).blocks(|pair| {
        let (id, value) = (pair.varint()?, value(pair)?);
        if let Ok(id) = id.try_into() {
            each(id, value);
        }
        Ok(())
    });
}
